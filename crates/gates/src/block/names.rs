//! Whose a block list is, and whom it can name. Each has one spelling.

use std::str::FromStr;

use derive_more::Display;
use pepsi_config::Value;
use pepsi_directory::roster;
use pepsi_directory::settings::Scope;
use pepsi_mail::state::Blocks;
use pepsi_mail::{Address, Domain};

use crate::whitelist::Sender;

/// The site, `@domain`, or a mailbox, whatever its letter case and `+detail`.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub struct ListOwner(String);

/// An address, `@domain` with all below it, or `@*.domain` for only what is below it.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub struct BlockedSender(String);

impl ListOwner {
    pub fn site() -> Self {
        Self(Blocks::SITE.into())
    }

    pub fn of(address: &Address) -> Self {
        Self(address.mailbox())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The site has none.
    pub fn domain(&self) -> Option<&str> {
        self.0.rsplit_once('@').map(|(_, domain)| domain)
    }

    pub fn is_mailbox(&self) -> bool {
        self.domain().is_some() && !self.0.starts_with('@')
    }

    pub fn in_words(&self) -> &str {
        if self.domain().is_some() { &self.0 } else { "the site" }
    }
}

impl FromStr for ListOwner {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case(Blocks::SITE) {
            return Ok(Self::site());
        }
        let scope = Scope::from_text(text);
        let scope = scope.map_err(|_| format!("{text:?} is not an address, an @domain or site"))?;
        Ok(Self(scope.to_string()))
    }
}

impl BlockedSender {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The spellings of all that would block `address`.
    pub fn all_covering(address: &Address) -> Vec<String> {
        let mut names = Sender::anchors_for(address);
        let domain = address.domain();
        names.extend(domain.match_indices('.').map(|(dot, _)| format!("@{}", &domain[dot + 1..])));
        names
    }

    pub fn covers(&self, address: &Address) -> bool {
        Self::all_covering(address).contains(&self.0)
    }

    pub fn covers_all_of(&self, domain: &Domain) -> bool {
        self.0.starts_with('@') && self.covers(&Address::postmaster(domain))
    }
}

/// As people type or paste it.
impl FromStr for BlockedSender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = || format!("{text:?} is neither an address nor a domain");
        let found = roster::mailboxes(text.trim());
        let name = match &found[..] {
            [] => return Err(fault()),
            [(name, _)] => name,
            _ => return Err(format!("{text:?} is more than one sender; give one at a time")),
        };
        if name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok() {
            return Err(format!(
                "{text:?} is an IP address; a block list names senders and domains"
            ));
        }
        let domain = match name.rsplit_once('@') {
            Some(("" | "*", domain)) => domain,
            Some((local, _)) if !local.starts_with('"') && name.contains('*') => {
                return Err(format!("{text:?} is a pattern; give an address or a whole domain"));
            }
            Some(_) => return Ok(Self(name.parse::<Sender>()?.to_string())),
            // One word is more likely a name than a top-level domain.
            None if name.trim_matches('.').contains('.') => name,
            None => return Err(fault()),
        };
        let (star, domain) = match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
            Some(parent) => ("*.", parent),
            None => ("", domain),
        };
        let domain: Domain = domain.parse().map_err(|_| fault())?;
        Ok(Self(format!("@{star}{domain}")))
    }
}

pepsi_config::value!(ListOwner, "address, @domain or site", |text| text.parse());
pepsi_config::value!(BlockedSender, "address or domain", |text| text.parse());
