//! Passwords: which new ones are good enough, and their Argon2id hashes.
//!
//! A password is hashed in Unicode NFC (RFC 8265 §4.2.2), so that it works from every keyboard.

use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use passwords::analyzer::is_common_password;
use pepsi_pipeline::compute;
use tokio::sync::Semaphore;
use unicode_normalization::UnicodeNormalization;

use super::foreign_hash;

/// In characters.
const MIN_PASSWORD_LENGTH: usize = 8;
/// In bytes. The cost of SHA-crypt grows with the square of the length.
const MAX_PASSWORD_LENGTH: usize = 1024;

/// Bounds the memory for hashing, and keeps a flood of logins out of the queue that mail waits in.
static TURNS: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub struct PasswordHash(pub(super) String);

impl PasswordHash {
    /// For a password that somebody has just chosen. The error says what is wrong with it.
    pub async fn new(password: &str) -> Result<Self, String> {
        check_strength(password)?;
        Self::of_existing(password.as_bytes()).await
    }

    /// For an account that has no password.
    pub fn none() -> Self {
        Self("$none$".into())
    }

    pub fn is_none(&self) -> bool {
        self.scheme() == "none"
    }

    /// For a password that is in use already, however weak.
    pub(super) async fn of_existing(password: &[u8]) -> Result<Self, String> {
        let password = forms(password).remove(0);
        if !(1..=MAX_PASSWORD_LENGTH).contains(&password.len()) || password.contains(&0) {
            return Err(format!("a password has 1 to {MAX_PASSWORD_LENGTH} bytes, and no NUL"));
        }
        let hashed = in_turn(move || Argon2::default().hash_password(&password)).await;
        hashed.map(|hash| Self(hash.to_string())).map_err(|error| format!("cannot hash: {error}"))
    }

    /// As costly as a real one, and matched by no password.
    pub(super) fn decoy() -> Self {
        let (memory, passes) = (Params::DEFAULT_M_COST, Params::DEFAULT_T_COST);
        let (salt, digest) = ("A".repeat(22), "A".repeat(43));
        Self(format!("$argon2id$v=19$m={memory},t={passes},p=1${salt}${digest}"))
    }

    pub async fn matches(&self, password: &[u8]) -> bool {
        if password.len() > MAX_PASSWORD_LENGTH {
            return false;
        }
        let hash = self.0.clone();
        let forms = forms(password);
        let matches = move |password: &Vec<u8>| {
            if hash.starts_with("$argon2") {
                Argon2::default().verify_password(password, hash.as_str()).is_ok()
            } else {
                foreign_hash::matches(&hash, password)
            }
        };
        in_turn(move || forms.iter().any(matches)).await
    }

    /// What stands between the first two `$`, or in Dovecot's braces.
    pub fn scheme(&self) -> &str {
        self.0.split(['$', '{', '}']).nth(1).unwrap_or_default()
    }

    pub(super) fn is_argon2id(&self) -> bool {
        self.scheme() == "argon2id"
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The error says why it is too easy to guess.
pub(super) fn check_strength(password: &str) -> Result<(), String> {
    let letters = Vec::from_iter(password.nfc());
    if letters.len() < MIN_PASSWORD_LENGTH {
        return Err(format!("a password needs at least {MIN_PASSWORD_LENGTH} characters"));
    }
    let is_monotonous = letters.iter().all(|letter| *letter == letters[0]);
    let is_listed =
        is_common_password(password) || is_common_password(password.trim().to_lowercase());
    if is_monotonous || is_listed {
        return Err("this password is one of the commonest, which attackers try first".into());
    }
    Ok(())
}

/// NFC first. A hash from elsewhere may be of the password as it was typed, or decomposed.
fn forms(password: &[u8]) -> Vec<Vec<u8>> {
    let Ok(text) = str::from_utf8(password) else { return vec![password.to_vec()] };
    let mut forms =
        vec![String::from_iter(text.nfc()), text.to_owned(), String::from_iter(text.nfd())];
    forms.dedup();
    forms.into_iter().map(String::into_bytes).collect()
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let _turn = TURNS.acquire().await;
    compute(work).await
}
