//! The page on which a stranger confirms their mail, in the language of their challenge or,
//! if that was English, of their browser.
//!
//! Only the button confirms. The page names no address but the two that the sender used.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use pepsi_pipeline::{Intake, PublicUrl, ReaderLanguage};
use pepsi_store::{Error, Store};
use pepsi_web::page::{Page, Refusal};
use serde_json::json;

use crate::secretary::{Challenge, ChallengeStatus, Cookie};

const GONE: Refusal = Refusal::new(
    StatusCode::NOT_FOUND,
    "This link has expired or is incomplete. If you send your message again, you get a new one.",
);

pub async fn show(
    State(intake): State<Intake>,
    Path(cookie): Path<String>,
) -> Result<Page, Refusal> {
    let (challenge, status) = find(intake.store(), &cookie).await?;
    let mut variables = json!({
        "path": challenge.cookie.path(), "sender": challenge.sender,
        "recipient": challenge.recipient, "is_unneeded": challenge.is_unneeded(intake.store()).await?,
        "confirmed": status == ChallengeStatus::Confirmed,
    });
    let language = ReaderLanguage::accepted(&challenge.language).tag();
    if language != "en" {
        variables["language"] = language.into();
    }
    Ok(Page("confirm", variables))
}

pub async fn confirm(
    State(intake): State<Intake>,
    Path(cookie): Path<String>,
) -> Result<Redirect, Refusal> {
    let store = intake.store();
    let (challenge, status) = find(store, &cookie).await?;
    if challenge.is_unneeded(store).await? {
        store.commit(Challenge::expire(&challenge.cookie, store.now())).await?;
        return Err(GONE);
    }
    if status == ChallengeStatus::Open {
        match store.commit(challenge.confirm(store, store.now()).await?).await {
            Ok(_) => tracing::info!(sender = %challenge.sender, "confirmed on the web"),
            // Another click, a reply or a bounce came first. The page tells which.
            Err(Error::Guard) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let pipeline = intake.pipeline();
    let prefix = pipeline.site.public_url.as_ref().map_or("", PublicUrl::prefix);
    Ok(Redirect::to(&format!("{prefix}{}", challenge.cookie.path())))
}

async fn find(store: &Store, cookie: &str) -> Result<(Challenge, ChallengeStatus), Refusal> {
    let cookie = Cookie::parse(cookie).ok_or(GONE)?;
    let challenge = Challenge::find(store, cookie).await?.ok_or(GONE)?;
    match challenge.status_at(store.now()) {
        ChallengeStatus::Abandoned | ChallengeStatus::Expired => Err(GONE),
        status => Ok((challenge, status)),
    }
}
