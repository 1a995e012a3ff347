//! The page on what the filter has learnt.

use pepsi_mail::Address;
use pepsi_operation::{Call, Confirm, Failure, Operation, Question};
use pepsi_pipeline::Registry;
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute, StartLine};
use pepsi_web::sources;

use crate::operations::{Forget, Status};

pub fn register(registry: &mut Registry) {
    registry.add(ConsolePages {
        routes: || vec![PageRoute::page::<Status>("spam"), PageRoute::confirmed_form::<Forget>()],
        templates: sources!["spam"],
        menu: &[MenuEntry { place: 84, path: "/spam", name: "Spam filter", is_for_users: true }],
    });
    registry.add(StartLine { path: "/spam", read: |call, at| Box::pin(line(call, at)) });
}

async fn line(call: &Call, address: &Address) -> Result<String, Failure> {
    let learnt = Status { address: Some(address.clone()) }.run(call).await?;
    Ok(match learnt.spam + learnt.good {
        0 | 1 => "Teach it by moving mail into Junk, or out of it.".into(),
        count => format!("It has learnt from {count} of your messages."),
    })
}

impl Confirm for Forget {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let address = call.owner(self.address.map(|it| it.mailbox()), Address::mailbox)?;
        let teacher = address.map_or("operators have".into(), |it| format!("{it} has"));
        let title = format!("Forget all that {teacher} taught the spam filter?");
        Ok(Question::new(title, "This cannot be undone. No mail is moved or deleted.", "Forget it"))
    }
}
