//! The search of the history, what users see of it, and the overview's problems.

use std::time::Duration;

use serde_json::{Value, json};

use super::site::{column, whole_column};
use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const EVE: &str = "eve@example.org";
const DAY: Duration = Duration::from_secs(24 * 3600);

on_both_engines!(
    the_index_finds_what_the_newest_entries_do,
    users_see_their_own_mail_and_nobody_elses,
    the_overview_says_what_is_wrong
);

fn api(new: &Newcomer, login: &str) -> TestResult<Api> {
    let name = login.replace('@', ".");
    let token = new.server.run(&["token", "create", &name, "--user", login])?.trim().into();
    Ok(Api { address: new.address("console-listener-local"), token })
}

/// A line for each message, such as `Lunch: bo@example.net bounced`.
fn lines(answer: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for message in answer["messages"].as_array().into_iter().flatten() {
        let mut line = format!("{}:", message["subject"].as_str().unwrap_or("-"));
        let recipients = &message["recipients"];
        for (to, outcome) in column(recipients, "address").iter().zip(column(recipients, "outcome"))
        {
            line += &format!(" {to} {outcome}");
        }
        lines.push(line);
    }
    lines
}

fn the_index_finds_what_the_newest_entries_do(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = TestServer::builder().engine(engine).config(remote.stage("init"));
    let server = server.config(CONSOLE).start()?;
    server.add_user("root", &["--admin"])?;
    let send = |from, to, header: &str| server.send(from, &[to], format!("{header}\n\nHi.\n"));
    let one = send(ADA, "bo+x@far.test", "Subject: one\nMessage-ID: <One@ids.test>")?;
    let two = send("bo@far.test", ADA, "Subject: two")?;
    server.wait_for_empty_queue()?;
    server.advance_clock(2 * DAY)?;
    let wrapped = send("SRS0=hash=tt=first.test=cy@relay.test", ADA, "Subject: three")?;
    let listed = send("bounces@lists.test", ADA, "Subject: four\nFrom: Di <di@near.test>")?;
    server.wait_for_empty_queue()?;

    let api = server.api("root")?;
    let day_of = |id: &str| {
        TestResult::Ok(
            column(&api.get(&format!("/search?q={id}"))?["messages"], "at")[0][..10].to_owned(),
        )
    };
    let (early, late) = (day_of(&two)?, day_of(&wrapped)?);
    let check = || {
        for (query, expected) in [
            ("q=far.test".into(), vec![&two, &one]),
            ("q=one@ids.test".into(), vec![&one]),
            ("q=ids.test".into(), vec![]),
            ("from=ada@example.org&to=bo@far.test".into(), vec![&one]),
            ("from=far.test&to=@example.org".into(), vec![&two]),
            ("from=far.test&to=far.test".into(), vec![]),
            ("from=cy@first.test".into(), vec![&wrapped]),
            ("q=di@near.test".into(), vec![&listed]),
            (format!("q={ADA}&until={early}"), vec![&two, &one]),
            (format!("since={late}&until={late}"), vec![&listed, &wrapped]),
        ] {
            let found = whole_column(&api, &format!("/search?{query}&"), "messages", "id")?;
            assert_eq!(Vec::from_iter(&found), expected, "{query}");
        }
        TestResult::Ok(())
    };
    check()?;
    let trace = server.run(&["trace", "--from", "near.test", "--since", &late])?;
    assert!(
        trace.starts_with(&format!("message {listed}\n  subject: four\n  to <{ADA}>: delivered\n"))
    );

    // So many that a batch is due.
    server.sql(
        "WITH RECURSIVE ids (n) AS (SELECT 9000 UNION ALL SELECT n + 1 FROM ids WHERE n < 9600)
         INSERT INTO history_unindexed (queue_id, version) SELECT n, 1 FROM ids",
    )?;
    let count = |table: &str| server.sql(&format!("SELECT COUNT(*) FROM {table}"));
    wait_until("the index", || Ok(count("history_unindexed WHERE queue_id < 9000")? == ["0"]))?;
    check()?;
    server.advance_clock(40 * DAY)?;
    wait_until("the index to be pruned", || Ok(count("history_term")? == ["0"]))
}

fn users_see_their_own_mail_and_nobody_elses(engine: Engine) -> TestResult {
    let new = Newcomer::full_on(engine, &[])?;
    let server = &new.server;
    server.run(&["alias", "add", "team@example.org", EVE, "hidden@example.net"])?;
    server.run(&["user", "promote", ADA])?;
    new.world.on("RCPT TO:<bo@", "550 5.1.1 who?");
    let to = ["team@example.org", "bo@example.net", "bcc@example.net"];
    new.log_in(ADA)?.send(ADA, &to, format!("From: {ADA}\nSubject: Lunch\n\nHi.\n"))?;
    server.wait_for_empty_queue()?;
    let secret = format!("From: {ADA}\nSubject: [secure] Salary\n\nHi.\n");
    new.log_in(ADA)?.send(ADA, &["cy@example.net"], secret)?;
    server.wait_for_empty_queue()?;
    assert!(
        server.sql("SELECT 1 FROM history WHERE CAST(events AS TEXT) LIKE '%Salary%'")?.is_empty()
    );
    let forged = format!("From: {ADA}\nSubject: Forged\n\nHi.\n");
    new.connect("mx", STRANGER)?.send("mal@far.test", &[EVE], forged)?;
    server.run(&["block", "add", "pest@far.test"])?;
    assert!(new.connect("mx", STRANGER)?.envelope("pest@far.test", &[EVE]).is_err());
    server.wait_for_empty_queue()?;

    let (ada, eve) = (api(&new, ADA)?, api(&new, EVE)?);
    let sent = ada.get("/my-mail?direction=sent")?;
    let lunch = "Lunch: team@example.org accepted bo@example.net bounced bcc@example.net delivered";
    assert_eq!(lines(&sent)[1..], [lunch], "{sent}");
    assert!(!sent.to_string().contains("hidden@") && !sent.to_string().contains(EVE), "{sent}");
    let received = eve.get("/my-mail")?;
    let expected = [
        format!("-: {EVE} refused"),
        format!("Forged: {EVE} junked"),
        format!("Lunch: {EVE} delivered"),
    ];
    assert_eq!(lines(&received), expected, "{received}");
    assert!(
        received.to_string().contains("DMARC") && !received.to_string().contains("example.net")
    );
    assert!(lines(&eve.get("/my-mail?direction=sent")?).is_empty());
    let found = lines(&ada.get("/search?q=hidden@example.net")?);
    assert!(found.len() == 1 && found[0].contains("team@example.org forwarded"), "{found:?}");

    // The next holder of an address sees nothing of the one before.
    server.run(&["user", "rename", EVE, "eva@example.org", "--no-alias"])?;
    server.run(&["user", "rename", ADA, EVE])?;
    assert_eq!(ada.get("/my-mail")?["messages"], json!([]));
    Ok(())
}

#[test]
fn a_user_is_told_of_mail_that_their_rule_or_their_forwarding_has_lost() -> TestResult {
    let new = Newcomer::full(&[])?;
    let eve = api(&new, EVE)?;
    let receive = |subject: &str| {
        let mail = format!("From: cy@far.test\nSubject: {subject}\n\nHi.\n");
        new.connect("mx", STRANGER)?.send("cy@far.test", &[EVE], mail)?;
        new.server.wait_for_empty_queue()
    };
    eve.post("/rules/save", &json!({ "subject": "Drop", "discard": true }))?;
    receive("Drop")?;
    new.world.on("RCPT TO:<bo@", "550 5.1.1 who?");
    new.server.run(&["forward", "set", EVE, "bo@example.net", "--no-copy"])?;
    receive("Lunch")?;

    let expected = [format!("Lunch: {EVE} bounced"), format!("Drop: {EVE} discarded")];
    assert_eq!(lines(&eve.get("/my-mail")?), expected);
    Ok(())
}

fn the_overview_says_what_is_wrong(engine: Engine) -> TestResult {
    let new = Newcomer::full_on(engine, &[])?;
    let server = &new.server;
    server.run(&["user", "promote", ADA])?;
    new.world.on("RCPT TO:<", "451 4.3.0 disk on fire");
    for to in ["bo@example.net", "cy@example.net", "di@far.test", "fay@far.test"] {
        new.log_in(ADA)?.send(ADA, &[to], format!("From: {ADA}\nSubject: Hi\n\nHi.\n"))?;
    }
    server.wait_for_queue(|rows| {
        rows.iter().all(|row| row.status == "paused" && row.stage == "out")
    })?;
    let ids = Vec::from_iter(server.queue()?.into_iter().map(|row| row.id));
    server.run(&["queue", "hold", "--to", "far.test"])?;
    server.sql(&format!("UPDATE workqueue SET status = 'failed' WHERE id = {}", ids[2]))?;
    server.sql(&format!("UPDATE workqueue SET stage = 'gone' WHERE id = {}", ids[3]))?;
    server.run(&["user", "stop", EVE])?;

    let api = api(&new, ADA)?;
    let overview = wait_for("a new count", || {
        let overview = api.get("/overview")?;
        Ok(overview["problems"].to_string().contains("gone").then_some(overview))
    })?;
    assert_eq!(overview["under_way"], 2);
    let problem = |words: &str| {
        let mut problems = overview["problems"].as_array().into_iter().flatten();
        let found = problems.find(|it| it["cause"].to_string().contains(words));
        found.unwrap_or_else(|| panic!("no {words} in {}", overview["problems"]))
    };
    let late = problem("2 messages wait for example.net: ");
    assert!(late["cause"].to_string().contains("disk on fire") && late["since"].is_string());
    let listed = api.get(late["link"].as_str().unwrap_or_default())?;
    assert_eq!(column(&listed["messages"], "id"), ids[..2]);
    assert_eq!(problem("1 message is stuck at the stage out")["is_urgent"], true);
    assert_eq!(problem("the stage gone, which no longer exists")["is_urgent"], true);
    assert_eq!(problem(EVE)["link"], "/accounts");
    Ok(())
}
