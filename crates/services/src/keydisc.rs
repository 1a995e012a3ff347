//! Key discovery: answers the requests in `key_request`, and releases the rows that wait for them.
//!
//! All sources are asked at once. What they give is merged into `peer_key`, where nothing displaces
//! a better key, and what one clearly no longer has is forgotten. Any number of nodes may run it; a
//! request that one leaves unsettled is taken again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::{ConfigFile, Invalid, OptionDoc, Options, Problems, options};
use pepsi_crypto::Certificate;
use pepsi_features::discovery::{self, DEADLINE};
use pepsi_features::keys::{self, Keyring, PeerKey, Protocol, Trust};
use pepsi_mail::Address;
use pepsi_net::key_sources::{self, Finding};
use pepsi_pipeline::{Intake, Pipeline, compute};
use pepsi_store::{Store, Transaction, later};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const SECTION: &str = "pepsi-keydisc";

const CONCURRENCY: usize = 32;
/// So many keys are taken from one answer.
const MAX_KEYS: usize = 8;

/// A place where keys are published.
struct Source {
    name: &'static str,
    /// The stored keys that it answers for.
    gives: &'static [(Trust, Protocol)],
}

const OPENPGPKEY: Source =
    Source { name: "OPENPGPKEY", gives: &[(Trust::Dane, Protocol::OpenPgp)] };
const SMIMEA: Source = Source { name: "SMIMEA", gives: &[(Trust::Dane, Protocol::Smime)] };
const WKD: Source = Source {
    name: "WKD",
    gives: &[(Trust::WkdAdvanced, Protocol::OpenPgp), (Trust::WkdDirect, Protocol::OpenPgp)],
};
const VKS: Source = Source { name: "VKS", gives: &[(Trust::Vks, Protocol::OpenPgp)] };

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
    pub fn read(file: &ConfigFile) -> Result<Self, Problems> {
        let section = file.section(SECTION);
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

    pub fn docs() -> Vec<(&'static str, Vec<OptionDoc>)> {
        vec![(SECTION, <Self as Options>::docs())]
    }
}

/// Dropping it stops the service.
pub struct KeyDiscovery {
    config: watch::Sender<Config>,
    _task: AbortOnDropHandle<()>,
}

impl KeyDiscovery {
    pub fn start(config: Config, intake: Intake) -> Self {
        let (config, current) = watch::channel(config);
        Self { config, _task: AbortOnDropHandle::new(tokio::spawn(serve(current, intake))) }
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
    let findings = ask_sources(address, config, &intake.pipeline()).await;
    let (store, now) = (intake.store(), intake.store().now());
    let (writes, errors) = (Transaction::default(), Vec::new());
    let mut harvest = Harvest { address, store, keyring, now, writes, keys: 0, errors };
    for (source, finding) in findings {
        harvest.add(&source, finding).await?;
    }

    let Harvest { writes, keys, errors, .. } = harvest;
    let error = (!errors.is_empty()).then(|| pepsi_mail::clean(errors.join("; ")));
    let fresh_for = match (&error, keys) {
        (Some(_), _) => config.retry,
        (None, 0) => config.negative_ttl,
        (None, _) => config.refresh,
    };
    // At least until the rows that are released now have run.
    let fresh_until = later(now, fresh_for.max(DEADLINE));
    let mut transaction = Transaction::default();
    discovery::settle(&mut transaction, address, error.as_deref(), (now, fresh_until));
    transaction.append(writes);
    store.commit(transaction).await?;
    tracing::info!(%address, keys, error, "looked for keys");
    Ok(())
}

/// Each source has the deadline to itself, so that one that hangs does not hide the others' keys.
async fn ask_sources(
    address: &Address,
    config: &Config,
    pipeline: &Pipeline,
) -> [(Source, Finding); 4] {
    async fn ask(
        source: Source,
        is_wanted: bool,
        question: impl Future<Output = Finding>,
    ) -> (Source, Finding) {
        if !is_wanted {
            return (source, Finding::NoService);
        }
        let answer = tokio::time::timeout(DEADLINE, Box::pin(question)).await;
        (source, answer.unwrap_or_else(|_| Finding::Failure("no answer came in time".into())))
    }
    let (dns, http) = (&pipeline.dns, &pipeline.http);
    // Without the DNS these would always fail, and mail would wait only to bounce.
    let can_resolve = dns.is_enabled() && address.domain().literal().is_none();
    let server = config.vks.as_deref();
    tokio::join!(
        ask(OPENPGPKEY, config.dane && can_resolve, key_sources::openpgpkey(address, dns)),
        ask(SMIMEA, config.dane && can_resolve, key_sources::smimea(address, dns)),
        ask(WKD, config.wkd && can_resolve, key_sources::wkd(address, dns, http)),
        ask(VKS, server.is_some(), key_sources::vks(address, server.unwrap_or_default(), http)),
    )
    .into()
}

/// What one look-up comes to.
struct Harvest<'a> {
    address: &'a Address,
    store: &'a Store,
    keyring: &'a Keyring,
    now: Timestamp,
    writes: Transaction,
    keys: usize,
    errors: Vec<String>,
}

impl Harvest<'_> {
    async fn add(&mut self, source: &Source, finding: Finding) -> Result<(), keys::Error> {
        let Self { address, store, keyring, .. } = *self;
        match finding {
            Finding::Files(trust, files) => self.learn(source, trust, files).await?,
            Finding::NoKey => self.forget_older(source),
            Finding::NoService => {}
            Finding::Silence(why)
                if !keyring.knows_directory_of(store, address.domain()).await? =>
            {
                tracing::info!(%address, "taken to have no Web Key Directory: {why}");
            }
            Finding::Silence(why) | Finding::Failure(why) => {
                self.errors.push(format!("{}: {why}", source.name));
            }
        }
        Ok(())
    }

    async fn learn(
        &mut self,
        source: &Source,
        trust: Trust,
        files: Vec<Vec<u8>>,
    ) -> Result<(), keys::Error> {
        let (owner, keys_before) = (self.address.clone(), self.keys);
        let read = move |file: Vec<u8>| certificates_of(&owner, &file);
        let found =
            compute(move || Vec::from_iter(files.into_iter().take(MAX_KEYS).flat_map(read)));
        for certificate in found.await {
            let key = PeerKey { certificate, trust, prefers_encryption: false };
            let writes = &mut self.writes;
            match self.keyring.learn(self.store, writes, self.address, &key, self.now).await {
                Ok(()) => self.keys += 1,
                // A key that cannot be kept must not keep the others out, nor the request unsettled.
                Err(error @ (keys::Error::TooLarge(_) | keys::Error::Full(_))) => {
                    self.errors.push(format!("{}: {error}", source.name));
                }
                Err(error) => return Err(error),
            }
        }
        if self.keys > keys_before {
            self.forget_older(source);
        }
        Ok(())
    }

    fn forget_older(&mut self, source: &Source) {
        for &kind in source.gives {
            self.keyring.withdraw(&mut self.writes, self.address, kind, self.now);
        }
    }
}

/// Many web servers answer any path with a page, so what is no key counts as none. A revoked key
/// may have lost its names, and is still news.
fn certificates_of(address: &Address, file: &[u8]) -> Vec<Certificate> {
    let certificates = pepsi_crypto::public_keys(file).into_iter().take(MAX_KEYS);
    let names_address = |it: &Certificate| {
        it.addresses()
            .iter()
            .any(|named| [address.canonical(), address.mailbox()].contains(&named.canonical()))
    };
    certificates.filter(|it| it.is_revoked() || names_address(it)).collect()
}
