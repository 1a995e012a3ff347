//! Lists, members and held posts as the commands and the API show them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pepsi_operation::output::time;
use serde::Serialize;
use utoipa::ToSchema;

use super::bounce::BounceRecord;
use super::held::HeldPost;
use super::settings::ListSetting;
use super::{List, Member};

#[derive(Serialize, ToSchema)]
pub struct ListRow {
    address: String,
    id: String,
    members: u64,
    created_at: String,
    settings: BTreeMap<String, Option<String>>,
}

#[derive(Serialize, ToSchema)]
pub struct MemberRow {
    pub address: String,
    pub name: Option<String>,
    /// `each`, `digest` or `paused`.
    pub delivery: &'static str,
    pub moderated: bool,
    pub joined_at: String,
    pub bounce_score: usize,
    bounced_at: Option<String>,
    bounce_reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct PostRow {
    pub id: Option<i64>,
    /// `post`, or `join` for a request to join.
    kind: &'static str,
    list: String,
    author: String,
    subject: String,
    reason: String,
    held_at: String,
    due_at: String,
}

pub fn list(list: &List, members: u64) -> ListRow {
    let in_force = |it: &ListSetting| (it.name.clone(), it.in_force().map(Into::into));
    ListRow {
        address: list.address.to_string(),
        id: list.id(),
        members,
        created_at: time(list.created_at),
        settings: list.all_settings().iter().map(in_force).collect(),
    }
}

pub fn member(
    list: &List,
    member: &Member,
    bounces: Option<&BounceRecord>,
    now: Timestamp,
) -> MemberRow {
    MemberRow {
        address: member.address.to_string(),
        name: member.name.clone(),
        delivery: member.delivery.as_str(),
        moderated: member.moderated,
        joined_at: time(member.joined_at),
        bounce_score: bounces.map_or(0, |it| it.score(list, now)),
        bounced_at: bounces.map(|it| time(it.changed_at)),
        bounce_reason: bounces.map(|it| it.reason.clone()),
    }
}

pub fn post(post: &HeldPost) -> PostRow {
    PostRow {
        id: post.queue_id.map(|id| id.0),
        kind: post.kind.as_str(),
        list: post.list.to_string(),
        author: post.author.to_string(),
        subject: post.subject.clone(),
        reason: post.reason.clone(),
        held_at: time(post.held_at),
        due_at: time(post.due_at),
    }
}
