//! Per-address settings, and the stages that answer mail.

mod control;
mod vacation;

use serde_json::json;

use crate::support::*;

/// Edits, answers, and delivers everyone's mail into `mail/USER`. Replies take the same way.
fn answering(engine: Engine) -> TestServerBuilder {
    TestServer::builder().engine(engine).config(
        "[stage-init]
        PROGRAM = edit-settings
        NEXT_STAGE = away
        [stage-away]
        PROGRAM = vacation
        NEXT_STAGE = mailbox
        [stage-mailbox]
        PROGRAM = relay-to-maildir
        MAILDIR = mail/{user}",
    )
}

fn set(server: &TestServer, address: &str, name: &str, value: &str) -> TestResult {
    server.run(&["settings", "set", address, name, value]).map(drop)
}

/// What `user` has been sent, once the queue is empty.
fn mailbox(server: &TestServer, user: &str) -> TestResult<Vec<Mail>> {
    server.wait_for_empty_queue()?;
    server.maildir(format!("mail/{user}")).messages()
}

on_both_engines!(an_address_comes_before_its_domain);
fn an_address_comes_before_its_domain(engine: Engine) -> TestResult {
    let server = answering(engine).build()?;
    let get = ["settings", "get", "ann@example.org", "vacation.period"];
    set(&server, "@Example.org", "vacation.period", "1d")?;
    set(&server, "Ann+x@example.org", "Vacation.Period", "2d")?;
    assert_eq!(server.run(&get)?, "2d\n");
    server.run(&["settings", "unset", "ann@example.org", "vacation.period"])?;
    assert_eq!(server.run(&get)?, "1d\n");
    let left = json!({"address": "@example.org", "name": "vacation.period", "value": "1d"});
    assert_eq!(server.run_json(&["settings", "list", "--json"])?, [left]);
    Ok(())
}

#[test]
fn slips_are_named() -> TestResult {
    let server = answering(Engine::Sqlite).config("[pepsi]\nUSER_SETTINGS = vacaton.*").build()?;
    for (name, value, cause) in [
        ("vacation.rnage", "2026-08-01", "did you mean vacation.range?"),
        ("vacation.range", "August", "not a range of dates"),
        ("vacation.text.german", "Weg", "there is no setting"),
        ("vacation.reply_stage", "init", "there is no setting"),
    ] {
        let complaint = server.run_failing(&["settings", "set", "ann@example.org", name, value])?;
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert!(server.run_failing(&["config", "check"])?.contains("USER_SETTINGS: there is no"));
    Ok(())
}
