//! TLS reports (RFC 8460): what they say, and that each is sent once.

mod content;
pub mod incoming;
mod schedule;

use std::time::Duration;

use pepsi_config::ConfigFile;
use pepsi_delivery::tls_session::{Failure, Policy, ResultType, Session};
use pepsi_pipeline::{DispatchOptions, Site};
use pepsi_store::day::Day;
use pepsi_store::{Store, Transaction};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::{
    Engine, TestResult, TestServer, on_both_engines, output_of, program, wait_until,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Reports stay in the queue.
const HOLD: &str = "[stage-init]\nPROGRAM = hold";

fn session(domain: &str, failure: Option<Failure>) -> TestResult<Session> {
    let domain = domain.parse()?;
    Ok(Session { policy: Policy::none(&domain), domain, failure })
}

/// Commits what a relay stage would, and returns the day that it counts for.
fn count(server: &TestServer, sessions: &[Session]) -> TestResult<Day> {
    let file = ConfigFile::read(&server.path("pepsi.conf"))?;
    let site: Site = file.section(Site::SECTION).read()?;
    Runtime::new()?.block_on(async {
        let store = Store::open(site.store_settings(&DispatchOptions::from_file(&file)?)).await?;
        let (now, mut writes) = (store.now(), Transaction::default());
        sessions.iter().for_each(|session| writes.append(session.record(now)));
        store.commit(writes).await?;
        Ok(Day::of(now))
    })
}

/// Moves on to a time at which today's reports are all due.
pub fn end_the_day(server: &TestServer) -> TestResult {
    server.advance_clock(29 * HOUR)
}

fn wait_for_finished_jobs(server: &TestServer, count: usize) -> TestResult {
    let finished = "SELECT COUNT(*) FROM report_job WHERE due_at IS NULL";
    wait_until("the reports", || Ok(server.sql(finished)? == [count.to_string()]))
}

/// What Python makes of a message or of a compressed report.
pub fn read(server: &TestServer, bytes: &[u8]) -> TestResult<Value> {
    server.write_file("report", bytes)?;
    let mut python = program("python3")?;
    python.args(["-c", include_str!("read_tls_report.py")]).arg(server.path("report"));
    Ok(serde_json::from_str(&output_of(&mut python)?)?)
}

on_both_engines!(a_peer_that_varies_its_words_fills_no_table);
fn a_peer_that_varies_its_words_fills_no_table(engine: Engine) -> TestResult {
    let server = TestServer::builder().engine(engine).config(HOLD).start()?;
    let failed =
        |words| session("far.test", Some(Failure::new(ResultType::ValidationFailure, words)));
    let mut sessions = (0..1010).chain([0]).map(failed).collect::<TestResult<Vec<_>>>()?;
    sessions.push(session("other.test", None)?);

    count(&server, &sessions)?;

    assert_eq!(server.sql("SELECT COUNT(*) FROM tls_session")?, ["1001"]);
    assert_eq!(server.sql("SELECT MAX(sessions) FROM tls_session")?, ["2"]);
    Ok(())
}
