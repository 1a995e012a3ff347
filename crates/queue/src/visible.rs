//! What a limited operator sees of the queue and the history.
//!
//! They see the recipients that they manage and, of mail from their addresses, also those at other
//! sites. Where a message has further recipients, all that might name them is left out.

use pepsi_mail::state::State;
use pepsi_mail::{Address, Domain, Envelope, Header};
use pepsi_operation::{Call, ManagedAddresses};
use pepsi_pipeline::operator::Action;
use pepsi_store::{ListedRow, Row};

use crate::trace::Trace;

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

    /// None if nothing of it is visible. Also if it was found by `query` through a hidden
    /// recipient, lest a search tell who else got it.
    pub fn narrow_trace(&self, mut trace: Trace, query: &str) -> Option<Trace> {
        let query = query.trim().trim_matches(['<', '>']);
        let mailbox = query.parse::<Address>().ok();
        let domain = query.strip_prefix('@').and_then(|it| it.parse::<Domain>().ok());
        let is_sought = |address: &Address| {
            mailbox.as_ref().is_some_and(|it| it.canonical() == address.canonical())
                || domain.as_ref() == Some(address.domain())
        };
        let mut sender = None;
        let mut is_partial = false;
        let mut is_sought_hidden = false;
        let mut is_sought_shown = false;
        trace.events.retain_mut(|event| {
            if let Some(from) = &event.from {
                sender = from.parse::<Address>().ok();
                is_sought_shown |= sender.as_ref().is_some_and(is_sought);
            }
            let all = std::mem::take(&mut event.to);
            for to in &all {
                if self.has_recipient(sender.as_ref(), to) {
                    is_sought_shown |= is_sought(to);
                    event.to.push(to.clone());
                } else {
                    is_sought_hidden |= is_sought(to);
                    is_partial = true;
                }
            }
            if is_partial && (all.is_empty() || event.to.len() < all.len()) {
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
        (is_visible && (is_sought_shown || !is_sought_hidden)).then_some(trace)
    }

    fn has_all(&self, envelope: &Envelope) -> bool {
        envelope.addresses().all(|to| self.has_recipient(envelope.sender.as_ref(), to))
    }
}

/// What the caller sees of `trace`: see [`VisibleMail::narrow_trace`].
pub fn trace(call: &Call, trace: Trace, query: &str) -> Option<Trace> {
    match VisibleMail::of(call) {
        Some(visible) => visible.narrow_trace(trace, query),
        None => Some(trace),
    }
}
