//! All keys in one list, for the postmaster to look through and to remove from.

use pepsi_crypto::Certificate;
use pepsi_mail::Address;
use pepsi_store::{Record, Store, Transaction, sql};
use serde::{Deserialize, Serialize};

use super::peer::is_anchored;
use super::{Keyring, Result, Status, Trust, take_word};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Identity,
    Client,
    Peer,
    Anchor,
}

/// One row of one of the tables.
pub struct Entry {
    pub role: Role,
    /// Empty for an anchor.
    pub address: String,
    pub trust: Trust,
    pub status: Status,
    pub certificate: Certificate,
}

const SELECT: &str = "SELECT role, address, trust, status, protocol, certificate FROM (
    SELECT 'identity' AS role, mailbox AS address, 'own' AS trust, status, protocol, certificate,
           1 AS part, id AS age FROM identity
    UNION ALL SELECT 'client', mailbox, 'own', 'active', protocol, certificate, 2, position
              FROM client_key
    UNION ALL SELECT 'peer', address, trust, 'active', protocol, certificate, 3, seen_at
              FROM peer_key
    UNION ALL SELECT 'anchor', '', 'anchor', 'active', 'smime', certificate, 4, 0 FROM ca_trust
    ) AS entry";

impl Keyring {
    /// The keys of one address or of all: by role, then by address, then from the newest.
    pub async fn entries(&self, store: &Store, of: Option<&Address>) -> Result<Vec<Entry>> {
        let order = "ORDER BY part, address, age DESC";
        let select = match of {
            None => sql!(format!("{SELECT} {order}")),
            Some(address) => {
                let filter = "WHERE (part < 3 AND address = $1) OR (part = 3 AND address = $2)";
                sql!(format!("{SELECT} {filter} {order}"), address.mailbox(), address.canonical())
            }
        };
        let anchors = self.anchors(store).await?;
        let read = |mut record: Record| {
            let mut entry = Entry {
                role: take_word(&mut record)?,
                address: record.take()?,
                trust: take_word(&mut record)?,
                status: take_word(&mut record)?,
                certificate: self.take_certificate(&mut record)?,
            };
            if entry.certificate.is_revoked() {
                entry.status = Status::Revoked;
            }
            if entry.trust < Trust::Anchor && is_anchored(store, &entry.certificate, &anchors) {
                entry.trust = Trust::Anchor;
            }
            Ok(entry)
        };
        store.query(select).await?.into_iter().map(read).collect()
    }
}

impl Entry {
    /// Deletes this key of this address, whichever sources gave it.
    pub fn remove(&self, transaction: &mut Transaction) {
        let fingerprint = self.certificate.fingerprint();
        let delete = |table, column| {
            let delete = format!("DELETE FROM {table} WHERE fingerprint = $1 AND {column} = $2");
            sql!(delete, &fingerprint, &self.address)
        };
        transaction.push(match self.role {
            Role::Identity => delete("identity", "mailbox"),
            Role::Client => delete("client_key", "mailbox"),
            Role::Peer => delete("peer_key", "address"),
            Role::Anchor => sql!("DELETE FROM ca_trust WHERE fingerprint = $1", &fingerprint),
        });
    }
}
