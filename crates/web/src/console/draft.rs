//! What was typed into a form whose session had ended. It comes back after the login, and is not
//! sent by itself. The browser keeps its key in a cookie.

use axum::response::Response;
use pepsi_directory::account::Bearer;
use pepsi_operation::Failure;
use serde_json::{Value, json};

use super::cookie::Cookie;
use super::request::ConsoleRequest;
use crate::posted::PostedForm;

/// The variables with which the macros of `fields` fill a form again.
pub fn typed(request: &ConsoleRequest) -> Value {
    let posted = [request.uri.path().to_owned(), request.uri.to_string()];
    json!({ "typed": request.input.echo_all(), "posted": posted })
}

pub async fn keep(
    request: &ConsoleRequest,
    here: &str,
    response: &mut Response,
) -> Result<(), Failure> {
    let key = Bearer::new()?;
    let draft = PostedForm::new(request.intake.store(), key.reveal());
    if draft.claim_as_draft().await? {
        draft.write(&(here, typed(request))).await?;
        Cookie::DRAFT.set(request, response, key.reveal());
    }
    Ok(())
}

/// Once, and only for the form's own page.
pub async fn take(request: &ConsoleRequest, here: &str) -> Option<Value> {
    let key = Cookie::DRAFT.get(request)?;
    let draft = PostedForm::new(request.intake.store(), &key);
    let (_, mut variables) =
        draft.read::<(String, Value)>().await.ok()?.filter(|it| it.0 == here)?;
    draft.remove().await.ok()?;
    variables["alert"] =
        "Your session had ended, so nothing was changed. Send the form again.".into();
    Some(variables)
}
