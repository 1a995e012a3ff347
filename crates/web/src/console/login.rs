//! Logging in and out, and the first page.

use axum::Router;
use axum::http::Method;
use axum::response::Response;
use axum::routing::{get, post};
use pepsi_directory::account::{Bearer, Login, session};
use pepsi_operation::{Failure, check_code};
use pepsi_pipeline::Intake;
use serde_json::json;

use super::cookie::Cookie;
use super::filters::escape_in_url;
use super::page::{self, Layout, redirect};
use super::request::ConsoleRequest;

pub fn routes() -> Router<Intake> {
    let refuse = |failure| page::refuse(&failure);
    let code = async move |method, request| ask_code(method, request).await.unwrap_or_else(refuse);
    Router::new()
        .route("/", get(async move |request| home(request).await.unwrap_or_else(refuse)))
        .route("/login", get(async |request| form(request, None)).post(log_in))
        .route("/login/code", get(code).post(code))
        .route("/logout", post(async move |request| log_out(request).await.unwrap_or_else(refuse)))
}

async fn home(request: ConsoleRequest) -> Result<Response, Failure> {
    let Some(secret) = page::secret(&request) else { return Ok(redirect("/login")) };
    let account = session::account(request.intake.store(), &secret).await?;
    Ok(redirect(match account.map(|account| request.rights_of(account)) {
        Some(user) if user.is_admin => "/overview",
        Some(user) if user.is_any_operator() => "/queue",
        Some(_) => "/start",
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
        Ok((secret, needs_code)) => {
            let mut response = if needs_code {
                redirect(&with_back("/login/code", &request))
            } else {
                redirect(request.input.text("back"))
            };
            Cookie::SESSION.set(&request, &mut response, secret.reveal());
            response
        }
        Err(failure) => form(request, Some(failure)),
    }
}

/// With a new secret, since somebody else may know the one before. Tells if it waits for a code.
async fn open_session(request: &ConsoleRequest) -> Result<(Bearer, bool), Failure> {
    let login: Login = request.input.required("login").map_err(|_| Failure::wrong_password())?;
    let (store, lifetime) = (request.intake.store(), request.options.session_lifetime);
    let proof = request.passwords.prove(store, &login, request.input.text("password")).await?;
    let secret = proof.open_session(store, lifetime, request.is_for_users_only).await?;
    close_session(request).await?;
    let needs_code = session::awaiting_code(store, &secret).await?.is_some();
    if !needs_code {
        log_login(request, &login);
    }
    Ok((secret, needs_code))
}

/// The second step, for an account with a second factor.
async fn ask_code(method: Method, request: ConsoleRequest) -> Result<Response, Failure> {
    let store = request.intake.store();
    let to_start = || Ok(redirect(&with_back("/login", &request)));
    let Some(secret) = page::secret(&request) else { return to_start() };
    let Some(user) = session::awaiting_code(store, &secret).await? else { return to_start() };
    let here = page::local_path(request.input.text("back"));
    let layout = Layout { request: &request, variables: json!({ "here": here }) };
    if method != Method::POST {
        return Ok(layout.show("login_code", json!({})));
    }
    page::check_form(&request)?;
    if let Err(failure) = check_code(store, &user, Some(request.input.text("code"))).await {
        return Ok(layout.show_with(&failure, "login_code", json!({})));
    }
    let secret = session::complete(store, &secret, request.options.session_lifetime).await?;
    log_login(&request, &user.login);
    let mut response = redirect(&here);
    Cookie::SESSION.set(&request, &mut response, secret.reveal());
    Ok(response)
}

fn with_back(path: &str, request: &ConsoleRequest) -> String {
    format!("{path}?back={}", escape_in_url(&page::local_path(request.input.text("back"))))
}

fn log_login(request: &ConsoleRequest, login: &Login) {
    let client = request.client.address.map(|client| client.to_string());
    tracing::info!(client, %login, "logged in to the console");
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
