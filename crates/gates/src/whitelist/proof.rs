//! Who a message says it is from, what proves that, and whether this meets a row's conditions.

use pepsi_mail::state::{Verdict, key};
use pepsi_mail::{Address, is_within};
use pepsi_pipeline::{Message, provenance};

use super::{AddedBy, WhitelistEntry, bounce_address};

pub(super) struct AuthorProof {
    pub from: Address,
    /// Aligned DKIM, or a login that is bound to the address.
    by_dkim: bool,
    by_spf: bool,
    by_signature: bool,
    /// The last sealer of a valid chain. An earlier one's message may have been rewritten since.
    sealer: Option<String>,
    is_junk: bool,
    /// The envelope sender, if SPF or DKIM vouches for it.
    envelope_sender: Option<Address>,
}

/// The entry that admits later mail from the same authenticated sender, and no forgery of it.
///
/// If only the envelope sender is authenticated, the entry holds for that pair of addresses alone,
/// or for a newsletter with any of its bounce addresses.
pub fn entry_for(message: &Message, source: AddedBy) -> Option<WhitelistEntry> {
    let proof = AuthorProof::of(message)?;
    let entry = WhitelistEntry { source, ..WhitelistEntry::address(&proof.from) };
    if proof.by_dkim || proof.by_spf {
        return Some(WhitelistEntry { dkim_required: proof.by_dkim, ..entry });
    }
    let envelope_sender = Some(bounce_address::pattern(&proof.envelope_sender?, message));
    Some(WhitelistEntry { envelope_sender, ..entry })
}

impl AuthorProof {
    /// There is none without exactly one author, since a mail program might show any. Nor is there
    /// for what the author's domain calls a forgery.
    pub fn of(message: &Message) -> Option<Self> {
        let (from, state) = (message.header.author()?, &message.state);
        if state.get(key::JUNK).is_some_and(|junk| junk.is_forgery()) {
            return None;
        }
        let arrived_so = provenance::checked_author(message).is_some();
        let auth = state.get(key::AUTH).filter(|_| arrived_so).unwrap_or_default();
        let is_bound = arrived_so && provenance::is_from_bound(message);
        // Where the domain has a DMARC policy, that says what is aligned (RFC 9989 §4.4).
        let by_spf = match (auth.dmarc, auth.spf, &auth.spf_domain) {
            (Verdict::Pass, ..) => true,
            (Verdict::Fail, ..) => false,
            (_, Verdict::Pass, Some(domain)) => is_within(from.domain(), domain),
            _ => false,
        };
        Some(Self {
            by_dkim: is_bound || auth.has_dkim_aligned_with(from.domain()),
            by_spf,
            by_signature: state.is(key::SIGNATURE_VERIFIED),
            envelope_sender: message.original_sender().filter(|it| auth.vouches_for_sender(it)),
            sealer: auth.valid_last_sealer().map(str::to_owned),
            is_junk: state.is_junk(),
            from,
        })
    }

    pub fn meets(&self, entry: &WhitelistEntry) -> bool {
        let is_vouched_for = match (&entry.sealer_domain, &entry.envelope_sender) {
            (Some(sealer), _) => {
                self.sealer.as_ref().is_some_and(|seal| seal.eq_ignore_ascii_case(sealer))
                    || (entry.dkim_required && self.by_dkim)
            }
            _ if entry.dkim_required => self.by_dkim,
            (_, Some(sender)) => self.envelope_sender.as_ref().is_some_and(|it| sender.covers(it)),
            // A bare From is not enough to overrule a filter.
            _ => {
                (entry.trust_from && !self.is_junk)
                    || self.by_dkim
                    || self.by_spf
                    || self.by_signature
            }
        };
        is_vouched_for && (self.by_signature || !entry.signature_required)
    }
}

#[cfg(test)]
mod tests {
    use pepsi_mail::{Envelope, Header};
    use serde_json::json;

    use super::*;

    fn header(from: &str) -> Header {
        Header::split(format!("From: {from}\r\n\r\n").into()).0
    }

    /// SPF has passed for `sender`.
    fn received(sender: &str, from: &str) -> Message {
        let sender: Address = sender.parse().unwrap();
        let auth = json!({ "spf": "pass", "spf_domain": &**sender.domain() });
        let envelope = Envelope::new(Some(sender), []);
        let mut message = Message::generated(envelope, (header(from), bytes::Bytes::new()));
        message.state.set_json("auth", auth);
        message
    }

    fn admits(entry: &WhitelistEntry, message: &Message) -> bool {
        AuthorProof::of(message).is_some_and(|it| entry.sender.covers(&it.from) && it.meets(entry))
    }

    #[test]
    fn a_proven_envelope_sender_is_learnt_with_one_author() {
        let entry = entry_for(&received("out@relay.test", "bo@far.test"), AddedBy::Paid).unwrap();
        assert!(admits(&entry, &received("out+2@relay.test", "bo@far.test")));
        assert!(!admits(&entry, &received("eve@relay.test", "bo@far.test")));
        assert!(!admits(&entry, &received("out@relay.test", "al@far.test")));
    }

    #[test]
    fn what_arrived_does_not_vouch_for_another_author_inside() {
        let mut message = received("bo@far.test", "bo@far.test");
        let entry = entry_for(&message, AddedBy::Paid).unwrap();
        message.outer_header = Some(header("bo@far.test"));
        assert!(admits(&entry, &message));
        message.outer_header = Some(header("eve@far.test"));
        assert!(!admits(&entry, &message));
    }
}
