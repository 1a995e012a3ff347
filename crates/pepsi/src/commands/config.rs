//! `pepsi config`.

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

use crate::configuration::Configuration;
use crate::say;

#[derive(Subcommand)]
pub enum Command {
    /// Check the file and the pipeline's graph, and name each fault with its line
    Check,
    /// Print every section, stage and option, as Markdown
    Reference,
}

impl Command {
    pub fn run(self, path: &Path) -> Result<()> {
        match self {
            Self::Check => {
                let pipeline = Configuration::read(path)?.pipeline;
                let stages = pipeline.stages().count();
                pipeline.warnings.or(())?;
                say!(
                    "{}: ok, {stages} stage{}",
                    path.display(),
                    if stages == 1 { "" } else { "s" }
                )?;
            }
            Self::Reference => say!("{}", super::reference::markdown().trim_end())?,
        }
        Ok(())
    }
}
