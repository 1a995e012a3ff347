//! The `pepsi` command: the server, and the tools that look after it.

mod commands;
mod invocation;
mod logging;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{Command, Exit};
use pepsi::configuration;
use pepsi_operation::output;

/// Messages are made on one thread and freed on another, which the C library's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A mail server whose messages move through a pipeline of small stages.
#[derive(Parser)]
#[command(name = "pepsi", version)]
struct GlobalArguments {
    /// The configuration file [default: /etc/pepsi/pepsi.conf]
    #[arg(short, long, value_name = "FILE", global = true, env = "PEPSI_CONFIG")]
    config: Option<PathBuf>,
}

/// The whole command line: the commands of this crate, then those of the subjects.
fn syntax() -> clap::Command {
    let command = Command::augment_subcommands(GlobalArguments::command());
    let subjects = pepsi::registry().all::<pepsi_operation::Command>();
    let command = command.subcommands(subjects.iter().map(|it| it.syntax()));
    command.subcommand_required(true).arg_required_else_help(true)
}

async fn run(matches: &ArgMatches) -> anyhow::Result<()> {
    let GlobalArguments { config } = GlobalArguments::from_arg_matches(matches)?;
    for command in pepsi::registry().all::<pepsi_operation::Command>() {
        if let Some(matches) = matches.subcommand_matches(command.name) {
            let path = config.as_deref().unwrap_or(configuration::DEFAULT_PATH.as_ref());
            if let (Some(service), None) = (command.service, matches.subcommand()) {
                return commands::serve::run(path, &[service]).await;
            }
            return command.run(matches, &configuration::installation(path)).await;
        }
    }
    Command::from_arg_matches(matches)?.run(config).await
}

fn main() -> ExitCode {
    if let Some(exit) = pepsi_privilege::take_over(pepsi_maildir::run_job) {
        return exit;
    }
    let syntax = syntax();
    let is_subcommand = |name: &str| syntax.find_subcommand(name).is_some();
    let words = invocation::normalize(std::env::args_os().collect(), is_subcommand);
    let matches = syntax.get_matches_from(words);
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(&matches));
        // Dropping the tasks kills their workers. Whatever still blocks a thread has been given up.
        runtime.shutdown_timeout(std::time::Duration::from_millis(250));
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // These begin with file and line, where editors look for them.
            let prefix = if error.is::<pepsi_config::Problems>() { "" } else { "pepsi: " };
            eprintln!("{prefix}{error:#}");
            error.downcast_ref().map_or(ExitCode::FAILURE, |exit: &Exit| (exit.code as u8).into())
        }
    }
}
