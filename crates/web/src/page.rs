//! The public pages. Each works without its script.
//!
//! A handler returns a [`Page`] or a [`Refusal`]. It is rendered on its way out, where the prefix
//! of our paths is known; templates have that as `prefix`, and `organisation`, `language`, `here` and
//! `input`. After a POST they have `typed`, if the page has an `error`.

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{
    ACCEPT_LANGUAGE, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use pepsi_operation::Input;
use pepsi_pipeline::{Intake, ReaderLanguage};
use serde_json::{Value, json};

use crate::templates::{self, Templates, merge};
use crate::{PathPrefix, Sources, filters, once, sources};

static TEMPLATES: Templates = Templates::new();

/// What a subject registers to have public pages.
///
/// Their paths leave out the prefix in `PUBLIC_URL`. A handler reaches the database and the pipeline
/// through `State<Intake>`. A GET must change nothing, since mail scanners follow links.
pub struct PublicPages {
    pub routes: fn() -> Router<Intake>,
    pub templates: Sources,
}

pub fn routes(intake: &Intake) -> Router<Intake> {
    let registry = intake.pipeline().registry;
    let subjects = registry.all::<PublicPages>();
    let frame: Sources = sources!["layout", "refusal"];
    TEMPLATES.load(
        filters::environment(),
        registry,
        subjects.iter().map(|it| it.templates).chain([frame]),
    );

    let mut router = Router::new().route("/style.css", get(style)).route("/script.js", get(script));
    for subject in subjects {
        router = router.merge((subject.routes)());
    }
    let (for_frame, for_once) = (intake.clone(), intake.clone());
    router
        .fallback(async || Refusal::NOT_FOUND)
        .layer(from_fn(move |request, next| render_for_reader(for_frame.clone(), request, next)))
        .route_layer(from_fn(move |request, next| post_once(for_once.clone(), request, next)))
}

async fn post_once(intake: Intake, request: Request, next: Next) -> Response {
    let reader = reader_variables(&intake, &request);
    once::run(intake.store(), request, next).await.unwrap_or_else(|failure| {
        tracing::warn!(error = failure.text, "cannot answer a web request");
        let under_way = Refusal::new(failure.status, once::UNDER_WAY);
        let mut response =
            if failure.is_internal { Refusal::BROKEN } else { under_way }.into_response();
        render_with(&mut response, reader);
        response
    })
}

async fn render_for_reader(
    intake: Intake,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let mut variables = reader_variables(&intake, &request);
    let (head, body) = request.into_parts();
    // The connection has bounded it.
    let body = to_bytes(body, usize::MAX).await?;
    let input = Input::read([], head.uri.query().unwrap_or_default(), &body).unwrap_or_default();
    variables["input"] = input.echo();
    let mut response = next.run(Request::from_parts(head, body.into())).await;
    if response.extensions().get::<Page>().is_some_and(|page| !page.1["error"].is_null()) {
        variables["typed"] = json!(input.echo_all());
    }
    render_with(&mut response, variables);
    Ok(response)
}

fn reader_variables(intake: &Intake, request: &Request) -> Value {
    let PathPrefix(prefix) = request.extensions().get().cloned().unwrap_or_default();
    let accepted = request.headers().get(ACCEPT_LANGUAGE).and_then(|it| it.to_str().ok());
    json!({
        "here": format!("{prefix}{}", request.uri().path_and_query().map_or("/", |it| it.as_str())),
        "prefix": prefix,
        "organisation": intake.pipeline().site.organisation(),
        "language": ReaderLanguage::accepted(accepted.unwrap_or_default()).tag(),
    })
}

/// A template's name, and an object of its variables.
#[derive(Clone)]
pub struct Page(pub &'static str, pub Value);

impl Page {
    /// The page again after a slip: its fields keep what was typed, and `field` shows `text`.
    pub fn with_error(mut self, field: &str, text: &str) -> Response {
        self.1["error"] = json!({ "field": field, "text": text });
        (StatusCode::UNPROCESSABLE_ENTITY, self).into_response()
    }
}

/// A page that says why there is no other. Any error converts to one, and only the log has its cause.
pub struct Refusal {
    status: StatusCode,
    title: Option<&'static str>,
    text: &'static str,
}

impl Refusal {
    pub const NOT_FOUND: Self = Self::new(StatusCode::NOT_FOUND, "There is no such page.");
    const BROKEN: Self =
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Something went wrong here. Try again later.");

    pub const fn new(status: StatusCode, text: &'static str) -> Self {
        Self { status, title: None, text }
    }

    /// Otherwise its title is the name of its status.
    pub const fn titled(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        tracing::warn!(%error, "cannot answer a web request");
        Self::BROKEN
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let title = self.title.or(self.status.canonical_reason());
        let variables = json!({ "title": title, "text": self.text });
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
    render_with(response, json!({ "prefix": prefix }));
}

/// The page's own variables win.
fn render_with(response: &mut Response, mut variables: Value) {
    let Some(Page(name, own)) = response.extensions_mut().remove() else { return };
    merge(&mut variables, &own);
    let Some(html) = TEMPLATES.render(name, &variables) else {
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        return;
    };
    let fields = response.headers_mut();
    fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    fields.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(templates::policy(&html)));
    fields.insert(CONTENT_LENGTH, html.len().into());
    *response.body_mut() = html.into();
}

async fn style() -> impl IntoResponse {
    let fields = [(CONTENT_TYPE, "text/css; charset=utf-8"), (CACHE_CONTROL, "max-age=3600")];
    (
        fields,
        concat!(
            include_str!("templates/colours.css"),
            include_str!("templates/style.css"),
            include_str!("templates/common.css")
        ),
    )
}

async fn script() -> impl IntoResponse {
    let fields =
        [(CONTENT_TYPE, "text/javascript; charset=utf-8"), (CACHE_CONTROL, "max-age=3600")];
    (fields, include_str!("templates/common.js"))
}
