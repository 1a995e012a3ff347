//! The subcommands, one module each.

mod backup;
mod certificates;
mod checkpassword;
mod config;
mod explain;
mod graph;
mod init;
mod local;
mod manuals;
mod reference;
mod secret;
mod sendmail;
pub mod serve;
mod services;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Subcommand;
use pepsi::doctor;
use pepsi_pipeline::job::Service;
use pepsi_store::QueueId;
pub use sendmail::Exit;

use crate::configuration::DEFAULT_PATH;

#[derive(Subcommand)]
pub enum Command {
    /// Write a configuration from a profile, make its keys, and print its DNS records
    Init(Box<init::Arguments>),
    /// Check the DNS, certificates, files, database and peers, and say what to mend
    Doctor(doctor::Arguments),
    /// Run every service in the foreground; SIGHUP reloads, SIGTERM stops
    Serve {
        /// Try Pepsi out: keep everything in FOLDER, and send nothing off this machine
        #[arg(long, value_name = "FOLDER", num_args = 0..=1, default_missing_value = "local")]
        local: Option<PathBuf>,
    },
    /// Only accept mail into the queue
    Ingress,
    /// Only run the queue through the pipeline
    Dispatch,
    /// Only look for correspondents' keys
    Keydisc,
    /// Only serve the public web pages and the console
    Web,
    /// Save the database, the secrets, the configuration and its files, while the server runs
    Backup {
        /// A tar file that does not exist yet, or - for standard output
        file: PathBuf,
    },
    /// Put a backup into an empty database, and its files in their places
    Restore {
        /// The backup, or - for standard input
        file: PathBuf,
    },
    /// Move the database from SQLite to PostgreSQL, while the server is stopped
    Migrate {
        /// An empty database, as in DATABASE
        #[arg(long, value_name = "URL", env = "PEPSI_MIGRATE_TO", hide_env_values = true)]
        to: String,
    },
    /// List the listeners' certificates, or renew one now
    #[command(subcommand)]
    Certificates(certificates::Command),
    /// Check the configuration, draw its pipeline, or print its reference
    #[command(subcommand)]
    Config(config::Command),
    /// Show what would happen to a message, without sending or storing anything
    Explain(explain::Arguments),
    /// List and rotate the secrets behind SRS addresses and stored private keys
    #[command(subcommand)]
    Secret(secret::Command),
    /// Send the message on standard input, with the flags of the traditional command
    Sendmail {
        #[arg(value_name = "FLAG_OR_RECIPIENT")]
        arguments: Vec<OsString>,
    },
    /// List the queue in the traditional layout
    Mailq,
    /// Check the alias files
    Newaliases,
    /// Check a login for Dovecot, whose passdb checkpassword runs this
    Checkpassword {
        /// What to run if the password is right, with its arguments
        #[arg(required = true)]
        program: Vec<OsString>,
    },
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Manuals {
        /// Gets the folders man1, man5 and man7, as /usr/local/share/man has them
        folder: PathBuf,
    },
    /// Run one row for the dispatcher that started this process
    #[command(hide = true)]
    RunIsolated { id: QueueId },
}

impl Command {
    pub async fn run(self, config: Option<PathBuf>) -> Result<()> {
        let path = config.as_deref().unwrap_or(DEFAULT_PATH.as_ref());
        match self {
            Self::Init(arguments) => init::run(*arguments, path).await,
            Self::Doctor(arguments) => arguments.run(path).await,
            Self::Serve { local: Some(folder) } => {
                ensure!(
                    config.is_none(),
                    "--local has its own configuration, so give neither -c nor PEPSI_CONFIG"
                );
                local::serve(&folder).await
            }
            Self::Serve { local: None } => serve::run(path, Service::ALL).await,
            Self::Ingress => serve::run(path, &[Service::Ingress]).await,
            Self::Dispatch => serve::run(path, &[Service::Dispatch]).await,
            Self::Keydisc => serve::run(path, &[Service::Keydisc]).await,
            Self::Web => serve::run(path, &[Service::Web]).await,
            Self::Backup { file } => backup::run(path, &file).await,
            Self::Restore { file } => backup::restore::run(path, &file).await,
            Self::Migrate { to } => backup::migrate::run(path, &to).await,
            Self::Certificates(command) => command.run(path).await,
            Self::Config(command) => command.run(path).await,
            Self::Explain(arguments) => arguments.run(path).await,
            Self::Secret(command) => command.run(path).await,
            Self::Sendmail { arguments } => Ok(sendmail::run(path, arguments).await?),
            Self::Mailq => Ok(sendmail::run(path, vec!["-bp".into()]).await?),
            Self::Newaliases => Ok(sendmail::run(path, vec!["-bi".into()]).await?),
            Self::Checkpassword { program } => checkpassword::run(path, &program).await,
            Self::Completions { shell } => manuals::print_completions(shell),
            Self::Manuals { folder } => manuals::write(&folder),
            Self::RunIsolated { id } => serve::run_isolated(path, id).await,
        }
    }
}
