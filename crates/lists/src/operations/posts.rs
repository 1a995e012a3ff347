//! The posts and the requests to join that wait for a decision. The running server carries it out.

use pepsi_config::value;
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Notice, Operation, Part, Route, request};
use pepsi_store::QueueId;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, managed_list, summary};
use crate::list::describe::{self, PostRow};
use crate::list::held::{self, Disposition, HeldKind, Moderation};

request! {
    /// Lists the posts and the requests to join that wait for a decision.
    pub struct List {
        list: Address,
        /// The `next` of the part before.
        after: Option<QueueId>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Posts {
    list: ListSummary,
    posts: Vec<PostRow>,
    #[schema(value_type = Option<i64>)]
    next: Option<QueueId>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/lists/{list}/held").for_domains();
    type Response = Posts;

    async fn run(self, call: &Call) -> Result<Posts, Failure> {
        let list = managed_list(call, &self.list).await?;
        let mut posts = held::waiting(&call.store, &list).await?;
        posts.retain(|post| post.queue_id > self.after);
        posts.sort_by_key(|post| post.queue_id);
        let next = self.part.cut(&mut posts).and_then(|post| post.queue_id);
        let posts = posts.iter().map(describe::post).collect();
        Ok(Posts { list: summary(call, &list).await?, posts, next })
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
        let store = &call.store;
        let list = managed_list(call, &list).await?;
        let (Some(_), Some(post)) = (store.row(id).await?, held::of_row(store, &list, id).await?)
        else {
            let text =
                format!("{} holds no post or request {id}; see `pepsi list held`", list.address);
            return Err(Failure::invalid(text));
        };
        let noun = post.kind.noun();
        if let Some(earlier) = &post.decision {
            return Err(Failure::invalid(format!("{noun} {id} was already {earlier}")));
        }
        let decision = Moderation::new(disposition, &call.who, &reason.unwrap_or_default());
        if !post.decide_now(store, &decision).await? {
            return Err(Failure::invalid(format!("{noun} {id} has just been decided")));
        }
        let noun = if post.kind == HeldKind::Join { "Request" } else { "Post" };
        Ok(Notice::new(format!("{noun} {id} is {disposition}.")))
    }
}
