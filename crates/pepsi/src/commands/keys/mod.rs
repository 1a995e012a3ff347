//! `pepsi keys`: the OpenPGP and S/MIME keys of users and correspondents.
//!
//! It needs only the database, so it works before a server has ever run and while one does.

mod change;
mod import;
mod show;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_crypto::Suite;
use pepsi_features::keys::{Entry, Keyring};
use pepsi_mail::Address;
use pepsi_store::Store;

use crate::configuration;

#[derive(Subcommand)]
pub enum Command {
    /// Make an OpenPGP identity for an address that has none
    Generate {
        #[arg(value_parser = Address::from_text)]
        address: Address,
        /// curve25519, curve25519-v6 (which GnuPG cannot read) or rsa3072
        #[arg(long, default_value = "curve25519", value_parser = Suite::from_text)]
        suite: Suite,
    },
    /// Print the public key of an address
    Export(show::Export),
    /// Read a file: public keys become pinned, secret keys become identities
    Import(import::Import),
    /// List the keys of one address, or all
    List {
        #[arg(value_parser = Address::from_text)]
        address: Option<Address>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Trust a correspondent's key above any that is discovered
    Pin {
        /// A fingerprint, or an address that has one key
        key: Selector,
    },
    /// Replace an OpenPGP identity with a new one; the old one still decrypts
    Rotate {
        #[arg(value_parser = Address::from_text)]
        address: Address,
        /// curve25519, curve25519-v6 (which GnuPG cannot read) or rsa3072
        #[arg(long, default_value = "curve25519", value_parser = Suite::from_text)]
        suite: Suite,
    },
    /// Stop signing with an identity and publishing it; it still decrypts
    Retire {
        /// A fingerprint, or an address that has one active identity
        key: Selector,
    },
    /// Withdraw an identity for good, and publish that; it still decrypts
    Revoke {
        /// A fingerprint, or an address that has one active identity
        key: Selector,
    },
    /// Delete a key
    Remove {
        /// A fingerprint, or an address that has one key
        key: Selector,
        /// Needed for an identity, since mail to it can then never be read
        #[arg(long)]
        secret: bool,
    },
}

/// What every subcommand works on.
struct Keys {
    store: Store,
    keyring: Keyring,
}

/// How a key is named on the command line.
#[derive(Clone)]
pub enum Selector {
    Address(Address),
    /// A whole fingerprint, or the key ID at either end of it.
    Fingerprint(String),
}

impl Command {
    pub async fn run(self, path: &Path) -> Result<()> {
        let keys = Keys::open(path);
        match self {
            Self::Generate { address, suite } => keys.await?.generate(&address, suite).await,
            Self::Export(export) => export.run(&keys.await?).await,
            Self::Import(import) => {
                // Before root is given up, since the file is often root's alone.
                let found = import.read()?;
                import.keep(&keys.await?, found).await
            }
            Self::List { address, json } => keys.await?.list(address.as_ref(), json).await,
            Self::Pin { key } => keys.await?.pin(&key).await,
            Self::Rotate { address, suite } => keys.await?.rotate(&address, suite).await,
            Self::Retire { key } => keys.await?.retire(&key).await,
            Self::Revoke { key } => keys.await?.revoke(&key).await,
            Self::Remove { key, secret } => keys.await?.remove(&key, secret).await,
        }
    }
}

impl Keys {
    async fn open(path: &Path) -> Result<Self> {
        Ok(Self { store: configuration::open_store(path).await?, keyring: Keyring::new() })
    }

    /// The entries that `selector` names.
    async fn select(&self, selector: &Selector) -> Result<Vec<Entry>> {
        Ok(match selector {
            Selector::Address(address) => self.keyring.entries(&self.store, Some(address)).await?,
            Selector::Fingerprint(digits) => {
                let mut entries = self.keyring.entries(&self.store, None).await?;
                entries.retain(|entry| {
                    let fingerprint = entry.certificate.fingerprint();
                    fingerprint.starts_with(digits) || fingerprint.ends_with(digits)
                });
                entries
            }
        })
    }

    /// The entries of the one key, described by `noun`, that `selector` names among the `wanted`.
    async fn select_one(
        &self,
        selector: &Selector,
        noun: &str,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>> {
        let mut entries = self.select(selector).await?;
        entries.retain(wanted);
        let mut fingerprints: Vec<_> =
            entries.iter().map(|entry| entry.certificate.fingerprint()).collect();
        fingerprints.sort();
        fingerprints.dedup();
        match fingerprints.len() {
            0 => bail!("there is no {noun} for {selector}; `pepsi keys list` shows all keys"),
            1 => Ok(entries),
            _ => bail!("{selector} has several keys; name one of {}", fingerprints.join(", ")),
        }
    }
}

impl std::str::FromStr for Selector {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('@') {
            return Ok(Self::Address(text.parse()?));
        }
        // As gpg and openssl print them.
        let digits = text.trim_start_matches("0x").replace([' ', ':'], "").to_ascii_uppercase();
        ensure!(
            digits.len() >= 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()),
            "expected an address, or at least 16 hexadecimal digits of a fingerprint"
        );
        Ok(Self::Fingerprint(digits))
    }
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Fingerprint(digits) => digits.fmt(f),
        }
    }
}
