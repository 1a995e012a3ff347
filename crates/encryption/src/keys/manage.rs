//! What a postmaster does to keys, from the command line or the console. Each change says in words
//! what it has done.

use std::collections::BTreeSet;

use pepsi_crypto::{Certificate, SecretKey, Suite};
use pepsi_mail::Address;
use pepsi_operation::Call;
use pepsi_pipeline::Site;
use pepsi_store::{Store, Transaction};

use super::peer::set_retired;
use super::select::{select_all, select_identity, select_one};
use super::{Error, Identity, Keyring, PeerKey, Protocol, Result, Role, Selector, StoredKey};
use super::{Status, Trust, identities, is_ours, owner};
use crate::discovery::directory;

/// How often a write is tried while other identities are being added at the same moment.
const ATTEMPTS: usize = 20;

pub async fn rotate(call: &Call, address: &Address, suite: Suite) -> Result<String> {
    let identities = identities(&call.store, address).await?;
    if identities.iter().all(|old| old.certificate.protocol() != Protocol::OpenPgp) {
        return Err(Error::Refused(format!(
            "{address} has no OpenPGP identity; `pepsi keys generate` makes one"
        )));
    }
    make_identity(call, address, suite, false).await
}

pub async fn pin(store: &Store, key: &Selector) -> Result<String> {
    let is_wanted = |entry: &StoredKey| entry.role == Role::Peer;
    let mut entries = select_one(store, key, "correspondent's key", is_wanted).await?;
    // Anybody can announce a key for an address that it does not name.
    let names =
        |it: &StoredKey| it.mail_address().is_ok_and(|address| it.certificate.names(&address));
    entries.retain(|entry| matches!(key, Selector::Address(_)) || names(entry));
    entries.dedup_by(|one, other| one.address == other.address);
    if entries.is_empty() {
        let reason = format!("{key} does not name its address; give the address instead");
        return Err(Error::Refused(reason));
    }
    let mut done = Vec::new();
    for entry in entries {
        add_pinned(store, &entry.mail_address()?, &entry.certificate).await?;
        done.push(format!("Pinned {} for {}.", entry.certificate.fingerprint(), entry.address));
    }
    Ok(done.join("\n"))
}

/// An active identity, or else a correspondent's key. An address stands for all of the latter.
pub async fn retire(store: &Store, key: &Selector) -> Result<String> {
    let mut entries = select_all(store, key).await?;
    let has_identity =
        entries.iter().any(|it| it.role == Role::Identity && it.status == Status::Active);
    entries.retain(|entry| entry.role == Role::Peer);
    if !has_identity && !entries.is_empty() {
        return retire_peers(store, &entries).await;
    }
    let mut done = Vec::new();
    for identity in select_identity(store, key).await? {
        let mut transaction = Transaction::default();
        identity.retire(&mut transaction);
        store.commit(transaction).await?;
        let Identity { address, certificate, .. } = identity;
        done.push(format!("Retired {} of {address}.", certificate.fingerprint()));
    }
    Ok(done.join("\n"))
}

async fn retire_peers(store: &Store, entries: &[StoredKey]) -> Result<String> {
    let mut transaction = Transaction::default();
    let mut done = BTreeSet::new();
    for entry in entries {
        let StoredKey { address, certificate, .. } = entry;
        transaction.push(set_retired(address, certificate, true));
        directory::forget_if_retired(&mut transaction, entry.mail_address()?.domain());
        let fingerprint = certificate.fingerprint();
        done.insert(format!(
            "Retired {fingerprint} of {address}. Mail goes as if it were unknown."
        ));
    }
    store.commit(transaction).await?;
    Ok(Vec::from_iter(done).join("\n"))
}

pub async fn revoke(store: &Store, key: &Selector) -> Result<String> {
    let mut done = Vec::new();
    for identity in select_identity(store, key).await? {
        let mut transaction = Transaction::default();
        Keyring::new().revoke(store, &mut transaction, &identity).await?;
        store.commit(transaction).await?;
        let Identity { address, certificate, .. } = identity;
        let advice = match certificate.protocol() {
            Protocol::OpenPgp => "`pepsi keys generate` makes a new one",
            Protocol::Smime => "Ask its issuer to revoke it too",
        };
        done.push(format!("Revoked {} of {address}. {advice}.", certificate.fingerprint()));
    }
    Ok(done.join("\n"))
}

/// The rows of one key, perhaps only in one `role` or of one `address`.
pub async fn select_rows(
    store: &Store,
    key: &Selector,
    role: Option<Role>,
    address: Option<&Address>,
) -> Result<Vec<StoredKey>> {
    let is_wanted = |entry: &StoredKey| {
        role.is_none_or(|role| entry.role == role)
            && address.is_none_or(|address| entry.address == address.canonical())
    };
    select_one(store, key, "key", is_wanted).await
}

/// `entries` are what [`select_rows`] gives for `key`.
pub async fn remove(
    store: &Store,
    key: &Selector,
    entries: &[StoredKey],
    even_secret: bool,
) -> Result<String> {
    let has_anchor = entries.iter().any(|entry| entry.role == Role::Anchor);
    if let Some(personal) = entries.iter().find(|entry| has_anchor && entry.role != Role::Anchor) {
        return Err(Error::Refused(format!(
            "{key} is both an authority and the key of {}, so name the role; \
             for the authority, add --anchor",
            personal.address
        )));
    }
    if !even_secret && entries.iter().any(|entry| entry.role == Role::Identity) {
        return Err(Error::Refused(format!(
            "{key} is an identity, and without it mail to it can never be read; \
             use `pepsi keys retire`, or add --secret"
        )));
    }
    let mut transaction = Transaction::default();
    for entry in entries {
        entry.remove(&mut transaction);
    }
    store.commit(transaction).await?;
    Ok(format!("Removed {}.", entries[0].certificate.fingerprint()))
}

pub async fn add_pinned(store: &Store, of: &Address, certificate: &Certificate) -> Result<()> {
    let certificate = certificate.clone();
    let key = PeerKey { certificate, trust: Trust::Pinned, prefers_encryption: false };
    let mut transaction = Transaction::default();
    Keyring::new().learn(store, &mut transaction, of, &key, store.now()).await?;
    transaction.push(set_retired(&of.canonical(), &key.certificate, false));
    store.commit(transaction).await?;
    Ok(())
}

pub async fn add_identity(
    store: &Store,
    of: &Address,
    key: &SecretKey,
    is_first: bool,
) -> Result<()> {
    let keyring = Keyring::new();
    keyring.secret().provide(store).await?;
    for _ in 0..ATTEMPTS {
        let is_rival = |old: &&Identity| is_first && old.is_active_openpgp();
        if let Some(old) = identities(store, of).await?.iter().find(is_rival) {
            let old = old.certificate.fingerprint();
            return Err(Error::Refused(format!(
                "{of} has the identity {old} already; `pepsi keys rotate` replaces it"
            )));
        }
        let mut transaction = Transaction::default();
        keyring.add_identity(store, &mut transaction, of, key, is_first).await?;
        match store.commit(transaction).await {
            Err(pepsi_store::Error::Guard) => {}
            result => return Ok(result.map(drop)?),
        }
    }
    Err(Error::Refused("too many identities are being added at once; try again".into()))
}

/// A server without `DOMAINS` only sends, and may do so for any domain.
pub fn refuse_correspondent(site: &Site, address: &Address) -> Result<()> {
    if site.domains.is_empty() || is_ours(site, address) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{address} is not at one of our DOMAINS; for a correspondent, get their public key \
         and give it to `pepsi keys import` without --client"
    )))
}

pub async fn make_identity(
    call: &Call,
    of: &Address,
    suite: Suite,
    is_first: bool,
) -> Result<String> {
    refuse_correspondent(&call.site, of)?;
    let address = owner(of);
    let key = super::generate(suite, address.clone(), &call.store).await?;
    add_identity(&call.store, &address, &key, is_first).await?;
    Ok(format!("Made the identity {} for {address}.", key.certificate().fingerprint()))
}
