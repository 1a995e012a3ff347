//! Block lists: the senders whose mail the site, a domain or a mailbox does not want.
//!
//! Admission asks which lists name a message's sender. It refuses a recipient or notes the lists in
//! the state, by which the pipeline makes the message junk. So no stage is needed.

mod names;
pub mod operations;

use futures_util::future::BoxFuture;
pub use names::{BlockedSender, ListOwner};
use pepsi_directory::subjects::BlockLists;
use pepsi_mail::Address;
use pepsi_mail::state::Blocks;
use pepsi_store::{Result, Store, any_of, sql};

/// Not so a removed account's list.
const IS_IN_USE: &str = "owner NOT LIKE 'removed:%'";

pub struct Stored;

impl BlockLists for Stored {
    fn are_empty<'a>(&self, store: &'a Store) -> BoxFuture<'a, Result<bool>> {
        let select = sql!("SELECT 1 FROM blocked_sender LIMIT 1");
        Box::pin(async move { Ok(store.query_first(select).await?.is_none()) })
    }

    fn naming<'a>(
        &self,
        senders: &'a [Address],
        store: &'a Store,
    ) -> BoxFuture<'a, Result<Blocks>> {
        Box::pin(naming(senders, store))
    }
}

pub async fn naming(senders: &[Address], store: &Store) -> Result<Blocks> {
    let names = Vec::from_iter(senders.iter().flat_map(BlockedSender::all_covering));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let select = format!("SELECT owner, sender FROM blocked_sender WHERE {IS_IN_USE} AND sender");
    let mut blocks = Blocks::default();
    for mut record in any_of::select(store, &select, &[], &names).await? {
        blocks.0.insert(record.take()?, record.take()?);
    }
    Ok(blocks)
}
