//! The subcommands that make, rank, withdraw and delete keys.

use anyhow::{Result, bail, ensure};
use pepsi_crypto::{Certificate, SecretKey, Suite};
use pepsi_features::keys::{self, Entry, Identity, PeerKey, Protocol, Role, Status, Trust};
use pepsi_mail::Address;
use pepsi_store::Transaction;

use super::{Keys, Selector};
use crate::say;

/// How often a write is tried while other identities are being added at the same moment.
const ATTEMPTS: usize = 20;

impl Keys {
    pub async fn generate(&self, address: &Address, suite: Suite) -> Result<()> {
        self.make_identity(address, suite, true).await
    }

    pub async fn rotate(&self, address: &Address, suite: Suite) -> Result<()> {
        let identities = self.keyring.identities(&self.store, address).await?;
        ensure!(
            identities.iter().any(|old| old.certificate.protocol() == Protocol::OpenPgp),
            "{address} has no OpenPGP identity; `pepsi keys generate` makes one"
        );
        self.make_identity(address, suite, false).await
    }

    pub async fn pin(&self, key: &Selector) -> Result<()> {
        let is_wanted = |entry: &Entry| entry.role == Role::Peer;
        let mut entries = self.select_one(key, "correspondent's key", is_wanted).await?;
        // Anybody can announce a key for an address that it does not name.
        let names = |entry: &Entry| {
            entry.certificate.addresses().iter().any(|it| it.canonical() == entry.address)
        };
        entries.retain(|entry| matches!(key, Selector::Address(_)) || names(entry));
        entries.dedup_by(|one, other| one.address == other.address);
        ensure!(!entries.is_empty(), "{key} does not name its address; give the address instead");
        for Entry { address, certificate, .. } in entries {
            self.add_pinned(&address.parse()?, &certificate).await?;
            say!("Pinned {} for {address}.", certificate.fingerprint())?;
        }
        Ok(())
    }

    pub async fn retire(&self, key: &Selector) -> Result<()> {
        for identity in self.select_identity(key).await? {
            let mut transaction = Transaction::default();
            identity.retire(&mut transaction);
            self.store.commit(transaction).await?;
            say!("Retired {} of {}.", identity.certificate.fingerprint(), identity.address)?;
        }
        Ok(())
    }

    pub async fn revoke(&self, key: &Selector) -> Result<()> {
        for identity in self.select_identity(key).await? {
            let mut transaction = Transaction::default();
            self.keyring.revoke(&self.store, &mut transaction, &identity).await?;
            self.store.commit(transaction).await?;
            let Identity { address, certificate, .. } = identity;
            let advice = match certificate.protocol() {
                Protocol::OpenPgp => "`pepsi keys generate` makes a new one",
                Protocol::Smime => "Ask its issuer to revoke it too",
            };
            say!("Revoked {} of {address}. {advice}.", certificate.fingerprint())?;
        }
        Ok(())
    }

    pub async fn remove(&self, key: &Selector, even_secret: bool) -> Result<()> {
        let entries = self.select_one(key, "key", |_| true).await?;
        ensure!(
            even_secret || entries.iter().all(|entry| entry.role != Role::Identity),
            "{key} is an identity, and without it mail to it can never be read; \
             use `pepsi keys retire`, or add --secret"
        );
        let mut transaction = Transaction::default();
        entries.iter().for_each(|entry| entry.remove(&mut transaction));
        self.store.commit(transaction).await?;
        Ok(say!("Removed {}.", entries[0].certificate.fingerprint())?)
    }

    pub async fn add_pinned(&self, address: &Address, certificate: &Certificate) -> Result<()> {
        let certificate = certificate.clone();
        let key = PeerKey { certificate, trust: Trust::Pinned, prefers_encryption: false };
        let mut transaction = Transaction::default();
        self.keyring.learn(&self.store, &mut transaction, address, &key, self.store.now()).await?;
        self.store.commit(transaction).await?;
        Ok(())
    }

    pub async fn add_identity(&self, of: &Address, key: &SecretKey, is_first: bool) -> Result<()> {
        let Self { store, keyring } = self;
        keyring.provide(store).await?;
        for _ in 0..ATTEMPTS {
            let is_rival = |old: &&Identity| {
                is_first
                    && old.status == Status::Active
                    && old.certificate.protocol() == Protocol::OpenPgp
            };
            if let Some(old) = keyring.identities(store, of).await?.iter().find(is_rival) {
                let old = old.certificate.fingerprint();
                bail!("{of} has the identity {old} already; `pepsi keys rotate` replaces it");
            }
            let mut transaction = Transaction::default();
            keyring.add_identity(store, &mut transaction, of, key, is_first).await?;
            match store.commit(transaction).await {
                Err(pepsi_store::Error::Guard) => {}
                result => return Ok(result.map(drop)?),
            }
        }
        bail!("too many identities are being added at once; try again")
    }

    /// An address names its active identity; a fingerprint names any, under each of its addresses.
    pub async fn select_identity(&self, key: &Selector) -> Result<Vec<Identity>> {
        let by_address = matches!(key, Selector::Address(_));
        let noun = if by_address { "active identity" } else { "identity" };
        let is_wanted = |entry: &Entry| {
            entry.role == Role::Identity && (!by_address || entry.status == Status::Active)
        };
        let mut selected = Vec::new();
        for Entry { address, certificate, .. } in self.select_one(key, noun, is_wanted).await? {
            let mut identities = self.keyring.identities(&self.store, &address.parse()?).await?;
            identities.retain(|it| it.certificate.fingerprint() == certificate.fingerprint());
            selected.extend(identities);
        }
        Ok(selected)
    }

    async fn make_identity(&self, address: &Address, suite: Suite, is_first: bool) -> Result<()> {
        let address = keys::owner(address);
        let key = SecretKey::generate(suite, &address, self.store.now())?;
        self.add_identity(&address, &key, is_first).await?;
        Ok(say!("Made the identity {} for {address}.", key.certificate().fingerprint())?)
    }
}
