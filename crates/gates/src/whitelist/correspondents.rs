//! Tells the spam filter whose mail a user wants.

use std::collections::{BTreeSet, HashSet};

use pepsi_directory::subjects::Correspondents;
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::{Message, async_trait};
use pepsi_store::{Result, Store};

use super::proof::AuthorProof;
use super::{AddedBy, ListName, WhitelistEntry, find};

pub struct OwnLists;

#[async_trait]
impl Correspondents for OwnLists {
    async fn who_knows_author(
        &self,
        message: &Message,
        part: &Envelope,
        store: &Store,
    ) -> Result<Vec<Address>> {
        let Some(proof) = AuthorProof::of(message) else { return Ok(Vec::new()) };
        let lists = BTreeSet::from_iter(part.addresses().map(ListName::of));
        let found = find(store, &Vec::from_iter(lists), message).await?;
        let rows = found.admitting.into_iter().chain(found.unmet).filter(|row| {
            // Having encrypted to somebody is no reason to call their unsigned mail spam.
            let signature_required =
                row.entry.signature_required && row.entry.source != AddedBy::Sent;
            proof.meets(&WhitelistEntry {
                trust_from: false,
                signature_required,
                ..row.entry.clone()
            })
        });
        let knowing = HashSet::<_>::from_iter(rows.map(|row| row.list));
        Ok(part.addresses().filter(|to| knowing.contains(&ListName::of(to))).cloned().collect())
    }
}
