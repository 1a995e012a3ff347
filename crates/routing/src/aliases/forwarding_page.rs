//! A user's page on forwarding.

use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Operation};
use pepsi_pipeline::Registry;
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute, StartLine};
use pepsi_web::sources;

use super::forwarding::{End, List, Set};

pub fn register(registry: &mut Registry) {
    registry.add(ConsolePages {
        routes,
        templates: sources!["forwarding"],
        menu: &[MenuEntry {
            place: 83,
            path: "/forwarding",
            name: "Forwarding",
            is_for_users: true,
        }],
    });
    registry.add(StartLine { path: "/forwarding", read: |call, at| Box::pin(line(call, at)) });
}

fn routes() -> Vec<PageRoute> {
    vec![PageRoute::page::<List>("forwarding"), PageRoute::form::<Set>(), PageRoute::form::<End>()]
}

async fn line(call: &Call, address: &Address) -> Result<String, Failure> {
    let list = List { address: Some(address.to_string()) }.run(call).await?;
    Ok(match list.forwardings.first() {
        Some(row) => format!("Your mail is sent on to {}.", row.targets.join(", ")),
        None => "Off.".into(),
    })
}
