//! The pages of a secure link: the passcode form, the message, its files, and a reply.
//!
//! Without a ticket, a GET shows only the form, and spends nothing. The right passcode sets the
//! ticket as a cookie for this link's path alone. Other sites cannot forge a request, since they
//! know no path.

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::header::{
    CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, COOKIE, SET_COOKIE,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use pepsi_pipeline::{Arrival, Event, Intake, Kind, PublicUrl, compute};
use pepsi_store::{Error, Transaction};
use pepsi_web::page::{Page, Refusal};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use crate::secure_link::{Link, Passcode, Reader, Token, Unlocked};

const TICKET_COOKIE: &str = "ticket=";

const GONE: Refusal = Refusal::new(
    StatusCode::NOT_FOUND,
    "This link has expired, was withdrawn, or is incomplete. Ask the sender to send the message again.",
);
const LOCKED: Refusal = Refusal::new(
    StatusCode::FORBIDDEN,
    "This link is locked after too many wrong passcodes. Ask the sender to send the message again.",
);

type PageResult = Result<Response, Refusal>;

pub fn routes() -> Router<Intake> {
    Router::new()
        .route("/link/{token}", get(show).post(unlock))
        .route("/link/{token}/file/{number}", get(download))
        .route("/link/{token}/reply", post(reply))
        .route("/link/{token}/close", post(close))
}

/// The link that a request's path names, unlocked too if the browser has a valid ticket.
struct LinkRequest {
    intake: Intake,
    token: Token,
    link: Link,
    unlocked: Option<Unlocked>,
    /// The link's path as the browser sees it.
    path: String,
    is_https: bool,
}

/// Every parameter of a path, a query or a form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    token: String,
    number: usize,
    passcode: String,
    text: String,
    replied: Option<String>,
}

async fn show(request: LinkRequest, Query(input): Query<Input>) -> PageResult {
    match &request.unlocked {
        Some(unlocked) => {
            let more = json!({ "replied": input.replied.is_some() });
            Ok(request.message(unlocked, more).await?.into_response())
        }
        None => request.form(StatusCode::OK, json!({})),
    }
}

async fn unlock(request: LinkRequest, Form(input): Form<Input>) -> PageResult {
    let Some(passcode) = Passcode::parse(&input.passcode) else {
        let problem = "A passcode has twelve letters and digits, in three groups of four.";
        return request.form(StatusCode::UNPROCESSABLE_ENTITY, json!({ "problem": problem }));
    };
    let store = request.intake.store();
    let attempt = request.link.attempt(store, &request.token).await?.ok_or(LOCKED)?;
    let guesses_left = attempt.guesses_left();
    let Some(unlocked) = compute(move || attempt.judge(&passcode)).await? else {
        tracing::info!(link = %request.link.id, guesses_left, "wrong passcode for a secure link");
        let problem = match guesses_left {
            0 => {
                request.report_lock().await?;
                return Err(LOCKED);
            }
            1 => "That passcode is wrong. One attempt is left.",
            _ => "That passcode is wrong. {count} attempts are left.",
        };
        let more = json!({ "problem": problem, "guesses_left": guesses_left });
        return request.form(StatusCode::FORBIDDEN, more);
    };
    tracing::info!(link = %request.link.id, "a secure link was opened");
    Ok(request.go_back_with(&unlocked.begin(store, &request.token).await?))
}

async fn close(request: LinkRequest) -> Response {
    request.go_back_with("; Max-Age=0")
}

async fn download(request: LinkRequest, Path(input): Path<Input>) -> PageResult {
    let Some(unlocked) = request.unlocked else {
        return Ok(Redirect::to(&request.path).into_response());
    };
    let store = request.intake.store();
    let content = unlocked.content(store).await?;
    let name = &content.view.files.get(input.number).ok_or(Refusal::NOT_FOUND)?.name;
    let range = content.ranges.get(input.number).ok_or(Refusal::NOT_FOUND)?;
    // Whatever it claims to be, a browser must save it and never show it (RFC 6266, RFC 8187).
    let ascii = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".- ".contains(c), "_");
    let exact = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let disposition = format!("attachment; filename=\"{ascii}\"; filename*=UTF-8''{exact}");
    let fields = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, disposition),
        (CONTENT_LENGTH, range.len().to_string()),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox allow-downloads".into()),
    ];
    let next = async |mut download: Reader| {
        let piece = download.next().await;
        let piece = piece.inspect_err(|error| tracing::warn!(%error, "a download was cut off"))?;
        Ok::<_, Error>(piece.map(|piece| (piece, download)))
    };
    let pieces = futures_util::stream::try_unfold(unlocked.download(store, range.clone()), next);
    Ok((fields, Body::from_stream(pieces)).into_response())
}

async fn reply(request: LinkRequest, Form(input): Form<Input>) -> PageResult {
    let Some(unlocked) = &request.unlocked else {
        let problem = "Your reply was not sent, since the page was open for too long.";
        return request
            .form(StatusCode::FORBIDDEN, json!({ "problem": problem, "draft": input.text }));
    };
    let LinkRequest { intake, link, .. } = &request;
    let store = intake.store();
    let refuse = async |status: StatusCode, problem: &str| -> PageResult {
        let more = json!({ "problem": problem, "draft": input.text });
        Ok((status, request.message(unlocked, more).await?).into_response())
    };
    if input.text.trim().is_empty() {
        return refuse(StatusCode::UNPROCESSABLE_ENTITY, "Your reply is empty.").await;
    }
    let mut writes = Transaction::default();
    unlocked.spend_reply(&mut writes);
    let content = unlocked.content(store).await?;
    let arrival = Arrival {
        id: store.next_id().await?,
        stage: link.reply_stage.clone(),
        message: link.reply(&content, &input.text, &intake.pipeline().site, store.now()),
        event: Event::new(Kind::Created, format!("reply through secure link {}", link.id)),
        writes,
    };
    match intake.accept(arrival).await {
        Ok(_) => Ok(Redirect::to(&format!("{}?replied#reply", request.path)).into_response()),
        Err(Error::Guard) => refuse(StatusCode::FORBIDDEN, "Your reply was not sent.").await,
        Err(error) => Err(error.into()),
    }
}

impl FromRequestParts<Intake> for LinkRequest {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, intake: &Intake) -> Result<Self, Refusal> {
        let path = Path::<Input>::from_request_parts(request, intake).await;
        let token = path.ok().and_then(|path| Token::parse(&path.token)).ok_or(GONE)?;
        let link = Link::find(intake.store(), &token.id()).await?.ok_or(GONE)?;
        let lists = request.headers.get_all(COOKIE).iter().filter_map(|list| list.to_str().ok());
        let unlocked = (lists.flat_map(|list| list.split(';')))
            .filter_map(|cookie| cookie.trim().strip_prefix(TICKET_COOKIE))
            .find_map(|ticket| link.resume(&token, ticket, intake.store().now()));
        let pipeline = intake.pipeline();
        let url = pipeline.site.public_url.as_ref();
        let path = format!("{}{}", url.map_or("", PublicUrl::prefix), token.path());
        let is_https = url.is_some_and(PublicUrl::is_https);
        Ok(Self { intake: intake.clone(), token, link, unlocked, path, is_https })
    }
}

impl LinkRequest {
    /// Asks for the passcode. A `draft` among the variables is a reply that would otherwise be lost.
    fn form(&self, status: StatusCode, mut variables: serde_json::Value) -> PageResult {
        if self.link.guesses_left == 0 {
            return Err(LOCKED);
        }
        variables["path"] = self.path.as_str().into();
        Ok((status, Page("link-passcode", variables)).into_response())
    }

    async fn message(
        &self,
        unlocked: &Unlocked,
        reply: serde_json::Value,
    ) -> Result<Page, Refusal> {
        let content = unlocked.content(self.intake.store()).await?;
        let variables = json!({
            "path": self.path, "sender": self.link.sender, "until": self.link.expires_at,
            "view": content.view, "replies_left": self.link.replies_left, "reply": reply,
        });
        Ok(Page("link-message", variables))
    }

    /// Tells the sender, unless their account is removed.
    async fn report_lock(&self) -> Result<(), Error> {
        let Self { intake, link, .. } = self;
        if link.removal.is_some() {
            return Ok(());
        }
        let arrival = Arrival {
            id: intake.store().next_id().await?,
            stage: link.reply_stage.clone(),
            message: link.lock_notice(&intake.pipeline().site, intake.store().now()),
            event: Event::new(Kind::Created, format!("secure link {} is locked", link.id)),
            writes: link.if_locked(),
        };
        match intake.accept(arrival).await {
            Ok(_) | Err(Error::Guard) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn go_back_with(&self, ticket: &str) -> Response {
        let path = &self.path;
        let secure = if self.is_https { "; Secure" } else { "" };
        let cookie =
            format!("{TICKET_COOKIE}{ticket}; Path={path}; HttpOnly; SameSite=Strict{secure}");
        ([(SET_COOKIE, cookie)], Redirect::to(path)).into_response()
    }
}
