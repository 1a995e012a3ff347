//! The web archive. A member shows who they are by the token `reader`, which is good for nothing
//! else, and which every link between these pages carries on.

use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use pepsi_operation::Input;
use pepsi_pipeline::Intake;
use serde_json::{Value, json};

use super::{PageResult, Refusal, TOKENS, find_named, page};
use crate::list::archive::Archive;
use crate::list::settings::WebArchive;
use crate::list::{List, TokenKind, member};

const LISTED: usize = 30;
const SHOWN_POSTS: usize = 20;
const NO_POST: Refusal =
    Refusal::new(StatusCode::NOT_FOUND, "This post is not in the archive, or no longer.");

struct ArchiveRequest {
    list: List,
    input: Input,
    is_from_member: bool,
}

pub async fn index(
    State(intake): State<Intake>,
    Path(address): Path<String>,
    RawQuery(query): RawQuery,
) -> PageResult {
    let request = ArchiveRequest::read(&intake, &address, query).await?;
    let Some(archive) = request.archive(&intake) else { return Ok(request.for_members()) };
    let skipped: u32 = request.input.text("after").parse().unwrap_or(0);
    let wanted = request.input.text("q").trim();
    if !wanted.is_empty() {
        let (posts, next) = archive.search(wanted, skipped, LISTED).await?;
        return Ok(request.page("list-archive", json!({ "posts": posts, "next": next })));
    }
    let mut threads = archive.threads(skipped, LISTED + 1).await?;
    let next = (threads.len() > LISTED).then_some(skipped as usize + LISTED);
    threads.truncate(LISTED);
    Ok(request.page("list-archive", json!({ "threads": threads, "next": next })))
}

/// A post, and those that follow it in its thread.
pub async fn thread(
    State(intake): State<Intake>,
    Path((address, id)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> PageResult {
    let request = ArchiveRequest::read(&intake, &address, query).await?;
    let Some(archive) = request.archive(&intake) else { return Ok(request.for_members()) };
    let post = archive.find(&id).await?.ok_or(NO_POST)?;
    let start = archive.start_of_thread(&post).await?.map(|it| it.id).filter(|it| *it != id);
    let mut posts = archive.thread_from(&post, SHOWN_POSTS + 1).await?;
    let next = posts.get(SHOWN_POSTS).map(|it| it.id.clone());
    posts.truncate(SHOWN_POSTS);
    let variables =
        json!({ "subject": post.subject, "posts": posts, "start": start, "next": next });
    Ok(request.page("list-thread", variables))
}

impl ArchiveRequest {
    async fn read(intake: &Intake, address: &str, query: Option<String>) -> Result<Self, Refusal> {
        let list = find_named(intake, address).await?;
        if list.settings.web_archive == WebArchive::Off {
            return Err(Refusal::NOT_FOUND);
        }
        let input = Input::read([], &query.unwrap_or_default(), b"").unwrap_or_default();
        let (store, token) = (intake.store(), input.text("reader"));
        let mut is_from_member = false;
        if !token.is_empty()
            && let Some(id) = TOKENS.open(store, TokenKind::Reader, token).await?
        {
            is_from_member =
                member::by_id(store, &id).await?.is_some_and(|it| it.list == list.address);
        }
        Ok(Self { list, input, is_from_member })
    }

    /// None if it is not for this visitor.
    fn archive<'a>(&'a self, intake: &'a Intake) -> Option<Archive<'a>> {
        let Self { list, is_from_member, .. } = self;
        (*is_from_member || list.settings.web_archive == WebArchive::Public).then(|| Archive {
            store: intake.store(),
            list,
            is_for_member: *is_from_member,
        })
    }

    fn for_members(&self) -> Response {
        let form = page("list-link", &self.list, json!({ "is_for_archive": true }));
        (StatusCode::FORBIDDEN, form).into_response()
    }

    fn page(&self, template: &'static str, mut variables: Value) -> Response {
        variables["reader"] = json!(self.is_from_member.then(|| self.input.text("reader")));
        let robots = if self.is_from_member { "noindex, nofollow" } else { "all" };
        ([("x-robots-tag", robots)], page(template, &self.list, variables)).into_response()
    }
}
