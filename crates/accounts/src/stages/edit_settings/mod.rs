//! Lets users change their own settings by writing to a control address.
//!
//! Reads: `local_origin`, `origin`, and what the reply gate reads. Writes: no state. The control
//! recipient ends here, and all other mail goes on. Defers only if the database is unreadable.
//! Safe to rerun: a guard lets each message act once.

mod answer;
mod commands;

use std::time::Duration;

use pepsi_config::{Invalid, options};
use pepsi_directory::settings::{Catalogue, Change, Scope, Setting};
use pepsi_mail::state::key;
use pepsi_mail::{Address, Domain, mime};
use pepsi_pipeline::auto_reply::{self, Gate, Reply};
use pepsi_pipeline::once::Once;
use pepsi_pipeline::{
    Context, Defer, Event, Interception, Kind, Message, Next, Outcome, Properties, Recipients,
    Setup, Site, Stage, Stops, async_trait, compute, provenance,
};
use pepsi_store::Store;

/// Longer than any server goes on repeating a message.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 86_400);

options! {
    pub struct Options {
        /// Where users send their commands. Without it, `pepsi-settings` at each of `DOMAINS`.
        address: Vec<Address>,
        gate: Gate,
    }
}

pub struct EditSettings {
    named: Vec<Address>,
    mailboxes: Vec<String>,
    gate: Gate,
    catalogue: Catalogue,
}

impl Stage for EditSettings {
    const NAME: &str = "edit-settings";
    const SUMMARY: &str = "Lets users change their own settings by mail.";

    type Options = Options;

    fn new(Options { address, gate }: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let domains = setup.site.sending_domains();
        let mailboxes = match address.is_empty() {
            true => domains.iter().map(|domain| format!("pepsi-settings@{domain}")).collect(),
            false => address.iter().map(Address::mailbox).collect(),
        };
        let catalogue = Catalogue::of(&setup.registry.programs());
        Ok(Self { named: address, mailboxes, gate, catalogue })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Some(control) = message.envelope.addresses().find(|it| self.is_control(it)) else {
            return Ok(Outcome::advance());
        };
        if !message.state.is(key::LOCAL_ORIGIN) {
            return Ok(Outcome::advance().note("not a control message, as it is not local_origin"));
        }
        let mut others = message.envelope.clone();
        others.recipients.retain(|recipient| !self.is_control(&recipient.address));
        let outcome = Outcome::from(Next::advance().envelope(others));
        if let Err(reason) = auto_reply::check_personal(message) {
            let event = Event::new(Kind::Discarded, format!("no commands are read: {reason}"));
            return Ok(outcome.record(event.to([control])));
        }

        let (outcome, subject, text) = match self.proven_owner(message, context.site) {
            Ok(owner) => match self.edit(&owner, outcome.clone(), message, context).await? {
                Some(edited) => edited,
                None => return Ok(outcome.note("its commands have been read before")),
            },
            Err(reason) => (
                outcome.note(format!("no commands are read: {reason}")),
                answer::summary(&Err(Vec::new())),
                format!("Nothing was changed, because {reason}."),
            ),
        };
        let (from, subject) = (control.clone(), subject.to_owned());
        let reply = Reply { from, subject, text, fields: Vec::new(), once: None };
        Ok(match self.gate.submit(reply, message, context).await? {
            Ok(answer) => answer.send_with(outcome),
            Err(reason) => outcome.note(format!("no answer: {reason}")),
        })
    }

    fn properties(&self) -> Properties<'_> {
        Properties { stops: Some(Stops::Commands), recipients: Some(self), ..Properties::NONE }
    }
}

#[async_trait]
impl Recipients for EditSettings {
    fn named_domains(&self) -> Vec<(&'static str, &Domain)> {
        self.named.iter().map(|address| ("ADDRESS", address.domain())).collect()
    }

    async fn intercept(&self, address: &Address, _: &Store) -> Result<Option<Interception>, Defer> {
        Ok(self.is_control(address).then_some(Interception::ForOurUsers))
    }
}

impl EditSettings {
    fn is_control(&self, address: &Address) -> bool {
        self.mailboxes.contains(&address.mailbox())
    }

    fn proven_owner(&self, message: &Message, site: &Site) -> Result<Scope, &'static str> {
        let named = |name| message.header.all(name).flat_map(|field| field.addresses());
        // Else anyone could forward a colleague's mail here, with the proof still on it.
        if !named("To").chain(named("Cc")).any(|address| self.is_control(&address)) {
            return Err("the control address is in neither To nor Cc");
        }
        provenance::mailbox_owner(message, site).map(|owner| Scope::of(&owner))
    }

    /// `outcome` with the changes, and the answer's subject and text; nothing the second time.
    async fn edit(
        &self,
        owner: &Scope,
        mut outcome: Outcome,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Option<(Outcome, &'static str, String)>, Defer> {
        let (header, body) =
            (message.header.clone(), context.store.load_body(&message.body).await?);
        let typed = compute(move || mime::typed_text(&header, &body)).await;
        let id = message.header.message_id().unwrap_or_else(|| context.arrived_at.to_string());
        let key = [&owner.to_string(), &id, typed.as_deref().unwrap_or_default()];
        let once = Once::new(Self::NAME, &key, REMEMBERED_FOR);
        if once.is_done(context.store).await? {
            return Ok(None);
        }

        let result = typed
            .map_err(|error| vec![format!("the message cannot be read: {error}")])
            .and_then(|text| self.changes(&text, context.site));
        outcome = match &result {
            Ok(changes) => {
                let names = Vec::from_iter(changes.iter().map(Change::name)).join(", ");
                for change in changes {
                    outcome = outcome.write(change.writes(owner));
                }
                outcome.note(format!("settings changed for {owner}: [{names}]"))
            }
            // The faults quote the body, which the history never holds.
            Err(faults) => {
                outcome.note(format!("nothing changed: {} faulty line(s)", faults.len()))
            }
        };
        let stored = Setting::in_force(context.store, owner).await?;
        let text = answer::text(owner, &result, &stored, (&self.catalogue, context.site));
        Ok(Some((outcome.write(once.guard(context.now)), answer::summary(&result), text)))
    }

    /// All the changes, or all the faults.
    fn changes(&self, text: &str, site: &Site) -> Result<Vec<Change>, Vec<String>> {
        let (mut changes, mut faults) = (Vec::new(), Vec::new());
        for command in commands::parse(text, |name| self.catalogue.get(name).is_some()) {
            let change = command
                .and_then(|it| self.catalogue.change_by_user(site, &it.name, it.value.as_deref()));
            match change {
                Ok(change) => changes.push(change),
                Err(fault) => faults.push(fault),
            }
        }
        if faults.is_empty() { Ok(changes) } else { Err(faults) }
    }
}
