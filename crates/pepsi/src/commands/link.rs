//! `pepsi link`: lists and revokes secure links. It cannot show a message, a link or a passcode.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;
use pepsi_features::secure_link::Link;
use pepsi_mail::Address;

use crate::{configuration, output, say};

#[derive(Subcommand)]
pub enum Command {
    /// List the links that have not expired
    List {
        /// Only those from or to this address
        address: Option<Address>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// End a link at once; its message is deleted with its last link
    Revoke { id: String },
}

impl Command {
    pub async fn run(self, path: &Path) -> Result<()> {
        let store = configuration::open_store(path).await?;
        match self {
            Self::List { address, json } => {
                let mut links = Link::all(&store).await?;
                if let Some(wanted) = address.as_ref().map(Address::canonical) {
                    links.retain(|it| {
                        [&it.sender, &it.recipient].map(Address::canonical).contains(&wanted)
                    });
                }
                if json {
                    links.iter().try_for_each(output::json)?;
                } else {
                    let headings = ["ID", "MESSAGE", "FROM", "TO", "STATUS", "EXPIRES"];
                    output::table(headings, links.into_iter().map(row).collect())?;
                }
            }
            Self::Revoke { id } => {
                let link = Link::find(&store, &id).await?;
                let link =
                    link.with_context(|| format!("no link {id:?}; see `pepsi link list`"))?;
                link.revoke(&store).await?;
                say!("Revoked the link from {} to {}.", link.sender, link.recipient)?;
            }
        }
        Ok(())
    }
}

fn row(link: Link) -> [String; 6] {
    let status = match (link.guesses_left, link.opened_at) {
        (0, _) => "locked",
        (_, Some(_)) => "opened",
        (_, None) => "unopened",
    };
    let (sender, recipient) = (link.sender.to_string(), link.recipient.to_string());
    [
        link.id,
        link.queue_id.to_string(),
        sender,
        recipient,
        status.into(),
        output::time(link.expires_at),
    ]
}
