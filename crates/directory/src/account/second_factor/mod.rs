//! The console's second factor: time-based codes (RFC 6238), and recovery codes that count once.
//!
//! Used codes and failed attempts are noted in the database, so they count on every node. The key
//! is stored only wrapped, as private keys are.

pub mod demand;
pub mod setup;
pub mod wrapping;

use std::time::Duration;

use jiff::Timestamp;
use pepsi_store::secret::{self, Sealed};
use pepsi_store::{Error, Result, Statement, Store, Transaction, later, sql};

use super::{Login, app_password};

/// 160 bits, as RFC 4226 §4 recommends.
type Key = [u8; 20];

const DIGITS: usize = 6;
const RECOVERY_CODES: usize = 10;
/// Too many to guess, so recovery codes need no throttle, and a guesser cannot shut the owner out.
const RECOVERY_BYTES: usize = 10;
/// After so many wrong codes the wait begins. It doubles with each further one.
const FREE_ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_mins(1);
const LONGEST_WAIT: Duration = Duration::from_hours(24);

/// One that a first code has confirmed.
pub struct SecondFactor {
    login: Login,
    key: Sealed,
    pub confirmed_at: Timestamp,
    attempts: u32,
    next_try_at: Timestamp,
}

pub enum CodeResult {
    Right,
    Wrong,
    /// It is right, but it or a later one has been taken (RFC 6238 §5.2).
    Used,
    /// It was not looked at. The next one is, from this time on.
    Throttled(Timestamp),
}

impl SecondFactor {
    pub async fn of(store: &Store, login: &Login) -> Result<Option<Self>> {
        let select = "SELECT wrapped, wrapped_by, confirmed_at, attempts, next_try_at
                      FROM second_factor WHERE login = $1 AND confirmed_at IS NOT NULL";
        let Some(mut record) = store.query_first(sql!(select, login.as_str())).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            login: login.clone(),
            key: wrapping::take(&mut record)?,
            confirmed_at: record.take()?,
            attempts: record.take()?,
            next_try_at: record.take()?,
        }))
    }

    /// Takes a code from the app, or a recovery code. Neither counts again.
    pub async fn check(&self, store: &Store, typed: &str) -> Result<CodeResult, secret::Error> {
        let login = self.login.as_str();
        let code = without_blanks(typed);
        if code.len() != DIGITS {
            let spend = "DELETE FROM recovery_code WHERE login = $1 AND digest = $2";
            let forgive = "UPDATE second_factor SET attempts = 0, next_try_at = 0 WHERE login = $1";
            let digest = app_password::digest(code.as_bytes());
            let is_right =
                commit(store, [sql!(forgive, login), sql!(spend, login, digest).guarded()]);
            return Ok(if is_right.await? { CodeResult::Right } else { CodeResult::Wrong });
        }
        let key = wrapping::unwrap(store, &self.key).await?;
        let now = store.now();
        // Counted before it is judged, so that parallel requests get no extra guesses.
        let count = "UPDATE second_factor SET attempts = attempts + 1, next_try_at = $3
                     WHERE login = $1 AND attempts = $2";
        let count = sql!(count, login, self.attempts, self.end_of_next_wait(now)).guarded();
        if now < self.next_try_at || !commit(store, [count]).await? {
            return Ok(CodeResult::Throttled(self.next_try_at.max(now)));
        }
        let Some(step) = key.and_then(|key| step_of(key, &code, now)) else {
            return Ok(CodeResult::Wrong);
        };
        let spend = "UPDATE second_factor SET last_step = $2, attempts = 0, next_try_at = 0
                     WHERE login = $1 AND last_step < $2";
        let is_new = commit(store, [sql!(spend, login, step).guarded()]).await?;
        Ok(if is_new { CodeResult::Right } else { CodeResult::Used })
    }

    fn end_of_next_wait(&self, now: Timestamp) -> Timestamp {
        let Some(doublings) = (self.attempts + 1).checked_sub(FREE_ATTEMPTS) else {
            return Timestamp::UNIX_EPOCH;
        };
        later(now, FIRST_WAIT.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_WAIT))
    }

    pub async fn recovery_codes_left(&self, store: &Store) -> Result<usize> {
        let select = sql!("SELECT 1 FROM recovery_code WHERE login = $1", self.login.as_str());
        Ok(store.query(select).await?.len())
    }

    /// Gives new ones, which nothing can show again. Guarded: the second factor must still be there.
    pub async fn replace_recovery_codes(&self, store: &Store) -> Result<Vec<String>> {
        let lock = "UPDATE second_factor SET attempts = attempts WHERE login = $1";
        let lock = sql!(lock, self.login.as_str()).guarded();
        let mut writes = Transaction::from_iter([super::lock(&self.login), lock]);
        let codes = add_recovery_codes(&mut writes, &self.login)?;
        store.commit(writes).await?;
        Ok(codes)
    }
}

/// The logins that have one.
pub async fn holders(store: &Store) -> Result<Vec<String>> {
    let select = "SELECT login FROM second_factor WHERE confirmed_at IS NOT NULL";
    store.query_column(sql!(select)).await
}

/// Guarded: the account must exist.
pub fn remove(login: &Login) -> Transaction {
    Transaction::from_iter([
        super::lock(login),
        sql!("DELETE FROM second_factor WHERE login = $1", login.as_str()),
        sql!("DELETE FROM recovery_code WHERE login = $1", login.as_str()),
        // They would count from now on.
        sql!("DELETE FROM console_session WHERE login = $1 AND has_code = 0", login.as_str()),
    ])
}

fn add_recovery_codes(writes: &mut Transaction, login: &Login) -> Result<Vec<String>> {
    writes.push(sql!("DELETE FROM recovery_code WHERE login = $1", login.as_str()));
    let mut codes = Vec::new();
    for _ in 0..RECOVERY_CODES {
        let code = app_password::random_text::<RECOVERY_BYTES>()?;
        let insert = "INSERT INTO recovery_code (login, digest) VALUES ($1, $2)";
        writes.push(sql!(insert, login.as_str(), app_password::digest(code.as_bytes())));
        codes.push(code);
    }
    Ok(codes)
}

/// The time step whose code this is: the present one, or one beside it (RFC 6238 §5.2).
fn step_of(key: Key, code: &str, now: Timestamp) -> Option<u64> {
    let totp = totp_rs::Builder::new().with_secret(key).build_noncompliant();
    totp.check(code, now.as_second().try_into().ok()?)
}

/// Apps show a code as `123 456`.
fn without_blanks(typed: &str) -> String {
    typed.split_whitespace().collect()
}

/// False if a guard fails.
async fn commit<const N: usize>(store: &Store, writes: [Statement; N]) -> Result<bool> {
    match store.commit(Transaction::from_iter(writes)).await {
        Err(Error::Guard) => Ok(false),
        result => result.map(|_| true),
    }
}
