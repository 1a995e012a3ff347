//! Application passwords: further passwords of an account, each for one mail client.
//!
//! They are random, so a fast hash is enough to keep them out of the database.

use std::collections::HashSet;
use std::time::Duration;

use data_encoding::BASE32_NOPAD;
use jiff::Timestamp;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Result, Statement, Store, Transaction, any_of, earlier, sql};

use super::bearer::random_bytes;
use super::{Account, Login};

const RANDOM_BYTES: usize = 15;
/// A use is noted no more often, since clients log in all the time.
const PRECISION: Duration = Duration::from_hours(1);

pub struct AppPassword {
    pub name: String,
    /// No other has it, not even a later one of the same name.
    pub digest: String,
    pub created_at: Timestamp,
    pub used_at: Option<Timestamp>,
}

pub async fn list(store: &Store, login: &Login) -> Result<Vec<AppPassword>> {
    let select =
        "SELECT name, digest, created_at, used_at FROM app_password WHERE login = $1 ORDER BY name";
    let mut all = Vec::new();
    for mut record in store.query(sql!(select, login.as_str())).await? {
        all.push(AppPassword {
            name: record.take()?,
            digest: record.take()?,
            created_at: record.take()?,
            used_at: record.take()?,
        });
    }
    Ok(all)
}

/// Stores one, and returns its text, which nothing can show again. Guarded: the name must be free, and
/// the account must still have its password, lest a thief's outlast the change that shuts him out.
pub async fn create(store: &Store, account: &Account, name: &str) -> Result<String> {
    let text = random_text::<RANDOM_BYTES>()?;
    let login = account.login.as_str();
    let lock = "UPDATE account SET generation = generation WHERE login = $1 AND password_hash = $2";
    let insert = "INSERT INTO app_password (login, name, digest, created_at)
                  VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    let writes = [
        sql!(lock, login, account.password.as_str()).guarded(),
        sql!(insert, login, name, digest(text.as_bytes()), store.now()).guarded(),
    ];
    store.commit(Transaction::from_iter(writes)).await?;
    Ok(text)
}

/// Guarded: it must exist.
pub fn revoke(login: &Login, name: &str) -> Statement {
    sql!("DELETE FROM app_password WHERE login = $1 AND name = $2", login.as_str(), name).guarded()
}

/// Those of `digests` that have not been revoked.
pub async fn still_valid(store: &Store, digests: &[&str]) -> Result<HashSet<String>> {
    let select = "SELECT digest FROM app_password WHERE digest";
    any_of::select(store, select, &[], digests).await?.iter_mut().map(|it| it.take()).collect()
}

pub(super) async fn find(
    store: &Store,
    login: &Login,
    password: &[u8],
) -> Result<Option<AppPassword>> {
    let digest = digest(password);
    Ok(list(store, login).await?.into_iter().find(|it| it.digest == digest))
}

impl AppPassword {
    /// A failure is no reason to refuse the login: with a full disk, users must still read their mail.
    pub(super) async fn note_use(&self, store: &Store) {
        if self.used_at > Some(earlier(store.now(), PRECISION)) {
            return;
        }
        let update = "UPDATE app_password SET used_at = $2 WHERE digest = $1";
        if let Err(error) = store.execute(sql!(update, &self.digest, store.now())).await {
            tracing::debug!("cannot note the use of an application password: {error}");
        }
    }
}

/// Such as `abcd-efgh`.
pub(super) fn random_text<const BYTES: usize>() -> Result<String> {
    let letters = BASE32_NOPAD.encode(&random_bytes::<BYTES>()?).to_lowercase();
    Ok(Vec::from_iter(letters.as_bytes().chunks(4).map(String::from_utf8_lossy)).join("-"))
}

/// People type it on phones, so letter case, dashes and spaces do not count.
pub(super) fn digest(password: &[u8]) -> String {
    hex_digest(&String::from_utf8_lossy(password).replace(['-', ' '], "").to_ascii_lowercase())
}
