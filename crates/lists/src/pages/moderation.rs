//! The page on which a moderator reads a post that waits for approval, and decides on it. An owner
//! decides on a request to join here too.

use axum::Form;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use pepsi_pipeline::Intake;
use serde::Deserialize;
use serde_json::json;

use super::{GONE, NOT_UNDERSTOOD, Page, PageResult, Refusal, find, open, page};
use crate::list::held::{self, Disposition, HeldKind, HeldPost, Moderation};
use crate::list::{List, TokenKind};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    decision: String,
    reason: String,
}

pub async fn show(State(intake): State<Intake>, Path(token): Path<String>) -> PageResult {
    let (post, list) = find_post(&intake, &token).await?;
    if let Some(decision) = &post.decision {
        return Ok(decided("Decided before", &list, &post, decision).into_response());
    }
    let message = match post.kind {
        HeldKind::Post => Some(post.view(intake.store()).await?.ok_or(GONE)?),
        HeldKind::Join => None,
    };
    let variables = json!({
        "author": post.author, "subject": post.subject, "reason": post.reason, "due": post.due_at,
        "message": message,
    });
    Ok(page("list-moderate", &list, variables).into_response())
}

pub async fn decide(
    State(intake): State<Intake>,
    Path(token): Path<String>,
    Form(choice): Form<Choice>,
) -> PageResult {
    let (post, list) = find_post(&intake, &token).await?;
    let disposition = Disposition::asked_by(&choice.decision).ok_or(NOT_UNDERSTOOD)?;
    let by =
        if post.kind == HeldKind::Join { "an owner on the web" } else { "a moderator on the web" };
    let decision = Moderation::new(disposition, by, &choice.reason);
    if post.decide_now(intake.store(), &decision).await? {
        return Ok(decided("Decided", &list, &post, &decision).into_response());
    }
    let earlier = find_post(&intake, &token).await?.0.decision.ok_or(GONE)?;
    let status =
        if earlier.disposition == disposition { StatusCode::OK } else { StatusCode::CONFLICT };
    Ok((status, decided("Decided before", &list, &post, &earlier)).into_response())
}

async fn find_post(intake: &Intake, token: &str) -> Result<(HeldPost, List), Refusal> {
    let id = open(intake, TokenKind::Moderate, token).await?;
    let post = held::by_id(intake.store(), &id).await?.ok_or(GONE)?;
    let list = find(intake, &post.list).await?;
    Ok((post, list))
}

fn decided(title: &str, list: &List, post: &HeldPost, decision: &Moderation) -> Page {
    let text = match post.kind {
        HeldKind::Post => "The post from {address} was {decision}.",
        HeldKind::Join => "The request from {address} was {decision}.",
    };
    let variables = json!({
        "title": title, "text": text, "address": post.author,
        "decision": decision.disposition.as_str(), "by": decision.by,
    });
    page("list-done", list, variables)
}
