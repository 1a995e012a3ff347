//! `pepsi certificates`: the listeners' certificates, and how their orders stand.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use pepsi_mail::Domain;
use pepsi_services::certificates::{Source, Status};

use crate::configuration::{self, Configuration};
use crate::{output, say};

#[derive(Args)]
pub struct Arguments {
    /// Print an object on each line
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Have the running server order a name's certificate now
    Renew { name: Domain },
}

impl Arguments {
    pub async fn run(self, path: &Path) -> Result<()> {
        let certificates = Configuration::read(path)?.services.certificates;
        let store = configuration::open_store(path).await?;
        if let Some(Command::Renew { name }) = self.command {
            let is_known = certificates.renew(&store, &name).await?;
            ensure!(is_known, "{name} gets no certificate by ACME; see [pepsi-acme] NAMES");
            return Ok(say!(
                "The order for {name} is due now. `pepsi certificates` shows its result."
            )?);
        }
        let all = certificates.status(&store).await?;
        match self.json {
            true => all.iter().try_for_each(output::json)?,
            false if all.is_empty() => say!("No listener uses TLS.")?,
            false => show(&all, store.now())?,
        }
        Ok(())
    }
}

fn show(all: &[Status], now: Timestamp) -> std::io::Result<()> {
    let row = |status: &Status| {
        let source = match status.source {
            Source::File => &status.origin,
            Source::Acme => "acme",
            Source::StandIn => "stand-in",
        };
        let expiry = match status.expires_at {
            Some(time) if time < now => format!("{} (expired)", output::time(time)),
            time => time.map_or("-".into(), output::time),
        };
        let next_order = status.next_order_at.map_or("-".into(), output::time);
        [output::some_of(&status.names, 3), source.to_owned(), expiry, next_order]
    };
    output::table(["NAMES", "SOURCE", "EXPIRES", "NEXT ORDER"], all.iter().map(row).collect())?;
    for Status { names, error, .. } in all {
        if let Some(error) = error {
            say!("\n{}: {error}.", names.join(", "))?;
        }
    }
    Ok(())
}
