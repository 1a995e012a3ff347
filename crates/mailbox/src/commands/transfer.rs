//! `pepsi mailbox import`, `export` and `adopt`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Subcommand;
use pepsi_config::{Value, text};
use pepsi_mail::Address;
use pepsi_operation::privileges::as_caller;
use pepsi_operation::{Call, Installation, Needs};

use crate::owner::Owner;
use crate::transfer::remote::{self, Account};
use crate::transfer::{Import, adopt, export, import_path};

#[derive(Subcommand)]
pub enum Command {
    /// Bring mail into an account's mailbox; a further run brings only what is new
    Import {
        #[arg(value_parser = Address::from_text)]
        address: Address,
        /// A Maildir, an mbox, a folder of mboxes, imaps://USER@HOST, or imap://USER@HOST for STARTTLS
        path: PathBuf,
        /// Put the source's INBOX into this folder, and its other folders below it
        #[arg(long, value_name = "FOLDER", value_parser = folder_name)]
        into: Option<String>,
        /// Its first line is the password at the other server; without it, you are asked
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// Trust these certificates for the other server, in place of the system's
        #[arg(long, value_name = "FILE")]
        ca_file: Option<PathBuf>,
    },
    /// Write an account's mailbox as a Maildir that Dovecot serves
    Export {
        #[arg(value_parser = Address::from_text)]
        address: Address,
        /// A folder that is empty, or does not exist yet
        path: PathBuf,
    },
    /// Import every account's Maildir, and change the configuration to the built-in mailboxes
    Adopt {
        /// The stage to replace, if several deliver to Maildirs
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,
    },
}

impl Command {
    pub async fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::Import { address, path, into, password_file, ca_file } => {
                let account = Account::parse(&path.to_string_lossy())?;
                let file = installation.read()?;
                let (call, owner) = open(installation, &address).await?;
                let mut import = Import::new(&call.store, owner, into, &file)?;
                if let Some(account) = account {
                    let password = as_caller(|| password(&account, password_file.as_deref()))??;
                    remote::import(&mut import, &account, &password, ca_file.as_deref())
                        .await
                        .with_context(|| account.host.clone())?;
                } else {
                    import_path(&mut import, &path).await?;
                }
                call.set_object(&address);
                call.log_change("/mailboxes/import", &format!("Imported mail for {address}."))
                    .await;
                import.conclude().await
            }
            Self::Export { address, path } => {
                let (call, owner) = open(installation, &address).await?;
                export::export(&call.store, &owner, &path).await
            }
            Self::Adopt { stage } => {
                adopt::adopt(installation, stage.map(|it| it.to_lowercase()).as_deref()).await
            }
        }
    }
}

async fn open(installation: &Installation, address: &Address) -> Result<(Call, Owner)> {
    let call = installation.call(Needs::StoreAndFile).await?;
    let owner = Owner::named(address, &call.site, &call.store).await?;
    Ok((call, owner.ok_or_else(|| anyhow!("no account has the address {address}"))?))
}

fn folder_name(text: &str) -> Result<String, String> {
    crate::folder::check_name(text).map_err(|error| error.to_string())?;
    pepsi_imap::name::decode(text.as_bytes(), true)
}

fn password(account: &Account, file: Option<&Path>) -> Result<String> {
    let Some(file) = file else {
        ensure!(io::stdin().is_terminal(), "give --password-file");
        let prompt = format!("Password of {} at {}: ", account.user, account.host);
        return Ok(rpassword::prompt_password(prompt)?);
    };
    let text = text::read(file).map_err(|problem| anyhow!("{problem}"))?;
    Ok(text.lines().next().with_context(|| format!("{} is empty", file.display()))?.to_owned())
}
