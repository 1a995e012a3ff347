//! A request to the console, from anybody.

use std::sync::Arc;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use pepsi_directory::account::{Account, Throttle};
use pepsi_operation::{Call, Failure, Input, PasswordCheck};
use pepsi_pipeline::Intake;

use super::form::AllRoutes;
use super::{ConsoleOptions, UsersOnly, refuse};
use crate::{Client, PathPrefix};

pub(super) struct ConsoleRequest {
    pub uri: Uri,
    pub fields: HeaderMap,
    pub input: Input,
    pub body: Bytes,
    pub routes: AllRoutes,
    pub client: Client,
    pub options: Arc<ConsoleOptions>,
    pub intake: Intake,
    pub passwords: PasswordCheck,
    pub is_for_users_only: bool,
    prefix: PathPrefix,
}

impl ConsoleRequest {
    /// Empty if the header field is missing.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn prefix(&self) -> &str {
        &self.prefix.0
    }

    /// The account with the rights that it has on this listener.
    pub fn rights_of(&self, account: Account) -> Account {
        if self.is_for_users_only {
            return Account { is_admin: false, domains: Vec::new(), ..account };
        }
        account
    }

    /// As a call by `user`, whom the history and the log name `who`.
    pub fn call(&self, user: Account, who: String) -> Call {
        let user = self.rights_of(user);
        Call::remote(user, who, self.input.clone(), self.passwords.clone(), self.intake.clone())
    }

    async fn read(incoming: Request, intake: &Intake) -> Result<Self, Failure> {
        let (mut head, body) = incoming.into_parts();
        let path = RawPathParams::from_request_parts(&mut head, intake).await;
        let path = path.map_err(|_| Failure::invalid("The path is not UTF-8."))?;
        // The connection has bounded it.
        let body = to_bytes(body, usize::MAX).await?;
        let unknown = || Failure::not_found("This is no listener of the console.");
        let client: Client = head.extensions.remove().ok_or_else(unknown)?;
        let options: Arc<ConsoleOptions> = head.extensions.remove().ok_or_else(unknown)?;
        let throttle: Arc<Throttle> = head.extensions.remove().ok_or_else(unknown)?;
        Ok(Self {
            input: Input::read(&path, head.uri.query().unwrap_or_default(), &body)?,
            passwords: PasswordCheck { throttle, limits: options.throttle, client: client.address },
            body,
            routes: head.extensions.remove().ok_or_else(unknown)?,
            is_for_users_only: head.extensions.get::<UsersOnly>().is_some(),
            prefix: head.extensions.remove().unwrap_or_default(),
            uri: head.uri,
            fields: head.headers,
            client,
            options,
            intake: intake.clone(),
        })
    }
}

impl FromRequest<Intake> for ConsoleRequest {
    type Rejection = Response;

    async fn from_request(request: Request, intake: &Intake) -> Result<Self, Response> {
        let uri = request.uri().clone();
        Self::read(request, intake).await.map_err(|failure| refuse(&uri, &failure))
    }
}
