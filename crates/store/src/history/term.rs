//! What an entry of the history can be found by.

use std::collections::BTreeSet;

use pepsi_mail::Address;

use super::Event;

/// Its numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    MessageId = 0,
    Sender = 1,
    Recipient = 2,
}

/// A canonical address, a domain or a Message-ID in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub text: String,
    pub role: Role,
}

impl Term {
    /// Each address as it is, without its `+detail`, and its domain.
    pub fn of_events(events: &[Event]) -> BTreeSet<Self> {
        let mut terms = BTreeSet::new();
        for (address, role) in addresses(events) {
            for text in [address.canonical(), address.mailbox(), address.domain().to_string()] {
                terms.insert(Self { text, role });
            }
        }
        terms
    }

    /// The same with the Message-ID, which is the line of `column` that no event explains.
    pub(super) fn of_entry(events: &[Event], column: &str) -> BTreeSet<Self> {
        let mut terms = Self::of_events(events);
        let text = column.lines().next_back().unwrap_or_default();
        if !text.is_empty() && !terms.iter().any(|term| term.text == text) {
            terms.insert(Self { text: text.into(), role: Role::MessageId });
        }
        terms
    }
}

/// The column `terms`: the addresses and, last, the Message-ID, each between newlines.
pub(super) fn column(events: &[Event], message_id: Option<&str>) -> String {
    let mut column = String::from("\n");
    for (address, _) in addresses(events) {
        column.extend([&address.canonical(), "\n"]);
        if address.as_str().contains('+') {
            column.extend([&address.mailbox(), "\n"]);
        }
    }
    if let Some(id) = message_id {
        column.extend([&normal_form(id), "\n"]);
    }
    column
}

/// Of an address or a Message-ID.
pub fn normal_form(text: &str) -> String {
    text.parse::<Address>().map_or_else(|_| text.to_lowercase(), |address| address.canonical())
}

/// FNV-1a, which must never change. Whoever finds a row by it checks the row's own terms.
pub(super) fn hash(text: &str) -> i64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in text.bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    }
    hash as i64
}

fn addresses(events: &[Event]) -> Vec<(Address, Role)> {
    let mut all = Vec::new();
    for event in events {
        let sender = event.from.as_ref().and_then(|from| from.parse::<Address>().ok());
        let original = sender.as_ref().and_then(before_srs);
        let senders = [sender, original, event.author.clone()].into_iter().flatten();
        all.extend(senders.map(|address| (address, Role::Sender)));
        all.extend(event.to.iter().map(|address| (address.clone(), Role::Recipient)));
    }
    all
}

/// The sender that a forwarder has wrapped as `SRS0=HASH=TIME=DOMAIN=LOCAL`, or that in `SRS1`.
/// Nothing proves it, which is good enough for a search.
fn before_srs(sender: &Address) -> Option<Address> {
    let local_part = sender.local_part();
    let rest = local_part.get(5..)?;
    let wrapped = match local_part.get(..4)?.to_ascii_uppercase().as_str() {
        "SRS0" => rest,
        "SRS1" => rest.splitn(3, '=').nth(2)?.get(1..)?,
        _ => return None,
    };
    let mut fields = wrapped.splitn(4, '=').skip(2);
    let domain = fields.next()?;
    Address::new(fields.next()?, domain).ok()
}
