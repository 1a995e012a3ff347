//! HTML pages. Every value in a template is escaped, and no page has a script.
//!
//! A handler returns a [`Page`] or a [`Refusal`]. It is rendered on its way out, where the prefix
//! of our paths is known; templates have that as `prefix`.

use std::sync::LazyLock;

use axum::Extension;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::{Value, json};

/// The names and the texts of files in the folder `templates` beside the caller.
macro_rules! templates {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("templates/", $name, ".html")))),+]
    };
}
pub(crate) use templates;

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    for (name, source) in templates![
        "confirm",
        "held",
        "layout",
        "link-message",
        "link-passcode",
        "list-confirm",
        "list-done",
        "list-join",
        "list-member",
        "list-moderate",
        "refusal",
    ] {
        environment.add_template(name, source)?;
    }
    Ok(environment)
});

/// A template's name, and an object of its variables.
#[derive(Clone)]
pub struct Page(pub &'static str, pub Value);

/// A page that says why there is no other. Any error converts to one, and only the log has its cause.
pub struct Refusal {
    status: StatusCode,
    text: &'static str,
}

impl Refusal {
    pub const NOT_FOUND: Self = Self::new(StatusCode::NOT_FOUND, "There is no such page.");

    pub const fn new(status: StatusCode, text: &'static str) -> Self {
        Self { status, text }
    }
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        tracing::warn!(%error, "cannot answer a web request");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Something went wrong here. Try again later.")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let variables = json!({ "title": self.status.canonical_reason(), "text": self.text });
        (self.status, Page("refusal", variables)).into_response()
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Writes the body of a response that was made from a [`Page`].
pub fn render(response: &mut Response, prefix: &str) {
    let Some(Page(name, mut variables)) = response.extensions_mut().remove() else { return };
    variables["prefix"] = prefix.into();
    let html = match &*TEMPLATES {
        Ok(templates) => (templates.get_template(name))
            .and_then(|template| template.render(Serde(&variables)))
            .map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    match html {
        Ok(html) => {
            let fields = response.headers_mut();
            fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
            fields.insert(CONTENT_LENGTH, html.len().into());
            *response.body_mut() = html.into();
        }
        Err(error) => {
            tracing::error!(template = name, %error, "cannot render a page");
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        }
    }
}

pub async fn style() -> impl IntoResponse {
    let fields = [(CONTENT_TYPE, "text/css; charset=utf-8"), (CACHE_CONTROL, "max-age=3600")];
    (fields, concat!(include_str!("templates/colours.css"), include_str!("templates/style.css")))
}
