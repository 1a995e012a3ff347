//! The subcommands that list and print keys.

use anyhow::{Context, Result};
use clap::Args;
use pepsi_crypto::Certificate;
use pepsi_features::keys::{Entry, Protocol, Status, word};
use pepsi_mail::Address;
use serde_json::json;

use super::{Keys, Selector};
use crate::{output, say};

#[derive(Args)]
pub struct Export {
    /// An address, for the key that is used for it, or a fingerprint
    #[arg(value_name = "ADDRESS")]
    key: Selector,
    /// The S/MIME certificate, of an address that also has an OpenPGP key
    #[arg(long)]
    smime: bool,
    /// The private key of an identity, with no passphrase
    #[arg(long)]
    secret: bool,
}

impl Export {
    pub(super) async fn run(self, keys: &Keys) -> Result<()> {
        let mut candidates = self.candidates(keys).await?;
        candidates.retain(|key| !self.smime || key.protocol() == Protocol::Smime);
        candidates.sort_by_key(|key| (key.is_revoked(), key.protocol() != Protocol::OpenPgp));
        let noun = if self.secret { "identity" } else { "key" };
        let certificate = candidates.first().with_context(|| {
            format!("there is no {noun} for {}; `pepsi keys list` shows all keys", self.key)
        })?;
        let text = match self.secret {
            false => certificate.to_text(),
            true => {
                let selector = Selector::Fingerprint(certificate.fingerprint());
                let identity = keys.select_identity(&selector).await?.pop();
                let identity = identity.context("the identity has just been removed")?;
                keys.keyring.secret_key(&keys.store, &identity).await?.to_text()
            }
        };
        Ok(say!("{}", text.trim_end())?)
    }

    /// The best first.
    async fn candidates(&self, keys: &Keys) -> Result<Vec<Certificate>> {
        let Keys { store, keyring } = keys;
        let Selector::Address(address) = &self.key else {
            let entries = keys.select_one(&self.key, "key", |_| true).await?;
            return Ok(entries.into_iter().map(|entry| entry.certificate).collect());
        };
        let mut identities = keyring.identities(store, address).await?;
        identities.sort_by_key(|identity| identity.status != Status::Active);
        let identities = identities.into_iter().map(|identity| identity.certificate);
        if self.secret {
            return Ok(identities.collect());
        }
        let mut own = keyring.published(store, address).await?;
        own.extend(identities);
        if own.is_empty() {
            own.extend(
                keyring.peer_keys(store, address).await?.into_iter().map(|it| it.certificate),
            );
        }
        Ok(own)
    }
}

impl Keys {
    pub async fn list(&self, address: Option<&Address>, as_json: bool) -> Result<()> {
        let mut rows = Vec::new();
        for entry in self.keyring.entries(&self.store, address).await? {
            let Entry { role, address, trust, status, certificate } = entry;
            let (protocol, fingerprint) = (certificate.protocol(), certificate.fingerprint());
            let expires_at = certificate.expires_at();
            let status = match expires_at {
                Some(end) if status == Status::Active && end <= self.store.now() => {
                    "expired".into()
                }
                _ => word(status),
            };
            if as_json {
                output::json(&json!({
                    "role": role, "address": (!address.is_empty()).then_some(address),
                    "protocol": protocol, "fingerprint": fingerprint, "trust": trust,
                    "status": status, "created_at": certificate.created_at(),
                    "expires_at": expires_at,
                }))?;
                continue;
            }
            let end = expires_at.map_or("never".into(), |end| end.strftime("%F").to_string());
            rows.push([word(role), address, word(protocol), word(trust), status, end, fingerprint]);
        }
        if !as_json {
            let headings =
                ["ROLE", "ADDRESS", "PROTOCOL", "TRUST", "STATUS", "EXPIRES", "FINGERPRINT"];
            output::table(headings, rows)?;
        }
        Ok(())
    }
}
