//! Waiting for a condition, in place of sleeping.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::TestResult;

/// Long enough for a busy machine; only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `condition` holds. `what` completes "gave up waiting for".
pub fn wait_until(what: &str, mut condition: impl FnMut() -> TestResult<bool>) -> TestResult {
    wait_for(what, || Ok(condition()?.then_some(())))
}

/// Polls until `probe` finds something, and returns it.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> TestResult<Option<T>>) -> TestResult<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Some probes start a process, so a long wait polls less often.
        thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// Polls until `count` reaches `goal`. Only a standstill uses up the patience, so that much work is
/// no test of the machine's speed.
pub fn wait_for_count(
    what: &str,
    goal: usize,
    mut count: impl FnMut() -> TestResult<usize>,
) -> TestResult {
    let mut reached = 0;
    while reached < goal {
        let progress = || Ok(Some(count()?).filter(|&now| now > reached));
        reached = wait_for(&format!("{goal} {what}, of which there are {reached}"), progress)?;
    }
    Ok(())
}
