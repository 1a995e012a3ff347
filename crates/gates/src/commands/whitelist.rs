//! `pepsi whitelist`: the senders whose mail passes the gates.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use clap::{Args, Subcommand};
use pepsi_config::{Problems, Value};
use pepsi_directory::roster;
use pepsi_mail::Domain;
use pepsi_operation::{Installation, Needs, Run, output, progress, say};
use pepsi_store::Store;

use crate::whitelist::operations::{self, Add, Remove, WhitelistRow};
use crate::whitelist::{self, ListName, Sender, StoredEntry, sent};

#[derive(Subcommand)]
pub enum Command {
    /// Let a sender's mail pass, or change the conditions for it
    Add {
        /// A recipient's address, or the name of a shared list
        owner: ListName,
        /// An address, @domain, or a pattern such as news-*@*.example.org
        sender: Sender,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Take a sender off a list
    Remove { owner: ListName, sender: Sender },
    /// List the rows of one list, or of all
    List {
        owner: Option<ListName>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Add the senders that are not on the list yet
    Import {
        /// A recipient's address, or the name of a shared list
        owner: ListName,
        /// A text or CSV file, or a Maildir of sent mail
        path: PathBuf,
        #[command(flatten)]
        conditions: Conditions,
    },
}

/// Without any, the From must be authenticated in some way.
#[derive(Args)]
pub struct Conditions {
    /// Demand DKIM that is aligned with the From; SPF is not enough
    #[arg(long)]
    dkim_required: bool,
    /// Demand a valid OpenPGP or S/MIME signature
    #[arg(long)]
    signature_required: bool,
    /// Demand an ARC chain that passes and has this domain's seal; with --dkim-required, either
    #[arg(long, value_name = "DOMAIN", value_parser = Domain::from_text)]
    sealer_domain: Option<Domain>,
    /// Believe the From without proof, although anyone can forge it
    #[arg(long, conflicts_with_all = ["dkim_required", "signature_required", "sealer_domain"])]
    trust_from: bool,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::Add { owner, sender, conditions } => {
                let conditions = conditions.into();
                let add = Add { owner: Some(owner.clone()), sender, conditions };
                let added = installation.run(add).await?;
                if added.alarming {
                    eprintln!("warning: {}", added.notice);
                }
                warn_if_foreign(&owner, installation).await
            }
            Self::Remove { owner, sender } => {
                installation.run(Remove { owner: Some(owner), sender }).await.map(drop)
            }
            Self::List { owner, json } => {
                list(&installation.open_store().await?, owner.as_ref(), json).await
            }
            Self::Import { owner, path, conditions } => {
                let senders = senders_in(&path, &owner)?.into_iter();
                let conditions = operations::Conditions::from(conditions);
                let entries: Result<Vec<_>, _> = senders.map(|it| conditions.entry(it)).collect();
                let entries = entries?;
                let call = installation.call(Needs::NewStore).await?;
                let import =
                    async |slice: &[_]| whitelist::import(&call.store, &owner, slice).await;
                let added = progress::in_slices("importing senders", &entries, import).await?;
                call.set_object(&owner);
                let summary = format!("Imported {added} sender(s) to the whitelist of {owner}.");
                call.log_change("/whitelist/import", &summary).await;
                say!("{added} added, {} already there", entries.len() - added)?;
                warn_if_foreign(&owner, installation).await
            }
        }
    }
}

impl From<Conditions> for operations::Conditions {
    fn from(flags: Conditions) -> Self {
        let Conditions { dkim_required, signature_required, sealer_domain, trust_from } = flags;
        Self { dkim_required, signature_required, sealer_domain, trust_from }
    }
}

/// This catches OWNER and SENDER in the wrong order.
async fn warn_if_foreign(list: &ListName, installation: &Installation) -> Result<()> {
    let site = installation.call(Needs::Store).await?.site;
    if let Some(owner) = list.owner().filter(|it| !site.sending_domains().contains(it.domain())) {
        eprintln!("warning: the list's owner {owner} is not at one of DOMAINS");
    }
    Ok(())
}

fn senders_in(path: &Path, list: &ListName) -> Result<BTreeSet<Sender>, Problems> {
    if !path.is_dir() {
        // A bullet, or a mark for "none", must not admit the whole world.
        let parse = |text: &str| match text {
            "*" => Err("\"*\" is not a mail address; for every sender, write *@*".into()),
            _ => Sender::from_str(text),
        };
        return Ok(roster::read_with(path, parse)?.into_iter().map(|it| it.address).collect());
    }
    let mut found = sent::read(path)?;
    if found.without_recipient > 0 {
        eprintln!("warning: {} file(s) name no recipient", found.without_recipient);
    }
    if let Some(owner) = list.owner() {
        found.senders.remove(&Sender::mailbox(&owner));
    }
    Ok(found.senders)
}

async fn list(store: &Store, owner: Option<&ListName>, json: bool) -> Result<()> {
    let (mut table, mut last) = (Vec::new(), None);
    loop {
        let mut rows = whitelist::page(store, owner, last.as_ref()).await?;
        for row @ StoredEntry { list, entry, added_at } in &rows {
            if json {
                output::json(&WhitelistRow::from(row))?;
            } else {
                let (sender, source) = (entry.sender.to_string(), entry.source.to_string());
                let added = output::time(*added_at);
                table.push([list.to_string(), sender, source, added, entry.demands()]);
            }
        }
        last = rows.pop();
        if last.is_none() {
            break;
        }
    }
    if !json {
        output::table(["OWNER", "SENDER", "SOURCE", "ADDED", "NEEDS"], table)?;
    }
    Ok(())
}
