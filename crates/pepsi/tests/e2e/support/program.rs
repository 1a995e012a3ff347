//! Running other programs, such as the peers that `scripts/test` puts on the `PATH`.

use std::env;
use std::process::Command;

use anyhow::{Context, ensure};

use super::TestResult;

pub fn program(name: &str) -> TestResult<Command> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .map(Command::new)
        .with_context(|| format!("{name} is missing: run scripts/test"))
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> TestResult<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}
