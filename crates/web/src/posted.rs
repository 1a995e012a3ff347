//! What is kept of a posted form for an hour, for every node to find.
//!
//! It may hold a password or a secure message, so it is sealed with a secret that only the
//! browser's request has.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::BASE64;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Result, Store, later, sql};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LIFETIME: Duration = Duration::from_secs(3600);
/// Anybody can leave a draft, so they must not fill the disk.
const MAX_DRAFTS: usize = 200;
/// The same for answers. Beyond these, a second post is carried out too.
const MAX_FORMS: usize = 10_000;

pub(crate) struct PostedForm<'a> {
    store: &'a Store,
    digest: String,
    secret: &'a str,
}

impl<'a> PostedForm<'a> {
    pub fn new(store: &'a Store, secret: &'a str) -> Self {
        Self { store, digest: hex_digest(&format!("name{secret}")), secret }
    }

    pub async fn has_no_room(&self) -> Result<bool> {
        let select = "SELECT 1 FROM posted_form WHERE expires_at > $1 LIMIT 1 OFFSET $2";
        Ok(self.store.query_first(sql!(select, self.store.now(), MAX_FORMS)).await?.is_some())
    }

    /// True for the first who asks.
    pub async fn claim(&self) -> Result<bool> {
        let insert = "INSERT INTO posted_form (digest, is_draft, expires_at) VALUES ($1, 0, $2)
                      ON CONFLICT DO NOTHING RETURNING digest";
        let end = later(self.store.now(), LIFETIME);
        Ok(self.store.execute(sql!(insert, self.digest.as_str(), end)).await?.pop().is_some())
    }

    /// False if there are too many.
    pub async fn claim_as_draft(&self) -> Result<bool> {
        let insert = "INSERT INTO posted_form (digest, is_draft, expires_at) SELECT $1, 1, $2
                      WHERE (SELECT COUNT(*) FROM posted_form WHERE is_draft = 1) < $3 RETURNING digest";
        let end = later(self.store.now(), LIFETIME);
        Ok(self
            .store
            .execute(sql!(insert, self.digest.as_str(), end, MAX_DRAFTS))
            .await?
            .pop()
            .is_some())
    }

    pub async fn write(&self, value: &impl Serialize) -> Result<()> {
        let Some(sealed) = self.seal(value) else { return Ok(()) };
        let update = "UPDATE posted_form SET sealed = $2 WHERE digest = $1";
        self.store.execute(sql!(update, self.digest.as_str(), sealed)).await.map(drop)
    }

    pub async fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let select = "SELECT sealed FROM posted_form WHERE digest = $1 AND sealed IS NOT NULL";
        let found = self.store.query_column::<String>(sql!(select, self.digest.as_str())).await?;
        Ok(found.first().and_then(|sealed| self.open(sealed)))
    }

    pub async fn remove(&self) -> Result<()> {
        let delete = sql!("DELETE FROM posted_form WHERE digest = $1", self.digest.as_str());
        self.store.execute(delete).await.map(drop)
    }

    fn key(&self) -> Option<RandomizedNonceKey> {
        let bytes = digest(&SHA256, format!("key{}", self.secret).as_bytes());
        RandomizedNonceKey::new(&AES_256_GCM, bytes.as_ref()).ok()
    }

    fn seal(&self, value: &impl Serialize) -> Option<String> {
        let mut bytes = serde_json::to_vec(value).ok()?;
        let nonce = self.key()?.seal_in_place_append_tag(Aad::empty(), &mut bytes).ok()?;
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        Some(BASE64.encode(&[&nonce[..], &bytes].concat()))
    }

    fn open<T: DeserializeOwned>(&self, sealed: &str) -> Option<T> {
        let mut bytes = BASE64.decode(sealed.as_bytes()).ok()?;
        let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        serde_json::from_slice(self.key()?.open_in_place(nonce, Aad::empty(), rest).ok()?).ok()
    }
}
