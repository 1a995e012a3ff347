//! The services of one process, and the order in which they start, reload and stop.

use anyhow::Result;
use pepsi_pipeline::job::{Jobs, Service};
use pepsi_pipeline::{Dispatcher, Intake, Isolation, SharedPipeline};
use pepsi_server::certificates::{self, Certificates, Prepared};
use pepsi_server::ingress::Ingress;
use pepsi_server::monitoring::Monitor;
use pepsi_server::web::Web;
use pepsi_store::Store;

use crate::configuration::ServiceConfigs;

#[derive(Default)]
pub struct Services {
    certificates: Option<Certificates>,
    dispatcher: Option<Dispatcher>,
    ingress: Option<Ingress>,
    jobs: Option<Jobs>,
    monitor: Monitor,
    web: Option<Web>,
}

impl Services {
    /// After an error, what has started so far is still running.
    pub async fn start(
        &mut self,
        wanted: &[Service],
        configs: ServiceConfigs,
        store: Store,
        pipeline: SharedPipeline,
        isolation: Isolation,
    ) -> Result<()> {
        let mut intake = Intake::new(store.clone(), pipeline.clone());
        if wanted.contains(&Service::Dispatch) {
            let dispatcher = Dispatcher::start(store, pipeline, isolation).await?;
            intake = self.dispatcher.insert(dispatcher).intake();
        }
        let runs_web = wanted.contains(&Service::Web);
        if runs_web || wanted.contains(&Service::Ingress) {
            self.certificates =
                Some(Certificates::new(intake.clone(), self.monitor.clone(), runs_web));
        }
        let prepared = self.prepare_certificates(configs.certificates).await?;
        let has_console = runs_web && configs.web.has_console();
        if wanted.contains(&Service::Ingress) {
            self.ingress =
                Some(Ingress::start(configs.ingress, intake.clone(), self.monitor.clone()).await?);
        }
        if runs_web {
            self.web = Some(Web::start(configs.web, intake.clone(), self.monitor.clone()).await?);
        }
        self.apply_certificates(prepared);
        self.jobs = Some(Jobs::start(wanted, has_console, intake));
        Ok(())
    }

    /// What can fail comes first, so that an error leaves the old configuration in force.
    pub async fn reload(&mut self, mut configs: ServiceConfigs) -> Result<()> {
        let prepared = self.prepare_certificates(configs.certificates).await?;
        if let Some(web) = &self.web {
            web.bind_new(&mut configs.web)?;
        }
        if let Some(ingress) = &mut self.ingress {
            ingress.reload(configs.ingress).await?;
        }
        if let Some(web) = &mut self.web {
            if let Some(jobs) = &self.jobs {
                jobs.set_has_console(configs.web.has_console());
            }
            web.reload(configs.web).await;
        }
        self.apply_certificates(prepared);
        Ok(())
    }

    async fn prepare_certificates(&self, config: certificates::Config) -> Result<Option<Prepared>> {
        let Some(certificates) = &self.certificates else { return Ok(None) };
        Ok(Some(certificates.prepare(config).await?))
    }

    fn apply_certificates(&mut self, prepared: Option<Prepared>) {
        if let Some((certificates, prepared)) = self.certificates.as_mut().zip(prepared) {
            certificates.apply(prepared);
        }
    }

    /// The dispatcher last, so that what the others still queue can still be delivered.
    pub async fn stop(mut self) {
        self.monitor.announce_stop();
        drop(self.certificates);
        if let Some(jobs) = &mut self.jobs {
            jobs.stop();
        }
        if let Some(ingress) = self.ingress {
            ingress.stop().await;
        }
        // Until now, `/readyz` has said why no mail is taken.
        if let Some(web) = self.web {
            web.stop().await;
        }
        if let Some(dispatcher) = self.dispatcher {
            dispatcher.stop().await;
        }
        if let Some(jobs) = self.jobs {
            jobs.finish().await;
        }
    }
}
