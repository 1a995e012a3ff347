//! The figures of the first page, in a cluster.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

fn highest_and_sum(overview: &Value, figure: &str) -> (u64, u64) {
    let samples = overview["samples"].as_array().into_iter().flatten();
    let figures = samples.filter_map(|sample| sample[figure].as_u64());
    (figures.clone().max().unwrap_or(0), figures.sum())
}

#[test]
fn nodes_share_their_sessions_and_their_figures() -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<slow@", "451 4.3.0 later");
    let node = || TestServer::builder().config(remote.stage("init")).config("RETRY = 1d");
    let first = node().engine(Engine::Postgres).config(CONSOLE).start()?;
    let database = format!("[pepsi]\nDATABASE = {}", first.database_url().unwrap_or_default());
    let mut second = node().config(database).config(CONSOLE).start()?;
    first.add_user("root", &["--admin"])?;
    let session = Session { address: second.console_address()?, ..first.log_in("root")? };
    assert!(session.page("/pipeline")?.contains("relay-to-smarthost"));

    first.send("ada@example.org", &["bo@far.test", "cy@far.test"], "Subject: one\n\n")?;
    second.send("ada@example.org", &["di@far.test"], "Subject: two\n\n")?;
    second.send("ada@example.org", &["slow@far.test"], "Subject: three\n\n")?;
    first.wait_for_queue(|rows| rows.len() == 1 && rows[0].status == "paused")?;
    second.stop()?;

    let api = first.api("root")?;
    let overview = wait_for("the samples", || {
        first.advance_clock(Duration::from_secs(60))?;
        let overview = api.get("/overview?range=week")?;
        Ok((highest_and_sum(&overview, "oldest_age").0 >= 60).then_some(overview))
    })?;
    let sum = |figure| highest_and_sum(&overview, figure).1;
    assert_eq!(["accepted", "delivered", "deferred", "bounced"].map(sum), [3, 3, 1, 0]);
    let tally = &overview["stages"][0]["counts"][0];
    assert_eq!((&tally["status"], &tally["count"]), (&json!("paused"), &json!(1)));
    Ok(())
}
