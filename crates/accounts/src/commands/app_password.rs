//! `pepsi user app-password`: further passwords of an account, each for one mail client.

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::account::Login;
use pepsi_operation::{Installation, Run, Verbatim, output, say};

use crate::app_passwords::{Add, AppName, AppPasswordRow, List, Revoke};

#[derive(Subcommand)]
pub enum Command {
    /// Make one and print it, this once
    Add(Named),
    /// List those of an account
    List {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// End one at once, and the sessions that use it
    Revoke(Named),
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(value_parser = Login::from_text)]
    login: Login,
    /// What it is for, such as phone
    #[arg(value_parser = AppName::from_text)]
    name: AppName,
}

impl Run for Command {
    async fn run(self, site: &Installation) -> Result<()> {
        match self {
            Self::Add(Named { login, name }) => {
                let add =
                    Add { login: Some(login), name, password: Verbatim(String::new()), code: None };
                Ok(say!("{}", site.run(add).await?.app_password)?)
            }
            Self::List { login, json } => {
                list(site.run(List { login: Some(login), sort: None }).await?.app_passwords, json)
            }
            Self::Revoke(Named { login, name }) => {
                Ok(say!("{}", site.run(Revoke { login: Some(login), name }).await?.notice)?)
            }
        }
    }
}

fn list(all: Vec<AppPasswordRow>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(all.iter().try_for_each(output::json)?);
    }
    let row = |AppPasswordRow { name, created_at, used_at }| {
        [name, output::time(created_at), used_at.map_or("never".into(), output::time)]
    };
    Ok(output::table(["NAME", "CREATED", "LAST USED"], all.into_iter().map(row).collect())?)
}
