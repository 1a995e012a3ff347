//! The operators' operations on the tokens with which programs use the API.
//!
//! A limited operator has only their own: one for a user would grow with that user's rights.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_directory::account::Login;
use pepsi_directory::account::token::{self, Token};
use pepsi_operation::{Call, Confirm, Failure, Notice, Operation, Question, Route, Sort, request};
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
    pub struct List {
        pub sort: Option<Sort>,
    }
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
        let mut tokens = managed_tokens(call).await?.into_iter().map(row).collect();
        if let Some(sort) = self.sort {
            sort.apply(&mut tokens)?;
        }
        Ok(Tokens { tokens })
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
        /// Only in the console: the caller's password.
        pub password: Option<String>,
        /// Only in the console: a code of the caller's second factor.
        pub code: Option<String>,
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
            return Err(Failure::invalid("the lifetime must be longer than 0").at("lifetime"));
        }
        // A stolen session must not be enough for lasting access.
        if call.session.is_some() {
            if self.password.is_none() {
                return Err(Failure::invalid("Give your password.").at("password"));
            }
            call.check_password(call.input.text("password"))
                .await
                .map_err(|it| it.at("password"))?;
            call.check_code(self.code.as_deref()).await?;
        }
        let created_at = call.store.now();
        let token = Token {
            name: self.name.0,
            login: holder(call, &self.user).await.map_err(|it| it.at("user"))?,
            is_read_only: self.read_only,
            created_at,
            expires_at: self.lifetime.map(|lifetime| later(created_at, lifetime)),
        };
        let name = &token.name;
        match token.create(&call.store).await {
            Err(Error::Guard) => {
                holder(call, &self.user).await?;
                Err(Failure::invalid(format!("the token {name} exists already")).at("name"))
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

impl Confirm for Revoke {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let Self { name } = self;
        let token = managed_tokens(call).await?.into_iter().find(|it| it.name == name);
        let login = token.ok_or_else(|| no_token(&name))?.login;
        let text = format!("The program that has it can no longer act as {login}.");
        Ok(Question::new(format!("Revoke the token {name}?"), text, "Revoke it"))
    }
}

impl Operation for Revoke {
    const ROUTE: Route = Route::post("/tokens/revoke").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { name } = self;
        match managed_tokens(call).await?.iter().find(|it| it.name == name) {
            Some(token) => drop(holder(call, &token.login).await?),
            // It may have expired.
            None if call.is_operator() => {}
            None => return Err(no_token(&name)),
        }
        match call.store.execute(token::revoke(&name)).await {
            Err(Error::Guard) => return Err(no_token(&name)),
            result => result?,
        };
        Ok(Notice::new(format!("Revoked the token {name}.")))
    }
}

fn no_token(name: &str) -> Failure {
    Failure::not_found(format!("there is no token {name}"))
}
