//! Templates, their filters, and the files that pages load. Every value in a template is escaped.

use std::sync::LazyLock;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use jiff::Timestamp;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use pepsi_pipeline::Intake;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const STYLE: &str =
    concat!(include_str!("../web/templates/colours.css"), include_str!("assets/style.css"));

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("age", age);
    environment.add_filter("number", number);
    environment.add_filter("size", size);
    environment.add_filter("time", time);
    environment.add_filter("url", escape_in_url);
    let templates = crate::web::templates![
        // One to a line.
        "account", "failure", "form", "layout", "login",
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

/// `{{ address|url }}`: for one segment of a path, or one value of a query.
pub fn escape_in_url(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `{{ arrived_at|age(now) }}` gives `5m`.
fn age(since: &str, now: &str) -> String {
    match (since.parse(), now.parse()) {
        (Ok(since), Ok(now)) => pepsi_store::age(since, now),
        _ => String::new(),
    }
}

/// In UTC, like the log.
fn time(text: &str) -> String {
    let format = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S").to_string();
    text.parse().map_or_else(|_| text.into(), format)
}

pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..10_000 => format!("{} B", number(bytes)),
        10_000..10_000_000 => format!("{} KiB", number(bytes >> 10)),
        _ => format!("{} MiB", number(bytes >> 20)),
    }
}
