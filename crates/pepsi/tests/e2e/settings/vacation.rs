//! Notices of absence, and the gate that they pass.

use std::time::Duration;

use serde_json::json;

use super::{answering, mailbox, set};
use crate::support::*;

const ANN: &str = "ann@example.org";
const BO: &str = "bo@example.org";
const TO_ANN: &str = "To: ann@example.org\nSubject: lunch\nMessage-ID: <1@example.org>\n\nHi.\n";
const AWAY: &str = "2020-01-01:";

fn with_ann_away(builder: TestServerBuilder) -> TestResult<TestServer> {
    let server = builder.start()?;
    set(&server, ANN, "vacation.range", AWAY)?;
    Ok(server)
}

on_both_engines!(a_colleague_gets_the_recipients_notice_once_a_period);
fn a_colleague_gets_the_recipients_notice_once_a_period(engine: Engine) -> TestResult {
    let server = with_ann_away(answering(engine))?;
    set(&server, ANN, "vacation.text", "Ann is away.")?;
    // Both are away, which must not start a loop.
    set(&server, BO, "vacation.range", AWAY)?;
    server.send(BO, &["Ann+food@example.org"], TO_ANN)?;
    server.send(BO, &[ANN], TO_ANN)?;

    let [notice] = &mailbox(&server, "bo")?[..] else { anyhow::bail!("expected one notice") };
    assert_eq!(notice.body().trim_ascii(), b"Ann is away.");
    for (name, value) in [
        ("Return-Path", "<>"),
        ("Auto-Submitted", "auto-replied"),
        ("Subject", "Auto: lunch"),
        ("In-Reply-To", "<1@example.org>"),
        ("References", "<1@example.org>"),
    ] {
        assert_eq!(notice.header(name).as_deref(), Some(value));
    }
    assert_eq!(mailbox(&server, "ann")?.len(), 2);

    server.advance_clock(Duration::from_secs(7 * 86_400))?;
    server.send(BO, &[ANN], TO_ANN)?;
    assert_eq!(mailbox(&server, "bo")?.len(), 2);
    Ok(())
}

#[test]
fn automatic_list_and_blind_mail_is_not_answered() -> TestResult {
    let server = with_ann_away(answering(Engine::Sqlite))?;
    for (sender, header, reason) in [
        (BO, "To: ann@example.org\nAuto-Submitted: auto-generated", "as automatic"),
        (BO, "To: ann@example.org\nList-Id: <club.example.org>", "mailing list"),
        ("", "To: ann@example.org", "the sender is null"),
        (BO, "To: team@example.org", "does not name the recipient"),
    ] {
        let id = server.send(sender, &[ANN], format!("{header}\n\nHi.\n"))?;
        assert_eq!(mailbox(&server, "bo")?, []);
        let trace = server.run(&["trace", &id])?;
        assert!(trace.contains(reason), "{trace}");
    }
    assert_eq!(mailbox(&server, "ann")?.len(), 4);
    Ok(())
}

on_both_engines!(recipients_with_different_settings_split);
fn recipients_with_different_settings_split(engine: Engine) -> TestResult {
    let held = "[stage-mailbox]\nPROGRAM = hold\n!MAILDIR";
    let server = with_ann_away(answering(engine).config(held))?;
    server.send("cy@far.test", &[BO, ANN, "di@example.org"], TO_ANN)?;
    let rows = server
        .wait_for_queue(|all| all.len() == 3 && all.iter().all(|it| it.status == "paused"))?;
    let state = |to: &[&str]| rows.iter().find(|row| row.rcpt_to == to).map(|row| &row.state);
    let record = json!({"notified": true, "recipient": ANN, "range": AWAY, "language": "en"});
    assert_eq!(state(&[ANN]).map(|it| it.get("vacation")), Some(Some(&record)));
    assert_eq!(state(&[BO, "di@example.org"]).map(|it| it.get("vacation")), Some(None));
    assert_eq!(state(&["cy@far.test"]), Some(&json!({"dsn": {"rcpt": [{"notify": ["never"]}]}})));
    Ok(())
}

on_both_engines!(racing_messages_cause_one_notice_and_keep_to_the_limit);
fn racing_messages_cause_one_notice_and_keep_to_the_limit(engine: Engine) -> TestResult {
    let gathering = "[pepsi]\nAUTO_REPLY_LIMIT = 3\nOUTBOUND_STAGE = away
                     [stage-init]\nPROGRAM = hold";
    let mut server = answering(engine).config(gathering).start()?;
    set(&server, "@example.org", "vacation.range", AWAY)?;
    for number in 0..12 {
        server.send("cy@far.test", &[ANN], TO_ANN)?;
        let to = format!("user{number}@example.org");
        server.send("di@far.test", &[&to], format!("To: {to}\n\nHi.\n"))?;
    }
    server.wait_for_queue(|rows| rows.iter().all(|it| it.status == "paused"))?;
    // Released while it is down, they all run at once.
    server.stop()?;
    server.run(&["queue", "release", "--stage", "init"])?;
    server.start()?;
    assert_eq!(mailbox(&server, "cy")?.len(), 1);
    assert_eq!(mailbox(&server, "di")?.len(), 3);
    assert_eq!(mailbox(&server, "ann")?.len(), 12);

    server.advance_clock(Duration::from_secs(3600))?;
    let id = server.send("di@far.test", &[ANN], TO_ANN)?;
    server.wait_for_row(|row| row.status == "paused")?;
    server.run(&["queue", "release", &id])?;
    assert_eq!(mailbox(&server, "di")?.len(), 4);
    Ok(())
}

#[test]
fn the_state_gives_the_language_and_the_alias() -> TestResult {
    let config = "[stage-init]\nPROGRAM = hold\n[stage-away]\nREPLY_STAGE = mailbox";
    let server = with_ann_away(answering(Engine::Sqlite).config(config))?;
    set(&server, ANN, "vacation.text", "Away.")?;
    set(&server, ANN, "vacation.text.de", "Weg bis {until}.")?;
    let id = server.send(BO, &[ANN], "To: team@example.org\n\nHallo.\n")?;
    server.wait_for_row(|row| row.status == "paused")?;
    let keys = json!({"language": "en;q=0.2, de-CH;q=0.8", "forwarded": {ANN: "team@example.org"}});
    server.sql(&format!("UPDATE workqueue SET state = json_patch(state, '{keys}')"))?;
    server.run(&["queue", "release", &id])?;
    assert_eq!(mailbox(&server, "bo")?[0].body().trim_ascii(), b"Weg bis auf Weiteres.");
    Ok(())
}

#[test]
fn a_stored_value_gone_bad_is_reported_and_passed_over() -> TestResult {
    let server = with_ann_away(answering(Engine::Sqlite))?;
    set(&server, "@example.org", "vacation.range", AWAY)?;
    server.sql("UPDATE setting SET value = 'soon' WHERE scope = 'ann@example.org'")?;
    let id = server.send(BO, &[ANN], TO_ANN)?;
    assert_eq!(mailbox(&server, "bo")?.len(), 1);
    assert!(server.run(&["trace", &id])?.contains("vacation.range of ann@example.org is ignored"));
    Ok(())
}

#[test]
fn mail_to_an_alias_is_answered() -> TestResult {
    let aliasing = "[stage-init]\nPROGRAM = aliases\nFILE = aliases";
    let builder = answering(Engine::Sqlite).config(aliasing).file("aliases", "team: ann, cy\n");
    let server = with_ann_away(builder)?;
    server.send(BO, &["team@example.org"], "To: team@example.org\n\nHi.\n")?;
    let [notice] = &mailbox(&server, "bo")?[..] else { anyhow::bail!("expected one notice") };
    assert!(notice.header("From").is_some_and(|from| from.contains(ANN)), "{notice:?}");
    Ok(())
}
