//! Which senders a login may use, in the envelope and in the header, and the completion of what it
//! submits (RFC 6409 §6.1 and §8).

use std::path::PathBuf;

use jiff::Timestamp;
use pepsi_config::{Problems, options, text};
use pepsi_mail::{Address, Domain, Header, compose};
use pepsi_pipeline::Site;
use pepsi_store::Store;

use super::Login;
use super::map::{self, Map, Pattern};

options! {
    #[derive(Debug, Clone)]
    pub struct SenderOptions {
        /// A file that says which addresses each login may send as. A login that it does not name
        /// has login@HOSTNAME.
        pub username_map: Option<PathBuf>,
        /// The UNIX logins that may use any sender, and have no sending limit.
        pub any_sender_logins: Vec<Login> = "root",
    }
}

pub struct SenderRules {
    map: Map,
    any_sender_logins: Vec<Login>,
    hostname: Domain,
}

/// Who vouched for a login.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    Password,
    Kernel,
}

/// What one login may do.
pub struct Rights {
    pub login: Login,
    pub is_unrestricted: bool,
    patterns: Vec<Pattern>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0} may not send as {1}")]
    NotOwned(Login, Address),
    #[error("The message needs one well-formed {0} field")]
    Unclear(&'static str),
}

impl SenderRules {
    pub fn load(options: &SenderOptions, site: &Site) -> Result<Self, Problems> {
        let domains = [&site.domains[..], std::slice::from_ref(&site.hostname)].concat();
        let map = match &options.username_map {
            Some(path) => map::parse(path, &text::read(path)?, &domains)?,
            None => Map::new(),
        };
        let any_sender_logins = options.any_sender_logins.clone();
        Ok(Self { map, any_sender_logins, hostname: site.hostname.clone() })
    }

    /// The address of its account, and its entries in the map or else `login@HOSTNAME`.
    pub async fn rights(
        &self,
        store: &Store,
        login: &Login,
        proof: Proof,
    ) -> pepsi_store::Result<Rights> {
        let account = super::find(store, login).await?;
        let mut patterns = Vec::from_iter(account.map(|account| Pattern::Exact(account.address)));
        match self.map.get(login) {
            Some(entries) => patterns.extend(entries.iter().cloned()),
            None => patterns.extend(login.address_at(&self.hostname).map(Pattern::Exact)),
        }
        let is_unrestricted = proof == Proof::Kernel && self.any_sender_logins.contains(login);
        Ok(Rights { login: login.clone(), is_unrestricted, patterns })
    }
}

impl Rights {
    /// The null sender needs no right, so that read receipts can be sent (RFC 6409 §3.2).
    pub fn check_sender(&self, sender: &Address) -> Result<(), Refusal> {
        let is_allowed = self.is_unrestricted || self.patterns.iter().any(|p| p.covers(sender));
        is_allowed
            .then_some(())
            .ok_or_else(|| Refusal::NotOwned(self.login.clone(), sender.clone()))
    }

    /// Checks `From` and `Sender`, and gives `from_bound`.
    pub fn check_header(&self, header: &Header) -> Result<bool, Refusal> {
        let from = header.mailboxes("From");
        if !self.is_unrestricted {
            let sender = match header.first("Sender") {
                Some(_) => header.mailboxes("Sender").ok_or(Refusal::Unclear("Sender"))?,
                None => Vec::new(),
            };
            let from = from.as_ref().ok_or(Refusal::Unclear("From"))?;
            from.iter().chain(&sender).try_for_each(|address| self.check_sender(address))?;
        }
        Ok(matches!(from.as_deref(), Some([only]) if self.patterns.iter().any(|p| p.names(only))))
    }
}

/// Adds `From`, `Date` and `Message-ID` where they are missing, and removes the blind copies.
pub fn complete(header: &mut Header, sender: Option<&Address>, hostname: &Domain, now: Timestamp) {
    header.remove_blind_copies();
    let needed = [
        ("From", sender.map(Address::to_string)),
        ("Date", Some(compose::date(now))),
        ("Message-ID", Some(compose::message_id(hostname))),
    ];
    for (name, value) in needed {
        if let Some(value) = value.filter(|_| header.first(name).is_none()) {
            header.append(name, &value);
        }
    }
}
