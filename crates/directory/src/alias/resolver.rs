//! The rules of one `aliases` stage: its file first, then the database, then a catch-all.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use pepsi_mail::state::Blocks;
use pepsi_mail::{Address, Domain};
use pepsi_pipeline::{Defer, Mailboxes};

use super::resolve::{Resolution, Rule, Rules, resolve};
use super::stored::Entries;
use super::syntax::{Name, Target};
use super::{AliasMap, Table};
use crate::owner::is_reserved;
use crate::{Directory, NormalAddress, Owner, Source};

/// It remembers what it has read, and so serves one message or one question.
pub struct Resolver<'a> {
    directory: Directory<'a>,
    file: Option<Arc<Table>>,
    max_targets: usize,
    entries: Entries,
    /// For the addresses that no alias names, in a domain of ours with a catch-all.
    unnamed: HashMap<NormalAddress, Unnamed>,
    follows_forwarding: bool,
    blocks: Blocks,
    /// The database has been applied to these already.
    expanded: HashSet<String>,
    /// Only for [`Resolver::way_of`].
    passed: Option<Vec<Address>>,
}

#[derive(Clone, Copy)]
enum Unnamed {
    Caught,
    /// It is caught by the database, unless it is a target.
    Nobodys,
    Stays,
    ForPostmaster,
}

impl<'a> Resolver<'a> {
    /// It leaves users' forwarding aside, which gives nobody an address or a right.
    pub async fn new(directory: Directory<'a>, map: &AliasMap) -> Result<Self, Defer> {
        let file = match &map.file {
            Some(file) => Some(file.table().await?),
            None => None,
        };
        Ok(Self {
            directory,
            file,
            max_targets: map.max_targets,
            entries: Entries::default(),
            unnamed: HashMap::new(),
            follows_forwarding: false,
            blocks: Blocks::default(),
            expanded: HashSet::new(),
            passed: None,
        })
    }

    /// For the way that a message really takes. `expanded` is `state.expanded_recipients`. Junk is
    /// not forwarded, and so goes to its recipient's Junk folder.
    pub fn for_delivery(self, expanded: &[String], is_junk: bool) -> Self {
        Self { follows_forwarding: !is_junk, expanded: expanded.iter().cloned().collect(), ..self }
    }

    /// The message will be junk for those whom these lists count for, so they do not forward it.
    pub fn blocked_by(self, blocks: Blocks) -> Self {
        Self { blocks, ..self }
    }

    pub async fn resolve(&mut self, address: &Address) -> Result<Resolution, Defer> {
        let max_targets = self.max_targets;
        resolve(self, address, max_targets).await
    }

    /// The targets of `address`, and every alias on the way to them.
    pub async fn way_of(mut self, address: &Address) -> Result<Vec<Address>, Defer> {
        self.passed = Some(Vec::new());
        self.resolve(address).await?;
        Ok(self.passed.unwrap_or_default())
    }

    /// It takes one query unless an alias applies, and none for addresses elsewhere.
    pub async fn resolve_all(&mut self, addresses: &[Address]) -> Result<Vec<Resolution>, Defer> {
        self.prepare(addresses).await?;
        let mut resolutions = Vec::new();
        for address in addresses {
            resolutions.push(self.resolve(address).await?);
        }
        Ok(resolutions)
    }

    /// Whether another stage would apply the database once more to a target that this has given.
    pub fn would_repeat(&self, target: &Address) -> bool {
        let is_caught = matches!(
            self.unnamed.get(&NormalAddress::of(target)),
            Some(Unnamed::Caught | Unnamed::Nobodys)
        );
        self.forwarding(target).is_some()
            || (is_caught && self.entries.catch_all(target.domain()).is_some())
    }

    fn named(&self, address: &Address) -> Option<Rule> {
        self.file.as_ref().and_then(|file| file.named(address)).or_else(|| {
            let (name, entry) = self.entries.find(address)?;
            let targets = entry.alias.as_deref().filter(|_| entry.account.is_none())?;
            let site = self.directory.site();
            // Its targets are removed accounts, but it must get mail (RFC 5321 §4.5.1).
            if targets.is_empty() && is_reserved(address, site) {
                return Some(stored_rule(name, &[site.postmaster()], address));
            }
            Some(stored_rule(name, targets, address))
        })
    }

    fn catch_all(&self, address: &Address) -> Option<Rule> {
        self.catch_all_in_file(address).or_else(|| {
            let targets = self.entries.catch_all(address.domain())?;
            let name = Name::CatchAll(address.domain().clone());
            let targets = targets.iter().cloned().map(Target::Address).collect();
            (!self.is_expanded(address)).then_some(Rule { name, targets, passes_detail: false })
        })
    }

    fn catch_all_in_file(&self, address: &Address) -> Option<Rule> {
        self.file.as_ref()?.catch_all(address.domain())
    }

    fn is_expanded(&self, address: &Address) -> bool {
        !self.expanded.is_empty() && self.expanded.contains(&address.canonical())
    }

    /// A catch-all takes what is nobody's, and what could not be delivered to its owner.
    async fn decide(&self, address: &Address) -> Result<Unnamed, Defer> {
        let directory = &self.directory;
        let site = directory.site();
        let is_caught = match directory.owner_given(address, &self.entries).await? {
            Owner::Nobody => true,
            Owner::CatchAll(Source::Database) => return Ok(Unnamed::Nobodys),
            Owner::CatchAll(_) | Owner::Mailbox => self.catch_all_in_file(address).is_some(),
            Owner::List(_) | Owner::Stage | Owner::Alias(_) => false,
            Owner::Account(_) => !self.gets_mailbox(address).await?,
            Owner::Reserved if address.mailbox() == site.postmaster().mailbox() => {
                !self.gets_mailbox(address).await?
            }
            Owner::Reserved if directory.has_mailbox(address).await? => false,
            Owner::Reserved => return Ok(Unnamed::ForPostmaster),
        };
        Ok(if is_caught { Unnamed::Caught } else { Unnamed::Stays })
    }

    /// For an account or `POSTMASTER`.
    async fn gets_mailbox(&self, address: &Address) -> Result<bool, Defer> {
        let is_made = self.directory.site().is_local(address.domain())
            && self.directory.pipeline.mailboxes(address.domain()) > Mailboxes::Known;
        Ok(is_made || self.directory.has_mailbox(address).await?)
    }
}

impl Rules for Resolver<'_> {
    async fn prepare(&mut self, addresses: &[Address]) -> Result<(), Defer> {
        self.passed.iter_mut().for_each(|passed| passed.extend_from_slice(addresses));
        let ours = addresses.iter().filter(|it| self.domains().contains(it.domain()));
        let names = Entries::names_for(ours);
        self.entries.load(self.directory.store, names).await?;
        for address in addresses {
            let name = NormalAddress::of(address);
            if !self.unnamed.contains_key(&name)
                && self.domains().contains(address.domain())
                && self.catch_all(address).is_some()
                && self.named(address).is_none()
            {
                let unnamed = self.decide(address).await?;
                self.unnamed.insert(name, unnamed);
            }
        }
        Ok(())
    }

    fn alias(&self, address: &Address) -> Option<Rule> {
        if let Some(rule) = self.named(address) {
            return Some(rule);
        }
        let name = NormalAddress::of(address);
        match self.unnamed.get(&name).unwrap_or(&Unnamed::Caught) {
            Unnamed::Caught | Unnamed::Nobodys => self.catch_all(address),
            Unnamed::Stays => None,
            Unnamed::ForPostmaster => {
                Some(stored_rule(&name, &[self.directory.site().postmaster()], address))
            }
        }
    }

    fn forwarding(&self, address: &Address) -> Option<Rule> {
        if !self.follows_forwarding
            || self.is_expanded(address)
            || self.blocks.of(address).is_some()
        {
            return None;
        }
        let targets = self.entries.forwarding(address)?;
        Some(stored_rule(&NormalAddress::without_detail(address), targets, address))
    }

    fn is_nobodys(&self, address: &Address) -> bool {
        matches!(self.unnamed.get(&NormalAddress::of(address)), Some(Unnamed::Nobodys))
    }

    async fn takes_forwarded_mail(&mut self, address: &Address) -> Result<bool, Defer> {
        if !self.domains().contains(address.domain()) {
            return Ok(true);
        }
        let owner = self.directory.named_owner(address, &self.entries).await?;
        Ok(!matches!(owner, Some(Owner::List(_) | Owner::Stage)))
    }

    fn domains(&self) -> &[Domain] {
        self.directory.site().sending_domains()
    }
}

fn stored_rule(name: &NormalAddress, targets: &[Address], address: &Address) -> Rule {
    Rule {
        name: Name::Address(name.clone()),
        targets: targets.iter().cloned().map(Target::Address).collect(),
        passes_detail: *name != NormalAddress::of(address),
    }
}
