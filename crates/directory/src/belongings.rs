//! What the subjects keep for an address or a login, and what becomes of it when an account is
//! renamed, removed, restored or purged.
//!
//! A subject that keeps such things registers one [`Keeper`]. A test sees that no column is forgotten.
//!
//! A removed account's rows stay in their tables, under a key that is no address. So backups,
//! migrations and the rotation of secrets treat them like any others, and no mail finds them.

use pepsi_mail::Address;
use pepsi_pipeline::{Pipeline, Registry, Site, async_trait};
use pepsi_store::{Result, Store, Transaction, sql};
use serde::{Deserialize, Serialize};

use crate::account::Account;

const ASIDE: &str = "removed:";

/// Where all that belongs to a mailbox goes. A `removal` is the id of one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transfer {
    Rename { old: Address, new: Address },
    Remove { old: Address, removal: String },
    Restore { old: Address, removal: String, new: Address },
    Purge { old: Address, removal: String },
}

/// A column that says whose a row is.
#[derive(Clone, Copy)]
pub struct Column {
    pub table: &'static str,
    pub name: &'static str,
    holds: Holds,
    /// If a unique key has this column: its other columns.
    unique_with: Option<&'static [&'static str]>,
    is_kept: bool,
    spares_outsiders: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Mailbox,
    Login,
    Address,
}

/// What one subject keeps for an account.
#[async_trait]
pub trait Keeper: Send + Sync {
    fn columns(&self) -> &'static [Column] {
        &[]
    }

    /// For what is not in its columns; these writes come first. They are asked for again at the end
    /// of the transfer, for what a running stage has written meanwhile.
    async fn writes(&self, _: &Transfer, _: &Site, _: &Store) -> Result<Transaction> {
        Ok(Transaction::default())
    }
}

/// The columns of this crate and of those below it.
const OWN_COLUMNS: &[Column] = &[
    Column::mailbox("setting", "scope").unique_with(&["program", "name"]),
    Column::mailbox("history", "submitter"),
    Column::login("api_token", "login"),
    Column::login("app_password", "login"),
    Column::login("console_session", "login").not_kept(),
    Column::login("invitation", "login").not_kept(),
    Column::login("recovery_code", "login"),
    Column::login("second_factor", "login"),
    Column::login("sending_count", "login").unique_with(&[]),
    Column::login("sending_event", "login").unique_with(&["kind", "item"]),
    Column::login("sending_login", "login").unique_with(&[]),
];

impl Column {
    /// It has the [`Address::mailbox`] that a row belongs to. The row follows a rename, is set aside
    /// by a removal, and is deleted by a purge.
    pub const fn mailbox(table: &'static str, name: &'static str) -> Self {
        let holds = Holds::Mailbox;
        Self { table, name, holds, unique_with: None, is_kept: true, spares_outsiders: false }
    }

    /// The same with a login.
    pub const fn login(table: &'static str, name: &'static str) -> Self {
        Self { holds: Holds::Login, ..Self::mailbox(table, name) }
    }

    /// The same with the account's very address, which may have a `+detail`.
    pub const fn address(table: &'static str, name: &'static str) -> Self {
        Self { holds: Holds::Address, ..Self::mailbox(table, name) }
    }

    /// A row that follows replaces one of the new owner's which agrees with it in `others`.
    pub const fn unique_with(self, others: &'static [&'static str]) -> Self {
        Self { unique_with: Some(others), ..self }
    }

    /// A removal deletes the row at once.
    pub const fn not_kept(self) -> Self {
        Self { is_kept: false, ..self }
    }

    /// The row stays if [`Transfer::leaves_outsider`].
    pub const fn sparing_outsiders(self) -> Self {
        Self { spares_outsiders: true, ..self }
    }

    /// Gives the rows of `from` to `to`, or deletes them.
    fn writes(&self, from: &str, to: Option<&str>) -> Transaction {
        let Self { table, name, .. } = self;
        let mut writes = Transaction::default();
        let Some(to) = to.filter(|to| self.is_kept || !to.starts_with(ASIDE)) else {
            writes.push(sql!(format!("DELETE FROM {table} WHERE {name} = $1"), from));
            return writes;
        };
        if from == to {
            return writes;
        }
        if let Some(others) = self.unique_with {
            let same = others.iter().map(|it| format!(" AND twin.{it} = {table}.{it}"));
            let delete = format!(
                "DELETE FROM {table} WHERE {name} = $2
                 AND EXISTS (SELECT 1 FROM {table} AS twin WHERE twin.{name} = $1{})",
                String::from_iter(same)
            );
            writes.push(sql!(delete, from, to));
        }
        writes.push(sql!(format!("UPDATE {table} SET {name} = $2 WHERE {name} = $1"), from, to));
        writes
    }
}

impl Transfer {
    /// The address that the account has had.
    pub fn old_address(&self) -> &Address {
        match self {
            Self::Rename { old, .. }
            | Self::Remove { old, .. }
            | Self::Restore { old, .. }
            | Self::Purge { old, .. } => old,
        }
    }

    /// The address that it gives up now.
    pub fn left_address(&self) -> Option<&Address> {
        match self {
            Self::Rename { old, .. } | Self::Remove { old, .. } => Some(old),
            Self::Restore { .. } | Self::Purge { .. } => None,
        }
    }

    /// The address that it gets, if that is another mailbox than it has had.
    pub fn changed_address(&self) -> Option<&Address> {
        match self {
            Self::Rename { old, new } | Self::Restore { old, new, .. } => {
                Some(new).filter(|new| new.mailbox() != old.mailbox())
            }
            Self::Remove { .. } | Self::Purge { .. } => None,
        }
    }

    /// Whether it gives up an address at another site. That remains its holder's, and gets mail.
    pub fn leaves_outsider(&self, site: &Site) -> bool {
        self.left_address().is_some_and(|old| !site.sending_domains().contains(old.domain()))
    }

    /// Whether `address` is the old one, with any `+detail`.
    pub fn concerns(&self, address: &Address) -> bool {
        address.mailbox() == self.old_address().mailbox()
    }

    /// What `address` becomes. A `+detail` stays.
    pub fn readdress(&self, address: &Address) -> Address {
        let Some(new) = self.changed_address().filter(|_| self.concerns(address)) else {
            return address.clone();
        };
        let local_part = address.local_part();
        let detail = local_part.strip_prefix(&address.user_as_spelled()).unwrap_or_default();
        let with_detail = Address::new(&format!("{}{detail}", new.local_part()), new.domain());
        with_detail.unwrap_or_else(|_| new.clone())
    }

    /// The key that the rows have, and the one that they get. `key_of` makes that of an address.
    pub fn keys(&self, key_of: impl Fn(&Address) -> String) -> (String, Option<String>) {
        match self {
            Self::Rename { old, new } => (key_of(old), Some(key_of(new))),
            Self::Remove { old, removal } => (key_of(old), Some(aside(removal))),
            Self::Restore { removal, new, .. } => (aside(removal), Some(key_of(new))),
            Self::Purge { removal, .. } => (aside(removal), None),
        }
    }

    /// All subjects' writes. They can be made and committed again.
    pub async fn writes(&self, pipeline: &Pipeline, store: &Store) -> Result<Transaction> {
        let mut writes = Transaction::default();
        for keeper in pipeline.registry.all::<&dyn Keeper>() {
            writes.append(keeper.writes(self, &pipeline.site, store).await?);
        }
        let (from, to) = self.keys(Address::mailbox);
        for column in columns(pipeline.registry).filter(|it| it.holds == Holds::Mailbox) {
            if !(column.spares_outsiders && self.leaves_outsider(&pipeline.site)) {
                writes.append(column.writes(&from, to.as_deref()));
            }
        }
        Ok(writes)
    }
}

fn aside(removal: &str) -> String {
    format!("{ASIDE}{removal}")
}

/// Who has the rows that belong to an account itself, rather than to its mailbox.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Account(&'a Account),
    Removal(&'a str),
}

impl Holder<'_> {
    /// Gives them to another, or deletes them.
    pub fn hand_over(self, to: Option<Self>, registry: &Registry) -> Transaction {
        let mut writes = Transaction::default();
        for column in columns(registry).filter(|it| it.holds != Holds::Mailbox) {
            let to = to.map(|to| to.key(column));
            writes.append(column.writes(&self.key(column), to.as_deref()));
        }
        writes
    }

    fn key(self, column: &Column) -> String {
        match self {
            Self::Account(account) if column.holds == Holds::Login => account.login.to_string(),
            Self::Account(account) => account.address.canonical(),
            Self::Removal(removal) => aside(removal),
        }
    }
}

pub fn columns(registry: &Registry) -> impl Iterator<Item = &'static Column> + use<'_> {
    let keepers = registry.all::<&dyn Keeper>();
    OWN_COLUMNS.iter().chain(keepers.iter().flat_map(|keeper| keeper.columns()))
}
