//! `pepsi user`: the accounts that may submit mail and use the console.
//!
//! A password is never an argument.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use pepsi_config::{ConfigFile, Problems, Value, text};
use pepsi_directory::account::{Login, Network};
use pepsi_mail::{Address, Domain};
use pepsi_operation::{
    Installation, Many, Notice, OneOrMore, Operation, Run, Upload, Verbatim, output, say,
};

use crate::invitation::{Invite, Uninvite};
use crate::users::import::Import;
use crate::users::transfer::{self, ListRemoved, Purge, Remove, RemovedUserRow, Rename, Restore};
use crate::users::{
    self, Add, Demote, Disable, Enable, List, Promote, Restrict, SetPassword, Unrestrict, UserRow,
};

/// So much of standard input is searched for the password's line.
const MAX_INPUT: u64 = 8192;

#[derive(Subcommand)]
pub enum Command {
    /// Add an account; the password comes from a prompt or standard input
    Add {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// Its address [default: LOGIN, at the first of DOMAINS unless it has a domain]
        #[arg(long, value_parser = Address::from_text)]
        address: Option<Address>,
        /// Make it an operator, who sees and may change everything in the console
        #[arg(long)]
        admin: bool,
        /// Give it no password, as for a shared mailbox
        #[arg(long)]
        no_password: bool,
    },
    /// Set a new password, from a prompt or standard input, and revoke its application passwords
    Passwd(Named),
    /// Print a link at which the account's user can set its password, once
    Invite {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// For so long it works, up to 30d
        #[arg(long, value_name = "DURATION", default_value = "7d")]
        #[arg(value_parser = Duration::from_text)]
        lifetime: Duration,
    },
    /// End that link
    Uninvite(Named),
    /// Manage the further passwords that an account has for single mail clients
    #[command(subcommand)]
    AppPassword(super::app_password::Command),
    /// See, demand and reset second factors for the console
    #[command(subcommand)]
    SecondFactor(super::second_factor::Command),
    /// Give an account another login or address, with all its mail, keys and settings
    Rename {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        #[arg(value_parser = Login::from_text)]
        new_login: Login,
        /// Its new address [default: NEW_LOGIN, if the address was LOGIN]
        #[arg(long, value_parser = Address::from_text)]
        address: Option<Address>,
        /// Do not keep the old address as an alias
        #[arg(long)]
        no_alias: bool,
    },
    /// Remove an account; all that it has is set aside, and all but its Maildir is later deleted
    Remove {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// For so long it can be restored
        #[arg(long, value_name = "DURATION", default_value = transfer::GRACE_PERIOD)]
        #[arg(value_parser = Duration::from_text)]
        keep_for: Duration,
    },
    /// Bring back a removed account
    Restore {
        /// The login that it had, or the id of its removal
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// If somebody else has that login now
        #[arg(value_parser = Login::from_text)]
        new_login: Option<Login>,
        /// Its new address [default: as for rename]
        #[arg(long, value_parser = Address::from_text)]
        address: Option<Address>,
    },
    /// Delete now, and for good, all that is kept for a removed account
    Purge(Named),
    /// Refuse an account's logins; it still receives mail
    Disable(Named),
    /// Allow an account's logins again
    Enable(Named),
    #[command(flatten)]
    Stolen(super::stolen::Command),
    /// Allow an account's logins only from some networks
    Restrict {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// Such as 192.0.2.0/24, or local for a UNIX socket
        #[arg(value_name = "NETWORK", required = true, value_delimiter = ',')]
        #[arg(value_parser = Network::from_text)]
        networks: Vec<Network>,
    },
    /// Allow an account's logins from anywhere again
    Unrestrict(Named),
    /// Make an account an operator of the console
    Promote {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// Only of this domain; it can be repeated [default: of the whole site]
        #[arg(long, value_delimiter = ',', value_parser = Domain::from_text)]
        domain: Vec<Domain>,
    },
    /// Make an operator an ordinary user
    Demote(Named),
    /// List the accounts
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
        /// Those that are removed, and can still be restored
        #[arg(long)]
        removed: bool,
    },
    /// Add the accounts of a shadow file or a Dovecot passwd-file, with their passwords
    Import {
        file: PathBuf,
        /// For logins without a domain [default: the first of DOMAINS]
        #[arg(long, value_parser = Domain::from_text)]
        domain: Option<Domain>,
    },
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(value_parser = Login::from_text)]
    login: Login,
}

impl Run for Command {
    async fn run(self, site: &Installation) -> Result<()> {
        let notice = match self {
            Self::Add { login, address, admin, no_password } => {
                let call = site.call(Add::ROUTE.needs).await?;
                let add =
                    Add { login, address, admin, no_password, password: Verbatim(String::new()) };
                add.check(&call).await?;
                let add = if no_password { add } else { Add { password: ask_password()?, ..add } };
                add.perform(&call).await?
            }
            Self::AppPassword(command) => return command.run(site).await,
            Self::Stolen(command) => return command.run(site).await,
            Self::SecondFactor(command) => return command.run(site).await,
            Self::Passwd(Named { login }) => passwd(site, login).await?,
            Self::Invite { login, lifetime } => {
                return Ok(say!("{}", site.run(Invite { login, lifetime }).await?.link)?);
            }
            Self::Uninvite(Named { login }) => site.run(Uninvite { login }).await?,
            Self::Rename { login, new_login, address, no_alias } => {
                site.run(Rename { login, new_login, address, no_alias }).await?.notice
            }
            Self::Remove { login, keep_for } => site.run(Remove { login, keep_for }).await?.notice,
            Self::Restore { login, new_login, address } => {
                site.run(Restore { login, new_login, address }).await?.notice
            }
            Self::Purge(Named { login }) => site.run(Purge { login }).await?.notice,
            Self::Disable(Named { login }) => site.run(Disable { login }).await?,
            Self::Enable(Named { login }) => site.run(Enable { login }).await?,
            Self::Restrict { login, networks } => {
                site.run(Restrict { login, networks: OneOrMore(networks) }).await?
            }
            Self::Unrestrict(Named { login }) => site.run(Unrestrict { login }).await?,
            Self::Promote { login, domain } => {
                site.run(Promote { login, domain: Many(domain) }).await?
            }
            Self::Demote(Named { login }) => site.run(Demote { login }).await?,
            Self::List { json, removed: false } => {
                return list(site.run(List {}).await?.users, json);
            }
            Self::List { json, removed: true } => {
                return list_removed(site.run(ListRemoved {}).await?.users, json);
            }
            Self::Import { file, domain } => import(site, &file, domain).await?,
        };
        Ok(say!("{}", notice.notice)?)
    }
}

async fn passwd(installation: &Installation, login: Login) -> Result<Notice> {
    let dovecot_notice = asks_dovecot(&installation.read()?).then(|| {
        Notice::new(format!(
            "Where SASL = dovecot, Dovecot has the password for mail; change it there.\n\
             Changed only Pepsi's own password, as for the console, of {login}."
        ))
    });
    let call = installation.call(SetPassword::ROUTE.needs).await?;
    users::existing(&call, &login).await?;
    let notice = SetPassword { login, password: ask_password()? }.perform(&call).await?;
    Ok(dovecot_notice.unwrap_or(notice))
}

async fn import(
    installation: &Installation,
    file: &Path,
    domain: Option<Domain>,
) -> Result<Notice> {
    let (site, settings) = pepsi_operation::store_settings(&installation.read()?)?;
    // Before root is given up, since nobody else may read /etc/shadow.
    let text = Verbatim(text::read(file).map_err(Problems::from)?);
    let request =
        Import { text, file: Upload(Vec::new()), file_name: file.display().to_string(), domain };
    let read = request.read_accounts(&site, settings.clock.now()).await?;
    let call = installation.call(Import::ROUTE.needs).await?;
    let notice = users::import::add(&call, read).await?.notice;
    call.log_change(Import::ROUTE.path, &notice.notice).await;
    Ok(notice)
}

fn list(users: Vec<UserRow>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(users.iter().try_for_each(output::json)?);
    }
    let row =
        |UserRow { login, address, enabled, created_at, admin, domains, networks, .. }| {
            let status = if enabled { "enabled" } else { "disabled" };
            let role = match (admin, domains.as_slice()) {
                (true, _) => "operator".into(),
                (_, []) => "user".into(),
                (_, domains) => format!("operator of {}", domains.join(",")),
            };
            [login, address, status.into(), role, output::time(created_at), networks.join(" ")]
        };
    let rows = users.into_iter().map(row).collect();
    Ok(output::table(["LOGIN", "ADDRESS", "STATUS", "ROLE", "CREATED", "ONLY FROM"], rows)?)
}

fn list_removed(users: Vec<RemovedUserRow>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(users.iter().try_for_each(output::json)?);
    }
    let row = |RemovedUserRow { id, user, removed_at, kept_until }| {
        [user.login, user.address, output::time(removed_at), output::time(kept_until), id]
    };
    let rows = users.into_iter().map(row).collect();
    Ok(output::table(["LOGIN", "ADDRESS", "REMOVED", "KEPT UNTIL", "ID"], rows)?)
}

fn ask_password() -> Result<Verbatim> {
    if io::stdin().is_terminal() {
        let password = rpassword::prompt_password("Password: ")?;
        ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
        return Ok(Verbatim(password));
    }
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT).read_to_end(&mut input).context("cannot read the password")?;
    let input = text::decode(&input);
    Ok(Verbatim(input.lines().next().context("standard input holds no password")?.to_owned()))
}

/// Whether a listener leaves passwords to Dovecot. It needs no right to read a key.
fn asks_dovecot(file: &ConfigFile) -> bool {
    let listeners = file.sections("pepsi-ingress-listener-");
    listeners.filter_map(|(_, it)| it.get("SASL")).any(|it| it.eq_ignore_ascii_case("dovecot"))
}
