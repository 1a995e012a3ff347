//! `pepsi keys import`. The whole file is read and judged before anything is kept.

use std::fs;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pepsi_config::Value;
use pepsi_crypto::{Certificate, Error, Imported, Purpose, SecretKey};
use pepsi_features::keys::{Protocol, Status};
use pepsi_mail::Address;
use pepsi_store::Transaction;

use super::Keys;
use crate::say;

#[derive(Args)]
pub struct Import {
    /// OpenPGP (armoured or binary), PEM, DER or PKCS #12; - is standard input
    file: PathBuf,
    /// Only for this address [default: each that the key names]
    #[arg(long, value_parser = Address::from_text)]
    address: Option<Address>,
    /// As the key of a user's own mail client; a private key is not kept
    #[arg(long, group = "role")]
    client: bool,
    /// As authorities whose S/MIME certificates are believed
    #[arg(long, group = "role", conflicts_with = "address")]
    anchor: bool,
    /// Its first line unlocks the private keys [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

/// One key of the file.
pub struct Found {
    certificate: Certificate,
    secret: Option<SecretKey>,
    addresses: Vec<Address>,
}

impl Import {
    /// The keys of the file, from the oldest, so that the newest ends up in use.
    pub(super) fn read(&self) -> Result<Vec<Found>> {
        let name = self.file.display();
        let imported = self.parse().with_context(|| format!("cannot import {name}"))?;
        let mut found: Vec<_> = imported.into_iter().map(|key| self.judge(key)).collect();
        let with_secret = found.iter().filter(|key| key.secret.is_some());
        let with_secret: Vec<_> = with_secret.map(|key| key.certificate.fingerprint()).collect();
        found.retain(|key| {
            key.secret.is_some() || !with_secret.contains(&key.certificate.fingerprint())
        });
        found.sort_by_key(|key| key.certificate.created_at());
        if self.anchor {
            let is_x509 = |key: &Found| key.certificate.protocol() == Protocol::Smime;
            ensure!(found.iter().all(is_x509), "{name} holds OpenPGP keys; an anchor is X.509");
        } else if found.iter().all(|key| key.addresses.is_empty()) {
            let advice = "; for an authority's certificate, add --anchor";
            let wanted = self.address.as_ref().map(Address::to_string);
            anyhow::bail!(
                "no key in {name} names {}",
                wanted.unwrap_or(format!("an address{advice}"))
            );
        }
        Ok(found)
    }

    pub(super) async fn keep(&self, keys: &Keys, found: Vec<Found>) -> Result<()> {
        for key in found {
            let fingerprint = key.certificate.fingerprint();
            if self.anchor {
                let mut transaction = Transaction::default();
                keys.keyring.add_anchor(&mut transaction, &key.certificate);
                keys.store.commit(transaction).await?;
                say!("Imported {fingerprint} as an anchor.")?;
                continue;
            }
            if key.addresses.is_empty() {
                say!("Skipped {fingerprint}, which names no such address.")?;
            }
            for address in &key.addresses {
                let role = self.keep_for(keys, &key, address).await?;
                let fault = key.certificate.check(Purpose::Encrypt, address, keys.store.now());
                let remark =
                    fault.err().map(|fault| format!(" Nothing is encrypted to it: {fault}."));
                say!(
                    "Imported {fingerprint} as {role} of {address}.{}",
                    remark.unwrap_or_default()
                )?;
            }
        }
        Ok(())
    }

    /// Gives the role in words.
    async fn keep_for(&self, keys: &Keys, key: &Found, address: &Address) -> Result<&'static str> {
        let Keys { store, keyring } = keys;
        if self.client {
            let mut transaction = Transaction::default();
            keyring.add_client_key(store, &mut transaction, address, &key.certificate).await?;
            store.commit(transaction).await?;
            return Ok("a client key");
        }
        let Some(secret) = &key.secret else {
            keys.add_pinned(address, &key.certificate).await?;
            return Ok("a pinned key");
        };
        keys.add_identity(address, secret, false).await?;
        let mut identities = keyring.identities(store, address).await?;
        identities.retain(|it| it.certificate.fingerprint() == key.certificate.fingerprint());
        let is_active = identities.iter().any(|identity| identity.status == Status::Active);
        Ok(if is_active { "the identity" } else { "an old identity" })
    }

    fn parse(&self) -> Result<Vec<Imported>> {
        let mut bytes = Vec::new();
        match self.file.to_str() {
            Some("-") => drop(io::stdin().read_to_end(&mut bytes)?),
            _ => bytes = fs::read(&self.file)?,
        }
        let given = self.passphrase_file.as_deref().map(read_passphrase).transpose()?;
        match pepsi_crypto::import(&bytes, given.as_deref()) {
            Err(Error::Passphrase) if given.is_none() => {
                let advice = "it is protected by a passphrase; give --passphrase-file";
                ensure!(io::stdin().is_terminal(), advice);
                Ok(pepsi_crypto::import(
                    &bytes,
                    Some(&rpassword::prompt_password("Passphrase: ")?),
                )?)
            }
            result => Ok(result?),
        }
    }

    fn judge(&self, key: Imported) -> Found {
        let (certificate, secret) = match key {
            Imported::Public(certificate) => (certificate, None),
            Imported::Secret(secret) => (secret.certificate(), Some(secret)),
        };
        let mut addresses = certificate.addresses();
        if let Some(wanted) = &self.address {
            addresses.retain(|address| address.canonical() == wanted.canonical());
        }
        Found { certificate, secret, addresses }
    }
}

/// A passphrase is never an argument, which `ps` would show.
fn read_passphrase(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
    Ok(text.trim_start_matches('\u{FEFF}').lines().next().unwrap_or_default().to_owned())
}
