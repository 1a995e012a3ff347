//! Makes a message junk for the recipients who block its sender.
//!
//! Admission has noted the lists in the state. They are held against the recipients before every
//! stage, since any stage may have brought new ones. That takes no query.

use pepsi_mail::Recipient;
use pepsi_mail::state::{Blocks, Junk, key};

use crate::{Context, Event, Kind, Message, Next, Outcome};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Blocking {
    /// Not so far.
    None,
    /// Never, wherever its aliases lead.
    Postmaster,
    Reason(String),
}

/// The outcome in place of the stage's. Each part comes to that stage again.
pub(crate) fn apply(message: &Message, context: &Context<'_>) -> Option<Outcome> {
    let blocks = message.state.get(key::BLOCKED_BY)?;
    let parts = message.envelope.split_by(|Recipient { address, .. }| {
        if !context.site.is_local(address.domain()) {
            Blocking::None
        } else if address.is_postmaster() {
            Blocking::Postmaster
        } else if let Some((owner, sender)) = blocks.of(address) {
            Blocking::Reason(Blocks::reason(owner, sender))
        } else {
            Blocking::None
        }
    });
    if parts.iter().all(|(blocking, _)| *blocking == Blocking::None) {
        return None;
    }
    let earlier = message.state.get(key::JUNK).unwrap_or_default();
    let mut outcome = Outcome::finish();
    for (blocking, part) in parts {
        let mut next = Next::goto(context.stage);
        if blocking != Blocking::None {
            next = next.remove(key::BLOCKED_BY.name);
        }
        // A whitelist could lift any other earlier verdict.
        if let Blocking::Reason(reason) = blocking
            && !earlier.is_forgery()
        {
            let event = Event::new(Kind::Noted, format!("junk: {reason}"));
            outcome = outcome.record(event.to(part.addresses()));
            next = next.junk(Junk { by: Junk::BLOCK_LIST.into(), reason, ..earlier.clone() });
        }
        outcome = outcome.and(next.envelope(part));
    }
    Some(outcome)
}
