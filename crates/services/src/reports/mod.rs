//! The service that sends daily reports to other domains.
//!
//! `daily` decides when, and on which node; `report` delivers. A [`Kind`] of report, such as `tls`,
//! only says which domains it has something for, and writes the report.

mod daily;
mod dmarc;
mod report;
pub mod tls;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::{ConfigFile, OptionDoc, Options as _, Problems, options};
use pepsi_features::day::Day;
use pepsi_mail::{Address, Domain};
use pepsi_pipeline::{Defer, Intake, Pipeline, Site};
use pepsi_store::{Store, later};
use report::Report;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub const SECTIONS: &[&str] = &["pepsi-tlsrpt"];

const ROUND: Duration = Duration::from_secs(30);

options! {
    /// The section `[pepsi-tlsrpt]`.
    #[derive(Debug, Clone)]
    pub struct Config {
        /// Whether to send TLS reports to the domains that ask for them. Sessions are counted
        /// either way.
        send: bool = "yes",
        /// Whom reports name as their author. Without it, the domain of `CONTACT`.
        organization: Option<String>,
        /// The contact that reports give, and the sender of those that go by mail. Without it,
        /// `postmaster` at the first of `DOMAINS`.
        contact: Option<Address>,
        /// A day's reports leave at random times within this period, which begins at 00:30 UTC.
        spread: Duration = "4h",
        /// Waits after a report could not be handed over. After the last one's attempt, it is given up.
        retry: Vec<Duration> = "5m 30m 2h 6h 12h",
    }
}

impl Config {
    pub fn read(file: &ConfigFile) -> Result<Self, Problems> {
        file.section(SECTIONS[0]).read()
    }

    pub fn sections() -> Vec<(&'static str, Vec<OptionDoc>)> {
        vec![(SECTIONS[0], Self::docs())]
    }

    pub fn author(&self, site: &Site) -> Author {
        let contact = self.contact.clone();
        let contact = contact.unwrap_or_else(|| Address::postmaster(site.main_domain()));
        let organization = self.organization.clone();
        Author {
            organization: organization.unwrap_or_else(|| contact.domain().to_string()),
            contact: contact.to_ascii().unwrap_or(contact),
        }
    }
}

/// Who reports come from.
pub struct Author {
    organization: String,
    contact: Address,
}

/// A subject that is reported on once per day and domain.
trait Kind: Sync {
    /// Names it in the database and the log.
    const NAME: &str;

    /// The domains that there is something to tell about `day`.
    fn domains(
        &self,
        store: &Store,
        day: Day,
    ) -> impl Future<Output = pepsi_store::Result<Vec<Domain>>> + Send;

    /// `None` if the domain does not ask for reports.
    fn report(
        &self,
        round: &Round<'_>,
        day: Day,
        domain: &Domain,
    ) -> impl Future<Output = Result<Option<Report>, Defer>> + Send;
}

/// One look for due reports, under one reading of the configuration.
struct Round<'a> {
    intake: &'a Intake,
    pipeline: Arc<Pipeline>,
    config: Config,
    author: Author,
}

/// The running service.
pub struct Reporter {
    config: watch::Sender<Config>,
    task: JoinHandle<()>,
}

impl Reporter {
    pub fn start(config: Config, intake: Intake) -> Self {
        let (config, current) = watch::channel(config);
        Self { config, task: tokio::spawn(run(intake, current)) }
    }

    /// Applies from the next round on.
    pub fn reload(&self, config: Config) {
        self.config.send_replace(config);
    }

    /// A report that is under way comes due again, as after a crash.
    pub async fn stop(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

async fn run(intake: Intake, config: watch::Receiver<Config>) {
    let mut last_round: Option<Timestamp> = None;
    loop {
        let (pipeline, now) = (intake.pipeline(), intake.store().now());
        let pause = pipeline.options.poll_interval;
        if last_round.is_none_or(|last| !(last..later(last, ROUND)).contains(&now)) {
            last_round = Some(now);
            let config = config.borrow().clone();
            let author = config.author(&pipeline.site);
            let round = Round { intake: &intake, pipeline, config, author };
            if round.config.send {
                round.work_on(&tls::Tls).await;
            }
            // There is something to send only where ingress has been told to count.
            round.work_on(&dmarc::Dmarc).await;
        }
        tokio::time::sleep(pause).await;
    }
}
