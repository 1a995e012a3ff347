//! Logging in and out, and the first page.

use axum::Router;
use axum::response::Response;
use axum::routing::{get, post};
use pepsi_directory::account::{Bearer, Login, session};
use pepsi_operation::Failure;
use pepsi_pipeline::Intake;
use serde_json::json;

use super::cookie::Cookie;
use super::page::{self, Layout, redirect};
use super::request::ConsoleRequest;

pub fn routes() -> Router<Intake> {
    let refuse = |failure| page::refuse(&failure);
    Router::new()
        .route("/", get(async move |request| home(request).await.unwrap_or_else(refuse)))
        .route("/login", get(async |request| form(request, None)).post(log_in))
        .route("/logout", post(async move |request| log_out(request).await.unwrap_or_else(refuse)))
}

async fn home(request: ConsoleRequest) -> Result<Response, Failure> {
    let Some(secret) = page::secret(&request) else { return Ok(redirect("/login")) };
    Ok(redirect(match session::account(request.intake.store(), &secret).await? {
        Some(user) if user.is_admin => "/overview",
        Some(user) if user.is_any_operator() => "/queue",
        Some(_) => "/held",
        None => "/login",
    }))
}

fn form(request: ConsoleRequest, failure: Option<Failure>) -> Response {
    let secret = match page::secret(&request).map_or_else(Bearer::new, Ok) {
        Ok(secret) => secret,
        Err(error) => return page::refuse(&error.into()),
    };
    let here = page::local_path(request.input.text("back"));
    let variables = json!({ "here": here, "form_key": secret.form_key() });
    let layout = Layout { request: &request, variables };
    let mut response = match failure {
        Some(failure) => layout.show_with(&failure, "login", json!({})),
        None => layout.show("login", json!({})),
    };
    Cookie::SESSION.set(&request, &mut response, secret.reveal());
    response
}

async fn log_in(request: ConsoleRequest) -> Response {
    // Another site's form comes without our cookie, and a new one would end the browser's session.
    if let Err(failure) = page::check_form(&request) {
        return page::refuse(&failure);
    }
    match open_session(&request).await {
        Ok(secret) => {
            let mut response = redirect(request.input.text("back"));
            Cookie::SESSION.set(&request, &mut response, secret.reveal());
            response
        }
        Err(failure) => form(request, Some(failure)),
    }
}

/// With a new secret, since somebody else may know the one before.
async fn open_session(request: &ConsoleRequest) -> Result<Bearer, Failure> {
    let login: Login = request.input.required("login").map_err(|_| Failure::wrong_password())?;
    let (store, lifetime) = (request.intake.store(), request.options.session_lifetime);
    let proof = request.passwords.prove(store, &login, request.input.text("password")).await?;
    let secret = proof.open_session(store, lifetime).await?;
    close_session(request).await?;
    let client = request.client.address.map(|client| client.to_string());
    tracing::info!(client, %login, "logged in to the console");
    Ok(secret)
}

async fn log_out(request: ConsoleRequest) -> Result<Response, Failure> {
    page::check_form(&request)?;
    close_session(&request).await?;
    let mut response = redirect("/login");
    Cookie::SESSION.set(&request, &mut response, "");
    Cookie::NOTICE.set(&request, &mut response, "You are logged out.");
    Ok(response)
}

async fn close_session(request: &ConsoleRequest) -> Result<(), Failure> {
    let Some(secret) = page::secret(request) else { return Ok(()) };
    Ok(session::close(request.intake.store(), &secret).await?)
}
