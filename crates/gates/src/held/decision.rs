//! Releasing or deleting a listed message. Like every transition, that checks and raises the row's
//! version and is recorded in the history.

use pepsi_config::choice;
use pepsi_directory::account;
use pepsi_directory::subjects::{LEARNT_BYTES, Learner, Occasion};
use pepsi_mail::state::key;
use pepsi_pipeline::provenance::is_from_stranger;
use pepsi_pipeline::{Message, Registry};
use pepsi_store::history::{self, Event, Kind};
use pepsi_store::{Error, Hold, QueueId, Result, Row, Status, Store, Transaction, sql};

use super::HeldMessage;
use crate::secretary::Challenge;
use crate::whitelist::{self, AddedBy, ListName};

/// How often a row is read again because the server changed it meanwhile.
const TRIES: usize = 5;

choice! {
    pub enum Decision {
        Release = "release",
        /// Release it, and whitelist its sender.
        Allow = "allow",
        Delete = "delete",
    }
}

choice! {
    /// What came of a [`Decision`].
    #[derive(serde::Serialize)]
    #[serde(rename_all = "lowercase")]
    pub enum DecisionResult {
        Released = "released",
        Allowed = "allowed",
        /// Released, but no whitelist row could tell its sender from a forger.
        Unproven = "unproven",
        Deleted = "deleted",
        /// No gate keeps this message from this recipient.
        Gone = "gone",
        /// Its gate is running, and nothing has changed.
        Busy = "busy",
    }
}

impl DecisionResult {
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Gone | Self::Busy)
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Released => "The message is on its way.",
            Self::Allowed => "The message is on its way, and its sender is on the whitelist.",
            Self::Unproven => {
                "The message is on its way. Its sender is not on the whitelist, since nothing \
                 proves that the address is theirs."
            }
            Self::Deleted => "The message is deleted.",
            Self::Gone => "That message is not held.",
            Self::Busy => "That message is being worked on. Try again in a moment.",
        }
    }
}

/// Carries out `decision` for `who`. With a `mailbox`, only if the message is listed for that.
pub async fn decide(
    store: &Store,
    registry: &Registry,
    id: QueueId,
    decision: Decision,
    mailbox: Option<&str>,
    who: &str,
) -> Result<DecisionResult> {
    for _ in 0..TRIES {
        let (result, writes) = prepare(store, registry, id, decision, mailbox, who).await?;
        if writes.statements().is_empty() {
            return Ok(result);
        }
        match store.commit(writes).await {
            Err(Error::Guard) => {}
            committed => return committed.map(|_| result),
        }
    }
    Ok(DecisionResult::Busy)
}

/// The guarded writes of [`decide`], and what will have come of them.
pub(super) async fn prepare(
    store: &Store,
    registry: &Registry,
    id: QueueId,
    decision: Decision,
    mailbox: Option<&str>,
    who: &str,
) -> Result<(DecisionResult, Transaction)> {
    // The row is read first, so that its version vouches for the entry too.
    let (row, entry) = (store.row(id).await?, HeldMessage::find(store, id).await?);
    let entry = entry.filter(|it| mailbox.is_none_or(|mailbox| it.recipient.mailbox() == mailbox));
    let mut writes = Transaction::default();
    let (Some(row), Some(entry)) = (row, entry) else { return Ok((DecisionResult::Gone, writes)) };
    let result = match decision {
        _ if row.status == Status::Running => return Ok((DecisionResult::Busy, writes)),
        Decision::Release => DecisionResult::Released,
        Decision::Delete => DecisionResult::Deleted,
        Decision::Allow => match whitelist::entry_for(&row.message, AddedBy::Released) {
            Some(sender) => {
                writes = whitelist::learn(&ListName::of(&entry.recipient), &sender, store.now());
                DecisionResult::Allowed
            }
            None => DecisionResult::Unproven,
        },
    };
    writes.append(lesson(&row.message, &entry, decision, registry, store).await?);
    let event = Event::new(Kind::Operator, format!("{decision} by {who}"));
    let mut transition = transition(row, decision, event, store);
    transition.append(writes);
    Ok((result, transition.for_other_rows()))
}

/// Teaches the spam filter, which must keep nothing of what came encrypted.
async fn lesson(
    message: &Message,
    entry: &HeldMessage,
    decision: Decision,
    registry: &Registry,
    store: &Store,
) -> Result<Transaction> {
    let learner = registry.all::<&dyn Learner>().first();
    let Some(learner) = learner.filter(|_| is_from_stranger(message) && !message.is_decrypted())
    else {
        return Ok(Transaction::default());
    };
    // The filter sees an alias, and not its target in another domain.
    let mut owner = entry.recipient.clone();
    if !account::knows(store, &owner).await? {
        owner = message.state.addressed_as(&owner);
    }
    let Ok(owner) = owner.mailbox().parse() else { return Ok(Transaction::default()) };
    let start =
        message.header.with_body(&store.load_body_start(&message.body, LEARNT_BYTES).await?);
    Ok(learner
        .learn(&owner, vec![start], decision == Decision::Delete, Occasion::Held, store)
        .await)
}

fn transition(mut row: Row, decision: Decision, event: Event, store: &Store) -> Transaction {
    let (now, version) = (store.now(), row.version + 1);
    let mut events = vec![event];
    let mut writes = Transaction::default();
    if decision == Decision::Delete {
        writes.delete_row(row.id, row.version);
        writes.release_body(&row.message.body);
        writes.append(Challenge::end_if_unneeded(&row, now));
        events.push(Event::new(Kind::Finished, ""));
    } else {
        row.set_status(Status::Pending);
        row.hold = Some(Hold::Released);
        row.hops = 0;
        row.deferrals = 0;
        row.entered_at = now;
        row.message.state.remove(key::DISPATCH_ERROR.name);
        writes.update_row(&mut row);
        writes.wake_dispatchers();
    }
    let stamp = |event: Event| Event { stage: row.stage.to_string(), ..event.at(now) };
    let events = events.into_iter().map(stamp).collect();
    let entry = history::Entry { id: row.id, version, parent: None, events };
    writes.record(&entry, Some(row.message.quotable_header()));
    writes.push(sql!("DELETE FROM held_mail WHERE queue_id = $1", row.id));
    writes
}
