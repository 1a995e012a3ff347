//! `pepsi settings`: what addresses and domains have set in place of the stages' options.

use anyhow::{Context, Error, Result};
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::settings::{Catalogue, Change, Definition, Scope, Setting};
use pepsi_operation::{Call, Installation, Needs, Run, output, say};
use pepsi_pipeline::Site;
use serde_json::json;

#[derive(Subcommand)]
pub enum Command {
    /// Give an address or an @domain a value of its own
    Set {
        #[arg(value_parser = Scope::from_text)]
        address: Scope,
        /// Such as vacation.range
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove such a value
    Unset {
        #[arg(value_parser = Scope::from_text)]
        address: Scope,
        name: String,
    },
    /// Print an address's value, or else its domain's; fails if neither has one
    Get {
        #[arg(value_parser = Scope::from_text)]
        address: Scope,
        name: String,
    },
    /// List the stored values
    List {
        /// Only those that count for this address or @domain
        #[arg(value_parser = Scope::from_text)]
        address: Option<Scope>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// List the settings that exist
    Names {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let catalogue = Catalogue::of(&installation.registry.programs());
        let open = || installation.open_store();
        match self {
            Self::Set { address, name, value } => {
                let change = catalogue.change(&name, Some(&value)).map_err(Error::msg)?;
                let call = installation.call(Needs::NewStore).await?;
                commit(&call, &change, &address, "set").await?;
                if !call.site.sending_domains().iter().any(|domain| **domain == *address.domain()) {
                    eprintln!("warning: {} is not one of DOMAINS", address.domain());
                }
            }
            Self::Unset { address, name } => {
                let change = catalogue.change(&name, None).map_err(Error::msg)?;
                commit(&installation.call(Needs::Store).await?, &change, &address, "unset").await?;
            }
            Self::Get { address, name } => {
                catalogue.find(&name).map_err(Error::msg)?;
                let stored = Setting::in_force(&open().await?, &address).await?;
                let setting = stored.iter().find(|it| it.name.eq_ignore_ascii_case(&name));
                let unset =
                    || format!("{name} is not set for {address}; the stage's section applies");
                say!("{}", setting.with_context(unset)?.value)?;
            }
            Self::List { address, json } => {
                let settings = match address {
                    Some(address) => Setting::in_force(&open().await?, &address).await?,
                    None => Setting::all(&open().await?).await?,
                };
                list(&settings, &catalogue, json)?;
            }
            Self::Names { json } => names(&catalogue, &installation.read_site()?, json)?,
        }
        Ok(())
    }
}

async fn commit(call: &Call, change: &Change, scope: &Scope, verb: &str) -> Result<()> {
    call.store.commit(change.writes(scope)).await?;
    call.set_object(scope);
    let summary = format!("{} is {verb} for {scope}.", change.name());
    call.log_change(&format!("/settings/{verb}"), &summary).await;
    Ok(())
}

fn list(settings: &[Setting], catalogue: &Catalogue, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for setting @ Setting { scope, name, value } in settings {
        if let Err(reason) = catalogue.find(name).and_then(|it| it.check(value)) {
            eprintln!("warning: {name} of {scope} is ignored: {reason}");
        }
        match json {
            true => output::json(setting)?,
            false => rows.push([scope.to_string(), name.clone(), value.replace('\n', "\\n")]),
        }
    }
    if !json {
        output::table(["ADDRESS", "NAME", "VALUE"], rows)?;
    }
    Ok(())
}

fn names(catalogue: &Catalogue, site: &Site, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for definition @ Definition { name, option } in catalogue.definitions() {
        let users = definition.is_open_to_users(site);
        if json {
            output::json(&json!({
                "name": name, "kind": option.kind, "default": option.default, "help": option.help,
                "per_language": option.per_language, "users": users,
            }))?;
        } else {
            let name = format!("{name}{}", if option.per_language { "[.LANGUAGE]" } else { "" });
            let who = if users { "users" } else { "operator" };
            rows.push([name, option.kind.clone(), who.into(), option.help.into()]);
        }
    }
    if !json {
        output::table(["NAME", "VALUE", "SET BY", "MEANING"], rows)?;
    }
    Ok(())
}
