//! Password hashes: Argon2id for our own, and the crypt(3) kinds that an import brings.

use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use pepsi_pipeline::compute;
use sha_crypt::ShaCrypt;
use tokio::sync::Semaphore;
use yescrypt::Yescrypt;

/// The cost of SHA-crypt grows with the square of the length.
const MAX_PASSWORD_LENGTH: usize = 1024;

/// Bounds the memory for hashing, and keeps a flood of logins out of the queue that mail waits in.
static TURNS: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub struct PasswordHash(pub(super) String);

impl PasswordHash {
    /// The error says what is wrong with the password.
    pub async fn new(password: &[u8]) -> Result<Self, String> {
        if !(1..=MAX_PASSWORD_LENGTH).contains(&password.len()) || password.contains(&0) {
            return Err(format!("a password has 1 to {MAX_PASSWORD_LENGTH} bytes, and no NUL"));
        }
        let password = password.to_vec();
        let hashed = in_turn(move || Argon2::default().hash_password(&password)).await;
        hashed.map(|hash| Self(hash.to_string())).map_err(|error| format!("cannot hash: {error}"))
    }

    /// Takes another program's hash, if it is whole and of a kind that can be verified.
    pub(super) fn foreign(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('$').collect();
        let is_whole = match parts[..] {
            ["", "5", _, .., digest] | ["", "y", _, _, digest] => is_digest(digest, 43),
            ["", "6", _, .., digest] => is_digest(digest, 86),
            ["", "2a" | "2b" | "2y", _, salt_and_digest] => is_digest(salt_and_digest, 53),
            ["", "argon2id" | "argon2i", ..] => {
                argon2::PasswordHash::new(text).is_ok_and(|parsed| parsed.hash.is_some())
            }
            ["", "5" | "6" | "y" | "2a" | "2b" | "2y", ..] => false,
            _ => return Err("the hash is none of $5$, $6$, $y$, $2b$ and $argon2id$".into()),
        };
        is_whole.then(|| Self(text.into())).ok_or_else(|| "the hash is cut short or damaged".into())
    }

    /// As costly as a real one, and matched by no password.
    pub(super) fn decoy() -> Self {
        let (memory, passes) = (Params::DEFAULT_M_COST, Params::DEFAULT_T_COST);
        let (salt, digest) = ("A".repeat(22), "A".repeat(43));
        Self(format!("$argon2id$v=19$m={memory},t={passes},p=1${salt}${digest}"))
    }

    pub(super) async fn matches(&self, password: &[u8]) -> bool {
        if password.len() > MAX_PASSWORD_LENGTH {
            return false;
        }
        let (hash, password) = (self.clone(), password.to_vec());
        in_turn(move || match (hash.scheme(), hash.as_str()) {
            ("5" | "6", hash) => ShaCrypt::default().verify_password(&password, hash).is_ok(),
            ("y", hash) => Yescrypt::default().verify_password(&password, hash).is_ok(),
            ("2a" | "2b" | "2y", hash) => bcrypt::verify(&password, hash).unwrap_or(false),
            (_, hash) => Argon2::default().verify_password(&password, hash).is_ok(),
        })
        .await
    }

    /// What stands between the first two `$`.
    pub fn scheme(&self) -> &str {
        self.0.split('$').nth(1).unwrap_or_default()
    }

    pub(super) fn is_argon2id(&self) -> bool {
        self.scheme() == "argon2id"
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_digest(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"./".contains(&b))
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let _turn = TURNS.acquire().await;
    compute(work).await
}
