//! `pepsi list`: mailing lists, their settings, their members and their held posts.

mod archive;
mod held;
mod show;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::roster::ColumnChoice;
use pepsi_mail::Address;
use pepsi_operation::{
    Clearable, Installation, Many, Needs, Operation, Run, privileges, progress, say,
};

use crate::list::{Delivery, Member, member, transfer};
use crate::operations::{Configure, Create, Delete, import, managed_list, members};

#[derive(Subcommand)]
pub enum Command {
    /// Make a list to which its members may post, and whose owners approve who joins
    Create {
        /// Where posts go, such as dev@example.org
        #[arg(value_parser = Address::from_text)]
        list: Address,
    },
    /// Delete a list with its members, its web archive and what waits for it; its Maildir stays
    Delete {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Even if it has members
        #[arg(long)]
        force: bool,
    },
    /// List the lists
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Show a list's addresses and settings
    Show {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Change a setting
    Set {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Give a setting its default back
    Unset {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        name: String,
    },
    /// List the members
    Members {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Add a member, without asking them
    Add {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        settings: MemberSettings,
    },
    /// Change a member's delivery, name or moderation
    Change {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        settings: MemberSettings,
    },
    /// Remove members
    Remove {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        #[arg(value_parser = Address::from_text, required_unless_present = "file")]
        member: Vec<Address>,
        /// Also all who are in this file, in any format that import takes
        #[arg(long)]
        file: Option<PathBuf>,
        /// The heading or the number of a column with their addresses; may be repeated
        #[arg(long, value_name = "COLUMN", requires = "file")]
        address_column: Vec<String>,
    },
    /// Add the members in a file, without asking them; those who are on the list stay as they are
    Import {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Text, CSV, vCard, LDIF, another list manager's export, or the folder of an mlmmj list
        file: PathBuf,
        /// each, digest or paused, whatever the file says
        #[arg(long, value_parser = Delivery::from_text)]
        delivery: Option<Delivery>,
        /// The heading or the number of a column with their addresses; may be repeated
        #[arg(long, value_name = "COLUMN")]
        address_column: Vec<String>,
        /// The same for their names, or none
        #[arg(long, value_name = "COLUMN")]
        name_column: Vec<String>,
        /// Print the people in the file as CSV, and add nobody
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the members as CSV
    Export {
        #[arg(value_parser = Address::from_text)]
        list: Address,
    },
    #[command(flatten)]
    Held(held::Command),
    #[command(flatten)]
    Archive(archive::Command),
}

#[derive(clap::Args)]
pub struct Who {
    #[arg(value_parser = Address::from_text)]
    list: Address,
    #[arg(value_parser = Address::from_text)]
    member: Address,
}

#[derive(clap::Args)]
pub struct MemberSettings {
    /// The member's name
    #[arg(long, allow_hyphen_values = true)]
    name: Option<String>,
    /// each, digest or paused
    #[arg(long, value_parser = Delivery::from_text)]
    delivery: Option<Delivery>,
    /// Whether their posts wait for a moderator
    #[arg(long, value_name = "yes|no", value_parser = bool::from_text)]
    moderated: Option<bool>,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let needs = match self {
            Self::Import { .. } | Self::Remove { file: Some(_), .. } => Needs::StoreAndFile,
            Self::Create { .. } => Create::ROUTE.needs,
            _ => Needs::Store,
        };
        let call = &installation.call(needs).await?;
        let store = &call.store;
        let get = async |address: &Address| managed_list(call, address).await;
        match self {
            Self::Create { list } => drop(Create { list }.perform(call).await?),
            Self::Delete { list, force } => drop(Delete { list, force }.perform(call).await?),
            Self::List { json } => show::lists(store, json).await?,
            Self::Show { list, json } => show::list(store, &get(&list).await?, json).await?,
            Self::Set { list, name, value } => {
                get(&list).await?.configure(store, &[(&name, Some(&value))]).await?;
                call.log_change(Configure::ROUTE.path, &format!("{name} is set.")).await;
            }
            Self::Unset { list, name } => {
                get(&list).await?.configure(store, &[(&name, None)]).await?;
                call.log_change(Configure::ROUTE.path, &format!("{name} is unset.")).await;
            }
            Self::Members { list, json } => show::members(store, &get(&list).await?, json).await?,
            Self::Add { who, settings } => {
                members::Add { who: who.into(), settings: settings.into() }.perform(call).await?;
            }
            Self::Change { who, settings } => {
                members::Change { who: who.into(), settings: settings.into() }
                    .perform(call)
                    .await?;
            }
            Self::Remove { list, mut member, file: None, .. } if member.len() == 1 => {
                let who = members::Who { list, member: member.remove(0) };
                members::Remove { who }.perform(call).await?;
            }
            Self::Remove { list, mut member, file, address_column } => {
                if let Some(file) = file {
                    let advice = transfer::IN_COMMAND[0];
                    let read =
                        || transfer::addresses(transfer::sheet_of(&file)?, address_column, advice);
                    member.extend(privileges::as_caller(read)??);
                }
                let removal = import::RemoveMany { list, member: Many(member), text: None };
                say!("{}", removal.perform(call).await?.notice.notice)?;
            }
            Self::Import { list, file, delivery, address_column, name_column, dry_run } => {
                let list = get(&list).await?;
                let choice = ColumnChoice { addresses: address_column, names: name_column };
                let read = || transfer::read(&file, &choice, &list, delivery, store.now());
                let file = privileges::as_caller(read)??;
                if dry_run {
                    let lines = String::from_iter(file.members.iter().map(transfer::csv_line));
                    return Ok(write!(stdout(), "{}{lines}", transfer::CSV_HEADINGS)?);
                }
                let add = async |slice: &[Member]| member::import(store, slice).await;
                let added = progress::in_slices("importing members", &file.members, add).await?;
                call.log_change(import::Import::ROUTE.path, &file.summary(added)).await;
                for person in &file.left_out {
                    say!("{person}")?;
                }
                say!("{}", file.summary(added))?;
            }
            Self::Export { list } => {
                stdout()
                    .write_all(members::Export { list }.perform(call).await?.text.as_bytes())?;
            }
            Self::Held(command) => command.run(call).await?,
            Self::Archive(command) => command.run(call).await?,
        }
        Ok(())
    }
}

impl From<Who> for members::Who {
    fn from(Who { list, member }: Who) -> Self {
        Self { list, member }
    }
}

impl From<MemberSettings> for members::MemberSettings {
    fn from(MemberSettings { name, delivery, moderated }: MemberSettings) -> Self {
        Self { name: Clearable(name), delivery, moderated }
    }
}
