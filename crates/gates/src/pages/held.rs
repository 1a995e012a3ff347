//! The page on which a recipient sees, releases and deletes what gates keep from them.
//!
//! The signed path is the only credential, so other sites cannot forge a request. It shows no
//! bodies, since an operator can make such a path.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use pepsi_config::Value;
use pepsi_pipeline::Intake;
use pepsi_store::QueueId;
use pepsi_web::page::{Page, Refusal};
use serde::Deserialize;
use serde_json::json;

use crate::held::{self, Decision, DecisionResult, HeldMessage, Listed, page_link};

const PAGE_LENGTH: usize = 50;

const EXPIRED: Refusal = Refusal::new(
    StatusCode::NOT_FOUND,
    "This link has expired or is incomplete. Use the one in your latest digest of held mail, or \
     ask your postmaster for a new one.",
);
const MALFORMED: Refusal =
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "The request names no message or no decision.");

/// Every parameter of the query or the form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Input {
    /// The page begins behind this queue id.
    before: String,
    /// The verdict on the last decision.
    done: String,
    /// In a query, these two only lead to the question before a deletion.
    id: String,
    decision: String,
}

pub async fn show(
    State(intake): State<Intake>,
    Path(ticket): Path<String>,
    Query(input): Query<Input>,
) -> Result<Page, Refusal> {
    let mailbox = page_link::open(intake.store(), &ticket).await?.ok_or(EXPIRED)?;
    let before: Option<QueueId> = input.before.parse().ok();
    let mut entries =
        HeldMessage::list(intake.store(), Some(&mailbox), before, PAGE_LENGTH + 1).await?;
    let has_older = entries.len() > PAGE_LENGTH;
    entries.truncate(PAGE_LENGTH);
    let mut verdict = DecisionResult::from_text(&input.done).ok();
    let mut is_question = false;
    if let (Ok(id), Ok(Decision::Delete)) = (input.id.parse(), Decision::from_text(&input.decision))
    {
        match HeldMessage::find(intake.store(), id).await? {
            Some(entry) if entry.recipient.mailbox() == mailbox => {
                entries = vec![entry];
                is_question = true;
            }
            _ => verdict = Some(DecisionResult::Gone),
        }
    }
    let variables = json!({
        "mailbox": mailbox,
        "ticket": ticket,
        "entries": entries,
        "total": HeldMessage::count(intake.store(), Listed::For(&mailbox)).await?,
        "is_question": is_question,
        "before": before,
        "older": entries.last().map(|entry| entry.id).filter(|_| has_older),
        "notice": verdict.map(DecisionResult::explanation),
        "has_failed": verdict.is_some_and(DecisionResult::has_failed),
    });
    Ok(Page("held", variables))
}

pub async fn decide(
    State(intake): State<Intake>,
    Path(ticket): Path<String>,
    Form(input): Form<Input>,
) -> Result<Redirect, Refusal> {
    let mailbox = page_link::open(intake.store(), &ticket).await?.ok_or(EXPIRED)?;
    let (Ok(id), Ok(decision)) = (input.id.parse(), Decision::from_text(&input.decision)) else {
        return Err(MALFORMED);
    };
    let who = "its recipient, on the web";
    let registry = intake.pipeline().registry;
    let verdict = held::decide(intake.store(), registry, id, decision, Some(&mailbox), who).await?;
    let page = input.before.parse().map(|id: QueueId| format!("&before={id}"));
    // Relative, so that it holds under any prefix.
    Ok(Redirect::to(&format!("?done={verdict}{}", page.unwrap_or_default())))
}
