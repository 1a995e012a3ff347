//! `pepsi alias` and `pepsi forward`.

use anyhow::Result;
use clap::Subcommand;
use pepsi_operation::{Installation, Many, Needs, OneOrMore, Run, output, say};

use super::forwarding::{self, ForwardingRow};
use super::operations::{self, AliasRow};

#[derive(Subcommand)]
pub enum Alias {
    /// Make an alias or a catch-all, or give it further targets
    Add {
        /// Such as info@example.org, or @example.org for a catch-all
        address: String,
        /// Who gets its mail; a name alone is at the first of DOMAINS
        #[arg(value_name = "TARGET", required = true)]
        targets: Vec<String>,
    },
    /// Remove an alias or a catch-all, or only the targets that you name
    Remove {
        address: String,
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
    },
    /// List the aliases in the database and in files
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
}

impl Run for Alias {
    async fn run(self, installation: &Installation) -> Result<()> {
        let done = match self {
            Self::Add { address, targets } => {
                installation.run(operations::Add { address, target: OneOrMore(targets) }).await?
            }
            Self::Remove { address, targets } => {
                installation.run(operations::Remove { address, target: Many(targets) }).await?
            }
            Self::List { json } => {
                let rows = operations::all(&installation.call(Needs::Pipeline).await?).await?;
                if json {
                    return Ok(rows.iter().try_for_each(output::json)?);
                }
                let rows = rows.into_iter().map(alias_cells).collect();
                return Ok(output::table(["ADDRESS", "SOURCE", "TARGETS"], rows)?);
            }
        };
        Ok(say!("{}", done.notice)?)
    }
}

fn alias_cells(AliasRow { address, targets, file, .. }: AliasRow) -> [String; 3] {
    let source = file.map_or("database".into(), |file| format!("{file} (read-only)"));
    [address, source, if targets.is_empty() { "nobody".into() } else { targets.join(", ") }]
}

#[derive(Subcommand)]
pub enum Forward {
    /// Forward an account's mail, in place of any earlier forwarding
    Set {
        /// The account's address
        address: String,
        /// Who gets the mail; a name alone is at the first of DOMAINS
        #[arg(value_name = "TARGET", required = true)]
        targets: Vec<String>,
        /// Keep no copy in the account's own mailbox
        #[arg(long)]
        no_copy: bool,
    },
    /// End an account's forwarding
    End { address: String },
    /// List the forwarding of one account, or of all
    List {
        address: Option<String>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
}

impl Run for Forward {
    async fn run(self, installation: &Installation) -> Result<()> {
        let done = match self {
            Self::Set { address, targets, no_copy } => {
                let request = forwarding::Set {
                    address: Some(address),
                    target: OneOrMore(targets),
                    keep_copy: !no_copy,
                };
                installation.run(request).await?
            }
            Self::End { address } => {
                installation.run(forwarding::End { address: Some(address) }).await?
            }
            Self::List { address, json } => {
                let rows = installation.run(forwarding::List { address }).await?.forwardings;
                if json {
                    return Ok(rows.iter().try_for_each(output::json)?);
                }
                let rows = rows.into_iter().map(forwarding_cells).collect();
                return Ok(output::table(["ADDRESS", "COPY", "TARGETS"], rows)?);
            }
        };
        Ok(say!("{}", done.notice)?)
    }
}

fn forwarding_cells(ForwardingRow { address, targets, keep_copy }: ForwardingRow) -> [String; 3] {
    [address, if keep_copy { "kept" } else { "none" }.into(), targets.join(", ")]
}
