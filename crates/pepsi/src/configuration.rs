//! Reads the whole of `pepsi.conf`, each section by the crate that owns it.

use std::path::Path;

use anyhow::ensure;
use pepsi_config::{ConfigFile, OptionDoc, Problems};
use pepsi_directory::domain::{self, mta_sts};
use pepsi_directory::settings::Catalogue;
use pepsi_operation::{Installation, privileges};
use pepsi_pipeline::job::Service;
use pepsi_pipeline::{Pipeline, Site, StoredDomains};
use pepsi_privilege::Policy;
use pepsi_server::{certificates, ingress, web};
use pepsi_store::Store;

pub const DEFAULT_PATH: &str = "/etc/pepsi/pepsi.conf";

pub struct Configuration {
    pub pipeline: Pipeline,
    pub policy: Policy,
    pub services: ServiceConfigs,
}

pub struct ServiceConfigs {
    pub certificates: certificates::Config,
    pub ingress: ingress::Config,
    pub web: web::Config,
}

impl Configuration {
    /// Without the domains in the database, since only the file says where that is.
    pub fn read(path: &Path) -> Result<Self, Problems> {
        Self::of(&ConfigFile::read(path)?, &StoredDomains::default())
    }

    /// Reads the files again, so a process that was root must have kept its helper.
    pub async fn with_domains_of(self, store: &Store) -> anyhow::Result<Self> {
        let stored = domain::stored(store).await?;
        if stored.added.is_empty() {
            return Ok(self);
        }
        Ok(Self::of(&self.pipeline.file, &stored)?)
    }

    pub fn of(file: &ConfigFile, stored: &StoredDomains) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let sections = Vec::from_iter(Self::docs().into_iter().map(|(section, _)| section));
        problems.absorb(file.check_sections(&sections));
        let pipeline = problems.absorb(Pipeline::read_with(file, stored, crate::registry()));
        // The pipeline has reported any fault in `[pepsi]`.
        let Ok(site) = file.section(Site::SECTION).read::<Site>() else { return Err(problems) };
        let site = site.with_stored(stored);
        let mut certificates = problems.absorb(certificates::Config::read(file, &site));
        let web = certificates.as_mut().map(|it| web::Config::read(file, &site, it));
        let web = web.and_then(|web| problems.absorb(web));
        if let Err(invalid) = Catalogue::of(&crate::registry().programs()).check(&site) {
            problems.push(file.section(Site::SECTION).locate(invalid));
        }
        let Some(mut certificates) = certificates else { return Err(problems) };
        let ingress = problems.absorb(ingress::Config::read(file, &site, &mut certificates));
        let (Some(pipeline), Some(ingress), Some(web)) = (pipeline, ingress, web) else {
            return Err(problems);
        };
        let mut services = ServiceConfigs { certificates, ingress, web };
        services.web.ask_for_certificates(&pipeline, &mut services.certificates);
        problems.or(Self { policy: privileges::policy(file, &pipeline.site), pipeline, services })
    }

    /// Every section with its options.
    pub fn docs() -> Vec<(&'static str, Vec<OptionDoc>)> {
        let mut docs = [
            Pipeline::docs(crate::registry()),
            certificates::Config::docs(),
            mta_sts::Policy::docs(),
            ingress::Config::docs(),
            web::Config::docs(),
        ]
        .concat();
        docs.sort_by_key(|(section, _)| *section);
        docs
    }
}

impl ServiceConfigs {
    /// Takes the TCP ports while this process may still be root.
    pub fn bind_ports(&mut self, wanted: &[Service]) -> anyhow::Result<()> {
        if wanted.contains(&Service::Ingress) {
            self.ingress.bind_ports()?;
        }
        if wanted.contains(&Service::Web) {
            let has_work = self.web.has_listeners() || wanted.len() > 1;
            ensure!(
                has_work,
                "there is no [pepsi-web-listener-NAME] section, and no [pepsi-console-listener-NAME]"
            );
            self.web.bind_ports()?;
        }
        Ok(())
    }

    pub fn keep_ports_of(&mut self, earlier: Self) {
        self.ingress.keep_ports_of(earlier.ingress);
        self.web.keep_ports_of(earlier.web);
    }
}

pub fn installation(path: &Path) -> Installation {
    Installation { config: path.into(), registry: crate::registry() }
}

/// Whether a password stands in the file itself.
pub fn holds_secrets(file: &ConfigFile) -> bool {
    let has_password = |url: &str| {
        let login = url.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
        login.is_some_and(|(login, _)| login.contains(':')) || url.contains("password=")
    };
    file.section(Site::SECTION).get("DATABASE").is_some_and(has_password)
        || file.sections("").any(|(_, section)| section.get("RELAY_HEADER_VALUE").is_some())
}
