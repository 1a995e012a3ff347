//! `pepsi keys`: the OpenPGP and S/MIME keys of users and correspondents.
//!
//! It needs only the database, so keys can be added before a server has ever run and while one does.

mod import;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use pepsi_config::Value;
use pepsi_crypto::Suite;
use pepsi_mail::Address;
use pepsi_operation::{Call, Installation, Needs, Operation, Run, output, say};
use pepsi_store::Store;

use crate::keys::operations::{Action, Change, Export};
use crate::keys::{self, Keyring, Role, Selector, Trust, word};

#[derive(Subcommand)]
pub enum Command {
    /// Make an OpenPGP identity for an address of ours that has none
    Generate(NewIdentity),
    /// Print the public key of an address
    Export {
        /// An address, for the key that is used for it, or a fingerprint
        #[arg(value_name = "ADDRESS")]
        key: Selector,
        /// The S/MIME certificate, of an address that also has an OpenPGP key
        #[arg(long)]
        smime: bool,
        /// The private key of an identity, with no passphrase
        #[arg(long)]
        secret: bool,
    },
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
    Rotate(NewIdentity),
    /// Stop signing with an identity and publishing it, or stop encrypting to a correspondent's key
    Retire {
        /// A fingerprint, an address that has one active identity, or a correspondent's address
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
        /// Only as an authority, and not as anybody's key
        #[arg(long)]
        anchor: bool,
    },
}

#[derive(Args)]
pub struct NewIdentity {
    #[arg(value_parser = Address::from_text)]
    address: Address,
    /// curve25519, curve25519-v6 (which GnuPG cannot read) or rsa3072
    #[arg(long, default_value = "curve25519", value_parser = Suite::from_text)]
    suite: Suite,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let change = match self {
            Self::Generate(NewIdentity { address, suite }) => {
                Change { address: Some(address), suite, ..Change::new(Action::Generate) }
            }
            Self::Rotate(NewIdentity { address, suite }) => {
                Change { address: Some(address), suite, ..Change::new(Action::Rotate) }
            }
            Self::Pin { key } => Change { key: Some(key), ..Change::new(Action::Pin) },
            Self::Retire { key } => Change { key: Some(key), ..Change::new(Action::Retire) },
            Self::Revoke { key } => Change { key: Some(key), ..Change::new(Action::Revoke) },
            Self::Remove { key, secret, anchor } => {
                let role = anchor.then_some(Role::Anchor);
                Change { key: Some(key), role, secret, ..Change::new(Action::Remove) }
            }
            Self::Import(import) => return import.run(installation).await,
            Self::List { address, json } => {
                return list(&installation.open_store().await?, address.as_ref(), json).await;
            }
            Self::Export { key, smime, secret } => {
                let call = installation.call(Needs::Store).await?;
                let text = if secret {
                    private_key(&call, &key, smime).await?
                } else {
                    Export { key, smime }.run(&call).await?.text
                };
                return Ok(say!("{}", text.trim_end())?);
            }
        };
        let needs = if change.action == Action::Generate { Needs::NewStore } else { Needs::Store };
        Ok(say!("{}", change.perform(&installation.call(needs).await?).await?.notice)?)
    }
}

/// No operation gives one out.
async fn private_key(call: &Call, key: &Selector, smime: bool) -> Result<String> {
    let selector = Selector::Fingerprint(keys::best(call, key, smime, true).await?.fingerprint());
    let identity = keys::select_identity(&call.store, &selector).await?.pop();
    let identity = identity.context("the identity has just been removed")?;
    Ok(Keyring::new().secret_key(&call.store, &identity).await?.to_text())
}

async fn list(store: &Store, address: Option<&Address>, as_json: bool) -> Result<()> {
    let mut entries = keys::stored_keys(store, address).await?;
    // Once a key is pinned, its other sources no longer matter.
    let id = |entry: &keys::StoredKey| (entry.address.clone(), entry.certificate.fingerprint());
    let pinned = BTreeSet::from_iter(entries.iter().filter(|it| it.trust == Trust::Pinned).map(id));
    entries.retain(|it| it.trust >= Trust::Pinned || !pinned.contains(&id(it)));
    if as_json {
        return Ok(entries.iter().try_for_each(|it| output::json(&it.describe(store.now())))?);
    }
    let row = |entry: keys::StoredKey| {
        let key = &entry.certificate;
        let status = entry.shown_status(store.now());
        let end = key.expires_at().map_or("never".into(), |end| end.strftime("%F").to_string());
        let role = word(entry.role);
        let trust = word(entry.trust);
        let name = entry.authority_name().unwrap_or_default();
        [role, entry.address, word(key.protocol()), trust, status, end, key.fingerprint(), name]
    };
    let headings =
        ["ROLE", "ADDRESS", "PROTOCOL", "TRUST", "STATUS", "EXPIRES", "FINGERPRINT", "AUTHORITY"];
    Ok(output::table(headings, entries.into_iter().map(row).collect())?)
}
