//! `pepsi secret`: lists, rotates and retires the generations of secrets. It never shows one.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Subcommand;
use pepsi_operation::{Needs, Rewrapping, output, say};
use pepsi_server::certificates;
use pepsi_server::certificates::stored::KeyStore;
use pepsi_store::Store;
use pepsi_store::secret::{self, Generation};
use serde_json::json;

use crate::configuration;

#[derive(Subcommand)]
pub enum Command {
    /// List every generation, and check this node's files
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Add a generation to make new things with; the older ones still verify
    Rotate { name: String },
    /// Stop accepting what an older generation made; private keys move to the newest
    Retire {
        name: String,
        generation: u32,
        /// If its file is lost for good: delete the private keys that it wraps
        #[arg(long)]
        discard_keys: bool,
    },
}

impl Command {
    pub async fn run(self, path: &Path) -> Result<()> {
        let call = configuration::installation(path).call(Needs::Store).await?;
        let store = &call.store;
        match self {
            Self::List { json } => list(store, json).await?,
            Self::Rotate { name } => {
                let file = secret::rotate(store, &name).await?.path(store);
                call.log_change("/secrets/rotate", &format!("Rotated the secret {name}.")).await;
                say!("Made {}. Copy it to any other node, then reload each.", file.display())?;
            }
            Self::Retire { name, generation, discard_keys } => {
                for subject in pepsi::registry().all::<Rewrapping>() {
                    if subject.secret == name {
                        (subject.run)(store, generation, discard_keys).await?;
                    }
                }
                if name == certificates::stored::SECRET {
                    release_certificates(store).await?;
                }
                secret::retire(store, &name, generation).await?;
                let summary = format!("Retired the secret {name}.{generation}.");
                call.log_change("/secrets/retire", &summary).await;
                say!("Retired {name}.{generation}. Reload each node, then delete that file.")?;
            }
        }
        Ok(())
    }
}

/// Unlike a user's key, these can be replaced, so a lost file is no obstacle.
async fn release_certificates(store: &Store) -> Result<()> {
    match KeyStore::open(store).await {
        Ok(keys) => keys.rewrap().await?,
        Err(secret::Error::Unusable { path, fault, .. }) => {
            say!("{} {fault}, so the certificates will be ordered anew.", path.display())?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

async fn list(store: &Store, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    let mut faults = Vec::new();
    for generation in secret::list(store).await? {
        let file = generation.path(store);
        let fault = generation.check(store).err();
        let Generation { name, number, fingerprint, created_at } = generation;
        if as_json {
            output::json(&json!({
                "name": name, "generation": number, "fingerprint": fingerprint,
                "created_at": created_at, "file": file.to_string_lossy(), "usable": fault.is_none(),
            }))?;
        }
        let file = file.display().to_string();
        rows.push([name, number.to_string(), output::time(created_at), fingerprint, file]);
        faults.extend(fault.map(|fault| fault.to_string()));
    }
    if !as_json {
        output::table(["NAME", "GENERATION", "CREATED", "FINGERPRINT", "FILE"], rows)?;
    }
    ensure!(faults.is_empty(), faults.join("\n"));
    Ok(())
}
