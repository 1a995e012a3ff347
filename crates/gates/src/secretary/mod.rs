//! Challenges: the requests to strangers to confirm that they sent their mail.
//!
//! A sender and a recipient have at most one that is unconfirmed, however many messages race. An
//! open one ends once: confirmed, abandoned or expired. Its messages are parked on its wait key.

mod cookie;

use std::time::Duration;

pub use cookie::{Cookie, Purpose};
use jiff::Timestamp;
use pepsi_config::{StageName, choice};
use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_store::{QueueId, Record, Result, Row, Store, Transaction, Value, later, sql};

use crate::whitelist::{self, ListName, WhitelistEntry};

/// How long a challenge outlasts its deadline, so that a pause of the server loses no confirmation.
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

/// How many older messages one confirmation runs again.
const MAX_RELEASED: usize = 1000;

const COLUMNS: &str =
    "cookie, sender, recipient, standing, deadline, language, gate, mailbox, whitelist, entry";

choice! {
    pub enum ChallengeStatus {
        Open = "open",
        Confirmed = "confirmed",
        /// It has bounced.
        Abandoned = "abandoned",
        /// Its deadline passed while it was open. Never stored.
        Expired = "expired",
    }
}

pub struct Challenge {
    pub cookie: Cookie,
    /// The envelope sender, as [`Address::canonical`] writes it.
    pub sender: String,
    /// The address that the sender wrote to, as [`Address::mailbox`] writes it.
    pub recipient: String,
    pub status: ChallengeStatus,
    pub deadline: Timestamp,
    pub language: String,
    /// The stage at which its first message waits.
    pub gate: StageName,
    /// Whom that message is for. The sender must never be shown this.
    pub mailbox: String,
    pub whitelist: ListName,
    /// What a confirmation adds to that list.
    pub entry: WhitelistEntry,
}

impl Challenge {
    pub async fn find(store: &Store, cookie: Cookie) -> Result<Option<Self>> {
        let select = format!("SELECT {COLUMNS} FROM challenge WHERE cookie = $1");
        store.query_first(sql!(select, cookie.to_string())).await?.map(Self::read).transpose()
    }

    /// The open or abandoned one, before whose deadline these two get no other.
    pub async fn between(
        store: &Store,
        sender: &Address,
        recipient: &Address,
        now: Timestamp,
    ) -> Result<Option<Self>> {
        let select = format!(
            "SELECT {COLUMNS} FROM challenge
             WHERE sender = $1 AND recipient = $2 AND standing <> 'confirmed' AND deadline > $3"
        );
        let select = sql!(select, sender.canonical(), recipient.mailbox(), now);
        store.query_first(select).await?.map(Self::read).transpose()
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            cookie: record.take_parsed()?,
            sender: record.take()?,
            recipient: record.take()?,
            status: record.take_parsed()?,
            deadline: record.take()?,
            language: record.take()?,
            gate: record.take_parsed()?,
            mailbox: record.take()?,
            whitelist: record.take_parsed()?,
            entry: record.take_json()?,
        })
    }

    pub fn status_at(&self, time: Timestamp) -> ChallengeStatus {
        match self.status {
            ChallengeStatus::Open if self.deadline <= time => ChallengeStatus::Expired,
            status => status,
        }
    }

    /// Records a new one. The guard fails if [`Challenge::between`] would now find another.
    pub fn open(&self, now: Timestamp) -> Transaction {
        let make_room = "DELETE FROM challenge WHERE sender = $1 AND recipient = $2
                         AND standing <> 'confirmed' AND deadline <= $3";
        let insert = format!(
            "INSERT INTO challenge ({COLUMNS}, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING"
        );
        let insert = sql!(
            insert,
            self.cookie.to_string(),
            &self.sender,
            &self.recipient,
            self.status.as_str(),
            self.deadline,
            &self.language,
            &*self.gate,
            &self.mailbox,
            self.whitelist.to_string(),
            Value::json(&self.entry),
            later(self.deadline, KEPT_FOR),
        );
        let make_room = sql!(make_room, &self.sender, &self.recipient, now);
        Transaction::from_iter([make_room, insert.guarded()])
    }

    /// Whitelists the sender and wakes its messages. The guard fails unless it is open.
    ///
    /// What else the gate holds under that sender's name, as from an earlier challenge, runs again
    /// too. The whitelist then tells the sender's own mail from forgeries.
    pub async fn confirm(&self, store: &Store, now: Timestamp) -> Result<Transaction> {
        let mut writes = self.end_as(ChallengeStatus::Confirmed, now);
        let ids = self.held_mail(store).await?;
        // One member of an alias has dealt with their copy, and the confirmation is for the others.
        let is_for_others = ids.is_empty()
            && self.whitelist.owner().is_some_and(|owner| owner.mailbox() == self.mailbox)
            && self.has_waiting_row(store).await?;
        if !is_for_others {
            writes.append(whitelist::learn(&self.whitelist, &self.entry, now));
        }
        for id in ids.into_iter().take(MAX_RELEASED) {
            writes.run_again(id, &self.gate);
        }
        Ok(writes)
    }

    /// Whether it is open although all its mail has left, as when an operator has deleted that.
    pub async fn is_unneeded(&self, store: &Store) -> Result<bool> {
        Ok(self.status_at(store.now()) == ChallengeStatus::Open
            && !self.has_waiting_row(store).await?
            && self.held_mail(store).await?.is_empty())
    }

    async fn has_waiting_row(&self, store: &Store) -> Result<bool> {
        let select = "SELECT 1 FROM workqueue WHERE wait_key = $1 LIMIT 1";
        Ok(store.query_first(sql!(select, self.cookie.wait_key())).await?.is_some())
    }

    /// What its gate keeps from its mailbox under the sender's name, the newest first.
    async fn held_mail(&self, store: &Store) -> Result<Vec<QueueId>> {
        let held = "SELECT queue_id, sender FROM held_mail WHERE mailbox = $1 AND gate = $2
                    AND EXISTS (SELECT 1 FROM workqueue WHERE id = queue_id AND stage = gate)
                    ORDER BY queue_id DESC";
        let mut ids = Vec::new();
        for mut record in store.query(sql!(held, &self.mailbox, &*self.gate)).await? {
            let id = record.take()?;
            // The table has the sender as it was spelled.
            let sender = record.take::<String>()?.parse::<Address>();
            if sender.is_ok_and(|sender| sender.canonical() == self.sender) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// Follows the write by which `row` stops waiting and is not delivered. If it was the last that
    /// its challenge had, that expires: there is nothing to confirm, and further mail gets a new one.
    pub fn end_if_unneeded(row: &Row, now: Timestamp) -> Transaction {
        let cookie = row.message.state.get(key::SECRETARY).and_then(|it| Cookie::parse(&it.cookie));
        cookie.map(|cookie| Self::expire(&cookie, now)).unwrap_or_default()
    }

    /// It does nothing while a row waits for the challenge.
    pub fn expire(cookie: &Cookie, now: Timestamp) -> Transaction {
        let update = "UPDATE challenge SET deadline = $3
                      WHERE cookie = $1 AND standing = 'open' AND deadline > $3
                      AND NOT EXISTS (SELECT 1 FROM workqueue WHERE wait_key = $2)";
        Transaction::from_iter([sql!(update, cookie.to_string(), cookie.wait_key(), now)])
    }

    /// Wakes its messages, which wait in vain. The guard fails unless it is open.
    pub fn abandon(&self, now: Timestamp) -> Transaction {
        self.end_as(ChallengeStatus::Abandoned, now)
    }

    fn end_as(&self, status: ChallengeStatus, now: Timestamp) -> Transaction {
        let update = "UPDATE challenge SET standing = $2 WHERE cookie = $1 AND standing = 'open'";
        let update = sql!(update, self.cookie.to_string(), status.as_str()).guarded();
        let mut writes = Transaction::from_iter([update]);
        writes.settle(&self.cookie.wait_key(), now);
        writes
    }
}
