//! What became of a user's own mail.
//!
//! Of mail that they sent, they see the recipients that they named, and not where an alias or a
//! colleague's filter took it. Of mail to them, they see themselves alone.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_directory::belongings::{Keeper, Transfer};
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Operation, Part, Route, part, request};
use pepsi_pipeline::{Site, async_trait};
use pepsi_store::history::{Query, Role, Sought};
use pepsi_store::{QueueId, Store, Transaction, later, sql};
use serde::Serialize;
use utoipa::ToSchema;

use crate::recipients::{self, Disposal, RecipientOutcome, RecipientRow};
use crate::search::Finder;
use crate::trace::MessageRows;

/// Longer than anybody keeps a history.
const START_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Of a sent message, so many rows are read.
const SENT_ROWS: usize = 60;

choice! {
    enum Direction { Received = "received", Sent = "sent" }
}

request! {
    /// Lists what became of the mail to or from the caller's own address, the newest first.
    pub struct List {
        direction: Direction = "received",
        /// The `next` of the part before.
        after: Option<QueueId>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct OwnMail {
    direction: &'static str,
    messages: Vec<OwnMessage>,
    #[schema(value_type = Option<i64>)]
    next: Option<QueueId>,
}

#[derive(Serialize, ToSchema)]
struct OwnMessage {
    id: i64,
    at: Timestamp,
    from: String,
    subject: Option<String>,
    recipients: Vec<RecipientRow>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/my-mail").for_users();
    type Response = OwnMail;

    async fn run(self, call: &Call) -> Result<OwnMail, Failure> {
        let user = call.user()?;
        let mailbox = user.address.mailbox();
        if user.address.canonical() != mailbox {
            return Err(Failure::forbidden(format!("{} has no mailbox of its own.", user.address)));
        }
        let select = sql!("SELECT at FROM history_start WHERE address = $1", &mailbox);
        let start = call.store.query_column::<Timestamp>(select).await?.pop();
        let since = start.unwrap_or_default().max(user.created_at);

        let is_sent = self.direction == Direction::Sent;
        let role = Some(if is_sent { Role::Sender } else { Role::Recipient });
        let terms = vec![Sought { text: mailbox.clone(), role }];
        let query = Query { terms, since: Some(since), until: None };
        let _turn = part::SCANS.acquire().await?;
        let mut finder = Finder::new(&call.store, query, self.after);
        finder.patience = part::SCAN_TIME;
        if is_sent {
            finder.most_rows = SENT_ROWS;
        }
        let mut messages = Vec::new();
        while messages.len() + 1 < self.part.to_read()
            && let Some(message) = finder.next().await?
        {
            let own = if is_sent {
                sent(&message, &mailbox, &call.site)
            } else {
                received(&message, &mailbox)
            };
            messages.extend(own.filter(|own| own.at >= since));
        }
        Ok(OwnMail { direction: self.direction.as_str(), messages, next: finder.rest() })
    }
}

fn sent(message: &MessageRows, mailbox: &str, site: &Site) -> Option<OwnMessage> {
    // A stranger can give any sender.
    let first = message.first().events.first().filter(|event| event.submitted)?;
    let from = first.from.as_ref()?.parse::<Address>().ok().filter(|it| it.mailbox() == mailbox)?;
    let mut outcomes = recipients::outcomes(message);
    let subject = recipients::subject(&outcomes);
    outcomes.retain(|outcome| outcome.is_named);
    for outcome in &mut outcomes {
        if site.is_local(outcome.address.domain()) {
            hide_colleague(outcome);
        } else if matches!(outcome.disposal, Disposal::Junked) {
            outcome.disposal = Disposal::Delivered;
        }
    }
    let recipients = for_user(outcomes);
    Some(OwnMessage {
        id: message.first().id.0,
        at: first.at,
        from: from.to_string(),
        subject,
        recipients,
    })
}

/// The sender learns no more than a bounce would tell.
fn hide_colleague(outcome: &mut RecipientOutcome) {
    outcome.disposal = match outcome.disposal {
        Disposal::Bounced => return,
        Disposal::Delivered | Disposal::Junked => Disposal::Delivered,
        Disposal::Forwarded | Disposal::Finished | Disposal::Discarded | Disposal::Held => {
            outcome.at = None;
            Disposal::Accepted
        }
        other => other,
    };
    outcome.reason.clear();
}

fn received(message: &MessageRows, mailbox: &str) -> Option<OwnMessage> {
    let first = message.first().events.first()?;
    let mut outcomes = recipients::outcomes(message);
    let mut subject = None;
    // With one named recipient, all others come from it. Who they are is not told.
    if let [own, others @ ..] = &mut outcomes[..]
        && own.disposal == Disposal::Forwarded
        && own.address.mailbox() == mailbox
        && others.iter().all(|it| !it.is_named)
    {
        subject = recipients::subject(others);
        let has = |disposal| others.iter().any(|it| it.disposal == disposal);
        if has(Disposal::Bounced) {
            own.disposal = Disposal::Bounced;
            own.reason = "it was forwarded, and refused there".into();
        } else if has(Disposal::Deferred) {
            own.disposal = Disposal::Deferred;
            own.reason = "it is being forwarded, and has not been taken there yet".into();
        }
    }
    // What an operator has stopped is hidden from its recipient.
    outcomes.retain(|it| it.address.mailbox() == mailbox && it.disposal != Disposal::Stopped);
    let sender = &outcomes.first()?.sender;
    // A list may keep its posters' names to itself.
    let author = first.author.as_ref().filter(|_| first.from.as_ref() == Some(sender));
    Some(OwnMessage {
        id: message.first().id.0,
        at: first.at,
        from: author.map_or_else(|| sender.clone(), ToString::to_string),
        subject: recipients::subject(&outcomes).or(subject),
        recipients: for_user(outcomes),
    })
}

/// Leaves out what only concerns operators, such as paths, logins and a stage's own errors.
fn for_user(mut outcomes: Vec<RecipientOutcome>) -> Vec<RecipientRow> {
    for outcome in &mut outcomes {
        outcome.queue_id = None;
        match outcome.disposal {
            Disposal::Refused => {
                let end = outcome.reason.rfind(" (client ").unwrap_or(outcome.reason.len());
                outcome.reason.truncate(end);
            }
            Disposal::Bounced | Disposal::Junked | Disposal::Held | Disposal::Discarded => {}
            Disposal::Deferred if !outcome.is_shared_reason => {}
            _ => outcome.reason.clear(),
        }
    }
    outcomes.iter().map(RecipientRow::from).collect()
}

/// Keeps the mail of an address's earlier holder from the account that gets the address.
pub struct HistoryStart;

#[async_trait]
impl Keeper for HistoryStart {
    async fn writes(
        &self,
        transfer: &Transfer,
        _: &Site,
        store: &Store,
    ) -> pepsi_store::Result<Transaction> {
        let address = match transfer {
            Transfer::Restore { new, .. } => Some(new),
            _ => transfer.changed_address(),
        };
        let upsert = "INSERT INTO history_start (address, at, expires_at) VALUES ($1, $2, $3)
            ON CONFLICT (address) DO UPDATE SET at = $2, expires_at = $3";
        let now = store.now();
        let write = |new: &Address| sql!(upsert, new.mailbox(), now, later(now, START_LIFETIME));
        Ok(address.map(write).into_iter().collect())
    }
}
