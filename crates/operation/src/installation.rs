//! What a command works on: a configuration file, and the database that it names.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use pepsi_config::{ConfigFile, Problems};
use pepsi_directory::domain;
use pepsi_pipeline::{DispatchOptions, Intake, Pipeline, Registry, SharedPipeline, Site};
use pepsi_store::{Store, normal_form};

use crate::{Call, Input, Needs, Operation, data_dir, operator, privileges};

pub struct Installation {
    pub config: PathBuf,
    pub registry: &'static Registry,
}

impl Installation {
    /// Opens what `request` needs, and carries it out with an operator's rights.
    pub async fn run<O: Operation>(&self, request: O) -> Result<O::Response> {
        Ok(request.perform(&self.call(O::ROUTE.needs).await?).await?)
    }

    /// For a command that makes several requests.
    pub async fn call(&self, needs: Needs) -> Result<Call> {
        let without_stages = async |site: Site, store: Store| -> Result<_> {
            Ok((Arc::new(site.with_stored(&domain::stored(&store).await?)), store, None))
        };
        let with_stages = |(pipeline, store): (Pipeline, Store)| {
            let site = pipeline.site.clone();
            (site, store.clone(), Some(Intake::new(store, SharedPipeline::new(pipeline))))
        };
        let (site, store, intake) = match needs {
            Needs::Store => without_stages(self.read_site()?, self.open_store().await?).await?,
            Needs::NewStore => {
                without_stages(self.read_site()?, self.open_or_make_store().await?).await?
            }
            Needs::StoreAndFile => {
                without_stages(self.read_site()?, self.open_store_before_reading().await?).await?
            }
            Needs::NewStoreAndFile => {
                let store = self.make_store_after(privileges::set_root_aside).await?;
                without_stages(self.read_site()?, store).await?
            }
            Needs::Pipeline => with_stages(self.open_pipeline().await?),
            Needs::PipelineAndNewStore => with_stages(self.open_pipeline_and_make_store().await?),
        };
        let input = Input::default();
        Ok(Call {
            who: operator(),
            store,
            site,
            registry: self.registry,
            input,
            remote: None,
            intake,
            token: None,
            session: None,
            managed: Default::default(),
            object: Default::default(),
        })
    }

    pub fn read(&self) -> Result<ConfigFile, Problems> {
        ConfigFile::read(&self.config)
    }

    /// The pipeline and its database, for a command that needs no listener or certificate.
    pub async fn open_pipeline(&self) -> Result<(Pipeline, Store)> {
        let pipeline = Pipeline::read(&self.read()?, self.registry)?;
        drop_root(&pipeline)?;
        let store = Store::open_existing(pipeline.site.store_settings(&pipeline.options)).await?;
        Ok((with_stored_domains(pipeline, &store).await?, store))
    }

    /// The same for a process that the server has started.
    pub async fn open_pipeline_as_child(&self) -> Result<(Pipeline, Store)> {
        let pipeline = Pipeline::read(&self.read()?, self.registry)?;
        drop_root(&pipeline)?;
        let store = Store::open_as_child(pipeline.site.store_settings(&pipeline.options)).await?;
        Ok((with_stored_domains(pipeline, &store).await?, store))
    }

    /// The same for a command that can say something without the database.
    pub async fn open_pipeline_if_stored(&self) -> Result<(Pipeline, Option<Store>)> {
        let pipeline = Pipeline::read(&self.read()?, self.registry)?;
        drop_root(&pipeline)?;
        let settings = pipeline.site.store_settings(&pipeline.options);
        if settings.absence().is_ok_and(|absence| absence.is_some()) {
            return Ok((pipeline, None));
        }
        match Store::open_existing(settings).await {
            Ok(store) => Ok((with_stored_domains(pipeline, &store).await?, Some(store))),
            Err(error) => {
                eprintln!("warning: the domains and keys in the database are left out: {error}");
                Ok((pipeline, None))
            }
        }
    }

    /// The same for a command that gives out an address, as one may before the first start.
    pub async fn open_pipeline_and_make_store(&self) -> Result<(Pipeline, Store)> {
        let pipeline = Pipeline::read(&self.read()?, self.registry)?;
        let store = self.make_store_after(|_| drop_root(&pipeline)).await?;
        Ok((with_stored_domains(pipeline, &store).await?, store))
    }

    /// The database alone, so that the queue can be seen while a stage's section is faulty. It must
    /// exist, so that a mistyped `DATA_DIR` is an error.
    pub async fn open_store(&self) -> Result<Store> {
        let (site, settings) = store_settings(&self.read()?)?;
        privileges::drop_all(&site)?;
        Ok(Store::open_existing(settings).await?)
    }

    /// The same for a command that then reads a file with [`privileges::as_caller`].
    async fn open_store_before_reading(&self) -> Result<Store> {
        let (site, settings) = store_settings(&self.read()?)?;
        privileges::set_root_aside(&site)?;
        Ok(Store::open_existing(settings).await?)
    }

    /// The same for a command that adds something, as one may before the first start.
    pub async fn open_or_make_store(&self) -> Result<Store> {
        self.make_store_after(privileges::drop_all).await
    }

    async fn make_store_after(&self, drop_root: impl Fn(&Site) -> io::Result<()>) -> Result<Store> {
        let (site, settings) = store_settings(&self.read()?)?;
        data_dir::check_for_command(&self.config, &settings)?;
        privileges::make_data_dir(&site)?;
        drop_root(&site)?;
        let is_new = settings.absence()?.is_some();
        let store = self.migrated_store(settings).await?;
        if is_new {
            eprintln!("pepsi: made a new database in {}", site.data_dir.display());
        }
        Ok(store)
    }

    /// Makes the database, or brings it up to date.
    pub async fn migrated_store(&self, settings: pepsi_store::Settings) -> Result<Store> {
        let store = Store::open(settings).await?;
        data_dir::note_owner(&self.config, store.settings());
        normal_form::migrate(&store).await?;
        Ok(store)
    }

    /// Without the domains in the database, which [`Call::site`] has.
    pub fn read_site(&self) -> Result<Site, Problems> {
        self.read()?.section(Site::SECTION).read()
    }
}

/// The helper stays, and reads the files of root's when the pipeline is read again.
fn drop_root(Pipeline { file, site, .. }: &Pipeline) -> io::Result<()> {
    privileges::drop_keeping_helper(site, &privileges::policy(file, site))
}

async fn with_stored_domains(pipeline: Pipeline, store: &Store) -> Result<Pipeline> {
    let stored = domain::stored(store).await?;
    if stored.added.is_empty() {
        return Ok(pipeline);
    }
    Ok(Pipeline::read_with(&pipeline.file, &stored, pipeline.registry)?)
}

/// Where the database is, from the two sections that say so.
pub fn store_settings(file: &ConfigFile) -> Result<(Site, pepsi_store::Settings), Problems> {
    let site: Site = file.section(Site::SECTION).read()?;
    let settings = site.store_settings(&DispatchOptions::from_file(file)?);
    Ok((site, settings))
}
