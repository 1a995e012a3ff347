//! The posts and the requests to join that wait for a decision. The running server carries it out.

use std::time::Duration;

use pepsi_config::value;
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Confirm, Failure, Notice, Operation, Part, ProblemSource, Question, Route, SiteProblem,
    Sort, request,
};
use pepsi_store::{QueueId, earlier};
use pepsi_web::mail_view::MailView;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, console_path, managed_list, summary};
use crate::list::describe::{self, PostRow};
use crate::list::held::{self, Disposition, HeldKind, HeldPost, Moderation};

/// A weekend is no problem.
const OVERDUE_DAYS: u64 = 3;

request! {
    /// Lists the posts and the requests to join that wait for a decision.
    pub struct List {
        list: Address,
        /// `subject`, `author` or `held_at`.
        sort: Option<Sort>,
        /// The `next` of the part before.
        after: Option<QueueId>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Posts {
    list: ListSummary,
    posts: Vec<PostRow>,
    next: Option<i64>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/lists/{list}/held").for_domains();
    type Response = Posts;

    async fn run(self, call: &Call) -> Result<Posts, Failure> {
        let list = managed_list(call, &self.list).await?;
        let mut posts = held::waiting(&call.store, &list).await?;
        posts.sort_by_key(|post| post.queue_id);
        posts.retain(|post| self.sort.is_some() || post.queue_id > self.after);
        let mut posts = Vec::from_iter(posts.iter().map(describe::post));
        if let Some(sort) = &self.sort {
            sort.apply(&mut posts)?;
            let last = posts.iter().position(|post| post.id == self.after.map(|id| id.0));
            posts.drain(..last.map_or(0, |last| last + 1));
        }
        let next = self.part.cut(&mut posts).and_then(|post| post.id);
        Ok(Posts { list: summary(call, &list).await?, posts, next })
    }
}

request! {
    /// Shows a post or a request to join that waits for a decision.
    pub struct Read {
        list: Address,
        id: QueueId,
    }
}

#[derive(Serialize, ToSchema)]
pub struct WaitingPost {
    list: ListSummary,
    post: PostRow,
    /// Null for a request to join, and for a post that was decrypted here.
    message: Option<MailView>,
}

impl Operation for Read {
    const ROUTE: Route = Route::get("/lists/{list}/waiting/{id}").for_domains();
    type Response = WaitingPost;

    async fn run(self, call: &Call) -> Result<WaitingPost, Failure> {
        let list = managed_list(call, &self.list).await?;
        let post = undecided(call, &self.list, self.id).await?;
        let message =
            if post.kind == HeldKind::Post { post.view(&call.store).await? } else { None };
        Ok(WaitingPost { list: summary(call, &list).await?, post: describe::post(&post), message })
    }
}

pub struct Action(pub Disposition);

value!(Action, "approve, reject, discard", |text| {
    Disposition::asked_by(text).map(Action).ok_or_else(|| "it is approve, reject or discard".into())
});

request! {
    /// Decides on a held post or a request to join.
    pub struct Moderate {
        pub list: Address,
        pub action: Action,
        pub id: QueueId,
        /// What the author is told of a rejection.
        pub reason: Option<String>,
    }
}

impl Operation for Moderate {
    const ROUTE: Route = Route::post("/lists/{list}/held/{action}").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { list, action: Action(disposition), id, reason } = self;
        let post = undecided(call, &list, id).await?;
        let (noun, author) = (post.kind.noun(), &post.author);
        let decision = Moderation::new(disposition, &call.who, &reason.unwrap_or_default());
        if !post.decide_now(&call.store, &decision).await? {
            return Err(Failure::invalid(format!("{noun} {id} has just been decided")));
        }
        let notice = Notice::new(format!("The {noun} from {author} is {disposition}."));
        Ok(notice.leading_to(console_path(&post.list) + "/held"))
    }
}

/// The button that approves does not lead here.
impl Confirm for Moderate {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let post = undecided(call, &self.list, self.id).await?;
        let (verb, text) = match self.action.0 {
            Disposition::Approved => ("Approve", "That cannot be taken back."),
            Disposition::Rejected => (
                "Reject",
                "It is gone for good. The sender is told, unless their address may be forged.",
            ),
            _ => ("Discard", "It is gone for good, and nobody is told."),
        };
        let title = format!("{verb} “{}” from {}?", post.subject, post.author);
        Ok(Question::new(title, text, verb))
    }
}

async fn undecided(call: &Call, list: &Address, id: QueueId) -> Result<HeldPost, Failure> {
    let (list, store) = (managed_list(call, list).await?, &call.store);
    let (Some(_), Some(post)) = (store.row(id).await?, held::of_row(store, &list, id).await?)
    else {
        return Err(Failure::invalid(if call.is_command() {
            format!("{} holds no post or request {id}; see `pepsi list held`", list.address)
        } else {
            "That no longer waits for approval: somebody has decided, or its time was up.".into()
        }));
    };
    if let Some(earlier) = &post.decision {
        return Err(Failure::invalid(format!("{} {id} was already {earlier}", post.kind.noun())));
    }
    Ok(post)
}

/// Lists whose moderators do not answer.
pub struct Overdue;

impl ProblemSource for Overdue {
    async fn problems(call: &Call) -> Result<Vec<SiteProblem>, Failure> {
        let time = earlier(call.store.now(), Duration::from_secs(OVERDUE_DAYS * 86_400));
        let mut problems = Vec::new();
        for (list, count, since) in held::overdue(&call.store, time).await? {
            if !call.managed().has(&list) {
                continue;
            }
            let what = if count == 1 { "post or request has" } else { "posts or requests have" };
            problems.push(SiteProblem {
                is_urgent: false,
                cause: format!(
                    "{count} {what} waited over {OVERDUE_DAYS} days for approval at {list}"
                ),
                since: Some(since),
                next_step: "Decide on them, or give the list a moderator who answers.".into(),
                link: Some(console_path(&list) + "/held"),
            });
        }
        Ok(problems)
    }
}
