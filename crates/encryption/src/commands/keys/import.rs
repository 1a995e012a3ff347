//! `pepsi keys import`: reads the file, and asks for its passphrase.

use std::fs;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pepsi_config::Value;
use pepsi_crypto::{Error, Imported};
use pepsi_mail::Address;
use pepsi_operation::{Installation, Needs, say};

use crate::keys::import::{self, Kind};

#[derive(Args)]
pub struct Import {
    /// OpenPGP (armoured or binary), PEM, DER or PKCS #12; - is standard input
    file: PathBuf,
    /// Only for this address [default: each that the key names]
    #[arg(long, value_parser = Address::from_text)]
    address: Option<Address>,
    /// As the key of a user's own mail client; a private key is not kept
    #[arg(long, group = "role")]
    client: bool,
    /// As authorities whose S/MIME certificates are believed
    #[arg(long, group = "role", conflicts_with = "address")]
    anchor: bool,
    /// Its first line unlocks the private keys [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Import {
    /// Unlike the operation, it takes private keys and binary files.
    pub(super) async fn run(self, installation: &Installation) -> Result<()> {
        let name = self.file.display().to_string();
        // Before root is given up, since the file is often root's alone.
        let keys = self.parse().with_context(|| format!("cannot import {name}"))?;
        let kind = match (self.anchor, self.client) {
            (true, _) => Kind::Anchor,
            (_, true) => Kind::Client,
            _ => Kind::Peer,
        };
        let keys = import::judge(&name, keys, kind, self.address.as_ref())?;
        let call = installation.call(Needs::NewStore).await?;
        for key in keys {
            let done = key.keep(&call).await?;
            call.log_change("/keys/import", &done).await;
            say!("{done}")?;
        }
        Ok(())
    }

    fn parse(&self) -> Result<Vec<Imported>> {
        let mut bytes = Vec::new();
        match self.file.to_str() {
            Some("-") => drop(io::stdin().read_to_end(&mut bytes)?),
            _ => bytes = fs::read(&self.file)?,
        }
        let given = self.passphrase_file.as_deref().map(read_passphrase).transpose()?;
        match pepsi_crypto::import(&bytes, given.as_deref()) {
            Err(Error::Passphrase) if given.is_none() => {
                let advice = "it is protected by a passphrase; give --passphrase-file";
                ensure!(io::stdin().is_terminal(), advice);
                let typed = rpassword::prompt_password("Passphrase: ")?;
                Ok(pepsi_crypto::import(&bytes, Some(&typed))?)
            }
            result => Ok(result?),
        }
    }
}

/// A passphrase is never an argument, which `ps` would show.
fn read_passphrase(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| file.display().to_string())?;
    Ok(pepsi_config::text::decode(&bytes).lines().next().unwrap_or_default().to_owned())
}
