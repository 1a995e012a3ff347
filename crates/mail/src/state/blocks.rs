//! The block lists that name a message's sender or author.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Address;

/// By each list's owner, its entry. An owner is [`Blocks::SITE`], `@domain` or an
/// [`Address::mailbox`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Blocks(pub BTreeMap<String, String>);

impl Blocks {
    pub const SITE: &str = "site";

    /// The owner and the entry of the widest list that counts for `recipient`, who is at one of our
    /// domains. None counts for the postmaster (RFC 5321 §4.5.1).
    pub fn of(&self, recipient: &Address) -> Option<(&String, &String)> {
        if self.0.is_empty() || recipient.is_postmaster() {
            return None;
        }
        let owners = [Self::SITE.into(), format!("@{}", recipient.domain()), recipient.mailbox()];
        owners.iter().find_map(|owner: &String| self.0.get_key_value(owner))
    }

    /// For the history and the recipient.
    pub fn reason(owner: &str, sender: &str) -> String {
        let owner = if owner == Self::SITE { "the site" } else { owner };
        format!("{sender} is on the block list of {owner}")
    }
}
