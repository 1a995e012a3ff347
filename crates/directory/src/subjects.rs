//! What one subject may need to know of the addresses that another keeps.

use futures_util::future::BoxFuture;
use pepsi_mail::Address;
use pepsi_mail::state::Blocks;
use pepsi_pipeline::{Pipeline, Registry, Site};
use pepsi_store::{Result, Store};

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

/// The senders whose mail is not wanted.
pub trait BlockLists: Send + Sync {
    fn are_empty<'a>(&self, store: &'a Store) -> BoxFuture<'a, Result<bool>>;

    /// The lists that name any of `senders`.
    fn naming<'a>(&self, senders: &'a [Address], store: &'a Store)
    -> BoxFuture<'a, Result<Blocks>>;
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
