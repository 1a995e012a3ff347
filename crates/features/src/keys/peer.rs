//! Correspondents' keys, in the order of the trust ladder.
//!
//! Each source has rows of its own, so none can overwrite what a better one said. The rank `anchor`
//! is never stored: it follows from `ca_trust` as that is now.

use std::cmp::Reverse;

use jiff::Timestamp;
use pepsi_crypto::{Certificate, smime};
use pepsi_mail::{Address, Domain};
use pepsi_store::{Record, Store, Transaction, sql};

use super::{Keyring, Protocol, Result, Trust, take_word, word};

#[derive(Clone)]
pub struct PeerKey {
    pub certificate: Certificate,
    pub trust: Trust,
    /// Its Autocrypt header said `prefer-encrypt=mutual`.
    pub prefers_encryption: bool,
}

/// What one source said, and when.
pub(super) struct Sighting {
    pub key: PeerKey,
    pub seen_at: Timestamp,
}

impl Keyring {
    /// Each key once, at its best rank: the best first, and within a rank the newest. Revoked and
    /// expired keys are among them, so that a signature by one can be called what it is.
    pub async fn peer_keys(&self, store: &Store, address: &Address) -> Result<Vec<PeerKey>> {
        let mut sightings = self.sightings(store, address).await?;
        self.rank_anchored(store, &mut sightings).await?;
        sightings.sort_by_key(|Sighting { key, seen_at }| {
            Reverse((key.trust, *seen_at, key.certificate.created_at()))
        });
        let mut keys: Vec<PeerKey> = Vec::new();
        for Sighting { key, .. } in sightings {
            let fingerprint = key.certificate.fingerprint();
            match keys.iter_mut().find(|better| better.certificate.fingerprint() == fingerprint) {
                None => keys.push(key),
                Some(better) => {
                    better.prefers_encryption |= key.prefers_encryption;
                    // Two sources that wrote at the same moment have not seen each other's row.
                    if key.certificate.is_revoked() && !better.certificate.is_revoked() {
                        better.certificate = key.certificate;
                    }
                }
            }
        }
        Ok(keys)
    }

    /// Whether any stored key came from the Web Key Directory of `domain`.
    pub async fn knows_directory_of(&self, store: &Store, domain: &Domain) -> Result<bool> {
        let select = "SELECT 1 FROM peer_key WHERE trust IN ($1, $2) AND address LIKE $3 LIMIT 1";
        let [advanced, direct] = [Trust::WkdAdvanced, Trust::WkdDirect].map(word);
        let found =
            store.query_first(sql!(select, advanced, direct, format!("%@{domain}"))).await?;
        Ok(found.is_some())
    }

    /// Forgets the keys of one rank and protocol that their source last showed before `now`. A
    /// revocation stays.
    pub fn withdraw(
        &self,
        transaction: &mut Transaction,
        address: &Address,
        (trust, protocol): (Trust, Protocol),
        now: Timestamp,
    ) {
        let delete = "DELETE FROM peer_key WHERE address = $1 AND trust = $2 AND protocol = $3
                      AND revoked = 0 AND seen_at < $4";
        transaction.push(sql!(delete, address.canonical(), word(trust), word(protocol), now));
    }

    pub(super) async fn sightings(&self, store: &Store, of: &Address) -> Result<Vec<Sighting>> {
        let select = "SELECT protocol, certificate, trust, prefers_encryption, seen_at
                      FROM peer_key WHERE address = $1";
        let read = |mut record: Record| {
            let key = PeerKey {
                certificate: self.take_certificate(&mut record)?,
                trust: take_word(&mut record)?,
                prefers_encryption: record.take()?,
            };
            Ok(Sighting { key, seen_at: record.take()? })
        };
        store.query(sql!(select, of.canonical())).await?.into_iter().map(read).collect()
    }

    async fn rank_anchored(&self, store: &Store, sightings: &mut [Sighting]) -> Result<()> {
        let may_rise = |key: &PeerKey| {
            key.certificate.protocol() == Protocol::Smime && key.trust < Trust::Anchor
        };
        if !sightings.iter().any(|sighting| may_rise(&sighting.key)) {
            return Ok(());
        }
        let anchors = self.anchors(store).await?;
        for Sighting { key, .. } in sightings {
            if may_rise(key) && is_anchored(store, &key.certificate, &anchors) {
                key.trust = Trust::Anchor;
            }
        }
        Ok(())
    }
}

pub(super) fn is_anchored(store: &Store, leaf: &Certificate, anchors: &[Certificate]) -> bool {
    let x509 = |certificate: &Certificate| match certificate {
        Certificate::Smime(certificate) => Some(certificate.clone()),
        Certificate::OpenPgp(_) => None,
    };
    let anchors: Vec<_> = anchors.iter().filter_map(x509).collect();
    x509(leaf).is_some_and(|leaf| smime::is_anchored(&leaf, &anchors, store.now()))
}
