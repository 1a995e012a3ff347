//! Templates, and the files that pages load. Every value in a template is escaped.

use std::sync::LazyLock;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use pepsi_pipeline::Intake;
use serde_json::Value;

use super::filters;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const STYLE: &str = concat!(
    include_str!("../web/templates/colours.css"),
    include_str!("assets/style.css"),
    include_str!("assets/queue.css"),
    include_str!("assets/records.css")
);

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    filters::add_to(&mut environment);
    let templates = crate::web::templates![
        // One to a line.
        "account",
        "chart",
        "failure",
        "form",
        "layout",
        "login",
        "message",
        "overview",
        "parts",
        "pipeline",
        "queue",
        "search",
        "held",
        "keys",
        "list",
        "list-held",
        "list-members",
        "list-settings",
        "lists",
        "pieces",
        "settings",
        "vacation",
        "whitelist",
    ];
    for (name, source) in templates {
        environment.add_template(name, source)?;
    }
    Ok(environment)
});

pub fn assets() -> Router<Intake> {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text))
    };
    Router::new()
        .route("/style.css", file("text/css", STYLE))
        .route("/script.js", file("text/javascript", include_str!("assets/script.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("assets/icon.svg")))
}

pub fn page(template: &str, variables: &Value) -> Response {
    let html = TEMPLATES.as_ref().map_err(ToString::to_string).and_then(|templates| {
        let html = templates.get_template(template).and_then(|it| it.render(Serde(variables)));
        html.map_err(|error| error.to_string())
    });
    match html {
        Ok(html) => ([(CONTENT_SECURITY_POLICY, POLICY)], Html(html)).into_response(),
        Err(error) => {
            tracing::error!(template, error, "cannot render a page");
            (StatusCode::INTERNAL_SERVER_ERROR, "This page is broken.").into_response()
        }
    }
}
