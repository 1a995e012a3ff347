//! A member's own page, the way to get its link, and leaving by one click (RFC 8058).
//!
//! No answer sets a cookie or redirects (§3.1).

use std::time::Duration;

use axum::Form;
use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Request as HttpRequest, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use pepsi_mail::mime::Part;
use pepsi_mail::{Address, Field};
use pepsi_operation::parse_typed;
use pepsi_pipeline::Intake;
use pepsi_store::Error;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{
    Application, NOT_UNDERSTOOD, PageResult, Refusal, TOKENS, commit, done, find, find_named, open,
    page, subscriptions,
};
use crate::list::request::{Request, RequestKind};
use crate::list::{Delivery, Member, TokenKind, member};

const ONE_CLICK: (&str, &str) = ("List-Unsubscribe", "One-Click");
const LEFT_TITLE: &str = "You have left";
const LEFT_TEXT: &str = "You are no longer a member of this list.";
/// A mail provider may send its request twice.
const LEFT: Refusal = Refusal::new(StatusCode::OK, LEFT_TEXT).titled(LEFT_TITLE);
const NOT_MEMBER: Refusal = Refusal::new(StatusCode::NOT_FOUND, LEFT_TEXT).titled(LEFT_TITLE);
/// Longer than it takes to queue a mail, so that the time does not tell whether there was one.
const ANSWER_TIME: Duration = Duration::from_millis(400);

pub async fn show_link_form(State(intake): State<Intake>, Path(list): Path<String>) -> PageResult {
    Ok(page("list-link", &find_named(&intake, &list).await?, json!({})).into_response())
}

pub async fn send_link(
    State(intake): State<Intake>,
    Path(list): Path<String>,
    fields: HeaderMap,
    Form(form): Form<Application>,
) -> PageResult {
    let end = Instant::now() + ANSWER_TIME;
    let (list, pipeline) = (find_named(&intake, &list).await?, intake.pipeline());
    let Ok(address) = parse_typed::<Address>(&form.address) else {
        let text = "Write your address like ann@example.org.";
        return Ok(page("list-link", &list, json!({})).with_error("address", text));
    };
    if let Ok(prepared) =
        subscriptions(&intake, &list, &pipeline.site, &fields).send_link(&address).await?
    {
        commit(&intake, prepared).await?;
    }
    sleep_until(end).await;
    let text = "If {address} is a member, the link is on its way there. If you have asked before, \
                use the earlier message: its link still works.";
    Ok(done(&list, "Check your mail", text, &address))
}

pub async fn show(State(intake): State<Intake>, Path(token): Path<String>) -> PageResult {
    let member = find_member(&intake, &token).await?.ok_or(NOT_MEMBER)?;
    own_page(&intake, &member, None).await
}

pub async fn change(
    State(intake): State<Intake>,
    Path(token): Path<String>,
    request: HttpRequest,
) -> PageResult {
    let member = find_member(&intake, &token).await?;
    let header = request.headers().clone();
    let fields = read_form(request).await.ok_or(NOT_UNDERSTOOD)?;
    let choice = fields.iter().find_map(|(name, value)| match (name.as_str(), value.trim()) {
        ONE_CLICK => Some(None),
        ("delivery", "each") => Some(Some(Delivery::Each)),
        ("delivery", "digest") => Some(Some(Delivery::Digest)),
        ("delivery", "paused") => Some(Some(Delivery::Paused)),
        _ => None,
    });
    let Some(delivery) = choice.ok_or(NOT_UNDERSTOOD)? else {
        return leave(&intake, member.ok_or(LEFT)?, &header).await;
    };
    let (member, store) = (member.ok_or(NOT_MEMBER)?, intake.store());
    match store.commit(member::set_delivery(&member, delivery, store.now())).await {
        Err(Error::Guard) => return Err(NOT_MEMBER),
        result => result?,
    };
    let before = member.delivery;
    own_page(&intake, &Member { delivery, ..member }, Some(before)).await
}

async fn leave(intake: &Intake, member: Member, fields: &HeaderMap) -> PageResult {
    let (list, pipeline) = (find(intake, &member.list).await?, intake.pipeline());
    let request = Request::new(&list, member.address, None, RequestKind::Unsubscribe);
    // This fails only if they have just left in another way.
    if let Ok(prepared) =
        subscriptions(intake, &list, &pipeline.site, fields).grant(&request).await?
    {
        commit(intake, prepared).await?;
    }
    Ok(done(&list, LEFT_TITLE, LEFT_TEXT, &request.address))
}

async fn find_member(intake: &Intake, token: &str) -> Result<Option<Member>, Refusal> {
    Ok(member::by_id(intake.store(), &open(intake, TokenKind::Member, token).await?).await?)
}

/// `before` is the delivery that has just been replaced.
async fn own_page(intake: &Intake, member: &Member, before: Option<Delivery>) -> PageResult {
    let Member { address, delivery, .. } = member;
    let list = find(intake, &member.list).await?;
    let reader = TOKENS.sign(intake.store(), TokenKind::Reader, &member.id).await?;
    let variables = json!({
        "address": address, "delivery": delivery.as_str(), "meaning": delivery.meaning(),
        "before": before.map(Delivery::as_str), "reader": reader,
    });
    Ok(page("list-member", &list, variables).into_response())
}

/// The names and values of a form in either encoding.
async fn read_form(request: HttpRequest) -> Option<Vec<(String, String)>> {
    let content_type = request.headers().get(CONTENT_TYPE)?.to_str().ok()?.to_owned();
    if !content_type.to_lowercase().starts_with("multipart/form-data") {
        return Form::from_request(request, &()).await.ok().map(|Form(fields)| fields);
    }
    // RFC 7578: it is MIME, like mail.
    let body = Bytes::from_request(request, &()).await.ok()?;
    let header = Field::compose("Content-Type", &content_type);
    let form = Bytes::from([header.as_bytes(), b"\r\n", &body].concat());
    let field = |part: &Part| {
        let disposition = part.header.first("Content-Disposition")?.text();
        let name = disposition.split(';').find_map(|it| it.trim().strip_prefix("name="))?;
        let value = String::from_utf8(part.decode(form.get(part.body())?)?).ok()?;
        Some((name.trim_matches('"').to_owned(), value))
    };
    Some(Part::parse(&form).ok()?.children.iter().filter_map(field).collect())
}
