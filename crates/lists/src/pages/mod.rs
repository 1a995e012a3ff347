//! The pages of mailing lists: joining and confirming here, then the member's, the moderator's and
//! the archive.
//!
//! They use no cookies: a signed token in the path is all the authority there is, so another site
//! cannot forge a request. No page tells anyone but a member that they are one.

mod archive;
mod member;
mod moderation;

use std::sync::LazyLock;

use axum::extract::{Path, State};
use axum::http::header::ACCEPT_LANGUAGE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Form, Router};
use pepsi_mail::Address;
use pepsi_operation::parse_typed;
use pepsi_pipeline::{Arrival, Event, Intake, Kind, ReaderLanguage, Site};
use pepsi_store::Error;
use pepsi_web::page::{Page, PublicPages, Refusal};
use pepsi_web::sources;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::list::request::{Denied, Prepared, Request, RequestKind, Subscriptions};
use crate::list::settings::{Subscription, WebArchive};
use crate::list::{self, List, Role, TokenKind, Tokens};

const FAILED: &str = "That did not work";
const GONE: Refusal = Refusal::new(
    StatusCode::NOT_FOUND,
    "This link has expired, was used already, or is incomplete.",
)
.titled("This link no longer works");
const CLOSED: Refusal =
    Refusal::new(StatusCode::FORBIDDEN, "Only its owners add members to this list.").titled(FAILED);
const NO_STAGE: Refusal = Refusal::new(
    StatusCode::SERVICE_UNAVAILABLE,
    "This list cannot take your request here. Write to its owners.",
)
.titled(FAILED);
const NOT_UNDERSTOOD: Refusal =
    Refusal::new(StatusCode::BAD_REQUEST, "The form was not understood. Nothing has changed.")
        .titled(FAILED);
/// What was asked for holds, so it is no error.
const CONFIRMED_BEFORE: Refusal =
    Refusal::new(StatusCode::OK, "You have confirmed this already. There is nothing more to do.")
        .titled("Confirmed");

static TOKENS: LazyLock<Tokens> = LazyLock::new(Tokens::default);

type PageResult = Result<Response, Refusal>;

pub const PAGES: PublicPages = PublicPages {
    routes,
    templates: sources![
        "list-archive",
        "list-confirm",
        "list-done",
        "list-join",
        "list-link",
        "list-member",
        "list-moderate",
        "list-thread"
    ],
};

fn routes() -> Router<Intake> {
    Router::new()
        .route("/list/{address}", get(show_form).post(ask_to_join))
        .route("/list/{address}/link", get(member::show_link_form).post(member::send_link))
        .route("/list/{address}/archive", get(archive::index))
        .route("/list/{address}/archive/{id}", get(archive::thread))
        .route("/list/confirm/{token}", get(show_request).post(confirm))
        .route("/list/member/{token}", get(member::show).post(member::change))
        .route("/list/moderate/{token}", get(moderation::show).post(moderation::decide))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Application {
    address: String,
    name: String,
    digest: Option<String>,
}

async fn show_form(State(intake): State<Intake>, Path(address): Path<String>) -> PageResult {
    Ok(page("list-join", &find_named(&intake, &address).await?, json!({})).into_response())
}

async fn ask_to_join(
    State(intake): State<Intake>,
    Path(address): Path<String>,
    fields: HeaderMap,
    Form(form): Form<Application>,
) -> PageResult {
    let list = find_named(&intake, &address).await?;
    if list.settings.subscription == Subscription::Closed {
        return Err(CLOSED);
    }
    let try_again = || {
        let text = "That address cannot join. Write yours like ann@example.org.";
        Ok(page("list-join", &list, json!({})).with_error("address", text))
    };
    let Ok(address) = parse_typed::<Address>(&form.address) else { return try_again() };
    let wants_digest = form.digest.is_some_and(|it| it != "no");
    let kind = if wants_digest { RequestKind::SubscribeToDigest } else { RequestKind::Subscribe };
    let request = Request::new(&list, address, Some(&form.name), kind);
    let pipeline = intake.pipeline();
    match subscriptions(&intake, &list, &pipeline.site, &fields).ask(&request).await? {
        Ok(prepared) => drop(commit(&intake, prepared).await?),
        Err(Denied::Unfit) => return try_again(),
        Err(denied) => {
            tracing::info!(list = %list.address, "a request to join is dropped: {denied}")
        }
    }
    let text = "Look for a message to {address}, which tells you how to go on. Nothing changes \
                until you confirm. If you have asked before, use the earlier message.";
    Ok(done(&list, "Check your mail", text, &request.address))
}

async fn show_request(State(intake): State<Intake>, Path(token): Path<String>) -> PageResult {
    let (request, list) = find_request(&intake, &token).await?;
    let variables = json!({ "address": request.address, "wish": request.kind.phrase() });
    Ok(page("list-confirm", &list, variables).into_response())
}

async fn confirm(
    State(intake): State<Intake>,
    Path(token): Path<String>,
    fields: HeaderMap,
) -> PageResult {
    let (request, list) = find_request(&intake, &token).await?;
    let pipeline = intake.pipeline();
    let prepared =
        match subscriptions(&intake, &list, &pipeline.site, &fields).confirm(&request).await? {
            Ok(prepared) => prepared,
            Err(Denied::Closed) => return Err(CLOSED),
            Err(_) => return Err(why_spent(&intake, &request.id).await),
        };
    let is_application = prepared.is_application();
    if !commit(&intake, prepared).await? {
        return Err(why_spent(&intake, &request.id).await);
    }
    let text = match request.kind {
        _ if is_application => "{address} becomes a member once an owner approves.",
        kind if kind.is_to_join() => "{address} is now a member.",
        RequestKind::Unsubscribe => "{address} has left the list.",
        _ => "{address} has the delivery that you asked for.",
    };
    Ok(done(&list, "Confirmed", text, &request.address))
}

/// The list that a path names.
async fn find_named(intake: &Intake, address: &str) -> Result<List, Refusal> {
    find(intake, &address.parse().map_err(|_| Refusal::NOT_FOUND)?).await
}

async fn find(intake: &Intake, address: &Address) -> Result<List, Refusal> {
    list::find(intake.store(), address).await?.ok_or(Refusal::NOT_FOUND)
}

/// What `token` refers to.
async fn open(intake: &Intake, purpose: TokenKind, token: &str) -> Result<String, Refusal> {
    TOKENS.open(intake.store(), purpose, token).await?.ok_or(GONE)
}

async fn find_request(intake: &Intake, token: &str) -> Result<(Request, List), Refusal> {
    let id = open(intake, TokenKind::Confirm, token).await?;
    let Some(request) = Request::by_id(intake.store(), &id).await? else {
        return Err(why_spent(intake, &id).await);
    };
    let list = find(intake, &request.list).await?;
    Ok((request, list))
}

async fn why_spent(intake: &Intake, id: &str) -> Refusal {
    match Request::was_confirmed(intake.store(), id).await {
        Ok(true) => CONFIRMED_BEFORE,
        Ok(false) => GONE,
        Err(error) => error.into(),
    }
}

fn subscriptions<'a>(
    intake: &'a Intake,
    list: &'a List,
    site: &'a Site,
    fields: &HeaderMap,
) -> Subscriptions<'a> {
    let accepted = fields.get(ACCEPT_LANGUAGE).and_then(|it| it.to_str().ok());
    let language = ReaderLanguage::accepted(accepted.unwrap_or_default());
    Subscriptions { list, store: intake.store(), site, tokens: &TOKENS, language }
}

/// Queues the mail with its writes, unless another request was faster.
async fn commit(intake: &Intake, prepared: Prepared) -> Result<bool, Refusal> {
    let pipeline = intake.pipeline();
    let stage = if prepared.is_application() {
        let commands = pipeline.stages().find(|stage| stage.program.name == "list-command");
        commands.ok_or(NO_STAGE)?.name.clone()
    } else {
        pipeline.site.outbound_stage.clone()
    };
    let Prepared { mail, writes, summary } = prepared;
    let arrival = Arrival {
        id: intake.store().next_id().await?,
        stage,
        message: mail,
        event: Event::new(Kind::Created, format!("on a list's page, {summary}")),
        writes,
    };
    match intake.accept(arrival).await {
        Err(Error::Guard) => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}

/// `variables` is an object, to which `list` is added.
fn page(template: &'static str, list: &List, mut variables: Value) -> Page {
    variables["list"] = json!({
        "name": list.name(), "address": list.address, "description": list.settings.description,
        "owner": list.address_for(Role::Owner), "request": list.address_for(Role::Request),
        "is_open": list.settings.subscription != Subscription::Closed,
        "needs_approval": list.settings.subscription == Subscription::Approval,
        "has_archive": list.settings.web_archive != WebArchive::Off,
        "is_archive_public": list.settings.web_archive == WebArchive::Public,
    });
    Page(template, variables)
}

/// `text` is translated, and may have the `{address}`.
fn done(list: &List, title: &str, text: &str, address: &Address) -> Response {
    page("list-done", list, json!({ "title": title, "text": text, "address": address }))
        .into_response()
}
