//! A user's pages on her mailbox: filter rules and storage.

use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Operation};
use pepsi_pipeline::{Registry, Stage};
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute, StartLine};
use pepsi_web::sources;

use crate::owner::Owner;
use crate::sieve::rules::operations as rules;
use crate::stage::RelayToMailbox;
use crate::storage;
use crate::usage::readable;

const NOT_HERE: &str = "Your mail is kept on another server.";

pub fn register(registry: &mut Registry) {
    rules::register(registry);
    storage::Show::register(registry);
    registry.add(ConsolePages {
        routes,
        templates: sources!["rules", "storage"],
        menu: &[
            MenuEntry { place: 82, path: "/rules", name: "Filter rules", is_for_users: true },
            MenuEntry { place: 86, path: "/storage", name: "Storage", is_for_users: true },
        ],
    });
    registry.add(StartLine { path: "/rules", read: |call, at| Box::pin(rules_line(call, at)) });
    registry.add(StartLine { path: "/storage", read: |call, at| Box::pin(storage_line(call, at)) });
}

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<storage::Show>("storage"),
        PageRoute::page::<rules::List>("rules"),
        PageRoute::form::<rules::Save>(),
        PageRoute::form::<rules::Move>(),
        PageRoute::form::<rules::Delete>(),
        PageRoute::form::<rules::Undo>(),
        PageRoute::confirmed_form::<rules::Switch>(),
    ]
}

async fn rules_line(call: &Call, address: &Address) -> Result<String, Failure> {
    let list = rules::List { address: Some(address.clone()), edit: None }.run(call).await?;
    Ok(match list.rules.len() {
        _ if !list.available => NOT_HERE.into(),
        _ if list.scripts.iter().any(|it| it.active) => "A script filters your mail.".into(),
        0 => "Sort arriving mail into folders.".into(),
        _ if !list.active => "Your rules are switched off.".into(),
        1 => "1 rule sorts your mail.".into(),
        count => format!("{count} rules sort your mail."),
    })
}

async fn storage_line(call: &Call, address: &Address) -> Result<String, Failure> {
    let storage = storage::Show { address: Some(address.clone()), sort: None }.run(call).await?;
    let used = readable(storage.bytes);
    Ok(match storage.room {
        _ if !storage.available => NOT_HERE.into(),
        Some(0) => "Full: no mail arrives until there is room.".into(),
        Some(room) => format!("{used} used, {} free.", readable(room)),
        None => format!("{used} used, and no limit."),
    })
}

/// The mailbox that is named, if the caller may act for it, or else the caller's.
pub async fn owner(call: &Call, named: Option<Address>) -> Result<Owner, Failure> {
    let address = match call.owner(named.map(|it| it.canonical()), Address::canonical)? {
        Some(name) => name.parse::<Address>().map_err(Failure::internal)?,
        None => call.user()?.address.clone(),
    };
    call.set_object(&address);
    let owner = Owner::named(&address, &call.site, &call.store).await?.filter(Owner::has_account);
    owner.ok_or_else(|| Failure::not_found(format!("No account has the address {address}.")))
}

pub fn has_mailboxes(call: &Call) -> Result<bool, Failure> {
    let pipeline = call.pipeline()?;
    Ok(pipeline.stages().any(|stage| stage.program.name == RelayToMailbox::NAME))
}
