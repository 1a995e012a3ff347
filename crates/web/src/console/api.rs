//! Operations as JSON, for the bearer of a token (RFC 6750).
//!
//! Cookies count for nothing here, so no other site can make a browser call it.

use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, on};
use axum::{Json, Router};
use pepsi_directory::account::token;
use pepsi_operation::{API_PREFIX, AnyOperation, ApiError, Failure, openapi};
use pepsi_pipeline::Intake;
use serde_json::Value;

use super::request::ConsoleRequest;
use super::route;

/// Every operation, and their description, which tells nothing of this site and so needs no token.
pub fn routes(operations: &'static [AnyOperation]) -> Router<Intake> {
    let describe = get(async move || Json(openapi(operations)));
    let mut router = Router::new().route(&format!("{API_PREFIX}/openapi.json"), describe);
    for operation in operations {
        let serve = async move |request| answer(operation, request).await.map_err(|it| refuse(&it));
        let handler = on(route::method(operation), serve);
        router = router.route(&format!("{API_PREFIX}{}", operation.route.path), handler);
    }
    router
}

async fn answer(operation: &AnyOperation, request: ConsoleRequest) -> Result<Json<Value>, Failure> {
    let text = bearer(request.field("authorization"));
    let Some((token, user)) = token::verify(request.intake.store(), text).await? else {
        let advice = "Send `Authorization: Bearer TOKEN`, with a token from `pepsi token create`.";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, advice));
    };
    if token.is_read_only && operation.route.is_change {
        return Err(Failure::forbidden("This token can change nothing."));
    }
    let who = format!("{} with the token {}", user.login, token.name);
    let mut call = request.call(user, who);
    call.token = Some(token.name);
    operation.admit(&call)?;
    let mut object = route::run(operation, &call, request.uri.path()).await?;
    if let Some(members) = object.as_object_mut() {
        members.retain(|name, _| !["location", "alarming", "undo"].contains(&name.as_str()));
    }
    Ok(Json(object))
}

/// The token in the value of `Authorization`; empty if there is none.
pub fn bearer(credentials: &str) -> &str {
    let (scheme, text) = credentials.split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer") { text.trim() } else { "" }
}

pub fn refuse(failure: &Failure) -> Response {
    let mut response =
        (failure.status, Json(ApiError { error: failure.disclose() })).into_response();
    if failure.status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
