//! The options that concern the whole server.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use pepsi_config::{
    ConfigFile, Field, Invalid, OptionDoc, Problems, Reader, Size, StageName, choice, options,
};
use pepsi_mail::{Address, Domain};
use pepsi_privilege::Account;
use pepsi_store::{Clock, DatabaseUrl};

use crate::PublicUrl;

options! {
    /// The section `[pepsi]`.
    #[derive(Debug, Clone)]
    pub struct Site {
        /// This server's name in greetings, `Received` fields and reports.
        pub hostname: Domain,
        /// The domains that this server receives mail for. `pepsi domain add` adds to them.
        pub domains: Vec<Domain>,
        /// Where the Internet sees this host, for `pepsi dns` and `pepsi doctor`.
        pub public_addresses: Vec<IpAddr>,
        /// The folder for the SQLite database, locks and secrets. It is made if it is missing.
        pub data_dir: PathBuf = "/var/lib/pepsi",
        /// The system user to become after a start as root, who then owns `DATA_DIR`.
        pub user: Option<Account>,
        /// System users below this uid get no mail, and Pepsi acts as one only if a stage names it.
        pub min_uid: u32 = "1000",
        /// The PostgreSQL database to keep the queue in. Without it, SQLite in `DATA_DIR`.
        pub database: Option<DatabaseUrl>,
        /// Where links in mail point. Without it, mail offers only actions by reply.
        pub public_url: Option<PublicUrl>,
        /// The name that public pages and notices show. Without it, the first of `DOMAINS`.
        organisation: Option<String>,
        /// Where mail that Pepsi itself writes enters the pipeline.
        pub outbound_stage: StageName = "init",
        /// Who gets the daily summary. Without it, `postmaster` at the first of `DOMAINS`.
        postmaster: Option<Address>,
        /// Whether a URL that a stranger's mail or DNS chose may lead to an address that is not
        /// public, such as one on your own network.
        pub allow_private_targets: bool = "no",
        /// The per-address settings that users may change themselves. A final `*` stands for any ending.
        pub user_settings: Vec<String> = "vacation.*",
        /// How many automatic replies, of all kinds together, one address is sent in an hour.
        pub auto_reply_limit: NonZeroUsize = "20",
        /// What a user puts at the start of a subject to forbid sending it in the clear. If it is
        /// empty, there is no such tag.
        pub secure_tag: Option<String> = "[secure]",
        /// How the log is written: as text, or as a JSON object on each line.
        pub log_format: LogFormat = "text",
        /// The least that is worth a line in the log.
        pub log_level: LogLevel = "info",
        /// How long the log of who changed what keeps an entry.
        pub change_log_retention: Duration = "365d",
        /// For tests: a file that holds a number of seconds to add to the time of day.
        clock_file: Option<PathBuf>,
        pub stored: StoredDomains,
    }
}

/// What the database adds to `DOMAINS`.
#[derive(Debug, Clone, Default)]
pub struct StoredDomains {
    /// 0 if nothing was ever stored.
    pub version: i64,
    pub added: Vec<Domain>,
}

/// It is no option.
impl Field for StoredDomains {
    fn docs(_: &str, _: Option<&'static str>, _: &'static str) -> Vec<OptionDoc> {
        Vec::new()
    }

    fn read(_: &mut Reader<'_>, _: &str, _: Option<&str>) -> Option<Self> {
        Some(Self::default())
    }
}

choice! {
    pub enum LogFormat { Text = "text", Json = "json" }
}

choice! {
    pub enum LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug" }
}

options! {
    /// The section `[pepsi-dispatch]`.
    #[derive(Debug, Clone)]
    pub struct DispatchOptions {
        /// How many rows one process works on at once. The others wait in the database.
        pub max_running: NonZeroUsize = "512",
        /// How many stages a message and its descendants may pass before it is `failed`.
        pub max_hops: u32 = "200",
        /// Waits after a stage could not do its work; the last one repeats.
        pub defer_retry: Vec<Duration> = "5s 30s 2m 10m 30m 1h",
        /// How long such a stage is tried before the row is `failed`.
        pub defer_lifetime: Duration = "5d",
        /// How often to look for rows that are due, and for work that no wake-up announced.
        pub poll_interval: Duration = "1s",
        /// How long a silent node keeps its rows before others take them.
        pub lease: Duration = "30s",
        /// How long a stopping server waits for running stages.
        pub stop_timeout: Duration = "30s",
        /// The memory for stages that need a large body whole.
        pub body_memory: Size = "96MiB",
        /// How long `pepsi trace` remembers a message after it has left the queue.
        pub history_retention: Duration = "30d",
    }
}

impl Site {
    pub const SECTION: &str = "pepsi";

    /// Puts the `stored` domains after the section's own. So the main domain stays, and a host
    /// without `DOMAINS` goes on receiving for none: it only signs for those that are added.
    pub fn with_stored(mut self, stored: &StoredDomains) -> Self {
        let mut stored = stored.clone();
        stored.added.retain(|domain| !self.sending_domains().contains(domain));
        if !self.domains.is_empty() {
            self.domains.extend_from_slice(&stored.added);
        }
        Self { stored, ..self }
    }

    /// Of [`Site::sending_domains`], those that the file names.
    pub fn configured_domains(&self) -> Vec<Domain> {
        let all = self.sending_domains().iter();
        all.filter(|domain| !self.stored.added.contains(domain)).cloned().collect()
    }

    pub fn is_local(&self, domain: &Domain) -> bool {
        self.domains.contains(domain)
    }

    /// The domain of the addresses that Pepsi itself writes from.
    pub fn main_domain(&self) -> &Domain {
        self.domains.first().unwrap_or(&self.hostname)
    }

    /// `DOMAINS`, or the host's own name if there are none.
    pub fn sending_domains(&self) -> &[Domain] {
        if self.domains.is_empty() { std::slice::from_ref(&self.hostname) } else { &self.domains }
    }

    pub fn organisation(&self) -> String {
        self.organisation.clone().unwrap_or_else(|| self.main_domain().to_string())
    }

    pub fn postmaster(&self) -> Address {
        self.postmaster.clone().unwrap_or_else(|| Address::postmaster(self.main_domain()))
    }

    pub fn store_settings(&self, dispatch: &DispatchOptions) -> pepsi_store::Settings {
        pepsi_store::Settings {
            data_dir: self.data_dir.clone(),
            database: self.database.clone(),
            clock: Clock::new(self.clock_file.clone()),
            lease: dispatch.lease,
            body_memory: dispatch.body_memory.0,
        }
    }
}

impl DispatchOptions {
    pub const SECTION: &str = "pepsi-dispatch";

    pub fn from_file(file: &ConfigFile) -> Result<Self, Problems> {
        let section = file.section(Self::SECTION);
        let options: Self = section.read()?;
        let invalid = if options.defer_retry.is_empty() {
            Invalid::new("DEFER_RETRY", "name at least one wait")
        } else if options.poll_interval.is_zero() {
            Invalid::new("POLL_INTERVAL", "it must be longer than 0")
        } else if options.lease < Duration::from_secs(1) {
            Invalid::new("LEASE", "it must be at least 1s")
        } else {
            return Ok(options);
        };
        Err(section.locate(invalid).into())
    }
}
