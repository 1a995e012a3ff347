//! Key discovery: answers the requests in `key_request`, and releases the rows that wait for them.
//!
//! All sources are asked at once. What they give is merged into `peer_key`, where nothing displaces
//! a better key. Any number of nodes may run it; a request that one leaves unsettled is taken again.

use std::sync::Arc;
use std::time::Duration;

use pepsi_config::{ConfigFile, Invalid, OptionDoc, Options, Problems, options};
use pepsi_crypto::{Certificate, Imported};
use pepsi_features::discovery::{self, DEADLINE};
use pepsi_features::keys::{self, Keyring, PeerKey};
use pepsi_mail::Address;
use pepsi_net::key_sources::{self, Found};
use pepsi_pipeline::{Intake, Pipeline, compute};
use pepsi_store::{Transaction, later};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub const SECTIONS: &[&str] = &["pepsi-keydisc"];

const CONCURRENCY: usize = 32;
/// So many keys are taken from one answer.
const MAX_KEYS: usize = 8;

options! {
    #[derive(Clone)]
    pub struct Config {
        /// Whether to ask Web Key Directories.
        wkd: bool = "yes",
        /// Whether to ask the DNS for OPENPGPKEY and SMIMEA records.
        dane: bool = "yes",
        /// A verifying key server to ask as well, such as `https://keys.openpgp.org`.
        vks: Option<String>,
        /// How long keys that were found are used before they are fetched again.
        refresh: Duration = "1d",
        /// How long it is believed that an address has no key.
        negative_ttl: Duration = "4h",
        /// How long a look-up that failed is not repeated.
        retry: Duration = "10m",
    }
}

impl Config {
    pub fn from_file(file: &ConfigFile) -> Result<Self, Problems> {
        let section = file.section(SECTIONS[0]);
        let config: Self = section.read()?;
        match &config.vks {
            Some(url) if !url.starts_with("https://") && !url.starts_with("http://") => {
                Err(section
                    .locate(Invalid::new("VKS", "expected a URL such as https://keys.example.org"))
                    .into())
            }
            _ => Ok(config),
        }
    }

    pub fn sections() -> Vec<(&'static str, Vec<OptionDoc>)> {
        vec![(SECTIONS[0], Self::docs())]
    }
}

/// Dropping it stops the service.
pub struct KeyDiscovery {
    config: watch::Sender<Config>,
    _task: JoinSet<()>,
}

impl KeyDiscovery {
    pub fn start(config: Config, intake: Intake) -> Self {
        let (config, current) = watch::channel(config);
        Self { config, _task: JoinSet::from_iter([serve(current, intake)]) }
    }

    pub fn reload(&self, config: Config) {
        self.config.send_replace(config);
    }
}

async fn serve(config: watch::Receiver<Config>, intake: Intake) {
    let (keyring, mut running) = (Arc::new(Keyring::new()), JoinSet::new());
    loop {
        // The dispatcher reports an outage of the database.
        let addresses = discovery::claim(intake.store(), CONCURRENCY - running.len()).await;
        for address in addresses.unwrap_or_default() {
            let (config, intake, keyring) =
                (config.borrow().clone(), intake.clone(), keyring.clone());
            running.spawn(async move {
                if let Err(error) = discover(&address, &config, &intake, &keyring).await {
                    tracing::warn!(%address, "key discovery is put off: {error}");
                }
            });
        }
        tokio::select! {
            Some(_) = running.join_next() => while running.try_join_next().is_some() {},
            () = tokio::time::sleep(intake.pipeline().options.poll_interval) => {}
        }
    }
}

async fn discover(
    address: &Address,
    config: &Config,
    intake: &Intake,
    keyring: &Keyring,
) -> Result<(), keys::Error> {
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for answer in ask_sources(address, config, &intake.pipeline()).await {
        match answer {
            Ok(files) => found.extend(files.into_iter().take(MAX_KEYS)),
            Err(error) => errors.push(pepsi_mail::clean(error)),
        }
    }
    let owner = address.clone();
    let keys: Vec<_> = compute(move || {
        let keys = found.into_iter().flat_map(|(trust, file)| {
            let key = move |certificate| PeerKey { certificate, trust, prefers_encryption: false };
            certificates_of(&owner, &file).into_iter().map(key)
        });
        keys.collect()
    })
    .await;

    let (store, mut transaction) = (intake.store(), Transaction::default());
    let now = store.now();
    // A key that cannot be kept must not keep the others out, nor the request unsettled.
    let mut learnt = Transaction::default();
    for key in &keys {
        match keyring.learn(store, &mut learnt, address, key, now).await {
            Err(error @ (keys::Error::TooLarge(_) | keys::Error::Full(_))) => {
                errors.push(error.to_string())
            }
            result => result?,
        }
    }
    let error = (!errors.is_empty()).then(|| errors.join("; "));
    let fresh_for = match (keys.is_empty(), &error) {
        (false, _) => config.refresh,
        (true, Some(_)) => config.retry,
        (true, None) => config.negative_ttl,
    };
    // At least until the rows that are released now have run.
    let fresh_until = later(now, fresh_for.max(DEADLINE));
    discovery::settle(&mut transaction, address, error.as_deref(), (now, fresh_until));
    transaction.append(learnt);
    store.commit(transaction).await?;
    tracing::info!(%address, keys = keys.len(), error, "looked for keys");
    Ok(())
}

/// Each source has the deadline to itself, so that one that hangs does not hide the others' keys.
async fn ask_sources(address: &Address, config: &Config, pipeline: &Pipeline) -> [Found; 4] {
    async fn ask(is_wanted: bool, source: impl Future<Output = Found>) -> Found {
        if !is_wanted {
            return Ok(Vec::new());
        }
        let answer = tokio::time::timeout(DEADLINE, Box::pin(source)).await;
        answer.unwrap_or_else(|_| Err("a source did not answer in time".into()))
    }
    let (dns, http, has_name) =
        (&pipeline.dns, &pipeline.http, address.domain().literal().is_none());
    let server = config.vks.as_deref();
    tokio::join!(
        ask(config.dane && has_name, key_sources::openpgpkey(address, dns)),
        ask(config.dane && has_name, key_sources::smimea(address, dns)),
        ask(config.wkd && has_name, key_sources::wkd(address, dns, http)),
        ask(server.is_some(), key_sources::vks(address, server.unwrap_or_default(), http)),
    )
    .into()
}

/// Many web servers answer any path with a page, so what is no key counts as none. A revoked key
/// may have lost its names, and is still news.
fn certificates_of(address: &Address, file: &[u8]) -> Vec<Certificate> {
    let imported = pepsi_crypto::import(file, None).unwrap_or_default().into_iter().take(MAX_KEYS);
    let certificates = imported.filter_map(|key| match key {
        Imported::Public(certificate) => Some(certificate),
        Imported::Secret(_) => None,
    });
    let names_address = |it: &Certificate| {
        it.addresses()
            .iter()
            .any(|named| [address.canonical(), address.mailbox()].contains(&named.canonical()))
    };
    certificates.filter(|it| it.is_revoked() || names_address(it)).collect()
}
