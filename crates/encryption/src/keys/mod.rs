//! The keys of end-to-end encryption: our users' identities, the keys of their own mail clients,
//! correspondents' keys, and the authorities behind S/MIME.
//!
//! Every look-up asks the database, so a command's change holds from the next message on, on every
//! node. Only parsing and unwrapping are cached, by the stored bytes, which cannot go stale.
//!
//! Addresses ignore letter case and, for our own users, a `+detail`.

mod client;
pub mod forms;
mod identity;
pub mod import;
mod inventory;
mod learn;
mod manage;
pub mod operations;
mod peer;
pub mod reply;
mod select;
mod update;
mod vouching;
pub mod wrapping;

use std::sync::LazyLock;

use bytes::Bytes;
use moka::sync::Cache;
use pepsi_crypto::{Certificate, Purpose, SecretKey, Suite};
use pepsi_mail::Address;
pub use pepsi_mail::state::{Protocol, Trust};
use pepsi_pipeline::{Site, compute};
use pepsi_store::secret::{self, Secret};
use pepsi_store::{Record, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::client::{add_client_key, client_keys, forget_client_keys};
pub use self::identity::{Identity, Status, identities, identity_with};
pub use self::inventory::{Role, StoredKey, stored_keys};
pub(crate) use self::peer::{COLUMNS as PEER_COLUMNS, rank};
pub use self::peer::{PeerKey, anchors, peer_keys, withdraw, without_retired};
pub use self::select::{Selector, best, select_identity};

pub use self::vouching::Vouched;

/// How many stored bytes each cache stands for; the parsed forms are several times larger.
const CACHE_BYTES: u64 = 4 << 20;

static PARSED: LazyLock<Cache<Bytes, Certificate>> = LazyLock::new(|| {
    Cache::builder().max_capacity(CACHE_BYTES).weigher(|bytes, _| weight(bytes)).build()
});

/// What it takes to use private keys, and to learn public ones. Making one reads nothing.
pub struct Keyring {
    secret: Secret,
    /// By the row that a key is bound to, and its wrapped form.
    unwrapped: Cache<(String, Bytes), SecretKey>,
    counts: learn::KeyCounts,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the private key {fingerprint} of {address} cannot be unwrapped: its row is damaged")]
    Damaged { address: Address, fingerprint: String },
    #[error("the key {0} is too large to keep")]
    TooLarge(String),
    #[error("there is no room for more keys from {0}; `pepsi keys remove` makes some")]
    Full(String),
    /// In words for the postmaster.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Crypto(#[from] pepsi_crypto::Error),
    #[error(transparent)]
    Secret(#[from] secret::Error),
    #[error(transparent)]
    Store(#[from] pepsi_store::Error),
}

impl Keyring {
    pub fn new() -> Self {
        let cache = Cache::builder().max_capacity(CACHE_BYTES);
        let unwrapped = cache.weigher(|(_, bytes), _| weight(bytes)).build();
        Self { secret: Secret::named(wrapping::SECRET), unwrapped, counts: Default::default() }
    }

    /// What wraps the private keys.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }
}

impl Default for Keyring {
    fn default() -> Self {
        Self::new()
    }
}

/// What the world is told of `address`: for each protocol the active identities and, if none can
/// encrypt, the newest key of the user's client. Revoked OpenPGP keys follow, to spread the news.
pub async fn published(store: &Store, address: &Address) -> Result<Vec<Certificate>> {
    let mut identities = identities(store, address).await?;
    identities.retain(|identity| identity.is_for(address));
    let mut client_keys = client_keys(store, address).await?;
    client_keys.retain(|key| former_address(key, address).is_none());
    let active = identities.iter().filter(|identity| identity.status == Status::Active);
    let mut keys: Vec<_> = active.map(|identity| identity.certificate.clone()).collect();
    for key in client_keys.iter().filter(|key| !key.is_revoked()) {
        let serves = |other: &Certificate| {
            other.protocol() == key.protocol()
                && other.check(Purpose::Encrypt, &owner(address), store.now()).is_ok()
        };
        if !keys.iter().any(serves) {
            keys.push(key.clone());
        }
    }
    let all = identities.into_iter().map(|identity| identity.certificate).chain(client_keys);
    keys.extend(all.filter(|key| key.is_revoked() && key.protocol() == Protocol::OpenPgp));
    Ok(keys)
}

/// Takes the columns `protocol, certificate`.
fn take_certificate(record: &mut Record) -> Result<Certificate> {
    parse(take_word(record)?, record.take()?)
}

fn parse(protocol: Protocol, bytes: Bytes) -> Result<Certificate> {
    if let Some(certificate) = PARSED.get(&bytes) {
        return Ok(certificate);
    }
    let certificate = Certificate::from_bytes(protocol, &bytes)?;
    PARSED.insert(bytes, certificate.clone());
    Ok(certificate)
}

fn weight(bytes: &Bytes) -> u32 {
    bytes.len().try_into().unwrap_or(u32::MAX)
}

/// A new OpenPGP key for `owner`, which is not stored yet.
pub async fn generate(suite: Suite, owner: Address, store: &Store) -> Result<SecretKey> {
    let now = store.now();
    Ok(compute(move || SecretKey::generate(suite, &owner, now)).await?)
}

/// The address in lower case and without a `+detail`: whom one of our keys belongs to.
pub fn owner(address: &Address) -> Address {
    Address::new(&address.user(), address.domain()).unwrap_or_else(|_| address.clone())
}

/// For a key that has followed a renamed account to `address`: the address that it names instead.
pub fn former_address(certificate: &Certificate, address: &Address) -> Option<Address> {
    let named = certificate.addresses();
    let is_current = named.iter().any(|named| named.mailbox() == address.mailbox());
    named.into_iter().next().filter(|_| !is_current)
}

/// Whether mail to `address` ends here. Mail to any other is never encrypted to an identity, whose
/// private half its recipient may not have.
pub fn is_ours(site: &Site, address: &Address) -> bool {
    site.sending_domains().contains(address.domain())
}

/// The addresses at `domain` that have an identity or a client key.
pub async fn owners_at(store: &Store, domain: &pepsi_mail::Domain) -> Result<Vec<Address>> {
    let select = "SELECT mailbox FROM identity WHERE mailbox LIKE $1
                  UNION SELECT mailbox FROM client_key WHERE mailbox LIKE $1";
    let found: Vec<String> =
        store.query_column(pepsi_store::sql!(select, format!("%@{domain}"))).await?;
    let addresses = found.iter().filter_map(|mailbox| mailbox.parse::<Address>().ok());
    Ok(addresses.filter(|address| address.domain() == domain).collect())
}

/// What `certificate` can do for `address` now.
fn purposes(store: &Store, certificate: &Certificate, address: &Address) -> Vec<Purpose> {
    let mut purposes = vec![Purpose::Encrypt, Purpose::Sign];
    purposes.retain(|&purpose| certificate.check(purpose, address, store.now()).is_ok());
    purposes
}

/// The name that a protocol, a rank or a status has in the state, and so in the tables.
pub fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn take_word<T: DeserializeOwned>(record: &mut Record) -> Result<T> {
    let word = serde_json::Value::String(record.take()?);
    Ok(T::deserialize(word).map_err(|error| pepsi_store::Error::Data(error.to_string()))?)
}
