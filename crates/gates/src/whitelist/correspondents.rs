//! Tells the spam filter whose mail a user wants.

use std::collections::{BTreeSet, HashMap, HashSet};

use pepsi_directory::subjects::Correspondents;
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::{Context, Defer, Message, async_trait};

use super::proof::AuthorProof;
use super::{AddedBy, ListName, WhitelistEntry, find};
use crate::gate;

pub struct OwnLists;

#[async_trait]
impl Correspondents for OwnLists {
    async fn who_wants(
        &self,
        message: &Message,
        part: &Envelope,
        context: &Context<'_>,
    ) -> Result<HashMap<Address, &'static str>, Defer> {
        if let Some(reason) = gate::exempt(message, context).await? {
            return Ok(part.addresses().map(|to| (to.clone(), reason)).collect());
        }
        let postmasters =
            part.addresses().filter(|to| message.state.addressed_as(to).is_postmaster());
        let mut wanting =
            HashMap::from_iter(postmasters.map(|to| (to.clone(), "it is for the postmaster")));
        let Some(proof) = AuthorProof::of(message) else { return Ok(wanting) };
        let lists = BTreeSet::from_iter(part.addresses().map(ListName::of));
        let found = find(context.store, &Vec::from_iter(lists), message).await?;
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
        let knowing = part.addresses().filter(|to| knowing.contains(&ListName::of(to)));
        wanting.extend(knowing.map(|to| (to.clone(), "you know its sender")));
        Ok(wanting)
    }
}
