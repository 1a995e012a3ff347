//! The posts in a list's web archive.

use pepsi_mail::Address;
use pepsi_operation::{Call, Confirm, Failure, Notice, Operation, Part, Question, Route, request};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, counted, managed_list, summary};
use crate::list::archive::{self, Archive, ArchivedPost};

request! {
    /// Lists the posts in the web archive, the newest first.
    pub struct List {
        pub list: Address,
        /// Words that a post must have, or its link.
        pub q: Option<String>,
        /// The `next` of the part before.
        pub after: u32 = "0",
        pub part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ArchivedPosts {
    list: ListSummary,
    pub posts: Vec<ArchivedPost>,
    /// Of the whole archive.
    total: u64,
    pub next: Option<u64>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/lists/{list}/archive").for_domains();
    type Response = ArchivedPosts;

    async fn run(self, call: &Call) -> Result<ArchivedPosts, Failure> {
        let list = managed_list(call, &self.list).await?;
        let archive = Archive { store: &call.store, list: &list, is_for_member: true };
        let wanted = self.q.unwrap_or_default();
        let (posts, next) = match archive.find(id_in(&wanted)).await? {
            Some(post) => (vec![post], None),
            None => archive.search(&wanted, self.after, self.part.to_read() - 1).await?,
        };
        let total = archive.total().await?;
        Ok(ArchivedPosts { list: summary(call, &list).await?, posts, total, next })
    }
}

/// Whoever asks for a removal sends the post's link.
fn id_in(link: &str) -> &str {
    let last = link.rsplit('/').next().unwrap_or_default();
    last.split(['?', '#', '>']).next().unwrap_or_default()
}

request! {
    /// Removes a post from the web archive.
    pub struct Remove {
        pub list: Address,
        /// Or its link.
        pub id: String,
    }
}

impl Remove {
    async fn find(&self, call: &Call) -> Result<ArchivedPost, Failure> {
        let list = managed_list(call, &self.list).await?;
        let archive = Archive { store: &call.store, list: &list, is_for_member: true };
        let absent = format!("The archive of {} has no such post.", list.address);
        archive.find(id_in(&self.id)).await?.ok_or(Failure::invalid(absent))
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/lists/{list}/archive/remove").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let post = self.find(call).await?;
        archive::remove(&call.store, &post).await?;
        Ok(Notice::new(format!("The post of {} is removed from the archive.", post.author)))
    }
}

impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let ArchivedPost { subject, author, .. } = self.find(call).await?;
        let text =
            "That cannot be undone. Replies that quote it stay, and so do the members' copies.";
        Ok(Question::new(format!("Remove “{subject}” by {author}?"), text, "Remove the post"))
    }
}

request! {
    /// Removes all posts from the web archive.
    pub struct Clear {
        pub list: Address,
    }
}

impl Operation for Clear {
    const ROUTE: Route = Route::post("/lists/{list}/archive/clear").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let list = managed_list(call, &self.list).await?;
        archive::remove_all(&call.store, &list).await?;
        Ok(Notice::new(format!("The web archive of {} is empty.", list.address)))
    }
}

impl Confirm for Clear {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let list = managed_list(call, &self.list).await?;
        let total =
            Archive { store: &call.store, list: &list, is_for_member: true }.total().await?;
        let title =
            format!("Remove {} from the archive of {}?", counted(total, "post"), list.address);
        Ok(Question::new(title, "That cannot be undone.", "Empty the archive"))
    }
}
