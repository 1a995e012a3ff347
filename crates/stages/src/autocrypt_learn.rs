//! Learns correspondents' OpenPGP keys from the mail that they send (Autocrypt Level 1, "Updating
//! Autocrypt Peer State" and "Key Gossip").
//!
//! Reads: `local_origin`, `auth`, `spam`, `crypto.in`. Writes: no state; rows of `peer_key`.
//! The message always goes on unchanged. Safe to rerun: a key is learnt for the same date again.

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use pepsi_config::Invalid;
use pepsi_crypto::autocrypt::{self, Announcement};
use pepsi_crypto::{Certificate, Imported, openpgp};
use pepsi_features::keys::{Keyring, PeerKey};
use pepsi_mail::mime::Part;
use pepsi_mail::state::{Trust, Verdict, key};
use pepsi_mail::{Address, Header};
use pepsi_pipeline::{
    Conduct, Context, Defer, Fact, Message, Outcome, Setup, Source, Stage, Traffic, compute,
};
use pepsi_store::Transaction;

const KEY_FILE: &str = "application/pgp-keys";
// These bound the work that a stranger's attachments can cause.
const MAX_KEY_FILES: usize = 4;
const MAX_KEY_FILE_SIZE: usize = 256 << 10;

pub struct AutocryptLearn {
    keyring: Keyring,
}

impl Stage for AutocryptLearn {
    const NAME: &str = "autocrypt-learn";
    const SUMMARY: &str =
        "Learns correspondents' keys from Autocrypt fields, gossip and attachments.";

    type Options = ();

    fn new((): (), _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { keyring: Keyring::new() })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let is_ours = |address: &Address| context.site.sending_domains().contains(address.domain());
        let Some(author) = credible_author(message).filter(|author| !is_ours(author)) else {
            return Ok(Outcome::advance());
        };
        let header = message.header.clone();
        let may_have_files = has_type(&header, "multipart/") || has_type(&header, KEY_FILE);
        let has_inner_gossip = has_inner_gossip(message);
        if !may_have_files && !has_inner_gossip && header.first("Autocrypt").is_none() {
            return Ok(Outcome::advance());
        }
        let body = if may_have_files {
            context.store.load_body(&message.body).await?
        } else {
            Bytes::new()
        };
        let offers = compute(move || offers(&header, &body, &author, has_inner_gossip)).await;

        let date = effective_date(&message.header, context.arrived_at);
        let mut writes = Transaction::default();
        for (address, key) in offers.iter().filter(|(address, _)| !is_ours(address)) {
            if self.keyring.identities(context.store, address).await?.is_empty() {
                self.keyring.learn(context.store, &mut writes, address, key, date).await?;
            }
        }
        Ok(Outcome::advance().write(writes))
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        mail.if_from(Source::Stranger, &[Conduct::Needs(Fact::Decryption)])
    }
}

/// The one author, unless this is mail that nothing should be learnt from.
fn credible_author(message: &Message) -> Option<Address> {
    let Message { header, state, .. } = message;
    let dmarc = state.get(key::AUTH).map(|auth| auth.dmarc);
    let is_auto_reply = (header.all("Auto-Submitted"))
        .any(|field| field.text().to_ascii_lowercase().starts_with("auto-replied"));
    let is_excluded = state.get(key::LOCAL_ORIGIN) == Some(true)
        || state.get(key::SPAM) == Some(true)
        || matches!(dmarc, Some(Verdict::Fail | Verdict::Temperror))
        || is_auto_reply
        || has_type(header, "multipart/report");
    let author = header.author()?;
    // DMARC judged the header that arrived, whatever the ciphertext had inside.
    let arrived_from = addresses(message.outer_header.as_ref().unwrap_or(header), &["From"]);
    (!is_excluded && is_among(&author, &arrived_from)).then_some(author)
}

/// Anyone on the way can add gossip outside, and after decryption the two look the same.
fn has_inner_gossip(message: &Message) -> bool {
    let inbound = message.state.get(key::CRYPTO).and_then(|crypto| crypto.inbound);
    inbound.is_some_and(|inbound| inbound.encrypted && inbound.decrypted && !inbound.outer_gossip)
        && message.header.first("Autocrypt-Gossip").is_some()
}

/// The keys that the message gives, each cut down to the address that it is given for.
fn offers(
    header: &Header,
    body: &Bytes,
    author: &Address,
    with_gossip: bool,
) -> Vec<(Address, PeerKey)> {
    let announced = autocrypt::announced(header, author);
    let mut offers = Vec::from_iter(announced.and_then(|key| offer(key, Trust::Autocrypt)));
    let attached = attached_keys(header, body).into_iter().filter_map(|certificate| {
        let key = Announcement { address: author.clone(), prefers_encryption: false, certificate };
        offer(key, Trust::Attached)
    });
    offers.extend(attached.take(MAX_KEY_FILES));
    if with_gossip {
        let mut recipients = addresses(header, &["To", "Cc", "Reply-To"]);
        for key in autocrypt::gossip(header) {
            if is_among(&key.address, &recipients) {
                recipients.retain(|other| other.canonical() != key.address.canonical());
                offers.extend(offer(key, Trust::Gossip));
            }
        }
    }
    offers
}

/// A key that does not name the address would never be used for it, yet displace one that is.
fn offer(announcement: Announcement, trust: Trust) -> Option<(Address, PeerKey)> {
    let Announcement { address, prefers_encryption, certificate } = announcement;
    let certificate = certificate.minimal(&address);
    let is_usable = !certificate.addresses().is_empty();
    is_usable.then_some((address, PeerKey { certificate, trust, prefers_encryption }))
}

/// The public keys in the message's own key files; not those in a message that it forwards.
fn attached_keys(header: &Header, body: &Bytes) -> Vec<Certificate> {
    fn find<'a>(part: &'a Part, files: &mut Vec<&'a Part>) {
        if part.media_type == KEY_FILE && part.range.len() <= MAX_KEY_FILE_SIZE {
            files.push(part);
        } else if part.media_type.starts_with("multipart/") {
            part.children.iter().for_each(|child| find(child, files));
        }
    }
    let whole = Bytes::from([&header.as_bytes()[..], body].concat());
    let Ok(root) = Part::parse(&whole) else { return Vec::new() };
    let mut files = Vec::new();
    find(&root, &mut files);
    let contents =
        files.iter().take(MAX_KEY_FILES).filter_map(|file| file.decode(&whole[file.body()]));
    let keys = contents.flat_map(|file| openpgp::import(&file, None).unwrap_or_default());
    keys.filter_map(|key| match key {
        Imported::Public(certificate) => Some(certificate),
        Imported::Secret(_) => None,
    })
    .collect()
}

/// The `Date`, or the time of arrival if that is unreadable or in the future.
fn effective_date(header: &Header, arrived_at: Timestamp) -> Timestamp {
    let parser = DateTimeParser::new().relaxed_weekday(true);
    let date = header.first("Date").and_then(|field| parser.parse_timestamp(field.text()).ok());
    date.map_or(arrived_at, |date| date.min(arrived_at))
}

fn has_type(header: &Header, prefix: &str) -> bool {
    let field = header.first("Content-Type");
    field.is_some_and(|field| field.text().to_ascii_lowercase().starts_with(prefix))
}

fn addresses(header: &Header, names: &[&str]) -> Vec<Address> {
    names.iter().flat_map(|name| header.all(name)).flat_map(|field| field.addresses()).collect()
}

fn is_among(address: &Address, others: &[Address]) -> bool {
    others.iter().any(|other| other.canonical() == address.canonical())
}
