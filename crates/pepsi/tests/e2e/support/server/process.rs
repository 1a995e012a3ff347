//! Starting and stopping `pepsi serve`, and reading its log.

use std::fs::{self, File};
use std::process::{Child, ExitStatus, Stdio};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::TestServer;
use crate::support::{TestResult, wait_for, wait_until};

const LOG: &str = "pepsi.log";

/// How much of the log a failed test shows.
const LOG_LINES_SHOWN: usize = 100;

impl TestServer {
    /// Returns once the server listens. If it exits instead, the error holds its log.
    pub fn start(&mut self) -> TestResult {
        ensure!(self.process.is_none(), "the server is already running");
        self.log_mark = self.log().len();
        let log = File::options().create(true).append(true).open(self.path(LOG))?;
        let mut serve = self.command(&["serve"]);
        serve.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.process = Some(serve.spawn()?);
        wait_until("the server to start", || {
            if let Some(status) = self.child()?.try_wait()? {
                self.process = None;
                bail!("the server ended with {status}:\n{}", self.recent_log());
            }
            Ok(self.recent_log().contains("pepsi is ready"))
        })
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) -> TestResult {
        self.signal(Signal::SIGTERM)?;
        let status = self.wait_for_exit()?;
        ensure!(status.success(), "the server ended with {status}");
        Ok(())
    }

    pub fn restart(&mut self) -> TestResult {
        self.stop()?;
        self.start()
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) -> TestResult {
        self.signal(Signal::SIGKILL)?;
        self.wait_for_exit().map(drop)
    }

    pub fn kill_and_restart(&mut self) -> TestResult {
        self.kill()?;
        self.start()
    }

    /// Sends SIGHUP. Learn the result with [`Self::wait_for_log`].
    pub fn reload(&mut self) -> TestResult {
        self.log_mark = self.log().len();
        self.signal(Signal::SIGHUP)
    }

    pub fn signal(&self, signal: Signal) -> TestResult {
        Ok(kill(Pid::from_raw(self.pid()?.try_into()?), signal)?)
    }

    pub fn wait_for_exit(&mut self) -> TestResult<ExitStatus> {
        let status = wait_for("the server to exit", || Ok(self.child()?.try_wait()?))?;
        self.process = None;
        Ok(status)
    }

    pub fn pid(&self) -> TestResult<u32> {
        self.process.as_ref().map(Child::id).context("the server is not running")
    }

    /// Everything logged so far, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path(LOG)).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`, logged since the last start or reload.
    pub fn wait_for_log(&self, text: &str) -> TestResult<String> {
        wait_for(&format!("{text:?} in the log"), || {
            Ok(self.recent_log().lines().find(|line| line.contains(text)).map(str::to_owned))
        })
    }

    fn recent_log(&self) -> String {
        self.log().get(self.log_mark..).unwrap_or_default().to_owned()
    }

    fn child(&mut self) -> TestResult<&mut Child> {
        self.process.as_mut().context("the server is not running")
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if self.process.is_some()
            && let Err(error) = self.kill()
        {
            eprintln!("{error:#}");
        }
        // The test runner shows this only if the test fails.
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        eprintln!("--- pepsi.conf\n{}--- the end of the log\n{tail}", self.config);
    }
}
