//! Accounts: who may log in, with which password, and which address is theirs.
//!
//! Logins ignore letter case, Unicode form and the spelling of their domain. Whoever lets strangers
//! try passwords calls [`verify`] inside [`Throttle::attempt`].

pub mod app_password;
mod bearer;
mod foreign_hash;
pub mod import;
pub mod managed;
mod map;
mod networks;
mod password;
pub mod quota;
pub mod removed;
pub mod second_factor;
pub mod senders;
pub mod sending;
pub mod session;
mod shared_failures;
mod throttle;
pub mod token;

use std::net::IpAddr;

pub use bearer::Bearer;
use derive_more::Display;
use jiff::Timestamp;
pub use networks::{Network, Networks};
pub use password::PasswordHash;
use pepsi_mail::{Address, Domain, fold_name};
use pepsi_store::{Error, Record, Result, Statement, Store, Transaction, sql};
pub use throttle::{Attempt, Throttle, ThrottleOptions};

/// RFC 4616 §2.
const MAX_LOGIN_LENGTH: usize = 255;

const SELECT: &str = "SELECT login, address, is_enabled, password_hash, created_at, is_admin,
    networks, domains FROM account";

#[derive(Clone)]
pub struct Account {
    pub login: Login,
    pub address: Address,
    /// A disabled account cannot log in, but still receives mail.
    pub is_enabled: bool,
    pub password: PasswordHash,
    pub created_at: Timestamp,
    /// An operator, who sees and may change everything in the console.
    pub is_admin: bool,
    /// Where its password counts.
    pub networks: Networks,
    /// A limited operator has some, and is no `is_admin`.
    pub domains: Vec<Domain>,
}

/// A login as [`fold_name`] writes it, free of anything that separates words in a map or password
/// file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Display)]
pub struct Login(String);

pepsi_config::value!(Login, "login", |text| {
    let is_odd = |c: char| c.is_control() || c.is_whitespace() || ":,\"<>".contains(c);
    let login = fold_name(text);
    match login.len() {
        1..=MAX_LOGIN_LENGTH if !login.contains(is_odd) => Ok(Self(login)),
        _ => Err(format!("{text:?} is not a login: use one word, such as ada or ada@example.org")),
    }
});

impl Login {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The login itself if it has a domain, and otherwise the login at `domain`.
    pub fn address_at(&self, domain: &str) -> Option<Address> {
        if self.0.contains('@') { self.0.parse().ok() } else { Address::new(&self.0, domain).ok() }
    }
}

impl Account {
    /// Guarded: neither the login nor the address may belong to an account already.
    pub fn insert(&self) -> Statement {
        let insert = "INSERT INTO account (login, mailbox, address, is_enabled, password_hash,
                          created_at, is_admin, networks, domains)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING";
        sql!(
            insert,
            self.login.as_str(),
            self.address.canonical(),
            self.address.as_str(),
            self.is_enabled,
            self.password.as_str(),
            self.created_at,
            self.is_admin,
            self.networks.to_string(),
            join_domains(&self.domains),
        )
        .guarded()
    }

    /// Of the whole site, or of some domains.
    pub fn is_any_operator(&self) -> bool {
        self.is_admin || !self.domains.is_empty()
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            login: record.take_parsed()?,
            address: record.take_parsed()?,
            is_enabled: record.take()?,
            password: PasswordHash(record.take()?),
            created_at: record.take()?,
            is_admin: record.take()?,
            networks: record.take_parsed()?,
            domains: split_domains(&record.take::<String>()?)?,
        })
    }
}

fn join_domains(domains: &[Domain]) -> String {
    Vec::from_iter(domains.iter().map(Domain::to_string)).join(" ")
}

fn split_domains(text: &str) -> Result<Vec<Domain>> {
    let parse = |name: &str| name.parse().map_err(|why| Error::Data(format!("{name}: {why}")));
    text.split_whitespace().map(parse).collect()
}

pub async fn find(store: &Store, login: &Login) -> Result<Option<Account>> {
    let select = sql!(format!("{SELECT} WHERE login = $1"), login.as_str());
    store.query_first(select).await?.map(Account::read).transpose()
}

/// The login that a client means. One that was set up by address alone knows only the address.
pub async fn login_for(store: &Store, typed: &Login) -> Result<Login> {
    let select =
        "SELECT login FROM account WHERE login = $1 OR mailbox = $1 ORDER BY login = $1 DESC";
    match store.query_first(sql!(select, typed.as_str())).await? {
        Some(mut record) => record.take_parsed(),
        None => Ok(typed.clone()),
    }
}

pub async fn list(store: &Store) -> Result<Vec<Account>> {
    let records = store.query(sql!(format!("{SELECT} ORDER BY login"))).await?;
    records.into_iter().map(Account::read).collect()
}

/// Those of the whole site, and the limited ones.
pub async fn operators(store: &Store) -> Result<Vec<Account>> {
    let select = format!("{SELECT} WHERE is_admin = 1 OR domains <> '' ORDER BY login");
    store.query(sql!(select)).await?.into_iter().map(Account::read).collect()
}

/// Whether an account has this very address, with its `+detail`.
pub async fn has_address(store: &Store, address: &Address) -> Result<bool> {
    let select = sql!("SELECT login FROM account WHERE mailbox = $1", address.canonical());
    Ok(store.query_first(select).await?.is_some())
}

/// Whether `address`, with or without its `+detail`, is an account's.
pub async fn knows(store: &Store, address: &Address) -> Result<bool> {
    let select = "SELECT login FROM account WHERE mailbox IN ($1, $2)";
    Ok(store.query_first(sql!(select, address.canonical(), address.mailbox())).await?.is_some())
}

/// A mail client has given one of an account's passwords.
pub struct Verified {
    /// The digest of an application password, unless it was the main one.
    pub app_password: Option<String>,
}

/// For mail clients: whether this is a password of an enabled account that `client` may log in to.
/// Every failure costs the same queries and one hash.
pub async fn verify(
    store: &Store,
    login: &Login,
    password: &[u8],
    client: Option<IpAddr>,
) -> Result<Option<Verified>> {
    let account = find_open(store, login, client).await?;
    let found = app_password::find(store, login, password).await?;
    if let Some(found) = found.filter(|_| account.is_some()) {
        found.note_use(store).await;
        return Ok(Some(Verified { app_password: Some(found.digest) }));
    }
    let is_right = has_main_password(store, account, password).await?;
    Ok(is_right.then_some(Verified { app_password: None }))
}

/// The account, if `client` may log in to it.
async fn find_open(
    store: &Store,
    login: &Login,
    client: Option<IpAddr>,
) -> Result<Option<Account>> {
    let account = find(store, login).await?;
    Ok(account.filter(|account| account.is_enabled && account.networks.admit(client)))
}

/// It costs a hash even without an account. An imported hash is replaced by our own kind at the
/// first success.
async fn has_main_password(
    store: &Store,
    account: Option<Account>,
    password: &[u8],
) -> Result<bool> {
    let account = account.filter(|account| !account.password.is_none());
    let Some(Account { login, password: hash, .. }) = account else {
        PasswordHash::decoy().matches(password).await;
        return Ok(false);
    };
    let is_right = hash.matches(password).await;
    if is_right
        && !hash.is_argon2id()
        && let Ok(new) = PasswordHash::of_existing(password).await
    {
        let update =
            "UPDATE account SET password_hash = $3 WHERE login = $1 AND password_hash = $2";
        store.execute(sql!(update, login.as_str(), hash.as_str(), new.as_str())).await?;
    }
    Ok(is_right)
}

/// Orders a commit before any rename or removal, which then takes its rows along. Guarded: the
/// account must exist.
fn lock(login: &Login) -> Statement {
    sql!("UPDATE account SET generation = generation WHERE login = $1", login.as_str()).guarded()
}

/// Ends its sessions, and revokes its application passwords, of which a thief may have made some.
/// Tells whether there were any. Guarded: the account must exist.
pub async fn set_password(store: &Store, login: &Login, hash: &PasswordHash) -> Result<bool> {
    let update =
        "UPDATE account SET password_hash = $2, generation = generation + 1 WHERE login = $1";
    let writes = [
        sql!(update, login.as_str(), hash.as_str()).guarded(),
        sql!("DELETE FROM app_password WHERE login = $1 RETURNING name", login.as_str()),
    ];
    Ok(!store.commit(Transaction::from_iter(writes)).await?.is_empty())
}

/// Disabling ends its sessions. Guarded: the account must exist.
pub fn set_enabled(login: &Login, is_enabled: bool) -> Statement {
    let update =
        "UPDATE account SET is_enabled = $2, generation = generation + $3 WHERE login = $1";
    sql!(update, login.as_str(), is_enabled, !is_enabled).guarded()
}

/// Guarded: the account must exist.
pub fn set_admin(login: &Login, is_admin: bool) -> Statement {
    let update = "UPDATE account SET is_admin = $2, domains = '' WHERE login = $1";
    sql!(update, login.as_str(), is_admin).guarded()
}

/// Makes it an operator of these alone. Guarded: the account must exist.
pub fn set_domains(login: &Login, domains: &[Domain]) -> Statement {
    let update = "UPDATE account SET is_admin = 0, domains = $2 WHERE login = $1";
    sql!(update, login.as_str(), join_domains(domains)).guarded()
}

/// Ends its sessions. Guarded: the account must exist.
pub fn set_networks(login: &Login, networks: &Networks) -> Statement {
    let update = "UPDATE account SET networks = $2, generation = generation + 1 WHERE login = $1";
    sql!(update, login.as_str(), networks.to_string()).guarded()
}

/// Guarded: `account` must be as it was, and no other may have the login or the address.
pub fn set_names(account: &Account, login: &Login, address: &Address) -> Statement {
    let update = "UPDATE account SET login = $3, mailbox = $4, address = $5
        WHERE login = $1 AND mailbox = $2 AND NOT EXISTS
            (SELECT 1 FROM account WHERE login <> $1 AND (login = $3 OR mailbox = $4))";
    sql!(
        update,
        account.login.as_str(),
        account.address.canonical(),
        login.as_str(),
        address.canonical(),
        address.as_str(),
    )
    .guarded()
}
