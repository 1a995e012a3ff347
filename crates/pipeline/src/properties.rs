//! What only some stages are or have: plain values, and a small trait for each further job.
//!
//! A stage that implements one of these traits names it in [`Stage::properties`](crate::Stage::properties).

use std::any::Any;
use std::path::PathBuf;

use async_trait::async_trait;
use pepsi_mail::{Address, Domain};
use pepsi_net::dkim::Signer;
use pepsi_store::secret::Secret;
use pepsi_store::{Message, Store};

use crate::{Deadlines, Defer, Interception, Mailboxes, Outcome, Peer, Pipeline, Stops};

#[derive(Clone, Copy)]
pub struct Properties<'a> {
    /// Running it changes something outside the database, so its outcome is committed at once
    /// and a rehearsal skips it.
    pub acts_outside: bool,
    /// A rehearsal runs it all the same, because it heeds [`crate::Context::is_rehearsal`].
    pub rehearses: bool,
    pub stand_in: Option<&'a dyn StandIn>,
    /// For a stage that sends mail on or obeys it: which junk is held before it runs.
    pub stops: Option<Stops>,
    /// It may send the recipients mail of its own, so a held account's mail is held before it.
    pub writes_to_recipients: bool,
    /// A slow stage says how many messages may be in it at once, for each destination. The others
    /// wait in the database.
    pub concurrency: Option<usize>,
    pub destinations: Option<&'a dyn Destinations>,
    pub deadlines: Option<&'a dyn Deadlines>,
    pub prepare: Option<&'a dyn Prepare>,
    pub recipients: Option<&'a dyn Recipients>,
    /// The directory's `AliasMap`, for a stage that applies aliases.
    pub aliases: Option<&'a (dyn Any + Send + Sync)>,
    pub maildirs: Option<&'a dyn Maildirs>,
    pub signers: Option<&'a dyn Signers>,
    pub peers: Option<&'a dyn Peers>,
    pub reconsiders: Option<&'a dyn Reconsiders>,
}

impl Properties<'_> {
    pub const NONE: Self = Self {
        acts_outside: false,
        rehearses: false,
        stand_in: None,
        stops: None,
        writes_to_recipients: false,
        concurrency: None,
        destinations: None,
        deadlines: None,
        prepare: None,
        recipients: None,
        aliases: None,
        maildirs: None,
        signers: None,
        peers: None,
        reconsiders: None,
    };
}

pub trait StandIn: Sync {
    /// What a rehearsal takes for the stage's outcome. With none, the stage runs.
    fn stand_in(&self, message: &Message) -> Option<Outcome>;
}

pub trait Destinations: Sync {
    /// Gives a slow stage a lane for each destination, so that one cannot hold up the others.
    fn destination(&self, message: &Message) -> Option<String>;
}

#[async_trait]
pub trait Prepare: Sync {
    /// Called when a server starts or reloads, which an error prevents. Only here may a stage write
    /// by itself. Commands and isolated runs do not call it.
    async fn prepare(&self, store: &Store) -> Result<(), Defer>;
}

#[async_trait]
impl Prepare for Secret {
    async fn prepare(&self, store: &Store) -> Result<(), Defer> {
        Ok(self.provide(store).await?)
    }
}

/// A gate, or a stage that opens gates, is asked about held mail when something has changed.
#[async_trait]
pub trait Reconsiders: Sync {
    /// Whether it would now let `message` through, which is for one mailbox.
    async fn would_pass(
        &self,
        message: &Message,
        pipeline: &Pipeline,
        store: &Store,
    ) -> Result<bool, Defer>;
}

/// What a stage says of an address at `RCPT`.
#[async_trait]
pub trait Recipients: Sync {
    /// Whether it knows `address` as a mailbox. It is asked if incoming mail can get to it.
    async fn knows(&self, _address: &Address, _store: &Store) -> Result<bool, Defer> {
        Ok(false)
    }

    /// For whom it takes mail at `domain` that has got past `RCPT`, as an alias's targets have.
    fn mailboxes(&self, _domain: &Domain) -> Mailboxes {
        Mailboxes::Known
    }

    /// The domains that its options name and that must be ours, each with its option. They are
    /// checked only once the database has said which domains are added.
    fn named_domains(&self) -> Vec<(&'static str, &Domain)> {
        Vec::new()
    }

    /// Whether the mailbox for `address` has used up its quota. `None` if no mailbox has one.
    async fn is_full(&self, _: &Address, _: &Pipeline, _: &Store) -> Result<Option<bool>, Defer> {
        Ok(None)
    }

    /// Claims `address` ahead of relay control, [`Recipients::knows`] and any catch-all.
    async fn intercept(
        &self,
        _address: &Address,
        _store: &Store,
    ) -> Result<Option<Interception>, Defer> {
        Ok(None)
    }
}

#[async_trait]
pub trait Maildirs: Sync {
    /// Where the stage stores the mail for `address`, so that it can follow its account.
    async fn maildir(&self, address: &Address) -> std::io::Result<Option<Maildir>>;
}

pub struct Maildir {
    pub path: PathBuf,
    /// Unless that is Pepsi itself.
    pub owner: Option<pepsi_privilege::Account>,
    /// Why it is not an account's to take along.
    pub stays_because: Option<&'static str>,
}

pub trait Signers: Sync {
    /// The keys that the stage signs with, which must be published in the DNS.
    fn signers(&self) -> Vec<Signer>;
}

pub trait Peers: Sync {
    /// The programs that the stage talks to, for `pepsi doctor`.
    fn peers(&self) -> Vec<Peer<'_>>;
}
