//! A form that is posted twice is carried out once, and both posts get the same answer.
//!
//! Rendering gives each form a random `form_once`. The first post with that key, the same fields and
//! the same cookies claims a row; the others wait for its answer. A refusal frees the row. If a node
//! dies in between, the row stays without an answer, and nothing is done again.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::header::{COOKIE, LOCATION};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use pepsi_operation::{Failure, Input};
use pepsi_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::posted::PostedForm;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Later, the answer may no longer be true.
const REPEATED_FOR: Duration = Duration::from_secs(10);
const MAX_POLLS: usize = 200;
pub(crate) const UNDER_WAY: &str =
    "This was sent already. Check its result before you send it again.";

#[derive(Serialize, Deserialize)]
struct Answer {
    at: jiff::Timestamp,
    status: u16,
    fields: Vec<(String, String)>,
    body: String,
}

pub(crate) async fn run(store: &Store, request: Request, next: Next) -> Result<Response, Failure> {
    if request.method() != Method::POST {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    // The connection has bounded it.
    let body = to_bytes(body, usize::MAX).await?;
    let input = Input::read([], "", &body).unwrap_or_default();
    let secret = json!([head.uri.to_string(), lasting_cookies(&head.headers), input]).to_string();
    let request = Request::from_parts(head, Body::from(body));
    if input.text("form_once").is_empty() {
        return Ok(next.run(request).await);
    }
    let posted = PostedForm::new(store, &secret);
    if posted.has_no_room().await? {
        return Ok(next.run(request).await);
    }
    for _ in 0..MAX_POLLS {
        if posted.claim().await? {
            return keep(&posted, next.run(request).await, store).await;
        }
        if let Some(answer) = posted.read::<Answer>().await? {
            if store.now() > pepsi_store::later(answer.at, REPEATED_FOR) {
                break;
            }
            return answer.repeat();
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(Failure::new(StatusCode::CONFLICT, UNDER_WAY))
}

async fn keep(
    posted: &PostedForm<'_>,
    response: Response,
    store: &Store,
) -> Result<Response, Failure> {
    let (head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await?;
    let wants_login =
        head.headers.get(LOCATION).is_some_and(|it| it.as_bytes().starts_with(b"/login?"));
    let kept = match str::from_utf8(&body) {
        Ok(text) if head.status.as_u16() < 400 && !wants_login => {
            let pair = |(name, value): (&HeaderName, &HeaderValue)| {
                Some((name.to_string(), value.to_str().ok()?.to_owned()))
            };
            let fields = head.headers.iter().filter_map(pair).collect();
            posted
                .write(&Answer {
                    at: store.now(),
                    status: head.status.as_u16(),
                    fields,
                    body: text.into(),
                })
                .await
        }
        _ => posted.remove().await,
    };
    // The change is made, so its answer goes out all the same.
    if let Err(error) = kept {
        tracing::warn!(%error, "cannot keep the answer to a form");
    }
    Ok(Response::from_parts(head, body.into()))
}

impl Answer {
    fn repeat(self) -> Result<Response, Failure> {
        let mut fields = HeaderMap::new();
        for (name, value) in self.fields {
            fields.append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
        Ok((StatusCode::from_u16(self.status)?, fields, Body::from(self.body)).into_response())
    }
}

/// Without those that the first answer may have set for the next page.
fn lasting_cookies(fields: &HeaderMap) -> Vec<&str> {
    let lists = fields.get_all(COOKIE).iter().filter_map(|list| list.to_str().ok());
    let is_passing = |pair: &str| {
        ["notice", "alert", "undo", "draft"].iter().any(|it| pair.contains(&format!("pepsi_{it}=")))
    };
    let pairs = lists.flat_map(|list| list.split(';')).map(str::trim);
    pairs.filter(|pair| !is_passing(pair)).collect()
}
