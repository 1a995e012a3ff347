//! The operators' operations on the tokens with which programs use the API.
//!
//! A limited operator has only their own: one for a user would grow with that user's rights.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_directory::account::Login;
use pepsi_directory::account::token::{self, Token};
use pepsi_operation::{Call, Failure, Notice, Operation, Route, request};
use pepsi_pipeline::Registry;
use pepsi_store::{Error, later};
use serde::Serialize;
use utoipa::ToSchema;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Create::register(registry);
    Revoke::register(registry);
}

request! {
    /// Lists the tokens.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<TokenRow>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenRow {
    pub name: String,
    pub login: String,
    pub read_only: bool,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/tokens").for_domains();
    type Response = Tokens;

    async fn run(self, call: &Call) -> Result<Tokens, Failure> {
        let row = |Token { name, login, is_read_only: read_only, created_at, expires_at }| {
            TokenRow { name, login: login.to_string(), read_only, created_at, expires_at }
        };
        Ok(Tokens { tokens: managed_tokens(call).await?.into_iter().map(row).collect() })
    }
}

async fn managed_tokens(call: &Call) -> Result<Vec<Token>, Failure> {
    let mut tokens = token::list(&call.store).await?;
    tokens.retain(|token| call.is_operator() || is_caller(call, &token.login));
    Ok(tokens)
}

fn is_caller(call: &Call, login: &Login) -> bool {
    call.user().is_ok_and(|user| user.login == *login)
}

async fn holder(call: &Call, login: &Login) -> Result<Login, Failure> {
    if is_caller(call, login) {
        call.set_object(&call.user()?.address);
        return Ok(login.clone());
    }
    call.check_operator("make tokens for other accounts")?;
    Ok(crate::users::existing(call, login).await?.login)
}

#[derive(Clone)]
pub struct TokenName(String);

pepsi_config::value!(TokenName, "name", |text| {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    match text.len() {
        1..=64 if is_plain => Ok(Self(text.into())),
        _ => Err("use up to 64 letters, digits, dashes and dots".into()),
    }
});

request! {
    /// Makes a token, and shows it this once.
    pub struct Create {
        /// What it is for, such as monitoring.
        pub name: TokenName,
        /// The account whose rights it has.
        pub user: Login,
        /// It can change nothing.
        pub read_only: bool = "no",
        /// It expires after this long, such as 90d.
        pub lifetime: Option<Duration>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct NewToken {
    pub token: String,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Create {
    const ROUTE: Route = Route::post("/tokens/create").for_domains();
    type Response = NewToken;

    async fn run(self, call: &Call) -> Result<NewToken, Failure> {
        if self.lifetime == Some(Duration::ZERO) {
            return Err(Failure::invalid("the lifetime must be longer than 0"));
        }
        let created_at = call.store.now();
        let token = Token {
            name: self.name.0,
            login: holder(call, &self.user).await?,
            is_read_only: self.read_only,
            created_at,
            expires_at: self.lifetime.map(|lifetime| later(created_at, lifetime)),
        };
        let name = &token.name;
        match token.create(&call.store).await {
            Err(Error::Guard) => {
                holder(call, &self.user).await?;
                Err(Failure::invalid(format!("the token {name} exists already")))
            }
            text => {
                let notice = Notice::new(format!("Made the token {name} for {}.", token.login));
                Ok(NewToken { token: text?, notice })
            }
        }
    }
}

request! {
    /// Ends a token at once.
    pub struct Revoke {
        pub name: String,
    }
}

impl Operation for Revoke {
    const ROUTE: Route = Route::post("/tokens/revoke").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { name } = self;
        let absent = Failure::not_found(format!("there is no token {name}"));
        if !call.is_operator() && managed_tokens(call).await?.iter().all(|it| it.name != name) {
            return Err(absent);
        }
        match call.store.execute(token::revoke(&name)).await {
            Err(Error::Guard) => return Err(absent),
            result => result?,
        };
        Ok(Notice::new(format!("Revoked {name}.")))
    }
}
