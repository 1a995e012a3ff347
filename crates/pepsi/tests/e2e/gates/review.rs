//! What becomes of held mail when something changes or time passes, and what the gates learn.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::Gated;
use super::held::CLOSED;
use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const EVE: &str = "eve@example.org";
const BO: &str = "bo@far.test";
const CY: &str = "cy@far.test";
/// Its domain has neither SPF nor DKIM.
const UNPROVEN: &str = "di@example.net";
const DAY: Duration = Duration::from_hours(24);

on_both_engines!(
    turning_a_gate_off_releases_what_waits,
    whitelisting_a_sender_releases_what_is_proven_to_be_theirs,
    held_mail_goes_to_junk_after_its_lifetime,
    deleted_mail_cannot_be_confirmed,
);

/// Eve has the secretary on.
fn gated(engine: Engine, arguments: &[&str]) -> TestResult<Newcomer> {
    let site = Newcomer::full_on(engine, arguments)?;
    site.pepsi("settings set eve@example.org secretary.enabled yes")?;
    Ok(site)
}

/// The message comes to rest at a gate.
fn stopped(site: &Newcomer, sender: &str, to: &str) -> TestResult<String> {
    let id = site.mail_from(sender, sender, &[to])?;
    site.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
    Ok(id)
}

fn turning_a_gate_off_releases_what_waits(engine: Engine) -> TestResult {
    let mut site = gated(engine, &[])?;
    let eve = site.api_of(EVE)?;
    let (on, off) = ("secretary.enabled yes", "secretary.enabled no");
    site.pepsi(&format!("settings set {ADA} {on}"))?;
    let for_ada = stopped(&site, BO, ADA)?;

    stopped(&site, BO, EVE)?;
    stopped(&site, UNPROVEN, EVE)?;
    site.pepsi(&format!("settings set {EVE} {off}"))?;
    site.mailbox("eve").wait_for_messages(2)?;

    site.pepsi(&format!("settings set {EVE} {on}"))?;
    stopped(&site, CY, EVE)?;
    eve.post("/settings/unset", &json!({ "name": "secretary.enabled" }))?;
    site.mailbox("eve").wait_for_messages(3)?;

    site.pepsi(&format!("settings set {EVE} {on}"))?;
    stopped(&site, CY, EVE)?;
    let control = "pepsi-settings@example.org";
    let command = format!("From: {EVE}\nTo: {control}\n\nset {off}\n");
    site.log_in(EVE)?.send(EVE, &[control], command)?;
    // With the answer.
    site.mailbox("eve").wait_for_messages(5)?;

    site.pepsi(&format!("settings set {EVE} block-language.on_unknown block"))?;
    site.pepsi(&format!("settings set {EVE} block-language.allow de"))?;
    stopped(&site, CY, EVE)?;
    site.pepsi("settings set @example.org block-language.enabled no")?;
    site.mailbox("eve").wait_for_messages(6)?;
    assert_eq!(site.server.wait_for_queue(|rows| rows.len() == 1)?[0].id, for_ada);

    site.edit("PROGRAM = secretary\nENABLED = no", "PROGRAM = secretary\nENABLED = yes")?;
    site.pepsi(&format!("settings unset {ADA} secretary.enabled"))?;
    wait_until("the review", || Ok(site.server.sql("SELECT 1 FROM held_review")?.is_empty()))?;
    assert_eq!(site.filed("ada")?, [0, 0]);
    let config = std::fs::read_to_string(site.server.path("pepsi.conf"))?;
    let config = config.replace("secretary\nENABLED = yes", "secretary\nENABLED = no");
    site.server.write_file("pepsi.conf", config)?;
    site.server.reload()?;
    site.mailbox("ada").wait_for_message().map(drop)
}

fn whitelisting_a_sender_releases_what_is_proven_to_be_theirs(engine: Engine) -> TestResult {
    let site = gated(engine, &[])?;
    site.pepsi("settings set eve@example.org check-whitelist.lists partners")?;
    for sender in [BO, CY, "al@far.test", UNPROVEN] {
        stopped(&site, sender, EVE)?;
    }
    let forged = site.mail_from(UNPROVEN, CY, &[EVE])?;
    assert_eq!(site.filed("eve")?, [0, 0]);
    let eve = site.api_of(EVE)?;
    let add = |sender: &str| -> TestResult<String> {
        Ok(eve.post("/whitelist/add", &json!({ "sender": sender }))?["notice"].to_string())
    };

    assert!(add(BO)?.contains("That releases 1 held message."));
    assert_eq!(site.filed("eve")?, [1, 0]);
    for _ in 0..2 {
        assert!(add(UNPROVEN)?.contains("does not release 1 held message"));
    }
    site.log_in(EVE)?.send(EVE, &[CY], format!("From: {EVE}\n\nHello.\n"))?;
    site.mailbox("eve").wait_for_messages(2)?;
    site.pepsi("whitelist add partners al@far.test")?;
    site.mailbox("eve").wait_for_messages(3)?;
    site.pepsi(&format!("whitelist add {EVE} {UNPROVEN} --trust-from"))?;
    site.mailbox("eve").wait_for_messages(4)?;
    assert_eq!(site.server.wait_for_queue(|rows| rows.len() == 1)?[0].id, forged);
    Ok(())
}

fn held_mail_goes_to_junk_after_its_lifetime(engine: Engine) -> TestResult {
    let site = gated(engine, &["--set", "pepsi.CLOCK_FILE=clock"])?;
    let old = stopped(&site, UNPROVEN, EVE)?;
    site.server.advance_clock(29 * DAY)?;
    site.mailbox("eve").wait_for_message()?;
    let young = stopped(&site, UNPROVEN, EVE)?;
    assert_eq!(site.filed("eve")?, [1, 0], "only the digest");

    site.server.advance_clock(2 * DAY)?;
    assert_eq!(site.junk("eve").wait_for_message()?.header("From").as_deref(), Some(UNPROVEN));
    site.mailbox("eve").wait_for_messages(2)?;
    assert_eq!(site.server.wait_for_queue(|rows| rows.len() == 1)?[0].id, young);
    let trace = site.pepsi(&format!("trace {old}"))?;
    assert!(trace.contains("nobody released it in time"), "{trace}");
    Ok(())
}

#[test]
fn held_mail_stays_where_junk_is_not_filed() -> TestResult {
    let stages = "
        [stage-init]
        PROGRAM = if
        CONDITION = spam
        THEN_STAGE = drop
        ELSE_STAGE = sort
        [stage-sort]
        PROGRAM = route
        LOCAL_STAGE = filing
        REMOTE_STAGE = out
        [stage-filing]
        PROGRAM = secretary
        NEXT_STAGE = deliver
        [stage-relaying]
        PROGRAM = secretary
        STANDBY = yes
        NEXT_STAGE = out
        [stage-dropping]
        PROGRAM = secretary
        STANDBY = yes
        NEXT_STAGE = check
        [stage-check]
        PROGRAM = if
        CONDITION = spam
        THEN_STAGE = drop
        ELSE_STAGE = deliver
        [stage-drop]
        PROGRAM = discard";
    let site = Gated::start(Engine::Sqlite, stages)?;
    // The oldest is looked at last.
    for gate in ["filing", "relaying", "dropping"] {
        let id = site.receive("cy@forged.test", &[ADA], "Subject: Pills\n\n")?;
        site.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
        site.server.run(&["queue", "reroute", "--to-stage", gate, &id])?;
        site.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
    }
    site.server.advance_clock(31 * DAY)?;
    site.inbox("ada/.Junk").wait_for_message()?;
    let left = site.wait_for_held(2)?;
    assert_eq!([&left[0]["stage"], &left[1]["stage"]], ["dropping", "relaying"]);
    Ok(())
}

fn deleted_mail_cannot_be_confirmed(engine: Engine) -> TestResult {
    let site = Gated::start(engine, CLOSED)?;
    let write = || site.receive(BO, &[ADA], "From: bo@far.test\nSubject: Lunch\n\n");
    let next_link = || -> TestResult<String> {
        let text = site.remote.next_message()?.text().into_owned();
        let link = &text[text.find("/confirm/").context("no link")?..];
        Ok(link.split_whitespace().next().unwrap_or_default().into())
    };
    let ids = [write()?, write()?];
    let link = next_link()?;
    site.wait_for_held(2)?;
    site.server.run(&["held", "delete", &ids[0]])?;
    assert_eq!(site.fetch(&format!("GET {link}"), "")?.status, 200);
    site.server.run(&["held", "delete", &ids[1]])?;

    let answer = site.fetch(&format!("POST {link}"), "")?;
    assert!(answer.status == 404 && answer.text().contains("has expired"), "{}", answer.text());
    assert_eq!(site.server.run(&["whitelist", "list", "--json"])?, "");
    write()?;
    assert_eq!(site.fetch(&format!("POST {}", next_link()?), "")?.status, 303);
    site.inbox("ada").wait_for_message().map(drop)
}

#[test]
fn the_secretary_can_challenge_only_doubtful_mail() -> TestResult {
    let stages = "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = gate
        [stage-gate]\nPROGRAM = secretary\nNEXT_STAGE = deliver";
    let site = Gated::start(Engine::Sqlite, stages)?;
    for verdict in ["good", "doubtful", ""] {
        let id =
            site.receive(BO, &[ADA], format!("From: {BO}\nSubject: {verdict}\n\n").as_str())?;
        site.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
        if !verdict.is_empty() {
            site.server.sql(&format!(
                "UPDATE workqueue SET state = json_set(state, '$.spam_filter.verdict', '{verdict}')
                 WHERE id = {id}"
            ))?;
        }
        site.server.run(&["queue", "release", &id])?;
    }
    site.wait_for_held(3)?;
    site.server.run(&["settings", "set", ADA, "secretary.challenge", "doubtful"])?;
    assert_eq!(site.inbox("ada").wait_for_message()?.header("Subject").as_deref(), Some("good"));
    site.wait_for_held(2).map(drop)
}

#[test]
fn a_newsletter_is_known_under_its_next_bounce_address() -> TestResult {
    let site = gated(Engine::Sqlite, &[])?;
    let issue = |sender: &str, author: &str| {
        site.mail_from(sender, &format!("{author}\nList-Id: <news.shop.test>"), &[EVE])
    };
    let id = issue("bounce-41-eve=example.org@far.test", "news@shop.test")?;
    assert_eq!(site.filed("eve")?, [0, 0]);
    site.pepsi(&format!("held release --allow {id}"))?;
    issue("bounce-42-eve=example.org@far.test", "news@shop.test")?;
    assert_eq!(site.filed("eve")?, [2, 0]);

    issue(CY, "news@shop.test")?;
    issue("bounce-43@example.net", "news@shop.test")?;
    issue("bounce-43@far.test", "news@casino.test")?;
    assert_eq!(site.filed("eve")?[0], 2);
    Ok(())
}

#[test]
fn the_recipient_of_a_secure_link_is_whitelisted() -> TestResult {
    let site = gated(Engine::Sqlite, &[])?;
    let message = format!("From: {EVE}\nTo: {BO}\nSubject: [secure] Contract\n\nSign it.\n");
    site.log_in(EVE)?.send(EVE, &[BO], message)?;
    assert!(site.world.next_message()?.text().contains("confidential message"));
    site.mail_from(BO, BO, &[EVE])?;
    assert_eq!(site.filed("eve")?, [2, 0], "the passcode, and the answer");
    Ok(())
}

#[test]
fn a_users_whitelist_does_not_open_a_colleagues_gate_as_that_of_an_alias_does() -> TestResult {
    let site = gated(Engine::Sqlite, &[])?;
    for command in [
        "alias add team@example.org eve@example.org",
        "alias add a.smith@example.org ada@example.org",
        "forward set ada@example.org eve@example.org",
        "whitelist add ada@example.org bo@far.test",
        "whitelist add a.smith@example.org bo@far.test",
        "whitelist add team@example.org bo@far.test",
    ] {
        site.pepsi(command)?;
    }
    site.mail_from(BO, BO, &[ADA])?;
    site.mail_from(BO, BO, &["a.smith@example.org"])?;
    assert_eq!((site.filed("ada")?, site.filed("eve")?), ([2, 0], [0, 0]));
    site.mail_from(BO, BO, &["team@example.org"])?;
    assert_eq!(site.filed("eve")?, [1, 0]);
    Ok(())
}
