//! Custom stages, with the answers of the guide and with workers that misbehave.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{Engine, Row, TestResult, TestServer, on_both_engines, wait_until};

const GUIDE: &str = include_str!("../../../../../docs/custom-stages.md");
const WORKER: &str = include_str!("custom.py");
const ENDS: &str = "
    [stage-inbox]
    PROGRAM = hold
    [stage-junk]
    PROGRAM = hold
";

fn build(engine: Engine, options: &str) -> TestResult<TestServer> {
    let mut server = TestServer::builder().engine(engine).file("worker", WORKER).build()?;
    server.configure(&format!(
        "{ENDS}[stage-init]\nPROGRAM = {}\nNEXT_STAGE = inbox\nJUNK_STAGE = junk
         BOUNCE_STAGE = junk\nREPLY_STAGE = inbox\n{options}",
        server.path("worker").display()
    ))?;
    Ok(server)
}

fn start(engine: Engine, options: &str) -> TestResult<TestServer> {
    let mut server = build(engine, options)?;
    server.start().map(|()| server)
}

/// The row of a new message, once it has come to rest.
fn pass(server: &TestServer, subject: &str, body: &str) -> TestResult<Row> {
    let message = format!("Subject: {subject}\n\n{body}\n");
    let id = server.send("ada@example.org", &["bo@example.org"], message)?;
    server.wait_for_row(|row| row.id == id && is_at_rest(row))
}

fn is_at_rest(row: &Row) -> bool {
    !matches!(&*row.status, "pending" | "running")
}

fn block(language: &str) -> TestResult<&str> {
    let (_, rest) = GUIDE.split_once(&format!("```{language}\n")).context("no such block")?;
    rest.split("```").next().context("no end")
}

fn pid_of(row: &Row) -> TestResult<i32> {
    Ok(serde_json::from_value(row.state["pid"].clone())?)
}

fn wait_for_death(pid: i32) -> TestResult {
    let is_dead =
        || fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |it| it.contains(") Z "));
    wait_until("a worker to end", || Ok(is_dead()))
}

#[test]
fn the_example_sorts_by_subject() -> TestResult {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/score.py");
    let config = block("ini")?.replace("/etc/pepsi/score.py", example);
    let server = TestServer::builder().config(ENDS).config(config).start()?;
    for (subject, stage, score) in [("urgent", "inbox", 1), ("Lottery WINNER", "junk", 2)] {
        let row = pass(&server, subject, "")?;
        assert_eq!((&*row.stage, &row.state["score"]), (stage, &json!(score)));
    }
    Ok(())
}

#[test]
fn each_outcome_of_the_guide_does_what_it_says() -> TestResult {
    let server = start(Engine::default(), "")?;
    let answers = GUIDE.lines().filter_map(|line| line.strip_prefix("| `{")?.split('`').next());
    let mut found = Vec::new();
    for answer in answers.map(|rest| format!("{{{rest}")) {
        if answer.contains("finish") {
            let id =
                server.send("ada@example.org", &["bo@example.org"], format!("A: b\n\n{answer}"))?;
            server.wait_for_queue(|rows| rows.iter().all(|row| row.id != id))?;
            assert!(server.run(&["trace", &id])?.contains("archived"));
            continue;
        }
        let row = pass(&server, "obey", &answer)?;
        let reasons = ["/last_error", "/dispatch_error", "/bounce/diagnostic"];
        let reason = reasons.iter().find_map(|path| row.state.pointer(path)?.as_str());
        let status = if row.json["held"] == true { "held" } else { &row.status };
        found.push(format!("{} {status} {}", row.stage, reason.unwrap_or("-")));
    }
    let expected = [
        "inbox held -",
        "junk held -",
        "init paused -",
        "init paused -",
        "init paused the scanner is down",
        "init held -",
        "init failed unknown tenant",
        "junk held not wanted",
        "inbox held -",
    ];
    assert_eq!(found, expected);
    Ok(())
}

on_both_engines!(the_split_of_the_guide_keeps_dsn_parameters);
fn the_split_of_the_guide_keeps_dsn_parameters(engine: Engine) -> TestResult {
    let server = start(engine, "")?;
    server.dialog(&format!(
        "S: 220 *\nC: HELO a.test\nS: 250 *\nC: MAIL FROM:<ada@example.org>\nS: 250 *
         C: RCPT TO:<bo@example.org>\nS: 250 *\nC: RCPT TO:<ann@example.org> NOTIFY=DELAY\nS: 250 *
         C: RCPT TO:<cy@example.org>\nS: 250 *\nC: DATA\nS: 354 *\nC: A: b\nC:\nC: {}\nC: .\nS: 250 *",
        block("json")?.replace('\n', "")
    ))?;
    let rows = server.wait_for_queue(|rows| rows.len() == 4 && rows.iter().all(is_at_rest))?;
    let line = |row: &Row| format!("{} {} <{}>", row.rcpt_to.join(","), row.stage, row.mail_from);
    let mut lines = Vec::from_iter(rows.iter().map(line));
    lines.sort();
    let expected = [
        "anna@example.org inbox <ada@example.org>",
        "archive@example.org junk <>",
        "audit@example.org inbox <>",
        "cy@example.org junk <ada@example.org>",
    ];
    assert_eq!(lines, expected);
    let anna = json!([{"notify": ["delay"], "orcpt": "rfc822;ann@example.org"}]);
    assert_eq!((&rows[0].state["dsn"]["rcpt"], &rows[0].state["seen"]), (&anna, &json!(true)));
    assert!(server.run(&["queue", "cat", &rows[0].id])?.starts_with("X-Sorted: yes\r\n"));
    assert!(server.run(&["trace", &rows[0].id])?.contains("sorted by the rule book"));
    Ok(())
}

#[test]
fn a_settled_key_and_a_release_bring_messages_back() -> TestResult {
    let server = start(Engine::default(), "")?;
    let wait =
        r#"{"outcome":"wait","key":"k","seconds":9999,"state":{"waited":1},"remove":["auth"]}"#;
    let waiting = pass(&server, "obey", wait)?;
    assert_eq!((&*waiting.stage, waiting.state.get("auth")), ("init", None));
    let held = pass(&server, "obey", r#"{"outcome": "hold", "settle": ["k"]}"#)?;
    server.wait_for_row(|row| row.id == waiting.id && row.stage == "inbox")?;
    server.run(&["queue", "release", &held.id])?;
    server.wait_for_row(|row| row.id == held.id && row.stage == "inbox").map(drop)
}

#[test]
fn a_message_that_crashes_its_worker_fails_alone() -> TestResult {
    let server = start(Engine::default(), "WORKERS = 2")?;
    for number in 0..30 {
        let subject = if number % 10 == 3 { "crash" } else { "fine" };
        server.send("ada@example.org", &["bo@example.org"], format!("Subject: {subject}\n\n"))?;
    }
    let rows = server.wait_for_queue(|rows| rows.iter().all(is_at_rest))?;
    assert_eq!(rows.len(), 30);
    for (number, row) in rows.iter().enumerate() {
        let expected = if number % 10 == 3 { ("init", "failed") } else { ("inbox", "paused") };
        assert_eq!((&*row.stage, &*row.status), expected);
    }
    let error = rows[3].state["dispatch_error"].to_string();
    assert!(error.contains("exit status: 1, after: this is too much"), "{error}");
    server.wait_for_log("worker: this is too much").map(drop)
}

#[test]
fn faulty_answers_fail_with_their_cause() -> TestResult {
    let server = start(Engine::default(), "MAX_ANSWER_SIZE = 4KiB")?;
    for (answer, cause) in [
        ("hello", "in: hello"),
        ("{}", "no outcome"),
        (r#"{"outcome": "advance", "stat": {}}"#, "unknown field `stat`"),
        (r#"{"outcome": "advance", "stage": "junk"}"#, "takes no stage"),
        (r#"{"outcome": "goto", "stage": "init"}"#, "ends in _STAGE"),
        (r#"{"outcome": "advance", "rcpt_to": []}"#, "leaves out bo@example.org"),
        (r#"{"outcome": "split", "rows": []}"#, "leaves out bo@example.org"),
        (r#"{"outcome": "advance", "state": {"spam": "no"}}"#, "state.spam"),
        (r#"{"outcome": "advance", "id": "other"}"#, "another message"),
        (&"x".repeat(5000), "MAX_ANSWER_SIZE"),
    ] {
        let row = pass(&server, "obey", answer)?;
        let error = row.state["dispatch_error"].to_string();
        assert!(row.status == "failed" && error.contains(cause), "{answer}: {error}");
    }
    Ok(())
}

#[test]
fn a_hanging_worker_is_killed_with_its_children() -> TestResult {
    let timeout = "MAX_RUNTIME = 3s";
    for options in [timeout, "[pepsi-dispatch]\nSTOP_TIMEOUT = 10ms"] {
        let mut server = start(Engine::default(), options)?;
        server.send("ada@example.org", &["bo@example.org"], "Subject: hang\n\n")?;
        server.wait_for_log("hanging with ")?;
        if options == timeout {
            let row = server.wait_for_row(|row| row.status == "timeout")?;
            assert!(row.state["dispatch_error"].to_string().contains("MAX_RUNTIME"));
        } else {
            server.stop()?;
        }
        let log = server.log();
        for pid in log.split_once("hanging with ").context("no pids")?.1.split(' ').take(2) {
            wait_for_death(pid.parse()?)?;
        }
    }
    Ok(())
}

#[test]
fn workers_live_on_until_a_kill_a_reload_or_a_stop() -> TestResult {
    let mut server = start(Engine::default(), "colour = Blue")?;
    let first = pass(&server, "fine", "")?;
    let request = &first.state["request"];
    assert_eq!((&request["id"], &request["rcpt_to"]), (&first.json["id"], &first.json["rcpt_to"]));
    assert_eq!(
        request["options"],
        json!({"COLOUR": "Blue", "JUNK_STAGE": "junk", "REPLY_STAGE": "inbox"})
    );
    assert_eq!(pid_of(&pass(&server, "fine", "")?)?, pid_of(&first)?);
    assert_eq!(fs::read_dir(server.path("data/workers"))?.count(), 0);

    kill(Pid::from_raw(pid_of(&first)?), Signal::SIGKILL)?;
    wait_for_death(pid_of(&first)?)?;
    let second = pid_of(&pass(&server, "fine", "")?)?;
    server.reload()?;
    wait_for_death(second)?;
    let third = pid_of(&pass(&server, "fine", "")?)?;
    server.stop()?;
    wait_for_death(third)
}

#[test]
fn a_program_that_cannot_start_fails_no_message() -> TestResult {
    let server = start(Engine::default(), "")?;
    server.write_file("worker", "#!/bin/sh\necho no such module >&2; exit 1\n")?;
    let row = pass(&server, "fine", "")?;
    assert!(
        row.status == "paused" && row.state["last_error"].to_string().contains("no such module")
    );
    for (text, flaw) in
        [("#!/bin/sh\r\n", "CRLF"), ("#!/no/sh\n", "interpreter"), ("", "executable")]
    {
        server.write_file("worker", text)?;
        assert!(server.run_failing(&["config", "check"])?.contains(flaw), "{flaw}");
    }
    server.write_file("worker", WORKER)?;
    server.run(&["queue", "retry", &row.id])?;
    server.wait_for_row(|row| row.stage == "inbox").map(drop)
}

#[test]
fn a_worker_of_another_user_rewrites_the_message() -> TestResult {
    if !pepsi_privilege::is_root() {
        eprintln!("skipped: only root can act as another user");
        return Ok(());
    }
    let mut server = build(Engine::default(), "USER = nobody\n[pepsi]\nUSER = daemon")?;
    for name in ["", "worker", "clock"] {
        fs::set_permissions(server.path(name), fs::Permissions::from_mode(0o755))?;
    }
    server.start()?;
    let row = pass(&server, "rewrite", "Old.")?;
    assert_eq!(row.state["uid"], 65_534);
    assert_eq!(server.run(&["queue", "cat", &row.id])?, "Subject: rewritten\r\n\r\nNew.\r\n");
    Ok(())
}
