//! The commands of `pepsi user` for an account that is held, stolen, or in need of higher limits.

use anyhow::Result;
use clap::Subcommand;
use pepsi_config::Value;
use pepsi_directory::account::Login;
use pepsi_operation::{Installation, Run, output, say};

use crate::stolen::operations::{
    HeldLogin, HeldMail, ListHeld, LoginLimits, Resume, SetLimits, ShowLimits, Stop,
};

#[derive(Subcommand)]
pub enum Command {
    /// Stop a stolen account: refuse its passwords and tokens, end its sessions, and hold its mail
    Stop {
        #[arg(value_parser = Login::from_text)]
        login: Login,
    },
    /// Let an account that is held or stopped send again
    #[command(group = clap::ArgGroup::new("mail").required(true))]
    Resume {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        /// Send its held mail
        #[arg(long, group = "mail")]
        release: bool,
        /// Delete its held mail, and tell nobody
        #[arg(long, group = "mail")]
        delete: bool,
        /// Although it was stopped, it needs no new password, and keeps its tokens
        #[arg(long)]
        keep_password: bool,
    },
    /// List the logins whose outgoing mail is held, and why
    Held {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Show a login's limits on sending, or give it its own; 0 means no limit
    Limits {
        #[arg(value_parser = Login::from_text)]
        login: Login,
        #[command(flatten)]
        flags: LimitFlags,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct LimitFlags {
    /// Return to the site's limits
    #[arg(long)]
    reset: bool,
    /// Recipients in a SENDING_PERIOD, after which it hears 451
    #[arg(long, value_name = "NUMBER")]
    sending_limit: Option<u32>,
    /// Outside recipients in a day
    #[arg(long, value_name = "NUMBER")]
    recipients_per_day: Option<u32>,
    /// First-time recipients in an hour
    #[arg(long, value_name = "NUMBER")]
    new_recipients_per_hour: Option<u32>,
    /// First-time recipients in a day
    #[arg(long, value_name = "NUMBER")]
    new_recipients_per_day: Option<u32>,
    /// First-time recipients that bounce, in an hour
    #[arg(long, value_name = "NUMBER")]
    bounces_per_hour: Option<u32>,
    /// Messages that look like spam, in an hour
    #[arg(long, value_name = "NUMBER")]
    spam_per_hour: Option<u32>,
}

impl Run for Command {
    async fn run(self, site: &Installation) -> Result<()> {
        match self {
            Self::Stop { login } => Ok(say!("{}", site.run(Stop { login }).await?.notice.notice)?),
            Self::Resume { login, release, keep_password, .. } => {
                let mail = if release { HeldMail::Release } else { HeldMail::Delete };
                let resumed = site.run(Resume { login, mail, keep_password }).await?;
                Ok(say!("{}", resumed.notice.notice)?)
            }
            Self::Held { json } => list(site.run(ListHeld {}).await?.logins, json),
            Self::Limits { login, flags, json } if flags == LimitFlags::default() => {
                show(&site.run(ShowLimits { login }).await?, json)
            }
            Self::Limits { login, flags, json } => {
                let request = SetLimits {
                    login: login.clone(),
                    reset: flags.reset,
                    sending_limit: flags.sending_limit,
                    recipients_per_day: flags.recipients_per_day,
                    new_recipients_per_hour: flags.new_recipients_per_hour,
                    new_recipients_per_day: flags.new_recipients_per_day,
                    bounces_per_hour: flags.bounces_per_hour,
                    spam_per_hour: flags.spam_per_hour,
                };
                let notice = site.run(request).await?.notice;
                if json {
                    return show(&site.run(ShowLimits { login }).await?, true);
                }
                Ok(say!("{notice}")?)
            }
        }
    }
}

fn list(logins: Vec<HeldLogin>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(logins.iter().try_for_each(output::json)?);
    }
    let row = |HeldLogin { login, hold }| [login, output::time(hold.since), hold.reason];
    Ok(output::table(["LOGIN", "HELD SINCE", "WHY"], logins.into_iter().map(row).collect())?)
}

fn show(found: &LoginLimits, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(output::json(found)?);
    }
    let LoginLimits { limits, own, used, hold, .. } = found;
    let written = |limit: u32| if limit == 0 { "none".into() } else { limit.to_string() };
    macro_rules! rows {
        ($($name:ident)+) => {
            vec![$([
                stringify!($name).replace('_', "-"),
                used.$name.to_string(),
                written(limits.$name),
                if own.$name.is_some() { "its own" } else { "the site's" }.into(),
            ]),+]
        };
    }
    let mut rows = rows!(
        recipients_per_day new_recipients_per_hour new_recipients_per_day bounces_per_hour
        spam_per_hour
    );
    if let Some(limit) = own.sending_limit {
        rows.push(["sending-limit".into(), String::new(), written(limit), "its own".into()]);
    }
    output::table(["WHAT", "USED", "LIMIT", "WHOSE"], rows)?;
    if let Some(hold) = hold {
        say!("Its mail is held since {}: {}", output::time(hold.since), hold.reason)?;
    }
    Ok(())
}
