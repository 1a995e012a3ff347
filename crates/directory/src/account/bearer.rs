//! A secret that stands for an account: a session's cookie, or an API token.
//!
//! It is random, so a fast hash is enough to keep it out of the database.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use data_encoding::HEXLOWER;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Error, Result};

const LENGTH: usize = 32;

#[derive(Clone)]
pub struct Bearer(String, &'static str);

impl Bearer {
    pub fn new() -> Result<Self> {
        Ok(Self(HEXLOWER.encode(&random_bytes::<LENGTH>()?), ""))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = HEXLOWER.decode(text.as_bytes()).ok()?;
        (bytes.len() == LENGTH).then(|| Self(text.into(), ""))
    }

    /// A session of the users' public pages has another digest, and so is none in the console.
    pub fn for_users_only(self, is_for_users_only: bool) -> Self {
        Self(self.0, if is_for_users_only { "users" } else { "" })
    }

    /// A new one, for the same pages.
    pub(super) fn successor(&self) -> Result<Self> {
        Ok(Self(Self::new()?.0, self.1))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// What a form carries to show that it came from a page which this browser was given.
    pub fn form_key(&self) -> String {
        hex_digest(&format!("form{}", self.0))
    }

    pub fn has_form_key(&self, key: &str) -> bool {
        verify_slices_are_equal(self.form_key().as_bytes(), key.as_bytes()).is_ok()
    }

    /// What the database knows it by.
    pub fn digest(&self) -> String {
        hex_digest(&format!("{}{}", self.1, self.0))
    }
}

pub(super) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = aws_lc_rs::rand::fill(&mut bytes);
    filled.map_err(|_| Error::Unavailable("the system gives no random numbers".into()))?;
    Ok(bytes)
}
