//! Templates, and the files that pages load.

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use minijinja::value::Serde;
use pepsi_pipeline::{Intake, Registry};
use serde_json::Value;

use super::{ConsolePages, filters};
use crate::templates::{Templates, policy};
use crate::{Sources, sources};

const STYLE: &str = concat!(
    include_str!("../templates/colours.css"),
    include_str!("assets/style.css"),
    include_str!("assets/queue.css"),
    include_str!("assets/records.css"),
    include_str!("assets/user.css"),
    include_str!("../templates/common.css")
);
const SCRIPT: &str =
    concat!(include_str!("../templates/common.js"), include_str!("assets/script.js"));

static TEMPLATES: Templates = Templates::new();

pub fn load_templates(registry: &Registry) {
    let subjects = registry.all::<ConsolePages>();
    let mut menu = Vec::from_iter(subjects.iter().flat_map(|subject| subject.menu));
    menu.sort_by_key(|entry| entry.place);
    let mut environment = filters::environment();
    environment.add_global("menu", Serde(&menu));
    let frame: Sources = sources![
        "chart",
        "question",
        "failure",
        "form",
        "layout",
        "login",
        "login_code",
        "parts",
        "pieces"
    ];
    TEMPLATES.load(environment, registry, subjects.iter().map(|it| it.templates).chain([frame]));
}

pub fn assets() -> Router<Intake> {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text))
    };
    Router::new()
        .route("/style.css", file("text/css", STYLE))
        .route("/script.js", file("text/javascript", SCRIPT))
        .route("/icon.svg", file("image/svg+xml", include_str!("assets/icon.svg")))
}

pub fn page(template: &str, variables: &Value) -> Response {
    match TEMPLATES.render(template, variables) {
        Some(html) => ([(CONTENT_SECURITY_POLICY, policy(&html))], Html(html)).into_response(),
        None => (StatusCode::INTERNAL_SERVER_ERROR, "This page is broken.").into_response(),
    }
}
