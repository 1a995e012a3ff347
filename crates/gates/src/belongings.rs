//! What the gates keep for an address: its whitelist, its block list, its held mail and its challenges.

use pepsi_directory::belongings::{Column, Keeper, Transfer};
use pepsi_mail::Address;
use pepsi_pipeline::{Site, async_trait};
use pepsi_store::{Result, Store, Transaction, sql};

use crate::held;
use crate::whitelist::ListName;

const COLUMNS: &[Column] = &[
    Column::mailbox("held_mail", "mailbox"),
    Column::mailbox("held_review", "scope").unique_with(&["sender"]).not_kept(),
    Column::mailbox("blocked_sender", "owner").unique_with(&["sender"]),
    // Or a late confirmation would add to the whitelist of the next holder.
    Column::mailbox("challenge", "mailbox").not_kept(),
    Column::mailbox("challenge", "whitelist").not_kept(),
    Column::mailbox("challenge", "recipient").unique_with(&["sender"]).not_kept(),
];

pub struct Gates;

#[async_trait]
impl Keeper for Gates {
    fn columns(&self) -> &'static [Column] {
        COLUMNS
    }

    async fn writes(&self, transfer: &Transfer, _: &Site, store: &Store) -> Result<Transaction> {
        let mut writes = whitelist_writes(transfer);
        let (from, _) = transfer.keys(Address::mailbox);
        if let Some(new) = transfer.changed_address() {
            let update = "UPDATE held_mail SET recipient = $2 WHERE mailbox = $1";
            writes.push(sql!(update, &from, new.as_str()));
        }
        if let Transfer::Remove { .. } = transfer {
            writes.push(sql!("UPDATE held_mail SET is_news = FALSE WHERE mailbox = $1", &from));
        }
        if let Some(old) = transfer.left_address() {
            writes.push(held::page_link::end_all(old, store.now()));
        }
        Ok(writes)
    }
}

fn whitelist_writes(transfer: &Transfer) -> Transaction {
    let (from, to) = transfer.keys(|owner| ListName::of(owner).to_string());
    let Some(to) = to else {
        return Transaction::from_iter([sql!("DELETE FROM whitelist WHERE list = $1", from)]);
    };
    let make_room = "DELETE FROM whitelist WHERE list = $2
        AND (sender, envelope_sender, sealer_domain) IN
            (SELECT sender, envelope_sender, sealer_domain FROM whitelist WHERE list = $1)";
    let update = "UPDATE whitelist SET list = $2, slot = $2 || substr(slot, length(list) + 1)
                  WHERE list = $1";
    Transaction::from_iter([make_room, update].map(|text| sql!(text, &from, &to)))
}
