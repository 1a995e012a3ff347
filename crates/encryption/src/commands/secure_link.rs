//! `pepsi link`: lists and revokes secure links. It cannot show a message, a link or a passcode.

use anyhow::{Context, Result};
use clap::Subcommand;
use pepsi_mail::Address;
use pepsi_operation::{Installation, Needs, Run, output, say};

use crate::secure_link::Link;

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

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let call = installation.call(Needs::Store).await?;
        let store = &call.store;
        match self {
            Self::List { address, json } => {
                let mut links = Link::all(store).await?;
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
                let link = Link::find(store, &id).await?;
                let link =
                    link.with_context(|| format!("no link {id:?}; see `pepsi link list`"))?;
                link.revoke(store).await?;
                let done = format!("Revoked the link from {} to {}.", link.sender, link.recipient);
                call.set_object(&link.sender);
                call.log_change("/links/revoke", &done).await;
                say!("{done}")?;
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
    let Link { id, queue_id, sender, recipient, expires_at, .. } = link;
    let expires = output::time(expires_at);
    [id, queue_id.to_string(), sender.to_string(), recipient.to_string(), status.into(), expires]
}
