//! What the checks on arrival prove about who wrote a message, and who sent it.

use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_pipeline::{Message, Site};

/// The one author, unless the message arrived under another, of whom alone those checks speak.
pub fn checked_author(message: &Message) -> Option<Address> {
    let checked = message.quotable_header().author()?;
    message.header.author().filter(|author| author.canonical() == checked.canonical())
}

/// Whether the login that submitted the message has its `From` by name.
pub fn is_from_bound(message: &Message) -> bool {
    message.state.get(key::ORIGIN).is_some_and(|origin| origin.from_bound == Some(true))
}

/// Whether the sender is ours, or SPF or DKIM vouches for it, so that a report is no backscatter.
pub fn is_sender_genuine(message: &Message) -> bool {
    let state = &message.state;
    let proof = state.get(key::AUTH).zip(message.original_sender());
    state.is(key::LOCAL_ORIGIN)
        || !state.has(key::ORIGIN)
        || proof.is_some_and(|(auth, sender)| auth.vouches_for_sender(&sender))
}

/// The author, if the message may change the settings and keys of their mailbox, or else why not.
/// `local_origin` is not enough: any program in `MYNETWORKS` can write any `From`.
pub fn mailbox_owner(message: &Message, site: &Site) -> Result<Address, &'static str> {
    let author =
        checked_author(message).ok_or("the From field does not name exactly one address")?;
    // A relay also passes on what its users forward, which has another author or sender.
    let is_relays_own =
        message.state.get(key::ORIGIN).is_some_and(|it| it.trusted_relay == Some(true))
            && site.sending_domains().contains(author.domain())
            && message.original_sender().is_some_and(|it| it.mailbox() == author.mailbox());
    if !is_from_bound(message) && !is_relays_own {
        Err("the message was not sent from an account that owns its From address")
    } else if author.canonical() != author.mailbox() {
        // `ada+printer@` can be an account of its own, and is not Ada.
        Err("its From address has a +detail, and so does not speak for the whole mailbox")
    } else {
        Ok(author)
    }
}
