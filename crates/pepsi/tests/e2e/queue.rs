//! `pepsi queue`.

use std::time::Duration;

use serde_json::json;

use crate::support::{Engine, FakeMx, TestResult, TestServer, on_both_engines};

const HELLO: &str = "Subject: hello\n\nHi.\n";

on_both_engines!(
    held_mail_is_shown_and_released,
    filters_select_rows_for_bulk_work,
    a_failed_row_stays_until_it_is_retried,
    an_operators_hold_survives_timeouts_and_bulk_retries,
    rows_at_a_missing_stage_wait_to_be_rerouted,
    bounced_mail_returns_to_its_sender,
    a_running_row_is_left_alone,
    a_damaged_row_is_listed_and_can_be_deleted,
    a_state_key_of_the_wrong_shape_fails_its_row,
    the_postmaster_gets_one_summary_a_day,
);

/// A server that holds all mail at `init`, and relays what is released to `remote`.
fn holding(engine: Engine, remote: &FakeMx) -> TestResult<TestServer> {
    let stages = "
        # With no poll to speak of, a command's effect shows that it woke the server.
        [pepsi-dispatch]
        POLL_INTERVAL = 1h
        [stage-init]
        PROGRAM = hold
        NEXT_STAGE = out
        BOUNCE_STAGE = bounce
        [stage-bounce]
        PROGRAM = bounce
        NEXT_STAGE = out
    ";
    TestServer::builder().engine(engine).config(stages).config(remote.stage("out")).start()
}

fn relaying(engine: Engine, remote: &FakeMx) -> TestResult<TestServer> {
    TestServer::builder().engine(engine).config(remote.stage("init")).start()
}

fn wait_until_held(server: &TestServer, count: usize) -> TestResult {
    let all_held = |rows: &[crate::support::Row]| rows.iter().all(|row| row.json["held"] == true);
    server.wait_for_queue(|rows| rows.len() == count && all_held(rows)).map(drop)
}

fn held_mail_is_shown_and_released(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = holding(engine, &remote)?;
    let to = ["<bo@far.test> NOTIFY=NEVER", "cy@far.test"];
    let id = server.send("ada@example.org", &to, "Subject: \x1b[2J\n\nHi.\n")?;
    wait_until_held(&server, 1)?;

    let row = &server.run_json(&["queue", "show", &id, "--json"])?[0];
    assert_eq!((&row["stage"], &row["status"]), (&json!("init"), &json!("paused")));
    assert_eq!(row["rcpt_to"], json!(["bo@far.test", "cy@far.test"]));
    assert_eq!(row["state"]["dsn"], json!({"rcpt": [{"notify": ["never"]}, {}]}));
    assert!(
        server.run(&["queue", "list"])?.contains("<ada@example.org> to bo@far.test, cy@far.test")
    );
    assert!(server.run(&["queue", "show", &id])?.contains("Subject: \u{FFFD}[2J"));
    let stats = &server.run_json(&["queue", "stats", "--json"])?[0];
    assert_eq!(
        (&stats["count"], &stats["held"], &stats["bytes"]),
        (&json!(1), &json!(true), &row["size"])
    );
    let stored = server.run(&["queue", "cat", &id])?;

    assert_eq!(server.run(&["queue", "release", &id])?, "release: 1 message\n");
    assert_eq!(remote.next_message()?.mail.text(), stored);
    server.wait_for_empty_queue()?;
    assert!(server.run_failing(&["queue", "show", &id])?.contains("is not in the queue"));
    assert_eq!(server.sql("SELECT COUNT(*) FROM body_chunk")?, ["0"]);
    Ok(())
}

fn filters_select_rows_for_bulk_work(engine: Engine) -> TestResult {
    let server = holding(engine, &FakeMx::start()?)?;
    let old = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.advance_clock(Duration::from_secs(7200))?;
    let report = server.send("", &["cy@near.test"], HELLO)?;
    let other = server.send("Eve@other.test", &["di@near.test", "BO@far.test"], HELLO)?;
    wait_until_held(&server, 3)?;

    for (filter, expected) in [
        ("--to bo@far.test", vec![&old, &other]),
        ("--to @near.test --from <>", vec![&report]),
        ("--from other.test", vec![&other]),
        ("--older-than 1h", vec![&old]),
        ("--stage init --status paused,failed --held", vec![&old, &report, &other]),
        ("--stage out", vec![]),
        ("--status failed", vec![]),
    ] {
        let command = format!("queue list --json {filter}");
        let rows = server.run_json(&Vec::from_iter(command.split(' ')))?;
        let ids: Vec<_> = rows.iter().map(|row| row["id"].to_string()).collect();
        assert_eq!(Vec::from_iter(&ids), expected, "{filter}");
    }

    assert!(server.run_failing(&["queue", "delete"])?.contains("ids, filters, or --all"));
    assert_eq!(server.run(&["queue", "delete", "--to", "@near.test"])?, "delete: 2 messages\n");
    assert_eq!(Vec::from_iter(server.queue()?.iter().map(|row| &row.id)), [&old, &other]);
    assert!(server.run(&["trace", &other])?.contains("operator: delete by "));
    Ok(())
}

fn a_failed_row_stays_until_it_is_retried(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.once("RCPT", "550 5.1.1 who?");
    let server = relaying(engine, &remote)?;
    let id = server.send("ada@example.org", &["bo@far.test"], HELLO)?;

    let row = server.wait_for_row(|row| row.status == "failed")?;
    let error = row.state["dispatch_error"].as_str().unwrap_or_default();
    assert!(error.contains("no BOUNCE_STAGE") && error.contains("550 5.1.1 who?"), "{error}");
    server.wait_for_log(error)?;

    server.run(&["queue", "retry", &id])?;
    assert_eq!(remote.next_message()?.rcpt_to, ["bo@far.test"]);
    server.wait_for_empty_queue()
}

fn an_operators_hold_survives_timeouts_and_bulk_retries(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT", "451 4.3.0 later");
    let mut server = relaying(engine, &remote)?;
    server.configure("[stage-init]\nRETRY = 1h")?;
    server.restart()?;
    let held = server.send("ada@example.org", &["held@far.test"], HELLO)?;
    server.send("ada@example.org", &["free@far.test"], HELLO)?;
    server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
    server.run(&["queue", "hold", &held])?;
    remote.behave();
    let listed = |status| server.run_json(&["queue", "list", "--json", "--status", status]);
    assert_eq!((listed("held,failed")?.len(), listed("paused")?.len()), (1, 2));

    assert_eq!(server.run(&["queue", "retry", "--all"])?, "retry: 1 message\n");
    assert_eq!(remote.next_message()?.rcpt_to, ["free@far.test"]);
    wait_until_held(&server, 1)?;

    server.run(&["queue", "release", "--all"])?;
    assert_eq!(remote.next_message()?.rcpt_to, ["held@far.test"]);
    Ok(())
}

fn rows_at_a_missing_stage_wait_to_be_rerouted(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let mut server = holding(engine, &remote)?;
    server.configure("[stage-old]\nPROGRAM = hold\nSTANDBY = yes")?;
    let id = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    wait_until_held(&server, 1)?;

    // The command knows the new stage, but the server has not been reloaded.
    server.run(&["queue", "reroute", &id, "--to-stage", "old"])?;
    server.wait_for_log("a stage that no longer exists")?;
    assert_eq!(server.queue()?[0].status, "pending");

    assert!(
        server
            .run_failing(&["queue", "reroute", &id, "--to-stage", "otu"])?
            .contains("did you mean out?")
    );
    server.run(&["queue", "reroute", "--stage", "old", "--to-stage", "out"])?;
    assert_eq!(remote.next_message()?.rcpt_to, ["bo@far.test"]);
    Ok(())
}

fn bounced_mail_returns_to_its_sender(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = holding(engine, &remote)?;
    server.send("ada@example.org", &["bo@far.test", "cy@far.test"], HELLO)?;
    wait_until_held(&server, 1)?;

    server.run(&["queue", "bounce", "--all", "--reason", "no parcels here"])?;
    let report = remote.next_message()?;
    assert_eq!((&*report.mail_from, &*report.rcpt_to[0]), ("", "ada@example.org"));
    assert_eq!(report.mail.text().matches("X-Pepsi; no parcels here").count(), 2);
    server.wait_for_empty_queue()
}

fn a_running_row_is_left_alone(engine: Engine) -> TestResult {
    let remote = FakeMx::paused()?;
    let server = relaying(engine, &remote)?;
    let id = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    remote.wait_for_connection()?;

    assert!(server.run_failing(&["queue", "retry", &id])?.contains("it is running"));
    remote.resume();
    server.wait_for_empty_queue()?;
    assert_eq!(remote.messages().len(), 1);
    Ok(())
}

fn a_damaged_row_is_listed_and_can_be_deleted(engine: Engine) -> TestResult {
    let server = holding(engine, &FakeMx::start()?)?;
    let damaged = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    wait_until_held(&server, 2)?;
    let edit = format!(
        "UPDATE workqueue SET rcpt_to = '7', status = 'stop', body_size = -999999 WHERE id = {damaged}"
    );
    server.sql(&edit)?;

    let list = server.run(&["queue", "list"])?;
    for part in ["column status cannot", "column rcpt_to cannot", "to cy@far.test"] {
        assert!(list.contains(part), "{list}");
    }
    assert_eq!(server.queue()?[0].mail_from, "ada@example.org");
    assert!(server.run(&["queue", "stats"])?.contains("failed"));
    assert!(server.run(&["trace", &damaged])?.contains("now failed at init"));
    assert!(server.run_failing(&["queue", "retry", &damaged])?.contains("mend the row"));

    server.run(&["queue", "delete", &damaged])?;
    assert_eq!(server.queue()?.len(), 1);
    assert_eq!(server.sql("SELECT COUNT(*) FROM body_chunk")?, ["1"]);
    Ok(())
}

fn a_state_key_of_the_wrong_shape_fails_its_row(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = holding(engine, &remote)?;
    let damaged = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    let sound = server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    wait_until_held(&server, 2)?;
    server.sql(&format!(
        r#"UPDATE workqueue SET state = '{{"origin": 7}}', status = 'pending', hold = 'released'
           WHERE id = {damaged}"#
    ))?;
    server.run(&["queue", "release", &sound])?;

    assert_eq!(remote.next_message()?.rcpt_to, ["cy@far.test"]);
    crate::support::wait_until("the failure", || {
        Ok(server.run(&["trace", &damaged])?.contains("now failed"))
    })?;
    assert!(server.run(&["queue", "list"])?.contains("state.origin is one of Pepsi's keys"));
    assert_eq!(remote.messages().len(), 1);
    Ok(())
}

#[test]
fn deleting_a_damaged_row_spares_the_body_that_it_may_share() -> TestResult {
    let server = holding(Engine::Sqlite, &FakeMx::start()?)?;
    let damaged = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    let sound = server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    wait_until_held(&server, 2)?;
    server.sql(&format!(
        "UPDATE workqueue SET version = 'x', body_shared = 'x',
             body_id = (SELECT body_id FROM workqueue WHERE id = {sound})
         WHERE id = {damaged}"
    ))?;

    assert!(server.run(&["queue", "list"])?.contains("column version cannot"));
    server.run(&["queue", "delete", &damaged])?;
    assert_eq!(server.queue()?.len(), 1);
    assert!(server.run(&["queue", "cat", &sound])?.ends_with("Hi.\r\n"));
    Ok(())
}

on_both_engines!(a_row_with_the_highest_version_can_be_deleted);
fn a_row_with_the_highest_version_can_be_deleted(engine: Engine) -> TestResult {
    let server = holding(engine, &FakeMx::start()?)?;
    let id = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    wait_until_held(&server, 1)?;
    server.sql(&format!("UPDATE workqueue SET version = {}", i64::MAX))?;

    assert!(server.run_failing(&["queue", "release", &id])?.contains("column version cannot"));
    server.run(&["queue", "delete", &id])?;
    assert!(server.queue()?.is_empty());
    Ok(())
}

fn the_postmaster_gets_one_summary_a_day(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<bo@", "550 5.1.1 who?");
    let mut server = relaying(engine, &remote)?;
    let id = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.wait_for_row(|row| row.status == "failed")?;

    server.advance_clock(Duration::from_secs(24 * 3600))?;
    let summary = remote.next_message()?;
    assert_eq!((&*summary.mail_from, &*summary.rcpt_to[0]), ("", "postmaster@example.org"));
    let text = summary.mail.text();
    assert!(
        text.contains("1 at stage init: failed") && text.contains(&format!("{id} from <ada@")),
        "{text}"
    );

    server.restart()?;
    server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    assert_eq!(remote.next_message()?.rcpt_to, ["cy@far.test"]);
    server.stop()?;
    assert_eq!(
        server.sql("SELECT COUNT(*) FROM history WHERE CAST(events AS TEXT) LIKE '%summary%'")?,
        ["1"]
    );
    Ok(())
}
