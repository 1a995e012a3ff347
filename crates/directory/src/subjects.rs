//! What one subject may need to know of the addresses that another keeps.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use pepsi_config::choice;
use pepsi_mail::state::Blocks;
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::{Context, Defer, Message, Pipeline, Registry, Site, async_trait};
use pepsi_store::{Result, Store, Transaction};

use crate::account::{Account, Login};

pub struct List {
    pub address: Address,
    /// Where its owners are written to.
    pub owners: Address,
}

pub trait Lists: Send + Sync {
    fn addresses<'a>(&self, store: &'a Store) -> BoxFuture<'a, Result<Vec<Address>>>;

    /// Whether incoming mail passes a stage that takes theirs.
    fn get_mail(&self, pipeline: &Pipeline) -> bool;

    /// The list that has `address` among its addresses.
    fn find<'a>(
        &self,
        address: &'a Address,
        store: &'a Store,
    ) -> BoxFuture<'a, Result<Option<List>>>;
}

/// A subject that writes to addresses which it keeps, such as a list's members.
pub trait Notifier: Send + Sync {
    fn notifies<'a>(
        &self,
        address: &'a Address,
        site: &'a Site,
        store: &'a Store,
    ) -> BoxFuture<'a, Result<bool>>;
}

/// A subject in which one account can let another send from its address.
pub trait Delegations: Send + Sync {
    fn may_send_as<'a>(
        &self,
        login: &'a Login,
        account: &'a Account,
        store: &'a Store,
    ) -> BoxFuture<'a, Result<bool>>;
}

/// What the built-in mailboxes keep, as SQL on a row of `account`, so that a listing can sort by it.
pub struct MailboxUsage {
    pub bytes: &'static str,
    /// Null if it has none, and 0 for no limit.
    pub own_quota: &'static str,
    /// None if no stage fills these mailboxes.
    pub default_quota: fn(&Pipeline) -> Option<u64>,
}

/// The senders whose mail is not wanted.
pub trait BlockLists: Send + Sync {
    fn are_empty<'a>(&self, store: &'a Store) -> BoxFuture<'a, Result<bool>>;

    /// The lists that name any of `senders`.
    fn naming<'a>(&self, senders: &'a [Address], store: &'a Store)
    -> BoxFuture<'a, Result<Blocks>>;
}

/// A subject that knows whose mail a user wants.
#[async_trait]
pub trait Correspondents: Send + Sync {
    /// Those in `part` who must get the message whatever it looks like, each with the reason.
    async fn who_wants(
        &self,
        message: &Message,
        part: &Envelope,
        context: &Context<'_>,
    ) -> Result<HashMap<Address, &'static str>, Defer>;
}

/// A subject that learns from what users do with their mail.
#[async_trait]
pub trait Learner: Send + Sync {
    /// The writes that keep `owner`'s verdict. A message may be cut after [`LEARNT_BYTES`].
    async fn learn(
        &self,
        owner: &Address,
        messages: Vec<Bytes>,
        is_spam: bool,
        occasion: Occasion,
        store: &Store,
    ) -> Transaction;

    async fn knows_as_spam(&self, owner: &Address, message: Bytes, store: &Store) -> Result<bool>;
}

pub const LEARNT_BYTES: usize = 256 << 10;

choice! {
    /// How a verdict on a message was given.
    pub enum Occasion {
        /// Into the folder Junk, or out of it.
        Moved = "moved",
        /// The same, by somebody with whom the mailbox is shared.
        Delegate = "delegate",
        /// Held mail was released or deleted.
        Held = "held",
        Command = "command",
        Answered = "answered",
        /// It was read, and left in the inbox.
        Kept = "kept",
    }
}

impl Occasion {
    /// The user has not said so.
    pub fn is_implied(self) -> bool {
        matches!(self, Self::Answered | Self::Kept)
    }
}

/// See [`Lists::find`].
pub async fn list_at(
    address: &Address,
    registry: &Registry,
    store: &Store,
) -> Result<Option<List>> {
    match registry.all::<&dyn Lists>().first() {
        Some(lists) => lists.find(address, store).await,
        None => Ok(None),
    }
}
