//! `pepsi block`: the senders whose mail is refused or is junk.

use anyhow::Result;
use clap::{Args, Subcommand};
use pepsi_operation::{Installation, Needs, Operation, Part, Run, output, say};

use crate::block::operations::{Add, List, Remove};
use crate::block::{BlockedSender, ListOwner};

#[derive(Subcommand)]
pub enum Command {
    /// Refuse a sender's mail
    Add(Entry),
    /// Take a sender off a list
    Remove(Entry),
    /// List the blocked senders
    List {
        /// Only the list of this address or @domain, or of the `site`
        #[arg(long = "for", value_name = "OWNER")]
        owner: Option<ListOwner>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Entry {
    /// An address, or a domain, which covers its subdomains
    sender: BlockedSender,
    /// The list of this address or @domain, rather than the site's
    #[arg(long = "for", value_name = "OWNER")]
    owner: Option<ListOwner>,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let done = match self {
            Self::Add(Entry { sender, owner }) => installation.run(Add { owner, sender }).await?,
            Self::Remove(Entry { sender, owner }) => {
                installation.run(Remove { owner, sender }).await?
            }
            Self::List { owner, json } => return list(installation, owner, json).await,
        };
        Ok(say!("{}", done.notice)?)
    }
}

async fn list(installation: &Installation, owner: Option<ListOwner>, json: bool) -> Result<()> {
    let call = installation.call(Needs::Store).await?;
    let (mut next, mut rows) = (Some(0), Vec::new());
    while let Some(after) = next {
        let (owner, after) = (owner.clone(), u32::try_from(after)?);
        let part =
            List { owner, q: None, sort: None, after, part: Part::LONGEST }.run(&call).await?;
        next = part.next;
        rows.extend(part.senders);
    }
    if json {
        return Ok(rows.iter().try_for_each(output::json)?);
    }
    let rows = rows.into_iter();
    let rows = rows.map(|row| [row.owner, row.sender, output::time(row.added_at), row.added_by]);
    Ok(output::table(["FOR", "SENDER", "ADDED", "BY"], rows.collect())?)
}
