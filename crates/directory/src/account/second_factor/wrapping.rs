//! The keys of second factors, under the secret that wraps private keys.

use bytes::Bytes;
use pepsi_store::secret::{Error, Sealed, Secret};
use pepsi_store::{Record, Store, sql};

use super::Key;

pub const SECRET: &str = "keys";

/// It has no login, since a row follows a rename.
const BINDING: &str = "second factor";

const OF_GENERATION: &str =
    "wrapped_by IN (SELECT fingerprint FROM secret WHERE name = $1 AND generation = $2
                    AND generation < (SELECT MAX(generation) FROM secret WHERE name = $1))";

pub(super) async fn wrap(store: &Store, key: Key) -> Result<Sealed, Error> {
    let secret = Secret::named(SECRET);
    secret.provide(store).await?;
    secret.seal(store, BINDING, key.to_vec()).await
}

/// From the columns `wrapped` and `wrapped_by`.
pub(super) fn take(record: &mut Record) -> pepsi_store::Result<Sealed> {
    Ok(Sealed { bytes: record.take::<Bytes>()?.into(), by: record.take()? })
}

/// Nothing if it is discarded or damaged.
pub(super) async fn unwrap(store: &Store, sealed: &Sealed) -> Result<Option<Key>, Error> {
    let bytes = Secret::named(SECRET).unseal(store, &sealed.by, BINDING, &sealed.bytes).await?;
    Ok(bytes.and_then(|bytes| bytes.try_into().ok()))
}

/// Moves the keys that an older `generation` of the secret wraps to the newest. Gives how many.
pub async fn rewrap(store: &Store, generation: u32) -> Result<usize, Error> {
    let select = format!("SELECT wrapped, wrapped_by FROM second_factor WHERE {OF_GENERATION}");
    let records = store.query(sql!(select, SECRET, generation)).await?;
    let count = records.len();
    for mut record in records {
        let old = take(&mut record)?;
        let new = match unwrap(store, &old).await? {
            Some(key) => wrap(store, key).await?,
            None => Sealed { bytes: old.bytes.clone(), by: String::new() },
        };
        let update = "UPDATE second_factor SET wrapped = $2, wrapped_by = $3 WHERE wrapped = $1";
        store.execute(sql!(update, old.bytes, new.bytes, new.by)).await?;
    }
    Ok(count)
}

/// Gives up the keys that an older, lost `generation` wraps, and gives their logins. These still
/// have a second factor, but only its recovery codes are right.
pub async fn discard(store: &Store, generation: u32) -> Result<Vec<String>, Error> {
    let update =
        format!("UPDATE second_factor SET wrapped_by = '' WHERE {OF_GENERATION} RETURNING login");
    let mut logins = Vec::new();
    for mut record in store.execute(sql!(update, SECRET, generation)).await? {
        logins.push(record.take()?);
    }
    Ok(logins)
}
