//! Operations as pages and forms, for a browser with a session.
//!
//! Beside an operation's object, a template has `user`, `input` (the parameters), `now`, `hostname`,
//! `here` (its path and query), `form_key`, and perhaps a `notice` or an `alert`.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect, Response};
use pepsi_directory::account::{Account, Bearer, session};
use pepsi_operation::{Call, Failure};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::cookie::Cookie;
use super::request::ConsoleRequest;
use super::route::{self, PageRoute, View};
use super::viewer::Viewer;
use super::{draft, filters, form, render};
use crate::templates::merge;

/// Below it is all that is open to somebody who must have a second factor, and has none.
const SECOND_FACTOR: &str = "/second-factor";

pub async fn serve(route: PageRoute, request: ConsoleRequest) -> Response {
    let is_change = route.operation.route.is_change;
    let own_path = request.uri.path_and_query().map_or("/", |path| path.as_str());
    let here = local_path(if is_change { request.input.text("back") } else { own_path });
    let user = match secret(&request) {
        Some(secret) => session::account(request.intake.store(), &secret).await,
        None => Ok(None),
    };
    let user = match user {
        Ok(Some(user)) => user,
        Ok(None) => return to_login(&request, &here, is_change).await,
        Err(error) => return refuse(&error.into()),
    };
    let viewer = match Viewer::of(&user, &request).await {
        Ok(viewer) => viewer,
        Err(failure) => return refuse(&failure),
    };
    if viewer.lacks_second_factor && !route.operation.route.path.starts_with(SECOND_FACTOR) {
        return redirect(SECOND_FACTOR);
    }
    // A slip shows the page that the form names.
    let here = if viewer.lacks_second_factor { SECOND_FACTOR.to_owned() } else { here };
    let variables = json!({ "user": viewer, "here": here });
    let layout = Layout { request: &request, variables };
    let who = format!("{} in the console", user.login);
    let is_genuine = if is_change { check_form(&request) } else { Ok(()) };
    let mut call = request.call(user, who);
    call.session = secret(&request);
    match is_genuine.and_then(|()| route.operation.admit(&call)) {
        Ok(()) => answer(route, &mut call, layout, &here).await,
        Err(failure) => layout.refuse(&failure),
    }
}

async fn to_login(request: &ConsoleRequest, here: &str, is_change: bool) -> Response {
    let mut response = redirect(&format!("/login?back={}", filters::escape_in_url(here)));
    // Another site must not fill our forms in.
    let is_ours = check_form(request).is_ok() || request.field("sec-fetch-site") == "same-origin";
    if is_change
        && is_ours
        && let Err(failure) = draft::keep(request, here, &mut response).await
    {
        return refuse(&failure);
    }
    response
}

/// An account as it sees itself.
#[derive(Serialize, ToSchema)]
pub struct Caller {
    login: String,
    address: String,
    admin: bool,
    /// Those of a limited operator.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    domains: Vec<String>,
}

impl Caller {
    pub fn of(user: &Account) -> Self {
        Self {
            login: user.login.to_string(),
            address: user.address.to_string(),
            admin: user.is_admin,
            domains: user.domains.iter().map(ToString::to_string).collect(),
        }
    }
}

async fn answer(route: PageRoute, call: &mut Call, mut layout: Layout<'_>, here: &str) -> Response {
    let is_change = route.operation.route.is_change;
    if !is_change && let Some(draft) = draft::take(layout.request, here).await {
        merge(&mut layout.variables, &draft);
        let mut input = call.input.echo();
        for (name, texts) in draft["typed"].as_object().into_iter().flatten() {
            input[name] = texts[0].clone();
        }
        layout.variables["input"] = input;
    }
    let result = match route.question.filter(|_| call.input.text("form_confirmed").is_empty()) {
        Some(question) => form::ask(question, call, &layout).await,
        None => {
            let object = route::run(&route.operation, call, layout.request.uri.path()).await;
            object.map(|object| match route.view {
                View::Page(template) => layout.show(template, object),
                View::Download => download(&object),
                View::Form(_) => form::done(&object, &layout, here),
            })
        }
    };
    match result {
        Ok(response) => response,
        Err(failure) if is_change => form::again(route, &failure, call, layout, here).await,
        // A slip in a search or a filter keeps its form too.
        Err(failure) if failure.field.is_some() => {
            let path = here.split('?').next().unwrap_or(here);
            form::again(route, &failure, call, layout, path).await
        }
        Err(failure) => layout.refuse(&failure),
    }
}

fn download(file: &Value) -> Response {
    let [name, text] =
        ["file_name", "text"].map(|member| file[member].as_str().unwrap_or_default());
    let disposition = format!("attachment; filename*=UTF-8''{}", filters::escape_in_url(name));
    let kind = "application/octet-stream".to_owned();
    ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, disposition)], text.to_owned()).into_response()
}

/// What surrounds an operation's object.
pub struct Layout<'a> {
    pub request: &'a ConsoleRequest,
    pub variables: Value,
}

impl Layout<'_> {
    pub fn show(&self, template: &str, mut variables: Value) -> Response {
        let (request, mut shown) = (self.request, Vec::new());
        for (name, cookie) in
            [("notice", Cookie::NOTICE), ("alert", Cookie::ALERT), ("undo_path", Cookie::UNDO)]
        {
            if let Some(text) = cookie.get(request).filter(|_| variables[name].is_null()) {
                variables[name] = text.into();
                shown.push(cookie);
            }
        }
        if let Some(path) = variables["undo_path"].as_str() {
            variables["undo_path"] = local_path(path).into();
        }
        let common = json!({
            "organisation": request.intake.pipeline().site.organisation(),
            "input": request.input.echo(),
            "now": request.intake.store().now(),
            "hostname": request.intake.pipeline().site.hostname.to_string(),
            "form_key": secret(request).map(|secret| secret.form_key()),
        });
        merge(&mut variables, &common);
        merge(&mut variables, &self.variables);
        let mut response = render::page(template, &variables);
        for cookie in shown {
            cookie.set(request, &mut response, "");
        }
        response
    }

    pub fn show_with(self, failure: &Failure, template: &str, mut variables: Value) -> Response {
        variables["alert"] = failure.disclose().into();
        (failure.status, self.show(template, variables)).into_response()
    }

    pub fn refuse(self, failure: &Failure) -> Response {
        self.show_with(failure, "failure", json!({ "title": title(failure.status) }))
    }
}

/// For a client who may be anybody.
pub fn refuse(failure: &Failure) -> Response {
    let variables = json!({ "title": title(failure.status), "alert": failure.disclose() });
    (failure.status, render::page("failure", &variables)).into_response()
}

fn title(status: StatusCode) -> &'static str {
    match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        _ => "That did not work",
    }
}

pub fn secret(request: &ConsoleRequest) -> Option<Bearer> {
    Some(Bearer::parse(&Cookie::SESSION.get(request)?)?.for_users_only(request.is_for_users_only))
}

/// A form must have the key that belongs to its browser's secret, and come from our own origin.
pub fn check_form(request: &ConsoleRequest) -> Result<(), Failure> {
    let has_key = secret(request).is_some_and(|it| it.has_form_key(request.input.text("form_key")));
    match request.field("sec-fetch-site") {
        "" | "same-origin" | "none" if has_key => Ok(()),
        _ => Err(Failure::forbidden(
            "This form is out of date, or came from another site. Load its page again.",
        )),
    }
}

/// `text` if it is a path of ours, lest a link use us to lead elsewhere; else the first page.
pub fn local_path(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && text.starts_with('/') && !text.starts_with("//") { text } else { "/" }.into()
}

pub fn redirect(path: &str) -> Response {
    Redirect::to(&local_path(path)).into_response()
}
