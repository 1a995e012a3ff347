//! Keeps the listeners' certificates current without a restart: from files, or by ACME.
//!
//! Every process with listeners follows the files and the database. Those whose web listeners can
//! answer a challenge also place the orders. No failure here stops a listener: it keeps the
//! certificate that it has, at worst a self-signed stand-in.

mod config;
mod files;
mod loading;
mod order;
mod status;
pub mod stored;

use std::sync::Arc;

pub(crate) use config::CertificateOptions;
pub use config::Config;
use files::CertificateFile;
use loading::{AcmeCertificates, Loaded};
use order::Orders;
use pepsi_pipeline::job::{Job, RunningJob, Schedule, Work};
use pepsi_pipeline::{Defer, Intake, async_trait};
pub(crate) use status::Expiries;
pub use status::{CertificateSource, CertificateStatus, CertificatesInUse};
use tokio::sync::watch;

use crate::monitoring::Monitor;

/// How often changes are looked for.
const SCHEDULE: Schedule = Schedule::Polls(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Secret(#[from] pepsi_store::secret::Error),
    #[error(transparent)]
    Store(#[from] pepsi_store::Error),
    #[error(transparent)]
    StandIn(#[from] pepsi_net::tls::certificate::Error),
}

/// The service runs until this is dropped.
pub struct Certificates {
    intake: Intake,
    monitor: Monitor,
    runs_web: bool,
    loader: Option<RunningJob>,
    /// It outlives a reload, which must not cut an order short.
    orderer: Option<RunningJob>,
    to_order: watch::Sender<Option<Arc<AcmeCertificates>>>,
}

/// A configuration whose listeners can now complete a handshake.
pub struct Prepared {
    files: Vec<CertificateFile>,
    certificates: Option<Arc<AcmeCertificates>>,
    loaded: Loaded,
}

impl Certificates {
    /// It has nothing to do until [`Certificates::apply`].
    pub fn new(intake: Intake, monitor: Monitor, runs_web: bool) -> Self {
        let to_order = watch::Sender::new(None);
        Self { intake, monitor, runs_web, loader: None, orderer: None, to_order }
    }

    /// The half of a start or reload that can fail. It comes before the listeners take `config`.
    pub async fn prepare(&self, Config { files, acme }: Config) -> Result<Prepared, Error> {
        let mut loaded = Loaded::new();
        let Some(acme) = acme else { return Ok(Prepared { files, certificates: None, loaded }) };
        let certificates = AcmeCertificates::open(acme, self.intake.store()).await?;
        certificates.refresh(&mut loaded).await?;
        let first = &certificates.acme.names[0];
        if !loaded.contains_key(&**first) {
            tracing::warn!("a self-signed certificate stands in until {first} has one");
        }
        if self.runs_web && certificates.acme.challenges.is_empty() {
            tracing::warn!(
                "no web listener here can answer ACME challenges, so another node must order the \
                 certificates"
            );
        }
        Ok(Prepared { files, certificates: Some(certificates.into()), loaded })
    }

    /// Comes once the listeners are open, since the authority will call them.
    pub fn apply(&mut self, prepared: Prepared) {
        let orderable = prepared
            .certificates
            .clone()
            .filter(|certificates| !certificates.acme.challenges.is_empty());
        let needs_orderer = self.runs_web && orderable.is_some() && self.orderer.is_none();
        self.to_order.send_replace(orderable);
        if needs_orderer {
            let orderer = Orderer(self.to_order.subscribe());
            self.orderer = Some(self.spawn("order-certificates", orderer));
        }
        let has_work = prepared.certificates.is_some() || !prepared.files.is_empty();
        self.monitor.health().certificates =
            Expiries::of(&prepared.files, prepared.certificates.clone());
        CertificatesInUse::set(&prepared.files, prepared.certificates.clone());
        let loader = Loader { prepared, monitor: self.monitor.clone() };
        self.loader = has_work.then(|| self.spawn("load-certificates", loader));
    }

    fn spawn(&self, name: &'static str, work: impl Work) -> RunningJob {
        Job::new(name, SCHEDULE, work).spawn(self.intake.clone())
    }
}

struct Loader {
    prepared: Prepared,
    monitor: Monitor,
}

#[async_trait]
impl Work for Loader {
    async fn run(&mut self, _: &Intake) -> Result<(), Defer> {
        let Prepared { files, certificates, loaded } = &mut self.prepared;
        for file in files.iter_mut() {
            file.reload().await;
        }
        self.monitor.health().certificates = Expiries::of(files, certificates.clone());
        CertificatesInUse::set(files, certificates.clone());
        if let Some(certificates) = certificates {
            certificates.refresh(loaded).await?;
        }
        Ok(())
    }
}

struct Orderer(watch::Receiver<Option<Arc<AcmeCertificates>>>);

#[async_trait]
impl Work for Orderer {
    async fn run(&mut self, intake: &Intake) -> Result<(), Defer> {
        let Some(certificates) = self.0.borrow().clone() else { return Ok(()) };
        Ok(Orders { certificates: &certificates, intake }.place_due().await?)
    }
}
