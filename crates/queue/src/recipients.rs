//! What has become of a message for each of its recipients, from the events of all its rows.

use std::collections::HashMap;

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_store::history::{Event, Kind};
use pepsi_store::{ListedRow, QueueId, Status};
use serde::Serialize;
use utoipa::ToSchema;

use crate::describe::delay_reason;
use crate::trace::{MessageRows, Trace};

choice! {
    pub enum Disposal {
        Delivered = "delivered",
        // Delivered, but as junk.
        Junked = "junked",
        Refused = "refused",
        Bounced = "bounced",
        Discarded = "discarded",
        Deleted = "deleted",
        // An alias, a list or a forwarding has put other addresses in its place.
        Forwarded = "forwarded",
        // It has left the queue in another way, such as a command that was obeyed.
        Finished = "finished",
        // It is in one of the rows that were not read.
        Unknown = "unknown",
        Queued = "queued",
        Deferred = "deferred",
        Waiting = "waiting",
        Held = "held",
        Stopped = "stopped",
        Stuck = "stuck",
        // For a sender, who is not told what a colleague's filters and aliases do.
        Accepted = "accepted",
    }
}

impl Disposal {
    /// If rows disagree, the highest counts. A deletion does not say who was still in its row.
    fn rank(self) -> u8 {
        match self {
            Self::Unknown | Self::Finished => 0,
            Self::Deleted => 1,
            Self::Forwarded | Self::Accepted => 2,
            Self::Refused | Self::Discarded => 4,
            Self::Bounced => 5,
            Self::Delivered | Self::Junked => 6,
            _ => 3,
        }
    }
}

#[derive(Clone)]
pub struct RecipientOutcome {
    pub address: Address,
    /// By the sender, and not by an alias, a list or a forwarding.
    pub is_named: bool,
    /// The envelope's when this recipient joined it.
    pub sender: String,
    pub disposal: Disposal,
    pub reason: String,
    /// The reason is about the whole row, and may name its other recipients.
    pub is_shared_reason: bool,
    pub at: Option<Timestamp>,
    /// While it is in the queue.
    pub queue_id: Option<QueueId>,
    pub subject: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct RecipientRow {
    address: String,
    /// By the sender, and not by an alias, a list or a forwarding.
    named: bool,
    outcome: &'static str,
    /// The other server's reply, or the cause.
    reason: String,
    at: Option<Timestamp>,
    /// While it is in the queue.
    queue_id: Option<i64>,
}

impl From<&RecipientOutcome> for RecipientRow {
    fn from(outcome: &RecipientOutcome) -> Self {
        Self {
            address: outcome.address.to_string(),
            named: outcome.is_named,
            outcome: outcome.disposal.as_str(),
            reason: outcome.reason.clone(),
            at: outcome.at,
            queue_id: outcome.queue_id.map(|id| id.0),
        }
    }
}

/// In the order in which they appear. The recipient of a report is none of them.
pub fn outcomes(message: &MessageRows) -> Vec<RecipientOutcome> {
    let mut all = Outcomes::default();
    for (index, row) in message.rows.iter().enumerate() {
        all.add_row(row, index == 0);
    }
    let named = all.list.iter().filter(|it| it.is_named).count();
    let has_others = named < all.list.len();
    for outcome in &mut all.list {
        if outcome.disposal.rank() == 0 && message.is_partial && named > 1 {
            outcome.disposal = Disposal::Unknown;
        } else if outcome.disposal.rank() == 0 && (has_others || message.is_partial) {
            outcome.disposal = Disposal::Forwarded;
        }
    }
    all.list
}

/// As the message left, or as the queue shows it.
pub fn subject(outcomes: &[RecipientOutcome]) -> Option<String> {
    outcomes.iter().find_map(|outcome| outcome.subject.clone())
}

#[derive(Default)]
struct Outcomes {
    list: Vec<RecipientOutcome>,
    /// By canonical address.
    places: HashMap<String, usize>,
}

impl Outcomes {
    fn add_row(&mut self, row: &Trace, is_first: bool) {
        let mut sender = "";
        let mut current: &[Address] = &[];
        let mut subject = None;
        for (index, event) in row.events.iter().enumerate() {
            subject = event.subject.as_ref().or(subject);
            if let Some(from) = &event.from {
                // From here on the row is a report about the message.
                if event.kind == Kind::Rewritten && from.is_empty() && !sender.is_empty() {
                    return;
                }
                sender = from;
                current = &event.to;
                current.iter().for_each(|to| self.add(to, sender, is_first && index == 0));
            }
            let Some((disposal, reason)) = disposal_by(event) else { continue };
            let concerned = if event.to.is_empty() { current } else { &event.to };
            for address in concerned {
                if let Some(outcome) = self.settle(address, disposal, reason) {
                    outcome.at = Some(event.at);
                    outcome.subject = subject.cloned();
                }
            }
        }
        if let Some(found) = &row.found {
            self.add_queued(row, found);
        }
    }

    fn add_queued(&mut self, trace: &Trace, found: &ListedRow) {
        let message = &found.row.message;
        // Until it is written, a report has the recipients that it is about.
        if message.state.has(key::BOUNCE) {
            return;
        }
        let subject = message.short_subject();
        for address in message.envelope.addresses() {
            self.add(address, message.envelope.mail_from(), trace.events.is_empty());
            let is_cause = |event: &&Event| {
                matches!(event.kind, Kind::Deferred | Kind::Held | Kind::Waiting | Kind::Failed)
                    && (event.to.is_empty() || event.to.contains(address))
            };
            let mut here = trace.events.iter().rev().take_while(|event| event.kind != Kind::Passed);
            let cause = here.find(is_cause);
            let disposal = queued_disposal(trace, found, cause);
            let reason = match cause {
                _ if disposal == Disposal::Queued => None,
                Some(event) if disposal != Disposal::Stopped || event.kind == Kind::Held => {
                    Some(event.text.clone())
                }
                _ => delay_reason(found),
            };
            if let Some(outcome) = self.settle(address, disposal, &reason.unwrap_or_default()) {
                outcome.at = cause.map(|event| event.at);
                outcome.is_shared_reason = cause.is_none_or(|event| event.to.is_empty());
                outcome.queue_id = Some(trace.id);
                outcome.subject.clone_from(&subject);
            }
        }
    }

    fn add(&mut self, address: &Address, sender: &str, is_named: bool) {
        let place = *self.places.entry(address.canonical()).or_insert(self.list.len());
        if place == self.list.len() {
            self.list.push(RecipientOutcome {
                address: address.clone(),
                is_named,
                sender: sender.into(),
                disposal: Disposal::Finished,
                reason: String::new(),
                is_shared_reason: false,
                at: None,
                queue_id: None,
                subject: None,
            });
        }
    }

    /// None if more is known of that recipient already.
    fn settle(
        &mut self,
        address: &Address,
        disposal: Disposal,
        reason: &str,
    ) -> Option<&mut RecipientOutcome> {
        let outcome = &mut self.list[*self.places.get(&address.canonical())?];
        if disposal.rank() < outcome.disposal.rank() {
            return None;
        }
        outcome.disposal = disposal;
        outcome.reason = reason.into();
        outcome.queue_id = None;
        Some(outcome)
    }
}

fn disposal_by(event: &Event) -> Option<(Disposal, &str)> {
    let disposal = match (event.kind, &event.junk) {
        (Kind::Delivered, _) if event.text.starts_with("discarded by ") => Disposal::Discarded,
        (Kind::Delivered, _) if event.text.starts_with("redirected by ") => Disposal::Forwarded,
        (Kind::Delivered, Some(reason)) => return Some((Disposal::Junked, reason)),
        (Kind::Delivered, None) => Disposal::Delivered,
        (Kind::Refused, _) => Disposal::Refused,
        (Kind::Bounced, _) => Disposal::Bounced,
        (Kind::Discarded, _) => Disposal::Discarded,
        (Kind::Operator, _) if event.text.starts_with("delete ") => Disposal::Deleted,
        _ => return None,
    };
    Some((disposal, &event.text))
}

fn queued_disposal(trace: &Trace, found: &ListedRow, cause: Option<&Event>) -> Disposal {
    let row = &found.row;
    match row.status {
        Status::Failed | Status::Timeout => Disposal::Stuck,
        _ if row.is_held() && trace.is_at_gate => Disposal::Held,
        _ if row.is_held() => Disposal::Stopped,
        _ if row.wait_key.is_some() || trace.is_at_gate => Disposal::Waiting,
        _ if cause.is_some_and(|event| event.kind == Kind::Deferred) => Disposal::Deferred,
        Status::Paused if row.message.state.has(key::LAST_ERROR) => Disposal::Deferred,
        _ => Disposal::Queued,
    }
}
