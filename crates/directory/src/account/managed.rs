//! The addresses that an operator manages.
//!
//! A limited operator has those of their domains. Left out are the ones that would give them more:
//! the other operators', the postmaster's, and the SRS addresses, which stand for anybody's mail.

use pepsi_mail::{Address, Domain, srs};
use pepsi_pipeline::Defer;
use pepsi_store::Value;

use super::Account;
use crate::Directory;
use crate::alias::Resolver;

/// The default is a user's, who manages none.
#[derive(Debug, Clone, Default)]
pub struct ManagedAddresses {
    is_all: bool,
    domains: Vec<Domain>,
    /// Each is an [`Address::mailbox`].
    excepted: Vec<String>,
}

impl ManagedAddresses {
    pub const ALL: Self = Self { is_all: true, domains: Vec::new(), excepted: Vec::new() };

    /// It costs queries only for a limited operator.
    pub async fn of(account: &Account, directory: Directory<'_>) -> Result<Self, Defer> {
        if account.is_admin {
            return Ok(Self::ALL);
        }
        if account.domains.is_empty() {
            return Ok(Self::default());
        }
        let postmaster = directory.site().postmaster();
        let mut excepted = vec![postmaster.mailbox()];
        for map in directory.alias_maps() {
            let way = Resolver::new(directory, map).await?.way_of(&postmaster).await?;
            excepted.extend(way.iter().map(Address::mailbox));
        }
        let operators = super::operators(directory.store).await?;
        let others = operators.iter().filter(|other| other.login != account.login);
        excepted.extend(others.map(|other| other.address.mailbox()));
        let domains = account.domains.clone();
        excepted.retain(|name| domains.iter().any(|domain| is_at(name, domain)));
        Ok(Self { is_all: false, domains, excepted })
    }

    pub fn is_all(&self) -> bool {
        self.is_all
    }

    /// Whether it is one of theirs, even if some of its addresses are not.
    pub fn has_domain(&self, domain: &Domain) -> bool {
        self.is_all || self.domains.contains(domain)
    }

    pub fn has(&self, address: &Address) -> bool {
        self.is_all
            || (self.domains.contains(address.domain())
                && !self.excepted.contains(&address.mailbox())
                && !srs::is_srs(&address.local_part()))
    }

    /// For an address as text, or for an `@domain`, which stands for every address in it.
    pub fn has_name(&self, name: &str) -> bool {
        if self.is_all {
            return true;
        }
        match name.strip_prefix('@') {
            Some(domain) => {
                self.domains.iter().any(|it| **it == *domain)
                    && !self.excepted.iter().any(|it| is_at(it, domain))
            }
            None => name.parse().is_ok_and(|address| self.has(&address)),
        }
    }

    /// No operator's, not even their own: that would lift what a wider operator has imposed.
    pub fn has_account(&self, account: &Account) -> bool {
        self.is_all || (self.has(&account.address) && !account.is_any_operator())
    }

    /// SQL for "`column` has one of these mailboxes or `@domain`s". Adds the `parameters` for it.
    pub fn condition(&self, column: &str, parameters: &mut Vec<Value>) -> String {
        if self.is_all {
            return "1 = 1".into();
        }
        let mut place = |value: String| {
            parameters.push(value.into());
            format!("${}", parameters.len())
        };
        let mut condition = String::from("(1 = 0");
        for domain in &self.domains {
            let pattern = place(format!("%@{}", domain.replace('_', "!_")));
            condition += &format!(" OR {column} LIKE {pattern} ESCAPE '!'");
        }
        condition += ")";
        for mailbox in &self.excepted {
            condition += &format!(" AND {column} <> {}", place(mailbox.clone()));
        }
        condition
    }
}

fn is_at(mailbox: &str, domain: &str) -> bool {
    mailbox.rsplit('@').next() == Some(domain)
}
