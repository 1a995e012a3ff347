//! `pepsi token`: the tokens with which programs use the API.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::account::Login;
use pepsi_operation::{Installation, Run, output, say};

use crate::tokens::{Create, List, Revoke, TokenName, TokenRow};

#[derive(Subcommand)]
pub enum Command {
    /// Make a token and print it, this once
    Create {
        /// What it is for, such as monitoring
        #[arg(value_parser = TokenName::from_text)]
        name: TokenName,
        /// The account whose rights it has
        #[arg(long, value_name = "LOGIN", value_parser = Login::from_text)]
        user: Login,
        /// It can change nothing
        #[arg(long)]
        read_only: bool,
        /// It expires after this long, such as 90d
        #[arg(long, value_parser = Duration::from_text)]
        lifetime: Option<Duration>,
    },
    /// List the tokens
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// End a token at once
    Revoke { name: String },
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::Create { name, user, read_only, lifetime } => {
                let made = installation
                    .run(Create { name, user, read_only, lifetime, password: None, code: None })
                    .await?;
                Ok(say!("{}", made.token)?)
            }
            Self::List { json } => list(installation.run(List { sort: None }).await?.tokens, json),
            Self::Revoke { name } => {
                Ok(say!("{}", installation.run(Revoke { name }).await?.notice)?)
            }
        }
    }
}

fn list(tokens: Vec<TokenRow>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(tokens.iter().try_for_each(output::json)?);
    }
    let row = |TokenRow { name, login, read_only, created_at, expires_at }| {
        let access = if read_only { "read" } else { "read, change" };
        let end = expires_at.map_or("never".into(), output::time);
        [name, login, access.into(), output::time(created_at), end]
    };
    let rows = tokens.into_iter().map(row).collect();
    Ok(output::table(["NAME", "LOGIN", "MAY", "CREATED", "EXPIRES"], rows)?)
}
