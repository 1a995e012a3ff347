//! The operations on the caller's own second factor.
//!
//! A session or a token alone is not enough for any change: each needs the password and, once there
//! is a second factor, a code.

pub mod operators;
mod qr_code;
mod rewrapping;

use jiff::Timestamp;
use pepsi_directory::account::second_factor::demand::Demand;
use pepsi_directory::account::second_factor::setup::Setup;
use pepsi_directory::account::second_factor::{self, SecondFactor};
use pepsi_operation::{Call, Failure, Notice, Operation, Route, Verbatim, request};
use pepsi_pipeline::Registry;
use pepsi_store::{Error, secret};
use pepsi_web::console::filters::escape_in_url;
use serde::Serialize;
use utoipa::ToSchema;

use self::qr_code::QrCode;

pub fn register(registry: &mut Registry) {
    Show::register(registry);
    Begin::register(registry);
    Confirm::register(registry);
    Renew::register(registry);
    Remove::register(registry);
    operators::List::register(registry);
    operators::SetDemand::register(registry);
    operators::Reset::register(registry);
    registry.add(rewrapping::REWRAPPING);
}

request! {
    /// Tells whether the caller has a second factor.
    pub struct Show {}
}

#[derive(Serialize, ToSchema)]
pub struct OwnSecondFactor {
    /// Null without one.
    since: Option<Timestamp>,
    recovery_codes_left: usize,
    /// The caller must have one.
    demanded: bool,
    /// One that this very session or token has begun.
    setup: Option<NewKey>,
}

#[derive(Serialize, ToSchema)]
pub struct NewKey {
    /// In Base32, for an app that makes six digits every 30 seconds with SHA-1.
    key: String,
    /// The same as an `otpauth:` address.
    uri: String,
    qr_code: QrCode,
}

impl NewKey {
    fn of(setup: &Setup, call: &Call) -> Result<Self, Failure> {
        let key = setup.key_text();
        let issuer = escape_in_url(&call.site.hostname);
        let login = escape_in_url(call.user()?.login.as_str());
        let uri = format!("otpauth://totp/{issuer}:{login}?secret={key}&issuer={issuer}");
        // Some apps show the issuer as it stands.
        let uri = uri.replace("%2E", ".").replace("%2D", "-");
        Ok(Self { key, qr_code: QrCode::of(&uri)?, uri })
    }
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/second-factor").for_users();
    type Response = OwnSecondFactor;

    async fn run(self, call: &Call) -> Result<OwnSecondFactor, Failure> {
        let (store, user) = (&call.store, call.user()?);
        // On the users' public pages, the caller lacks an operator's rights.
        let stored = pepsi_directory::account::find(store, &user.login).await?;
        let factor = SecondFactor::of(store, &user.login).await?;
        let setup = Setup::find(store, &user.login, &credential(call)).await?;
        Ok(OwnSecondFactor {
            since: factor.as_ref().map(|it| it.confirmed_at),
            recovery_codes_left: match &factor {
                Some(factor) => factor.recovery_codes_left(store).await?,
                None => 0,
            },
            demanded: Demand::read(store).await?.applies_to(stored.as_ref().unwrap_or(user)),
            setup: setup.map(|setup| NewKey::of(&setup, call)).transpose()?,
        })
    }
}

request! {
    /// Makes the key for an authenticator app. It counts once it is confirmed.
    pub struct Begin {
        /// The account's main password.
        password: Verbatim,
    }
}

#[derive(Serialize, ToSchema)]
pub struct BegunSecondFactor {
    setup: NewKey,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Begin {
    const ROUTE: Route = Route::post("/second-factor/begin").for_users();
    type Response = BegunSecondFactor;

    async fn run(self, call: &Call) -> Result<BegunSecondFactor, Failure> {
        let user = call.user()?;
        call.set_object(&user.address);
        call.check_password(&self.password.0).await.map_err(|it| it.at("password"))?;
        let setup = match Setup::begin(&call.store, &user.login, &credential(call)).await {
            Err(secret::Error::Store(Error::Guard)) => return Err(has_one()),
            setup => setup?,
        };
        let notice = Notice::new("The key for the app is made. It counts after a first code.");
        Ok(BegunSecondFactor { setup: NewKey::of(&setup, call)?, notice })
    }
}

request! {
    /// Turns the second factor on, ends the other sessions, and shows the recovery codes this once.
    pub struct Confirm {
        /// What the app shows now.
        code: String,
    }
}

#[derive(Serialize, ToSchema)]
pub struct RecoveryCodes {
    recovery_codes: Vec<String>,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Confirm {
    const ROUTE: Route = Route::post("/second-factor/confirm").for_users();
    type Response = RecoveryCodes;

    async fn run(self, call: &Call) -> Result<RecoveryCodes, Failure> {
        let (store, user) = (&call.store, call.user()?);
        call.set_object(&user.address);
        if SecondFactor::of(store, &user.login).await?.is_some() {
            return Err(has_one());
        }
        let over = || Failure::invalid("This setup has expired, or another has replaced it.");
        let setup = Setup::find(store, &user.login, &credential(call)).await?.ok_or_else(over)?;
        match setup.confirm(store, &self.code).await {
            Ok(Some(recovery_codes)) => Ok(RecoveryCodes {
                recovery_codes,
                notice: Notice::new("The second factor is on."),
            }),
            Ok(None) => {
                Err(Failure::invalid("That code is wrong. Is the phone's clock right?").at("code"))
            }
            Err(Error::Guard) => Err(over()),
            Err(error) => Err(error.into()),
        }
    }
}

request! {
    pub struct BothFactors {
        /// The account's main password.
        password: Verbatim,
        /// From the app, or a recovery code.
        code: String,
    }
}

impl BothFactors {
    async fn check(&self, call: &Call) -> Result<SecondFactor, Failure> {
        let user = call.user()?;
        call.set_object(&user.address);
        let factor = SecondFactor::of(&call.store, &user.login).await?;
        let factor = factor.ok_or_else(|| Failure::invalid("You have no second factor."))?;
        call.check_password(&self.password.0).await.map_err(|it| it.at("password"))?;
        call.check_code(Some(&self.code)).await?;
        Ok(factor)
    }
}

request! {
    /// Replaces the recovery codes, and shows the new ones this once.
    pub struct Renew {
        proof: BothFactors,
    }
}

impl Operation for Renew {
    const ROUTE: Route = Route::post("/second-factor/renew").for_users();
    type Response = RecoveryCodes;

    async fn run(self, call: &Call) -> Result<RecoveryCodes, Failure> {
        let factor = self.proof.check(call).await?;
        let recovery_codes = factor.replace_recovery_codes(&call.store).await?;
        Ok(RecoveryCodes {
            recovery_codes,
            notice: Notice::new("The recovery codes are replaced."),
        })
    }
}

request! {
    /// Removes the second factor. If one is demanded, the console then asks for a new one.
    pub struct Remove {
        proof: BothFactors,
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/second-factor/remove").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        self.proof.check(call).await?;
        call.store.commit(second_factor::remove(&call.user()?.login)).await?;
        Ok(Notice::new("The second factor is removed."))
    }
}

/// What stands for the call's session or token.
fn credential(call: &Call) -> String {
    match &call.session {
        Some(secret) => secret.digest(),
        None => format!("token {}", call.token.as_deref().unwrap_or_default()),
    }
}

fn has_one() -> Failure {
    Failure::invalid("You have a second factor already.")
}
