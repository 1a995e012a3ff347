//! Keeps the commands that only look from making a database in a mistyped `DATA_DIR`.

use std::path::Path;

use anyhow::{Result, ensure};
use pepsi_config::ConfigFile;

use super::{Command, keys, list, secret, settings, token, user, whitelist};
use crate::configuration;

/// Whether `command` is answered by there being no database. A listing is then empty, as is right
/// before the first use, and warns. Asking for one thing fails.
pub fn finds_no_database(command: &Command, path: &Path) -> Result<bool> {
    let may_be_empty = match command {
        Command::Keys(keys::Command::List { .. })
        | Command::List(list::Command::List { .. })
        | Command::Secret(secret::Command::List { .. })
        | Command::Settings(settings::Command::List { .. })
        | Command::Token(token::Command::List { .. })
        | Command::User(user::Command::List { .. })
        | Command::Whitelist(whitelist::Command::List { .. }) => true,
        Command::Keys(keys::Command::Export(_))
        | Command::List(
            list::Command::Show { .. }
            | list::Command::Members { .. }
            | list::Command::Export { .. }
            | list::Command::Held(_),
        )
        | Command::Settings(settings::Command::Get { .. }) => false,
        _ => return Ok(false),
    };
    let (_, settings) = configuration::store_settings(&ConfigFile::read(path)?)?;
    let Some(absence) = settings.absence()? else { return Ok(false) };
    ensure!(may_be_empty, absence);
    eprintln!("warning: {absence}");
    Ok(true)
}
