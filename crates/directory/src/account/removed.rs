//! Removed accounts, for as long as they can be restored.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::{Address, compose};
use pepsi_pipeline::Site;
use pepsi_store::{Record, Result, Statement, Store, Transaction, Value, later, sql};

use super::Account;

const COLUMNS: &str = "id, maildirs, removed_at, kept_until, was_local,
    login, address, is_enabled, password_hash, created_at, is_admin, networks, domains";

#[derive(Clone)]
pub struct Removal {
    /// Such as `2026-07-25-4f0c9a1e`. It also names the folder that has the Maildir.
    pub id: String,
    /// Where each stage's Maildir was put.
    pub maildirs: BTreeMap<String, PathBuf>,
    pub removed_at: Timestamp,
    pub kept_until: Timestamp,
    /// Its domain was one of ours.
    pub was_local: bool,
    pub account: Account,
}

impl Removal {
    pub fn new(account: Account, site: &Site, now: Timestamp, grace_period: Duration) -> Self {
        let id = format!("{}-{}", now.strftime("%F"), &compose::unique_token()[..8]);
        let kept_until = later(now, grace_period);
        let was_local = site.is_local(account.address.domain());
        Self { id, maildirs: BTreeMap::new(), removed_at: now, kept_until, was_local, account }
    }

    /// Takes the place of the account. Guarded: that must still have its login and its address.
    pub fn insert(&self) -> Transaction {
        let Account { login, address, .. } = &self.account;
        let delete = "DELETE FROM account WHERE login = $1 AND mailbox = $2";
        let insert = format!(
            "INSERT INTO removed_account ({COLUMNS}, mailbox)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)"
        );
        let insert = sql!(
            insert,
            &self.id,
            Value::json(&self.maildirs),
            self.removed_at,
            self.kept_until,
            self.was_local,
            login.as_str(),
            address.as_str(),
            self.account.is_enabled,
            self.account.password.as_str(),
            self.account.created_at,
            self.account.is_admin,
            self.account.networks.to_string(),
            super::join_domains(&self.account.domains),
            address.canonical(),
        );
        Transaction::from_iter([
            sql!(delete, login.as_str(), address.canonical()).guarded(),
            insert,
        ])
    }

    /// Guarded: it must not have been restored or purged.
    pub fn delete(&self) -> Statement {
        sql!("DELETE FROM removed_account WHERE id = $1", &self.id).guarded()
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            id: record.take()?,
            maildirs: record.take_json()?,
            removed_at: record.take()?,
            kept_until: record.take()?,
            was_local: record.take()?,
            account: Account::read(record)?,
        })
    }
}

/// By login, and for each from the oldest.
pub async fn list(store: &Store) -> Result<Vec<Removal>> {
    let select = format!("SELECT {COLUMNS} FROM removed_account ORDER BY login, removed_at");
    store.query(sql!(select)).await?.into_iter().map(Removal::read).collect()
}

/// Whether `address`, with or without its `+detail`, was a removed account's and is no account's.
pub async fn had_address(store: &Store, address: &Address) -> Result<bool> {
    let select = "SELECT 1 FROM removed_account WHERE mailbox IN ($1, $2)
                  AND NOT EXISTS (SELECT 1 FROM account WHERE mailbox IN ($1, $2))";
    Ok(store.query_first(sql!(select, address.canonical(), address.mailbox())).await?.is_some())
}
