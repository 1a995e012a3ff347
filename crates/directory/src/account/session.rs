//! Sessions in the console. They are rows, so every node knows them and can end them.
//!
//! A session holds for one generation of its account; a new password or disabling begins the next.
//! If the account has a second factor, a session that only a password has opened waits for a code.

use std::net::IpAddr;
use std::time::Duration;

use pepsi_store::{Error, Result, Statement, Store, Transaction, later, sql};

use super::second_factor::SecondFactor;
use super::{Account, Bearer, Login, SELECT, find_open, has_main_password};

/// A further session of an account ends its oldest.
const MAX_SESSIONS: usize = 20;

const LACKS_CODE: &str = "has_code = 0 AND EXISTS (SELECT 1 FROM second_factor
    WHERE second_factor.login = console_session.login AND confirmed_at IS NOT NULL)";
/// How long a session waits for its code.
const CODE_TIME: Duration = Duration::from_mins(10);

/// The main password was given. An application password proves nothing here.
pub struct Proof {
    login: Login,
    generation: i64,
}

impl Proof {
    /// Call it inside [`super::Throttle::attempt`].
    pub async fn check(
        store: &Store,
        login: &Login,
        password: &[u8],
        client: Option<IpAddr>,
    ) -> Result<Option<Self>> {
        // Read first, so that a password which is replaced meanwhile opens no valid session.
        let select = sql!("SELECT generation FROM account WHERE login = $1", login.as_str());
        let generation = store.query_column(select).await?.pop();
        let is_right =
            has_main_password(store, find_open(store, login, client).await?, password).await?;
        let proof = |generation| Self { login: login.clone(), generation };
        Ok(generation.filter(|_| is_right).map(proof))
    }

    pub async fn open_session(
        self,
        store: &Store,
        lifetime: Duration,
        is_for_users_only: bool,
    ) -> Result<Bearer> {
        let needs_code = SecondFactor::of(store, &self.login).await?.is_some();
        let lifetime = if needs_code { CODE_TIME } else { lifetime };
        let (cookie, login, end) = (
            Bearer::new()?.for_users_only(is_for_users_only),
            self.login.as_str(),
            later(store.now(), lifetime),
        );
        let trim = "DELETE FROM console_session WHERE login = $1 AND digest NOT IN (
            SELECT digest FROM console_session WHERE login = $1 ORDER BY expires_at DESC LIMIT $2)";
        let insert = "INSERT INTO console_session (digest, login, generation, expires_at)
                      VALUES ($1, $2, $3, $4)";
        let writes = [
            super::lock(&self.login),
            sql!(trim, login, MAX_SESSIONS - 1),
            sql!(insert, cookie.digest(), login, self.generation, end),
        ];
        match store.commit(Transaction::from_iter(writes)).await {
            // If the account has just been removed, the cookie opens nothing.
            Ok(_) | Err(Error::Guard) => Ok(cookie),
            Err(error) => Err(error),
        }
    }
}

/// Who is logged in with this cookie.
pub async fn account(store: &Store, cookie: &Bearer) -> Result<Option<Account>> {
    find(store, cookie, &format!("NOT ({LACKS_CODE})")).await
}

/// Who has given their password with this cookie, but no code yet.
pub async fn awaiting_code(store: &Store, cookie: &Bearer) -> Result<Option<Account>> {
    find(store, cookie, LACKS_CODE).await
}

async fn find(store: &Store, cookie: &Bearer, condition: &str) -> Result<Option<Account>> {
    let select = format!(
        "{SELECT} WHERE is_enabled = 1 AND (login, generation) IN (
             SELECT login, generation FROM console_session WHERE digest = $1 AND expires_at > $2
             AND {condition})"
    );
    let record = store.query_first(sql!(select, cookie.digest(), store.now())).await?;
    record.map(Account::read).transpose()
}

/// For a session that waits for a code, once a right one is given. It gets a new secret.
pub async fn complete(store: &Store, cookie: &Bearer, lifetime: Duration) -> Result<Bearer> {
    let new = cookie.successor()?;
    let update =
        "UPDATE console_session SET digest = $2, has_code = 1, expires_at = $3 WHERE digest = $1";
    store
        .execute(sql!(update, cookie.digest(), new.digest(), later(store.now(), lifetime)))
        .await?;
    Ok(new)
}

pub fn close_all(login: &Login) -> Statement {
    sql!("DELETE FROM console_session WHERE login = $1", login.as_str())
}

pub async fn close(store: &Store, cookie: &Bearer) -> Result<()> {
    let delete = sql!("DELETE FROM console_session WHERE digest = $1", cookie.digest());
    store.execute(delete).await.map(drop)
}
