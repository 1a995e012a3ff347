//! Secure links: mail for a recipient who has no key, kept encrypted and read in a browser.
//!
//! A message is sealed once, under a random key. Each recipient's row has that key, sealed in turn
//! under what Argon2id makes of the link's token and a passcode. Those two exist only in the
//! notices, and the database knows a link by a digest of its token.

mod cipher;
mod content;
mod deposit;
mod letters;
mod secrets;
mod unlock;
mod words;

use std::num::NonZeroUsize;
use std::time::Duration;

pub use content::Content;
pub use deposit::Issuer;
use jiff::Timestamp;
pub use letters::is_notice_address;
use pepsi_config::{StageName, options};
use pepsi_mail::Address;
use pepsi_store::{QueueId, Record, Result, Store, Transaction, Value, sql};
pub use secrets::{Passcode, Token};
use serde::Serialize;
pub use unlock::{Reader, Unlocked};
pub use words::WORDS;

options! {
    /// A link keeps the terms under which it was made.
    #[derive(Debug, Clone)]
    pub struct Terms {
        /// How long a secure link works. Its message is then deleted.
        pub link_lifetime: Duration = "14d",
        /// How many wrong passcodes lock a secure link for good.
        pub link_guesses: NonZeroUsize = "10",
        /// How many replies the page of a secure link accepts.
        pub link_replies: u32 = "5",
    }
}

/// What is known of a link without its secrets.
#[derive(Debug, Clone, Serialize)]
pub struct Link {
    pub id: String,
    /// The row that the message was, for `pepsi trace`.
    pub queue_id: QueueId,
    pub sender: Address,
    pub recipient: Address,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub opened_at: Option<Timestamp>,
    pub guesses_left: u32,
    pub replies_left: u32,
    #[serde(skip)]
    pub reply_stage: StageName,
    #[serde(skip)]
    body_id: i64,
    #[serde(skip)]
    sealed_key: bytes::Bytes,
    #[serde(skip)]
    ticket_salt: bytes::Bytes,
    /// That of its sender's account. It then takes no reply.
    #[serde(skip)]
    pub removal: Option<String>,
}

impl Link {
    /// `None` if it never existed, has expired, or was revoked.
    pub async fn find(store: &Store, id: &str) -> Result<Option<Self>> {
        let select = "SELECT * FROM secure_link WHERE id = $1 AND expires_at > $2";
        store.query_first(sql!(select, id, store.now())).await?.map(Self::read).transpose()
    }

    /// Those that have not expired, oldest first.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let select = "SELECT * FROM secure_link WHERE expires_at > $1 ORDER BY created_at, id";
        store.query(sql!(select, store.now())).await?.into_iter().map(Self::read).collect()
    }

    /// Ends the link at once, and lets go of the message if no other link leads to it.
    pub async fn revoke(&self, store: &Store) -> Result<()> {
        store.execute(sql!("DELETE FROM secure_link WHERE id = $1", &self.id)).await?;
        let others = sql!("SELECT 1 FROM secure_link WHERE body_id = $1 LIMIT 1", self.body_id);
        if store.query_first(others).await?.is_none() {
            store.release_kept(self.body_id).await?;
        }
        Ok(())
    }

    fn insert(&self, transaction: &mut Transaction) {
        transaction.push(sql!(
            "INSERT INTO secure_link (id, queue_id, sender, recipient, created_at, expires_at, opened_at,
                 guesses_left, replies_left, reply_stage, body_id, sealed_key, ticket_salt)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
            &self.id,
            self.queue_id,
            self.sender.as_str(),
            self.recipient.as_str(),
            self.created_at,
            self.expires_at,
            self.opened_at,
            self.guesses_left,
            self.replies_left,
            &*self.reply_stage,
            self.body_id,
            Value::Bytes(self.sealed_key.clone()),
            Value::Bytes(self.ticket_salt.clone()),
        ));
    }

    fn read(mut row: Record) -> Result<Self> {
        let mut link = Self {
            id: row.take()?,
            queue_id: row.take()?,
            sender: row.take_parsed()?,
            recipient: row.take_parsed()?,
            created_at: row.take()?,
            expires_at: row.take()?,
            opened_at: row.take()?,
            guesses_left: row.take()?,
            replies_left: row.take()?,
            reply_stage: row.take_parsed()?,
            body_id: row.take()?,
            sealed_key: row.take()?,
            ticket_salt: row.take()?,
            removal: row.take()?,
        };
        if link.removal.is_some() {
            link.replies_left = 0;
        }
        Ok(link)
    }
}
