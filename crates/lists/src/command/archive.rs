//! The posts in a list's web archive.

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_mail::Address;
use pepsi_operation::{Call, Operation, Part, output};

use crate::operations::archive::{Clear, List, Remove};

#[derive(Subcommand)]
pub enum Command {
    /// List the posts in the web archive, the newest first
    Archived {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Only posts with all these words
        words: Vec<String>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Remove a post from the web archive
    Unarchive {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Its id, as `pepsi list archived` shows it, or its link
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Remove every post
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
}

impl Command {
    pub async fn run(self, call: &Call) -> Result<()> {
        match self {
            Self::Archived { list, words, json } => {
                print(call, list, words.join(" "), json).await?
            }
            Self::Unarchive { list, id: Some(id), .. } => {
                drop(Remove { list, id }.perform(call).await?)
            }
            Self::Unarchive { list, id: None, .. } => drop(Clear { list }.perform(call).await?),
        }
        Ok(())
    }
}

async fn print(call: &Call, list: Address, words: String, json: bool) -> Result<()> {
    let (mut rows, mut next) = (Vec::new(), Some(0));
    while let Some(after) = next {
        let request =
            List { list: list.clone(), q: Some(words.clone()), after, part: Part::LONGEST };
        let found = request.perform(call).await?;
        next = found.next.map(u32::try_from).transpose()?;
        for post in found.posts {
            if json {
                output::json(&post)?;
            } else {
                rows.push([post.id, output::time(post.posted_at), post.author, post.subject]);
            }
        }
    }
    if !json {
        output::table(["ID", "POSTED", "AUTHOR", "SUBJECT"], rows)?;
    }
    Ok(())
}
