//! A second factor that has been begun. It counts once a first code shows that the app has its key.

use std::time::Duration;

use data_encoding::BASE32_NOPAD;
use pepsi_store::secret::{self, Sealed};
use pepsi_store::{Result, Store, Transaction, later, sql};

use super::{Key, add_recovery_codes, step_of, without_blanks, wrapping};
use crate::account::bearer::random_bytes;
use crate::account::{self, Login};

const LIFETIME: Duration = Duration::from_mins(30);

pub struct Setup {
    login: Login,
    begun_by: String,
    wrapped: Vec<u8>,
    key: Key,
}

impl Setup {
    /// Replaces an earlier one. `by` stands for the session or the token, which alone can go on with
    /// it. Guarded: the account must exist, and have no second factor.
    pub async fn begin(store: &Store, login: &Login, by: &str) -> Result<Self, secret::Error> {
        let key = random_bytes()?;
        let Sealed { bytes, by: wrapped_by } = wrapping::wrap(store, key).await?;
        let delete = "DELETE FROM second_factor WHERE login = $1 AND confirmed_at IS NULL";
        let insert = "INSERT INTO second_factor (login, wrapped, wrapped_by, begun_by, expires_at)
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let end = later(store.now(), LIFETIME);
        let insert = sql!(insert, login.as_str(), bytes.clone(), wrapped_by, by, end).guarded();
        let writes = [account::lock(login), sql!(delete, login.as_str()), insert];
        store.commit(Transaction::from_iter(writes)).await?;
        Ok(Self { login: login.clone(), begun_by: by.into(), wrapped: bytes, key })
    }

    pub async fn find(
        store: &Store,
        login: &Login,
        by: &str,
    ) -> Result<Option<Self>, secret::Error> {
        let select = "SELECT wrapped, wrapped_by FROM second_factor
                      WHERE login = $1 AND begun_by = $2 AND expires_at > $3";
        let record = store.query_first(sql!(select, login.as_str(), by, store.now())).await?;
        let Some(mut record) = record else { return Ok(None) };
        let sealed = wrapping::take(&mut record)?;
        let key = wrapping::unwrap(store, &sealed).await?;
        let wrapped = sealed.bytes;
        Ok(key.map(|key| Self { login: login.clone(), begun_by: by.into(), wrapped, key }))
    }

    /// As apps take it.
    pub fn key_text(&self) -> String {
        BASE32_NOPAD.encode(&self.key)
    }

    /// Gives the recovery codes, or nothing if the code is wrong. Of the account's sessions, only the
    /// one that began this goes on. Guarded: it must not have been replaced or confirmed meanwhile.
    pub async fn confirm(&self, store: &Store, typed: &str) -> Result<Option<Vec<String>>> {
        let Some(step) = step_of(self.key, &without_blanks(typed), store.now()) else {
            return Ok(None);
        };
        let login = self.login.as_str();
        let confirm = "UPDATE second_factor
                       SET confirmed_at = $3, last_step = $4, begun_by = NULL, expires_at = NULL
                       WHERE login = $1 AND wrapped = $2 AND confirmed_at IS NULL";
        let end_others = "DELETE FROM console_session WHERE login = $1 AND digest <> $2";
        let mut writes = Transaction::from_iter([
            account::lock(&self.login),
            sql!(confirm, login, self.wrapped.clone(), store.now(), step).guarded(),
            sql!(end_others, login, &self.begun_by),
            sql!("UPDATE console_session SET has_code = 1 WHERE digest = $1", &self.begun_by),
        ]);
        let codes = add_recovery_codes(&mut writes, &self.login)?;
        store.commit(writes).await?;
        Ok(Some(codes))
    }
}
