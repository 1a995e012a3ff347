//! Changing settings by mail.

use super::{answering, mailbox};
use crate::support::*;

const ANN: &str = "ann@example.org";
const CONTROL: &str = "pepsi-settings@example.org";
const PAUSED: &str = "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = edit
                      [stage-edit]\nPROGRAM = edit-settings\nNEXT_STAGE = away
                      REPLY_STAGE = mailbox";
const AWAY: &str = "set vacation.range 2026-08-01:2026-08-14";

fn control(content: &str) -> String {
    format!("From: Ann <{ANN}>\nTo: {CONTROL}\nMessage-ID: <1@example.org>\n{content}\n")
}

/// Sends Ann's message to a [`PAUSED`] server, and makes the member `proof` of its `origin` true.
fn send_proven(server: &TestServer, proof: &str, to: &[&str], message: &str) -> TestResult {
    let id = server.send(ANN, to, message)?;
    let mut state = server.wait_for_row(|row| row.status == "paused")?.state;
    state["origin"][proof] = true.into();
    server.sql(&format!("UPDATE workqueue SET state = '{state}'"))?;
    server.run(&["queue", "release", &id]).map(drop)
}

fn stored(server: &TestServer) -> TestResult<Vec<String>> {
    server.wait_for_empty_queue()?;
    server.sql("SELECT scope, name, value FROM setting ORDER BY name")
}

on_both_engines!(the_owner_edits_from_an_html_client_once);
fn the_owner_edits_from_an_html_client_once(engine: Engine) -> TestResult {
    let known = "[pepsi-ingress]\nRECIPIENTS = known";
    let server = answering(engine).config(PAUSED).config(known).start()?;
    let message = control(&format!(
        "Content-Type: text/html\n\n<div>{AWAY}</div><div>Set&nbsp;vacation.text.de Gr&uuml;&szlig;e\
         </div><blockquote>unset vacation.range</blockquote>"
    ));
    send_proven(&server, "from_bound", &[CONTROL], &message)?;
    let expected = ["ann@example.org|range|2026-08-01:2026-08-14", "ann@example.org|text.de|Grüße"];
    assert_eq!(stored(&server)?, expected);

    server.run(&["settings", "unset", ANN, "vacation.range"])?;
    send_proven(&server, "from_bound", &[CONTROL], &message)?;
    assert_eq!(stored(&server)?, expected[1..]);
    let [answer] = &mailbox(&server, "ann")?[..] else { anyhow::bail!("expected one answer") };
    assert_eq!(answer.header("Subject").as_deref(), Some("Your settings were changed"));
    assert_eq!(mailbox(&server, "pepsi-settings")?, []);
    Ok(())
}

#[test]
fn one_forbidden_command_stops_all() -> TestResult {
    let only_range = "[pepsi]\nUSER_SETTINGS = vacation.range";
    let server = answering(Engine::Sqlite).config(PAUSED).config(only_range).start()?;
    let message = control(&format!("\n{AWAY}\nset vacation.period 1d"));
    send_proven(&server, "trusted_relay", &[CONTROL, "bo@example.org"], &message)?;
    assert!(stored(&server)?.is_empty());
    let answer = mailbox(&server, "ann")?.remove(0);
    assert!(answer.text().contains("only the postmaster can change vacation.period"), "{answer:?}");
    assert_eq!(mailbox(&server, "bo")?.len(), 1);
    Ok(())
}

#[test]
fn an_account_with_a_detail_does_not_own_the_mailbox() -> TestResult {
    let server = answering(Engine::Sqlite).config(PAUSED).start()?;
    let message = control(&format!("\n{AWAY}")).replace(ANN, "ann+printer@example.org");
    send_proven(&server, "from_bound", &[CONTROL], &message)?;
    assert!(stored(&server)?.is_empty());
    let answer = mailbox(&server, "ann")?.remove(0);
    assert!(answer.text().contains("has a +detail"), "{answer:?}");
    Ok(())
}

#[test]
fn neither_mynetworks_nor_a_stranger_is_the_owner() -> TestResult {
    let server = answering(Engine::Sqlite).start()?;
    let message = control(&format!("\n{AWAY}"));
    server.send(ANN, &[CONTROL], &message)?;
    let refusal = server.connect_from(STRANGER)?.hello()?.envelope(ANN, &[CONTROL]).unwrap_err();
    assert!(format!("{refusal:#}").contains("550 5.7.1"), "{refusal:#}");
    assert!(stored(&server)?.is_empty());
    let [answer] = &mailbox(&server, "ann")?[..] else { anyhow::bail!("expected one answer") };
    assert_eq!(answer.header("Subject").as_deref(), Some("Your settings were not changed"));
    Ok(())
}
