//! Running other programs, such as the peers that `scripts/test` puts on the `PATH`.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};

use super::TestResult;

pub fn program(name: &str) -> TestResult<Command> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .map(Command::new)
        .with_context(|| format!("{name} is missing: run scripts/test"))
}

/// The first of `places` below `usr` that has `entry`, among the unpacked packages or the system's.
pub fn package_folder(places: &[&str], entry: &str) -> TestResult<PathBuf> {
    let roots = [env::var("PEPSI_TOOLS_ROOT").unwrap_or_default(), String::new()];
    (roots.iter())
        .flat_map(|root| places.iter().map(move |at| PathBuf::from(format!("{root}/usr/{at}"))))
        .find(|folder| folder.join(entry).exists())
        .with_context(|| format!("{} is missing: run scripts/test", places.join(" or ")))
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> TestResult<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// A process that is killed when the test ends.
pub struct Process(Child);

impl Process {
    /// Starts it, and gives what it prints up to a line that contains `ready`.
    pub fn start(command: &mut Command, ready: &str) -> TestResult<(Self, String)> {
        let (reader, writer) = std::io::pipe()?;
        let process = Self(command.stdout(writer.try_clone()?).stderr(writer).spawn()?);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut reader, mut text) = (BufReader::new(reader), String::new());
        while !text.contains(ready) {
            ensure!(reader.read_line(&mut text)? > 0, "it ended with: {text}");
        }
        std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        Ok((process, text))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
