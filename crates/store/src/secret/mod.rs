//! Keys that must stay out of the database, the log and `state`.
//!
//! Each generation of a secret is a file in `DATA_DIR/secrets`. The database keeps its fingerprint,
//! so that a node cannot quietly run with another key than the others, or than it had before.
//!
//! A file is durable before its fingerprint is recorded. A crash in between leaves a file that the
//! next attempt adopts. Of nodes that race, the first to commit decides.

mod file;
mod key;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;

use self::file::KeyFile;
use self::key::Key;
use crate::dump::Snapshot;
use crate::{Record, Store, sql};

const SELECT: &str = "SELECT name, generation, fingerprint, created_at FROM secret ORDER BY 1, 2";

/// A handle to all generations of one secret. Making one reads nothing.
pub struct Secret {
    name: &'static str,
    /// The newest first. Empty until they are first needed.
    keys: RwLock<Arc<[Key]>>,
}

/// Encrypted data.
pub struct Sealed {
    pub bytes: Vec<u8>,
    /// The fingerprint of the generation that opens it.
    pub by: String,
}

/// What the database knows of one generation.
#[derive(Debug, Clone)]
pub struct Generation {
    pub name: String,
    pub number: u32,
    pub fingerprint: String,
    pub created_at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no secret {0}; a server makes it when it starts with a stage that needs it")]
    Unknown(String),
    #[error(
        "{} {fault}. Copy that file from another node or a backup. If it is lost for good, run \
         `pepsi secret rotate {name}` and `pepsi secret retire {name} {number}`, which voids all \
         that was made with it",
        path.display()
    )]
    Unusable { path: PathBuf, fault: Fault, name: String, number: u32 },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("the secret {0} has no generation {1} that a newer one has replaced")]
    NotReplaced(String, u32),
    #[error("the secret {0}.{1} still wraps private keys")]
    InUse(String, u32),
    #[error("the system gave no random numbers")]
    NoRandomness,
    #[error(transparent)]
    Store(#[from] crate::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("is missing")]
    Missing,
    #[error("is not the secret that the database has recorded")]
    Different,
}

impl Secret {
    pub fn named(name: &'static str) -> Self {
        Self { name, keys: RwLock::default() }
    }

    /// Makes the secret if none is recorded, and checks this node's files.
    pub async fn provide(&self, store: &Store) -> Result<(), Error> {
        if generations_of(store, self.name).await?.is_empty() {
            add(store, self.name, 1).await?;
        }
        self.load(store).await.map(drop)
    }

    /// Eight letters and digits that vouch for `parts`, whatever their letter case. They withstand
    /// guessing over the network, which is all that an address or a link is exposed to.
    pub async fn token(&self, store: &Store, parts: &[&str]) -> Result<String, Error> {
        Ok(self.keys(store).await?[0].token(parts))
    }

    /// Whether any generation gives `token` for `parts`. This includes one that is newer than
    /// this process, so a node that lacks its file fails rather than calls the token forged.
    pub async fn verify(&self, store: &Store, parts: &[&str], token: &str) -> Result<bool, Error> {
        let is_made_by = |keys: &[Key]| keys.iter().any(|key| key.verify(parts, token));
        Ok(is_made_by(&self.keys(store).await?) || is_made_by(&self.load(store).await?))
    }

    /// Encrypts `data` under the newest generation, so that it opens only with the same `binding`.
    pub async fn seal(&self, store: &Store, binding: &str, data: Vec<u8>) -> Result<Sealed, Error> {
        let key = &self.load(store).await?[0];
        let bytes = key.seal(binding, data).ok_or(Error::NoRandomness)?;
        Ok(Sealed { bytes, by: key.fingerprint.clone() })
    }

    /// Nothing if the data or the binding has changed, or the generation `by` is retired.
    pub async fn unseal(
        &self,
        store: &Store,
        by: &str,
        binding: &str,
        bytes: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let find = |keys: Arc<[Key]>| keys.iter().find(|key| key.fingerprint == by).cloned();
        let key = match find(self.loaded()) {
            None => find(self.load(store).await?),
            known => known,
        };
        Ok(key.and_then(|key| key.unseal(binding, bytes)))
    }

    /// Never empty.
    async fn keys(&self, store: &Store) -> Result<Arc<[Key]>, Error> {
        let keys = self.loaded();
        if keys.is_empty() { self.load(store).await } else { Ok(keys) }
    }

    /// Catches up with the database. Only the files of new generations are read.
    async fn load(&self, store: &Store) -> Result<Arc<[Key]>, Error> {
        let loaded = self.loaded();
        let key_of = |generation: &Generation| {
            let known = loaded.iter().find(|key| key.fingerprint == generation.fingerprint);
            known.cloned().map_or_else(|| generation.key(store), Ok)
        };
        let generations = generations_of(store, self.name).await?;
        let keys: Arc<[Key]> = generations.iter().rev().map(key_of).collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(Error::Unknown(self.name.into()));
        }
        *self.keys.write() = keys.clone();
        Ok(keys)
    }

    fn loaded(&self) -> Arc<[Key]> {
        self.keys.read().clone()
    }
}

impl Generation {
    pub fn path(&self, store: &Store) -> PathBuf {
        KeyFile::of(store, &self.name, self.number).path
    }

    /// Whether this node has the right file.
    pub fn check(&self, store: &Store) -> Result<(), Error> {
        self.key(store).map(drop)
    }

    fn key(&self, store: &Store) -> Result<Key, Error> {
        let fault = match KeyFile::of(store, &self.name, self.number).read()? {
            Some(key) if key.fingerprint == self.fingerprint => return Ok(key),
            Some(_) => Fault::Different,
            None => Fault::Missing,
        };
        let (path, name, number) = (self.path(store), self.name.clone(), self.number);
        Err(Error::Unusable { path, fault, name, number })
    }

    fn read(mut record: Record) -> Result<Self, Error> {
        Ok(Self {
            name: record.take()?,
            number: record.take()?,
            fingerprint: record.take()?,
            created_at: record.take()?,
        })
    }
}

/// The generations of all secrets, by name and then from the oldest.
pub async fn list(store: &Store) -> Result<Vec<Generation>, Error> {
    store.query(sql!(SELECT)).await?.into_iter().map(Generation::read).collect()
}

/// The secrets that `snapshot` has recorded, and that are missing or different in `data_dir`.
pub async fn lacking(snapshot: &Snapshot, data_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut lacking = Vec::new();
    if snapshot.contents.table("secret").is_some() {
        for record in snapshot.query(SELECT).await? {
            let Generation { name, number, fingerprint, .. } = Generation::read(record)?;
            let file = KeyFile::within(data_dir, &name, number);
            // A file with too open a mode cannot be compared, but it is there.
            if file.read().is_ok_and(|key| key.is_none_or(|key| key.fingerprint != fingerprint)) {
                lacking.push(file.path);
            }
        }
    }
    Ok(lacking)
}

/// Lets a rehearsal's `copy` read the secrets in `data_dir`. Those that it makes stay its own.
pub async fn lend(data_dir: &Path, copy: &Store) -> Result<(), Error> {
    let lend = |it: &Generation| KeyFile::of(copy, &it.name, it.number).link_to(data_dir);
    list(copy).await?.iter().try_for_each(lend)
}

/// Adds a generation, and gives it. This needs none of the older files.
pub async fn rotate(store: &Store, name: &str) -> Result<Generation, Error> {
    let newest = async || {
        generations_of(store, name).await?.pop().ok_or_else(|| Error::Unknown(name.into()))
    };
    add(store, name, newest().await?.number + 1).await?;
    let added = newest().await?;
    added.check(store).map(|()| added)
}

/// Stops accepting what a generation made. The newest stays, so no number is ever used twice, and
/// so does one that wraps a private key.
pub async fn retire(store: &Store, name: &str, number: u32) -> Result<(), Error> {
    let delete = "DELETE FROM secret WHERE name = $1 AND generation = $2
                  AND generation < (SELECT MAX(generation) FROM secret WHERE name = $1)
                  AND fingerprint NOT IN (SELECT wrapped_by FROM identity)
                  AND NOT EXISTS (SELECT 1 FROM dkim_key WHERE wrapped_by = secret.fingerprint)
                  AND fingerprint NOT IN (SELECT wrapped_by FROM second_factor)";
    let is_replaced = |all: &[Generation]| all.iter().rev().skip(1).any(|it| it.number == number);
    match store.execute(sql!(delete, name, number).guarded()).await {
        Err(crate::Error::Guard) if is_replaced(&generations_of(store, name).await?) => {
            Err(Error::InUse(name.into(), number))
        }
        Err(crate::Error::Guard) => Err(Error::NotReplaced(name.into(), number)),
        result => Ok(result.map(drop)?),
    }
}

/// Whether this node's file of a generation is missing, or another.
pub async fn is_lost(store: &Store, name: &str, number: u32) -> Result<bool, Error> {
    let mut generations = generations_of(store, name).await?;
    generations.retain(|it| it.number == number);
    Ok(generations.iter().any(|it| matches!(it.check(store), Err(Error::Unusable { .. }))))
}

async fn generations_of(store: &Store, name: &str) -> Result<Vec<Generation>, Error> {
    let mut generations = list(store).await?;
    generations.retain(|generation| generation.name == name);
    Ok(generations)
}

/// Records this node's file as the generation `number`, unless another node was faster.
async fn add(store: &Store, name: &str, number: u32) -> Result<(), Error> {
    let key = KeyFile::of(store, name, number).read_or_create()?;
    let insert = "INSERT INTO secret (name, generation, fingerprint, created_at)
                  VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    store.execute(sql!(insert, name, number, key.fingerprint, store.now())).await?;
    Ok(())
}
