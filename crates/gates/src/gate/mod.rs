//! What all gates share: which mail passes them, whom they may answer, and where the rest goes.
//!
//! A gate is a stage that keeps strangers' mail from its recipient. It asks [`exempt`] first, writes
//! only to a [`vouched_sender`], and hands what it will not pass to [`Junk`], which drops nothing.

mod report;

use pepsi_config::{StageName, options};
use pepsi_mail::state::{self, key};
use pepsi_mail::{Address, Recipient};
pub use pepsi_pipeline::auto_reply::vouched_sender;
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome, Site};
use pepsi_store::{Store, Transaction};

use crate::held::{self, HoldKind};
use crate::whitelist::{self, ListName};

/// Why `message` passes every gate, in words for the history.
pub async fn exempt(
    message: &Message,
    context: &Context<'_>,
) -> Result<Option<&'static str>, Defer> {
    let Message { envelope, state, .. } = message;
    let is_postmaster = |to: &Address| to.is_postmaster() || state.addressed_as(to).is_postmaster();
    // Ingress takes a foreign recipient from a stranger only by decoding an address of ours.
    let is_return = |to: &Address| !context.site.is_local(to.domain()) && state.sender_named(to);
    Ok(Some(if context.released {
        "it has been released"
    } else if state.get(key::SPAM) == Some(false) {
        "it is known not to be spam"
    } else if state.is(key::LOCAL_ORIGIN) {
        "one of our users submitted it"
    } else if state.has(key::LIST_COPY) {
        "one of our lists sent it to a member"
    } else if !state.has(key::ORIGIN) {
        "this server wrote it"
    } else if envelope.addresses().all(is_postmaster) {
        "it is for the postmaster"
    } else if envelope.sender.is_none() && envelope.addresses().all(is_return) {
        "it is a return to an SRS address"
    } else if report::concerns_our_mail(message, context).await? {
        "it is a report or an automatic reply on mail that its recipient sent"
    } else {
        return Ok(None);
    }))
}

/// `next` goes on to `NEXT_STAGE`. What has been released at one gate passes the later ones too.
pub fn pass(reason: &str, next: Next, context: &Context<'_>) -> Outcome {
    // Nothing is written, so that the stages stay fused: an entry ends when its row moves on.
    let next = if context.released { next.not_junk() } else { next };
    Outcome::from(next).note(format!("passes: {reason}"))
}

/// For a row with several recipients: a part for each, which comes to this stage again.
pub fn one_recipient_each(message: &Message, context: &Context<'_>) -> Option<Outcome> {
    let envelope = &message.envelope;
    let parts = envelope.recipients.iter().map(|to| envelope.with_recipients(vec![to.clone()]));
    let again = parts.map(|part| Next::goto(context.stage).envelope(part));
    (envelope.recipients.len() > 1).then(|| again.collect())
}

/// As [`one_recipient_each`], but the addresses of one mailbox here stay together, so that it gets
/// one copy when they pass.
pub fn one_mailbox_each(message: &Message, context: &Context<'_>) -> Option<Outcome> {
    let parts = message.envelope.split_by(|Recipient { address, .. }| {
        // Mail for the postmaster is exempt, whoever that is.
        (mailbox_of(address, context.site), message.state.addressed_as(address).is_postmaster())
    });
    (parts.len() > 1).then(|| Outcome::split(context.stage, parts))
}

/// What a `+detail` means at another site is not for us to say.
pub fn mailbox_of(address: &Address, site: &Site) -> String {
    if site.is_local(address.domain()) { address.mailbox() } else { address.canonical() }
}

/// Whether its one recipient's whitelist, or the `shared` one, admits `message`. A filter's verdict
/// stands: overruling it is for `check-whitelist`.
pub async fn is_whitelisted(
    shared: Option<&ListName>,
    message: &Message,
    store: &Store,
) -> Result<bool, Defer> {
    if message.state.is(key::SPAM) || message.state.is_junk() {
        return Ok(false);
    }
    let own = ListName::of(recipient(message));
    let lists = Vec::from_iter(shared.cloned().into_iter().chain([own]));
    Ok(whitelist::admits(store, &lists, message).await?)
}

/// The address that the sender wrote to, never a forwarding target. The row is for one mailbox.
pub fn public_recipient(message: &Message) -> Address {
    message.state.addressed_as(recipient(message))
}

/// Of a row that is for one mailbox.
pub fn recipient(message: &Message) -> &Address {
    // The dispatcher drops a row that has none.
    &message.envelope.recipients[0].address
}

/// Shows the recipient a row that waits for its sender. It is for one mailbox, and keeps its id.
pub fn waiting(reason: &str, message: &Message, context: &Context<'_>) -> Transaction {
    held::enter(HoldKind::Waiting, reason, recipient(message), message, context)
}

options! {
    #[derive(Debug, Clone)]
    pub struct Junk {
        /// Where mail goes that does not get past this gate, with `spam = true`. Without it, that
        /// mail is held, and its recipient is told in a daily digest.
        junk_stage: Option<StageName>,
    }
}

impl Junk {
    /// Takes a message that does not get past the gate. Its recipient may be shown `reason`.
    pub fn take(
        &self,
        reason: &str,
        message: &Message,
        context: &Context<'_>,
        adjust: impl FnOnce(Next) -> Next,
    ) -> Outcome {
        let earlier = message.state.get(key::JUNK);
        if let Some(stage) = &self.junk_stage {
            let junk = earlier.unwrap_or_else(|| state::Junk::new(state::Junk::GATE, reason));
            let next = adjust(Next::goto(stage).junk(state::Junk { routed: true, ..junk }));
            return Outcome::from(next).note(format!("junk: {reason}"));
        }
        if earlier.is_some_and(|junk| !junk.routed) {
            // It ends in the Junk folder or is held, with or without this gate.
            return Outcome::from(adjust(Next::advance())).note(format!("stays junk: {reason}"));
        }
        one_mailbox_each(message, context).unwrap_or_else(|| {
            let entry = held::enter(HoldKind::Held, reason, recipient(message), message, context);
            Outcome::from(adjust(Next::hold(reason))).write(entry)
        })
    }
}
