//! The posts and the requests to join that wait for a decision. The running server carries it out.

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_mail::Address;
use pepsi_operation::{Call, Operation, output};
use pepsi_store::{QueueId, Store};

use crate::list::held::{self, Disposition, HeldPost};
use crate::list::{self, describe};
use crate::operations::posts::{Action, Moderate};

#[derive(Subcommand)]
pub enum Command {
    /// List the posts and the requests to join that wait for a decision
    Held {
        /// Without it, those of all lists
        #[arg(value_parser = Address::from_text)]
        list: Option<Address>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Send a held post to its list, or let an applicant join
    Approve(Post),
    /// Drop a held post or request, and tell its sender if they are vouched for
    Reject {
        #[command(flatten)]
        post: Post,
        /// What to tell them
        #[arg(long, allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// Drop a held post or request, and tell nobody
    Discard(Post),
}

#[derive(clap::Args)]
pub struct Post {
    #[arg(value_parser = Address::from_text)]
    list: Address,
    /// Its queue id, as `pepsi list held` shows it
    id: QueueId,
}

impl Command {
    pub async fn run(self, call: &Call) -> Result<()> {
        let (Post { list, id }, disposition, reason) = match self {
            Self::Held { list, json } => return print(&call.store, list, json).await,
            Self::Approve(post) => (post, Disposition::Approved, None),
            Self::Reject { post, reason } => (post, Disposition::Rejected, reason),
            Self::Discard(post) => (post, Disposition::Discarded, None),
        };
        Moderate { list, action: Action(disposition), id, reason }.perform(call).await?;
        Ok(())
    }
}

async fn print(store: &Store, list: Option<Address>, json: bool) -> Result<()> {
    let lists = match list {
        Some(address) => vec![list::get(store, &address).await?],
        None => list::all(store).await?,
    };
    let mut rows = Vec::new();
    for list in &lists {
        for post in held::waiting(store, list).await? {
            if json {
                output::json(&describe::post(&post))?;
            } else {
                let HeldPost { queue_id, kind, list, author, subject, reason, held_at, .. } = post;
                let id = queue_id.map(|id| id.to_string()).unwrap_or_default();
                let age = output::age(held_at, store.now());
                let kind = kind.to_string();
                rows.push([id, list.to_string(), age, kind, author.to_string(), reason, subject]);
            }
        }
    }
    if !json {
        output::table(["ID", "LIST", "AGE", "KIND", "AUTHOR", "REASON", "SUBJECT"], rows)?;
    }
    Ok(())
}
