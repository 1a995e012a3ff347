//! Puts the path of `[pepsi-console] URL` before every path that leaves the console, so that
//! templates and operations write theirs from `/`.

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::PathPrefix;

pub async fn add(request: Request, next: Next) -> Response {
    let PathPrefix(prefix) = request.extensions().get().cloned().unwrap_or_default();
    let mut response = next.run(request).await;
    if prefix.is_empty() {
        return response;
    }
    let fields = response.headers_mut();
    if let Some(path) = fields.get(LOCATION)
        && let Ok(path) = HeaderValue::from_bytes(&[prefix.as_bytes(), path.as_bytes()].concat())
    {
        fields.insert(LOCATION, path);
    }
    if !fields.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
        return response;
    }
    fields.remove(CONTENT_LENGTH);
    let (head, body) = response.into_parts();
    match to_bytes(body, usize::MAX).await {
        Ok(html) => {
            Response::from_parts(head, add_to_html(&String::from_utf8_lossy(&html), &prefix).into())
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Users' text has its quotes escaped, so only a template's own attributes match.
fn add_to_html(html: &str, prefix: &str) -> String {
    let mut prefixed = String::with_capacity(html.len());
    for piece in html.split_inclusive("=\"") {
        let is_url = ["href=\"", "src=\"", "action=\""].iter().any(|it| prefixed.ends_with(it));
        if is_url && (piece.starts_with('/') || piece.starts_with("&#x2f;")) {
            prefixed += prefix;
        }
        prefixed += piece;
    }
    prefixed
}
