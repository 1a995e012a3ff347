//! What an address is. [`Directory::owner`] is the one answer for `RCPT`, aliases, sender rights and
//! all that makes an address.

use std::fmt;
use std::path::PathBuf;

use pepsi_mail::{Address, Domain};
use pepsi_pipeline::{Defer, Mailboxes, Pipeline, Site};
use pepsi_store::Store;

use crate::account::Login;
use crate::alias::stored::Entries;
use crate::alias::{AliasMap, Resolution, Resolver};
use crate::subjects::{self, Lists};

/// Every domain must have these (RFC 5321 §4.5.1, RFC 2142 §4).
const RESERVED: [&str; 2] = ["postmaster", "abuse"];

/// Who exists here, by the configuration, its files and the database.
#[derive(Clone, Copy)]
pub struct Directory<'a> {
    pub pipeline: &'a Pipeline,
    pub store: &'a Store,
}

/// Of several that have an address, it is the first in this order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    /// An alias in a file may redirect its mail, or a list's, but does not own the address.
    Account(Login),
    List(Address),
    /// A stage gives it out or obeys it, as with SRS and `pepsi-settings@`.
    Stage,
    Alias(Source),
    /// `postmaster`, `abuse` or `POSTMASTER`, at a domain of ours.
    Reserved,
    /// One in a file comes before a `Mailbox`, as in Postfix, and one in the database after.
    CatchAll(Source),
    /// A stage knows it: as a Maildir, a system user, a line of a map, or a back end's recipient.
    Mailbox,
    Nobody,
}

/// Where an alias is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Database,
    File { path: PathBuf, line: usize },
}

pub(crate) fn is_reserved(address: &Address, site: &Site) -> bool {
    site.sending_domains().contains(address.domain())
        && (RESERVED.contains(&&*address.user()) || is_postmasters(address, site))
}

fn is_postmasters(address: &Address, site: &Site) -> bool {
    address.mailbox() == site.postmaster().mailbox()
}

impl<'a> Directory<'a> {
    pub fn new(pipeline: &'a Pipeline, store: &'a Store) -> Self {
        Self { pipeline, store }
    }

    /// Whose `address` is, with or without its `+detail`. An account costs one query.
    pub async fn owner(&self, address: &Address) -> Result<Owner, Defer> {
        self.owner_given(address, &Entries::of(self.store, [address]).await?).await
    }

    pub(crate) async fn owner_given(
        &self,
        address: &Address,
        entries: &Entries,
    ) -> Result<Owner, Defer> {
        if let Some(owner) = self.named_owner(address, entries).await? {
            return Ok(owner);
        }
        if let Some(source) = self.catch_all_in_file(address.domain()).await? {
            return Ok(Owner::CatchAll(source));
        }
        if self.has_mailbox(address).await? {
            return Ok(Owner::Mailbox);
        }
        let is_caught = entries.catch_all(address.domain()).is_some();
        Ok(if is_caught { Owner::CatchAll(Source::Database) } else { Owner::Nobody })
    }

    /// The part of the answer for which no mailbox and no back end is asked.
    pub(crate) async fn named_owner(
        &self,
        address: &Address,
        entries: &Entries,
    ) -> Result<Option<Owner>, Defer> {
        let entry = entries.find(address).map(|(_, entry)| entry);
        if let Some(login) = entry.and_then(|entry| entry.account.clone()) {
            return Ok(Some(Owner::Account(login)));
        }
        let lists = self.pipeline.registry.all::<&dyn Lists>();
        if lists.iter().any(|lists| lists.get_mail(self.pipeline))
            && let Some(list) = self.list_at(address).await?
        {
            return Ok(Some(Owner::List(list)));
        }
        if self.pipeline.intercept(address, self.store).await?.is_some() {
            return Ok(Some(Owner::Stage));
        }
        if let Some(source) = self.alias_in_file(address).await? {
            return Ok(Some(Owner::Alias(source)));
        }
        if entry.is_some() {
            return Ok(Some(Owner::Alias(Source::Database)));
        }
        Ok(is_reserved(address, self.site()).then_some(Owner::Reserved))
    }

    /// Whether mail for `address`, which is in one of our domains, has somewhere to go.
    pub async fn accepts(&self, address: &Address) -> Result<bool, Defer> {
        let entries = Entries::of(self.store, [address]).await?;
        let owner = self.owner_given(address, &entries).await?;
        let stays = match owner {
            Owner::Mailbox => true,
            Owner::Account(_) | Owner::List(_) => self.alias_in_file(address).await?.is_none(),
            _ => false,
        };
        let is_unaliased = stays
            && entries.find(address).is_none_or(|(_, it)| it.alias.is_none())
            && entries.forwarding(address).is_none()
            && !self.may_be_caught(address, &entries).await?;
        for map in self.alias_maps() {
            map.unaliased.note(address, is_unaliased);
        }
        if stays || owner == Owner::Nobody {
            return Ok(stays);
        }
        let mut is_alias = false;
        for map in self.alias_maps() {
            match Resolver::new(*self, map).await?.resolve(address).await? {
                Resolution::NoAlias => continue,
                Resolution::Discarded | Resolution::TooMany => return Ok(true),
                Resolution::Empty | Resolution::Loop => {}
                Resolution::Targets(targets) => {
                    for target in &targets {
                        // An alias takes its mail while a back end is away.
                        if self.can_deliver(target).await.unwrap_or(true) {
                            return Ok(true);
                        }
                    }
                }
            }
            is_alias = true;
        }
        Ok(!is_alias && self.has_mailbox(address).await?)
    }

    /// Whether mail for `address` is for one mailbox, whose quota is used up.
    pub async fn is_full(&self, address: &Address) -> Result<bool, Defer> {
        let Some(mut is_full) = self.pipeline.is_full(address, self.store).await? else {
            return Ok(false);
        };
        let mut target = address.clone();
        for map in self.alias_maps().filter(|map| !map.unaliased.has(address)) {
            match Resolver::new(*self, map).await?.resolve(&target).await? {
                Resolution::NoAlias => {}
                Resolution::Targets(mut targets) if targets.len() == 1 => {
                    target = targets.remove(0)
                }
                _ => return Ok(false),
            }
        }
        if target != *address {
            is_full = self.pipeline.is_full(&target, self.store).await? == Some(true);
        }
        if !is_full || self.alias_maps().next().is_none() {
            return Ok(is_full);
        }
        let entries = Entries::of(self.store, [&target]).await?;
        let forwarding = entries.find(&target).map_or(&[][..], |(_, entry)| &entry.forwarding[..]);
        Ok(forwarding.is_empty() || forwarding.iter().any(|to| to.mailbox() == target.mailbox()))
    }

    /// Where the aliases lead `address`, users' forwarding aside. Without any, to itself.
    pub async fn targets(&self, address: &Address) -> Result<Vec<Address>, Defer> {
        let mut addresses = vec![address.clone()];
        for map in self.alias_maps() {
            let resolutions = Resolver::new(*self, map).await?.resolve_all(&addresses).await?;
            let mut targets = Vec::new();
            for (address, resolution) in addresses.into_iter().zip(resolutions) {
                match resolution {
                    Resolution::Targets(own) => targets.extend(own),
                    _ => targets.push(address),
                }
            }
            addresses = targets;
        }
        Ok(addresses)
    }

    /// A catch-all takes even an account's mail if no stage has a mailbox for it.
    async fn may_be_caught(&self, address: &Address, entries: &Entries) -> Result<bool, Defer> {
        let domain = address.domain();
        Ok(self.pipeline.mailboxes(domain) == Mailboxes::Known
            && (entries.catch_all(domain).is_some()
                || self.catch_all_in_file(domain).await?.is_some()))
    }

    /// Whether the stages may take mail for an address at which the aliases of one of them end.
    pub(crate) async fn can_deliver(&self, target: &Address) -> Result<bool, Defer> {
        if self.needs_no_owner(target) {
            return Ok(true);
        }
        match self.owner(target).await? {
            Owner::Account(_) | Owner::List(_) | Owner::Stage | Owner::Mailbox => Ok(true),
            Owner::Nobody | Owner::CatchAll(Source::Database) => Ok(false),
            // Another stage may take it further.
            Owner::Alias(_) | Owner::CatchAll(_) if self.alias_maps().count() > 1 => Ok(true),
            Owner::Alias(_) | Owner::CatchAll(_) | Owner::Reserved => {
                self.has_mailbox(target).await
            }
        }
    }

    /// Whether mail for `target` may arrive although the directory does not know it.
    pub fn needs_no_owner(&self, target: &Address) -> bool {
        !self.site().is_local(target.domain())
            || is_postmasters(target, self.site())
            || self.pipeline.mailboxes(target.domain()) == Mailboxes::Any
    }

    pub(crate) async fn has_mailbox(&self, address: &Address) -> Result<bool, Defer> {
        // A back end would take the question about any other domain for relaying.
        if !self.site().is_local(address.domain()) {
            return Ok(false);
        }
        self.pipeline.knows(address, self.store).await
    }

    /// The list that has `address` among its addresses.
    pub(crate) async fn list_at(&self, address: &Address) -> Result<Option<Address>, Defer> {
        if !self.site().sending_domains().contains(address.domain()) {
            return Ok(None);
        }
        let list = subjects::list_at(address, self.pipeline.registry, self.store).await?;
        Ok(list.map(|list| list.address))
    }

    /// The line that names `address`, as a catch-all does not.
    pub async fn alias_in_file(&self, address: &Address) -> Result<Option<Source>, Defer> {
        for file in self.alias_maps().filter_map(|map| map.file.as_ref()) {
            if let Some(source) = file.table().await?.source_of(address) {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    pub async fn catch_all_in_file(&self, domain: &Domain) -> Result<Option<Source>, Defer> {
        for file in self.alias_maps().filter_map(|map| map.file.as_ref()) {
            if let Some(source) = file.table().await?.source_of_catch_all(domain) {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    /// Those of the `aliases` stages on the way of incoming mail.
    pub fn alias_maps(&self) -> impl Iterator<Item = &'a AliasMap> + use<'a> {
        self.pipeline.receiving().filter_map(|stage| stage.properties().aliases?.downcast_ref())
    }

    pub fn site(&self) -> &'a Site {
        &self.pipeline.site
    }
}

/// It completes "… belongs to".
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(login) => write!(f, "the account {login}"),
            Self::List(list) => write!(f, "the list {list}"),
            Self::Stage => f.write_str("Pepsi itself"),
            Self::Alias(source) => write!(f, "an alias in {source}"),
            Self::Reserved => f.write_str("the postmaster, for whom it is reserved"),
            Self::CatchAll(source) => write!(f, "the catch-all in {source}"),
            Self::Mailbox => f.write_str("a mailbox"),
            Self::Nobody => f.write_str("nobody"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database => f.write_str("the database"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
        }
    }
}
