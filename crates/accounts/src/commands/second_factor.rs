//! `pepsi user second-factor`. Users set theirs up in the console.

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::account::Login;
use pepsi_directory::account::second_factor::demand::Demand;
use pepsi_operation::{Installation, Operation, Part, Run, output, say};

use crate::second_factor::operators::{List, Reset, SecondFactorRow, SetDemand};

#[derive(Subcommand)]
pub enum Command {
    /// List the accounts that have one or must have one
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Say who must have one: nobody, operators or all
    Demand {
        #[arg(value_name = "WHOM", value_parser = Demand::from_text)]
        of: Demand,
    },
    /// Remove an account's, as when its phone and its recovery codes are lost
    Reset {
        #[arg(value_parser = Login::from_text)]
        login: Login,
    },
}

impl Run for Command {
    async fn run(self, site: &Installation) -> Result<()> {
        let notice = match self {
            Self::List { json } => return list(site, json).await,
            Self::Demand { of } => site.run(SetDemand { of }).await?,
            Self::Reset { login } => site.run(Reset { login }).await?,
        };
        Ok(say!("{}", notice.notice)?)
    }
}

async fn list(site: &Installation, as_json: bool) -> Result<()> {
    let call = site.call(List::ROUTE.needs).await?;
    let mut users = Vec::new();
    let demand = loop {
        let request = List { q: None, after: users.len().try_into()?, part: Part::LONGEST };
        let part = request.perform(&call).await?;
        users.extend(part.users);
        if part.next.is_none() {
            break part.demand;
        }
    };
    if as_json {
        return Ok(users.iter().try_for_each(output::json)?);
    }
    let row = |SecondFactorRow { login, active }| {
        [login, if active { "on" } else { "not set up yet" }.into()]
    };
    output::table(["LOGIN", "SECOND FACTOR"], users.into_iter().map(row).collect())?;
    Ok(say!("\nIt is demanded of {demand}.")?)
}
