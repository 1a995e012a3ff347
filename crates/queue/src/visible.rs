//! What a limited operator sees of the queue and the history.
//!
//! They see the recipients that they manage and, of mail from their addresses, also those at other
//! sites. Where a message has further recipients, all that might name them is left out.

use pepsi_mail::state::State;
use pepsi_mail::{Address, Domain, Envelope, Header};
use pepsi_operation::{Call, ManagedAddresses};
use pepsi_pipeline::operator::Action;
use pepsi_store::history::Kind;
use pepsi_store::{ListedRow, Row};

use crate::trace::{MessageRows, SPLIT, Trace};

pub struct VisibleMail {
    managed: ManagedAddresses,
    site_domains: Vec<Domain>,
}

impl VisibleMail {
    /// None if the caller sees all.
    pub fn of(call: &Call) -> Option<Self> {
        let managed = call.managed().clone();
        let site_domains = call.site.sending_domains().to_vec();
        (!managed.is_all()).then_some(Self { managed, site_domains })
    }

    pub fn has_recipient(&self, sender: Option<&Address>, recipient: &Address) -> bool {
        self.managed.has(recipient)
            || (sender.is_some_and(|sender| self.managed.has(sender))
                && !self.site_domains.contains(recipient.domain()))
    }

    /// Why the operator may not do this to a row that they see.
    pub fn obstacle(&self, action: &Action, row: &Row) -> Option<&'static str> {
        let envelope = &row.message.envelope;
        let lets_go = row.is_held() || row.request().is_some();
        let lets_go = lets_go && matches!(action, Action::Release | Action::Retry);
        if !self.has_all(envelope) {
            Some("it has recipients outside your domains too")
        } else if matches!(action, Action::Reroute(_)) {
            Some("only an operator of the whole site can reroute mail")
        } else if lets_go && !envelope.addresses().all(|to| self.managed.has(to)) {
            // It may be held as spam, for which the whole site would answer.
            Some("only an operator of the whole site can release mail to other sites")
        } else {
            None
        }
    }

    pub fn narrow_row(&self, found: &mut ListedRow) {
        let message = &mut found.row.message;
        if self.has_all(&message.envelope) {
            return;
        }
        let Envelope { sender, recipients, .. } = &mut message.envelope;
        recipients.retain(|to| self.has_recipient(sender.as_ref(), &to.address));
        message.state = State::default();
        found.damage = None;
    }

    /// None if nothing of it is visible.
    pub fn narrow_message(&self, mut message: MessageRows) -> Option<MessageRows> {
        message.rows = message.rows.into_iter().filter_map(|row| self.narrow_trace(row)).collect();
        (!message.rows.is_empty()).then_some(message)
    }

    /// The same for one row.
    pub fn narrow_trace(&self, mut trace: Trace) -> Option<Trace> {
        let mut sender = None;
        let mut is_partial = false;
        trace.events.retain_mut(|event| {
            if let Some(from) = &event.from {
                sender = from.parse::<Address>().ok();
            }
            let all = std::mem::take(&mut event.to);
            for to in &all {
                if self.has_recipient(sender.as_ref(), to) {
                    event.to.push(to.clone());
                } else {
                    is_partial = true;
                }
            }
            // What a row is, and that it was deleted, names nobody.
            let is_plain = (event.kind == Kind::Created && event.text == SPLIT)
                || event.kind == Kind::Operator;
            if is_partial && !is_plain && (all.is_empty() || event.to.len() < all.len()) {
                event.text.clear();
            }
            all.is_empty() || !event.to.is_empty()
        });
        if let Some(found) = &mut trace.found {
            self.narrow_row(found);
            if is_partial {
                found.row.message.header = Header::default();
                found.row.message.outer_header = None;
            }
        }
        trace.found.take_if(|found| found.row.message.envelope.recipients.is_empty());
        let is_visible = trace.found.is_some() || trace.events.iter().any(|it| !it.to.is_empty());
        is_visible.then_some(trace)
    }

    fn has_all(&self, envelope: &Envelope) -> bool {
        envelope.addresses().all(|to| self.has_recipient(envelope.sender.as_ref(), to))
    }
}

/// What the caller sees of `trace`: see [`VisibleMail::narrow_trace`].
pub fn trace(call: &Call, trace: Trace) -> Option<Trace> {
    match VisibleMail::of(call) {
        Some(visible) => visible.narrow_trace(trace),
        None => Some(trace),
    }
}
