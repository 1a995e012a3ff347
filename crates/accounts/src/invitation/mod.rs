//! Links at which users choose their own password, for a new account or in place of a forgotten one.
//!
//! An account has at most one. It works once, and ends early with a new password, a disabling, a new
//! address, or a change in its role or its maker's: the maker may no longer manage the account.

mod page;

use std::time::Duration;

use jiff::Timestamp;
use pepsi_directory::account::{Bearer, Login, PasswordHash};
use pepsi_operation::{Call, Failure, Notice, Operation, Route, request};
use pepsi_pipeline::Registry;
use pepsi_store::{Error, Statement, Store, Transaction, later, sql};
use serde::Serialize;
use utoipa::ToSchema;

use crate::users::existing;

const LONGEST_LIFE: Duration = Duration::from_hours(30 * 24);

const SELECT: &str = "SELECT a.login, a.generation, i.digest, i.expires_at
    FROM invitation AS i JOIN account AS a ON a.login = i.login AND a.generation = i.generation
        AND a.is_admin = i.is_admin AND a.domains = i.domains AND a.mailbox = i.made_for
    WHERE i.expires_at > $1 AND (i.made_by IS NULL OR EXISTS (
        SELECT 1 FROM account AS m WHERE m.login = i.made_by AND m.is_enabled = 1
            AND (m.is_admin = 1 OR (m.domains = i.made_with AND m.domains <> ''))))";

pub fn register(registry: &mut Registry) {
    Invite::register(registry);
    Uninvite::register(registry);
    registry.add(page::PAGES);
    registry.add(page::WORDS);
}

/// One that can still be used.
pub struct Invitation {
    login: Login,
    generation: i64,
    digest: String,
    pub expires_at: Timestamp,
}

impl Invitation {
    pub async fn of(store: &Store, login: &Login) -> Result<Option<Self>, Error> {
        let select = sql!(format!("{SELECT} AND i.login = $2"), store.now(), login.as_str());
        Self::read(store, select).await
    }

    async fn with_secret(store: &Store, secret: &Bearer) -> Result<Option<Self>, Error> {
        let select = sql!(format!("{SELECT} AND i.digest = $2"), store.now(), secret.digest());
        Self::read(store, select).await
    }

    async fn read(store: &Store, select: Statement) -> Result<Option<Self>, Error> {
        let Some(mut record) = store.query_first(select).await? else { return Ok(None) };
        Ok(Some(Self {
            login: record.take_parsed()?,
            generation: record.take()?,
            digest: record.take()?,
            expires_at: record.take()?,
        }))
    }

    /// Like any new password, it ends the sessions and the application passwords. Guarded: the link
    /// must still hold.
    fn accept(&self, password: &PasswordHash) -> Transaction {
        let login = self.login.as_str();
        let update = "UPDATE account SET password_hash = $2, generation = generation + 1
                      WHERE login = $1 AND generation = $3";
        Transaction::from_iter([
            sql!(update, login, password.as_str(), self.generation).guarded(),
            sql!("DELETE FROM invitation WHERE digest = $1", &self.digest).guarded(),
            sql!("DELETE FROM app_password WHERE login = $1", login),
        ])
    }
}

request! {
    /// Makes a link at which an account's password can be set once. An earlier link ends.
    pub struct Invite {
        pub login: Login,
        /// For so long it works, up to 30 days.
        pub lifetime: Duration = "7d",
    }
}

#[derive(Serialize, ToSchema)]
pub struct NewInvitation {
    login: String,
    /// It cannot be shown again.
    pub link: String,
    pub expires_at: Timestamp,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Invite {
    const ROUTE: Route = Route::post("/users/invite").for_domains();
    type Response = NewInvitation;

    async fn run(self, call: &Call) -> Result<NewInvitation, Failure> {
        let login = existing(call, &self.login).await?.login;
        let maker = call.user().ok().map(|user| user.login.as_str());
        if call.session.is_some() && maker == Some(login.as_str()) {
            return Err(Failure::invalid("Change your own password on the page Account."));
        }
        if self.lifetime.is_zero() || self.lifetime > LONGEST_LIFE {
            return Err(Failure::invalid("A link can last up to 30 days.").at("lifetime"));
        }
        let Some(base) = &call.site.public_url else {
            return Err(Failure::invalid(
                "A link needs PUBLIC_URL in [pepsi], and a web listener.",
            ));
        };
        let secret = Bearer::new()?;
        let expires_at = later(call.store.now(), self.lifetime);
        let insert = "INSERT INTO invitation (login, digest, generation, is_admin, domains, made_for,
                made_by, made_with, expires_at)
            SELECT login, $2, generation, is_admin, domains, mailbox, CAST($4 AS TEXT),
                (SELECT m.domains FROM account AS m WHERE m.login = $4), CAST($3 AS BIGINT)
            FROM account WHERE login = $1
            ON CONFLICT (login) DO UPDATE SET digest = excluded.digest,
                generation = excluded.generation, is_admin = excluded.is_admin,
                domains = excluded.domains, made_for = excluded.made_for, made_by = excluded.made_by,
                made_with = excluded.made_with, expires_at = excluded.expires_at";
        let insert = sql!(insert, login.as_str(), secret.digest(), expires_at, maker);
        call.store.execute(insert.guarded()).await?;
        Ok(NewInvitation {
            link: format!("{base}/invitation/{}", secret.reveal()),
            expires_at,
            notice: Notice::new(format!("Made a link that sets the password of {login}.")),
            login: login.to_string(),
        })
    }
}

request! {
    /// Ends the link at which an account's password can be set.
    pub struct Uninvite {
        pub login: Login,
    }
}

impl Operation for Uninvite {
    const ROUTE: Route = Route::post("/users/uninvite").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let login = existing(call, &self.login).await?.login;
        call.store.execute(sql!("DELETE FROM invitation WHERE login = $1", login.as_str())).await?;
        Ok(Notice::new(format!("No link sets the password of {login} any more.")))
    }
}
