//! The names of lists, and the senders that a row can name. Each has one spelling.

use std::str::FromStr;

use derive_more::Display;
use pepsi_config::Value;
use pepsi_directory::wildcard::fits;
use pepsi_mail::{Address, Domain, fold, is_within};
use serde::{Deserialize, Serialize};

/// RFC 5321 §4.5.3.1: a local part, the `@` and a domain.
const MAX_SENDER_LENGTH: usize = 320;
const MAX_NAME_LENGTH: usize = 64;

/// An owner's mailbox, whatever its letter case and `+detail`, or a word that names a shared list.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Display)]
pub struct ListName(pub(super) String);

/// An address, `@domain`, or a pattern such as `news-*@*.example.org`. In the local part `*` is any
/// text, unless that part is quoted. The domain part is a name, `*.name` or `*`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub struct Sender(pub(super) String);

impl ListName {
    pub fn of(owner: &Address) -> Self {
        Self(Sender::mailbox(owner).0)
    }

    /// A shared list has none.
    pub fn owner(&self) -> Option<Address> {
        self.0.parse().ok()
    }

    pub(super) fn slot(&self, anchor: &str) -> String {
        format!("{self} {anchor}")
    }
}

impl FromStr for ListName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = (1..=MAX_NAME_LENGTH).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        match text.parse() {
            Ok(owner) => Ok(Self::of(&owner)),
            Err(_) if is_word => Ok(Self(text.to_ascii_lowercase())),
            Err(_) => Err(format!(
                "{text:?} is neither a mail address nor the name of a shared list, which has \
                 letters, digits, - and _"
            )),
        }
    }
}

impl Sender {
    /// This address with any `+detail`. Even a `*` in it stands only for itself.
    pub fn mailbox(address: &Address) -> Self {
        Self::literal(&address.user(), address.domain())
    }

    fn exact(address: &Address) -> Self {
        Self::literal(&fold(&address.local_part()), address.domain())
    }

    fn literal(local_part: &str, domain: &Domain) -> Self {
        let is_plain = |c: char| !c.is_whitespace() && !r#"*()<>[]:;@\,""#.contains(c);
        if !local_part.is_empty() && local_part.chars().all(is_plain) {
            return Self(format!("{local_part}@{domain}"));
        }
        Self(format!("\"{}\"@{domain}", local_part.replace('\\', r"\\").replace('"', "\\\"")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The local and the domain part, unless this is one address.
    fn pattern(&self) -> Option<(&str, &str)> {
        match self.0.rsplit_once('@').unwrap_or(("", "*")) {
            ("", domain) => Some(("*", domain)),
            (local, _) if local.starts_with('"') => None,
            parts => self.0.contains('*').then_some(parts),
        }
    }

    /// What a row is found by: the address, or the domain part of a pattern.
    pub(super) fn anchor(&self) -> String {
        self.pattern().map_or_else(|| self.0.clone(), |(_, domain)| format!("@{domain}"))
    }

    /// The anchors of all senders that might cover `address`.
    pub fn anchors_for(address: &Address) -> Vec<String> {
        let domain = address.domain();
        let mut anchors = vec![Self::exact(address).0, Self::mailbox(address).0];
        anchors.dedup();
        anchors.push(format!("@{domain}"));
        anchors.extend(domain.match_indices('.').map(|(dot, _)| format!("@*{}", &domain[dot..])));
        anchors.push("@*".into());
        anchors
    }

    pub fn covers(&self, address: &Address) -> bool {
        let Some((local, domain)) = self.pattern() else {
            return *self == Self::exact(address) || *self == Self::mailbox(address);
        };
        let theirs: &str = address.domain();
        let covers_domain = match domain.strip_prefix("*.") {
            Some(parent) => theirs != parent && is_within(theirs, parent),
            None => domain == "*" || domain == theirs,
        };
        let spellings = [fold(&address.local_part()), address.user()];
        covers_domain && spellings.iter().any(|text| fits(local, text))
    }
}

impl FromStr for Sender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SENDER_LENGTH {
            return Err(format!("a sender has at most {MAX_SENDER_LENGTH} bytes"));
        }
        let Some((local, domain)) = text.rsplit_once('@').or((text == "*").then_some(("", "*")))
        else {
            return Err(format!("{text:?} has no @; write user@domain, @domain or @*.domain"));
        };
        if !local.is_empty() && (local.starts_with('"') || !text.contains('*')) {
            return Address::from_text(text).map(|address| Self::exact(&address));
        }
        let domain = match domain.strip_prefix("*.") {
            Some(parent) => parent.parse().map(|parent: Domain| format!("*.{parent}")),
            None if domain == "*" => Ok(domain.to_owned()),
            None => domain.parse().map(|domain: Domain| domain.to_string()),
        };
        let domain =
            domain.map_err(|_| format!("{text:?} must end in @domain, @*.domain or @*"))?;
        match (local, &*domain) {
            ("" | "*", "*") => Ok(Self("*".into())),
            ("" | "*", _) => Ok(Self(format!("@{domain}"))),
            _ => match format!("{local}@example.org").parse::<Address>() {
                Ok(_) => Ok(Self(format!("{}@{domain}", fold(local)))),
                Err(error) => Err(format!("{text:?} is not a pattern of addresses: {error}")),
            },
        }
    }
}

pepsi_config::value!(Sender, "address, @domain or pattern", |text| text.parse());
pepsi_config::value!(ListName, "address or list name", |text| text.parse());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_covers_what_it_says_and_is_found_by_its_anchor() {
        for (sender, covered, other) in [
            ("Bo@Far.test", "bo+x@far.test", "bob@far.test"),
            ("bo+x@far.test", "Bo+X@far.test", "bo@far.test"),
            ("*@far.test", "bo@far.test", "bo@a.far.test"),
            ("@*.far.test", "bo@a.b.far.test", "bo@far.test"),
            ("a*b*a@far.test", "a-b-a+x@far.test", "aa@far.test"),
            ("bo@*", "bo@near.test", "al@near.test"),
            ("\"*\"@far.test", "*@far.test", "bo@far.test"),
        ] {
            let (sender, covered): (Sender, _) =
                (sender.parse().unwrap(), covered.parse().unwrap());
            assert!(sender.covers(&covered) && !sender.covers(&other.parse().unwrap()), "{sender}");
            assert!(Sender::anchors_for(&covered).contains(&sender.anchor()), "{sender}");
            assert_eq!(sender.as_str().parse(), Ok(sender));
        }
    }

    #[test]
    fn writing_to_a_star_does_not_make_a_pattern() {
        let learnt = Sender::mailbox(&"*@far.test".parse().unwrap());
        assert!(!learnt.covers(&"bo@far.test".parse().unwrap()));
    }
}
