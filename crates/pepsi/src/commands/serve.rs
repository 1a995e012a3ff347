//! Starts the services, reloads them on SIGHUP, and stops them on SIGTERM or SIGINT.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pepsi_pipeline::{Dispatcher, Intake, Isolation, Pipeline, SharedPipeline};
use pepsi_services::ingress::Ingress;
use pepsi_store::{QueueId, Store};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::configuration::{self, Configuration};
use crate::logging;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Ingress,
    Dispatch,
}

impl Service {
    pub const ALL: &[Self] = &[Self::Ingress, Self::Dispatch];
}

pub async fn run(path: &Path, services: &[Service]) -> Result<()> {
    Server::start(path, services).await?.run().await;
    Ok(())
}

pub struct Server {
    path: PathBuf,
    store: Store,
    pipeline: SharedPipeline,
    dispatcher: Option<Dispatcher>,
    ingress: Option<Ingress>,
    signals: Signals,
}

struct Signals {
    hang_up: Signal,
    interrupt: Signal,
    terminate: Signal,
}

impl Server {
    pub async fn start(path: &Path, services: &[Service]) -> Result<Self> {
        logging::start();
        let signals = Signals {
            hang_up: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        };
        raise_file_limit();
        let Configuration { pipeline, ingress } = Configuration::read(path)?;
        log_warnings(&pipeline);
        let store = Store::open(pipeline.site.store_settings(&pipeline.options)).await?;
        let pipeline = SharedPipeline::new(pipeline);
        let path = std::path::absolute(path)?;
        let mut server = Self { path, store, pipeline, dispatcher: None, ingress: None, signals };

        let mut intake = Intake::new(server.store.clone(), server.pipeline.clone());
        if services.contains(&Service::Dispatch) {
            let (store, pipeline) = (server.store.clone(), server.pipeline.clone());
            let dispatcher = Dispatcher::start(store, pipeline, server.isolation()?).await?;
            intake = server.dispatcher.insert(dispatcher).intake();
        }
        if services.contains(&Service::Ingress) {
            match Ingress::start(ingress, intake).await {
                Ok(ingress) => server.ingress = Some(ingress),
                Err(error) => {
                    server.stop().await;
                    return Err(error.into());
                }
            }
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "pepsi is ready");
        Ok(server)
    }

    pub async fn run(mut self) {
        loop {
            tokio::select! {
                _ = self.signals.hang_up.recv() => match self.reload().await {
                    Ok(()) => tracing::info!("the configuration is reloaded"),
                    Err(error) => {
                        format!("{error:#}").lines().for_each(|line| tracing::error!("{line}"));
                        tracing::error!("the old configuration stays in force");
                    }
                },
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.terminate.recv() => break,
            }
        }
        tracing::info!("stopping");
        self.stop().await;
        tracing::info!("stopped");
    }

    async fn reload(&mut self) -> Result<()> {
        let Configuration { pipeline, ingress } = Configuration::read(&self.path)?;
        if pipeline.site.store_settings(&pipeline.options) != *self.store.settings() {
            bail!("DATA_DIR, DATABASE, CLOCK_FILE, LEASE and BODY_MEMORY change only at a restart");
        }
        if let Some(running) = &mut self.ingress {
            running.reload(ingress).await?;
        }
        log_warnings(&pipeline);
        self.pipeline.replace(pipeline);
        Ok(())
    }

    /// Ingress first, so that what it still accepts can still be delivered.
    async fn stop(self) {
        if let Some(ingress) = self.ingress {
            ingress.stop().await;
        }
        if let Some(dispatcher) = self.dispatcher {
            dispatcher.stop().await;
        }
    }

    fn isolation(&self) -> Result<Isolation> {
        let arguments = vec!["-c".into(), self.path.clone().into(), "run-isolated".into()];
        Ok(Isolation { program: std::env::current_exe()?, arguments })
    }
}

/// The child's side of [`Isolation`].
pub async fn run_isolated(path: &Path, id: QueueId) -> Result<()> {
    logging::start();
    // A reload that is sent to every `pepsi` process must not look like a crash.
    let _ignored = signal(SignalKind::hangup())?;
    let run = async {
        let (pipeline, store) = configuration::open_pipeline(path).await?;
        Ok(pepsi_pipeline::run_isolated(store, pipeline, id).await?)
    };
    let mut lifeline = tokio::io::stdin();
    tokio::select! {
        result = run => result,
        _ = lifeline.read_u8() => bail!("the dispatcher that claimed row {id} is gone"),
    }
}

fn log_warnings(pipeline: &Pipeline) {
    pipeline.warnings.to_string().lines().for_each(|line| tracing::warn!("{line}"));
}

/// Each connection is a file, and the usual soft limit is only 1,024.
fn raise_file_limit() {
    let limit = getrlimit(Resource::RLIMIT_NOFILE);
    if let Err(error) = limit.and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard)) {
        tracing::warn!("the limit on open files stays as it is: {error}");
    }
}
