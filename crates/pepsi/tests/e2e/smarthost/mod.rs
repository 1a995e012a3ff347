//! The stage `relay-to-smarthost`, and the retries and reports of all delivery stages.

mod connections;
mod content;
mod results;
mod security;

use serde_json::Value;

use crate::support::{FakeMx, Row, TestResult, TestServer, TestServerBuilder};

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";
const HELLO: &str = "Subject: hello\n\nHi.\n";

/// A server that relays to `remote` with these further options. What is to be reported is held at
/// the stage `reports`, where a test can read its `bounce`.
fn relay(remote: &FakeMx, options: &str) -> TestServerBuilder {
    TestServer::builder().config(remote.stage("init")).config(format!(
        "[stage-reports]
        PROGRAM = hold

        [stage-init]
        BOUNCE_STAGE = reports
        RETRY = 1h
        {options}"
    ))
}

/// Waits for a row that is paused after this many attempts.
fn deferred(server: &TestServer, attempts: u32) -> TestResult<Row> {
    server.wait_for_row(|row| {
        row.stage == "init" && row.status == "paused" && row.state["attempts"] == attempts
    })
}

/// Waits for the first attempt to fail, and asserts that `last_error` says `reason`.
#[track_caller]
fn assert_deferred(server: &TestServer, reason: &str) -> TestResult {
    let last_error = deferred(server, 1)?.state["last_error"].to_string();
    assert!(last_error.contains(reason), "{last_error}");
    Ok(())
}

/// Waits until no attempt is under way and there are `count` reports, and returns each `bounce`.
fn reports(server: &TestServer, count: usize) -> TestResult<Vec<Value>> {
    let is_report = |row: &&Row| row.stage == "reports";
    let rows = server.wait_for_queue(|rows| {
        rows.iter().all(|row| row.status == "paused")
            && rows.iter().filter(is_report).count() == count
    })?;
    Ok(rows.iter().filter(is_report).map(|row| row.state["bounce"].clone()).collect())
}
