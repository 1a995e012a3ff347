//! Joining that an owner approves.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::forgery::Club;
use super::talk::{exchange, link, only, reply_address, write};
use super::{LIST, members, set, site};
use crate::gates::{Gated, text_of};
use crate::support::{Browser, CONSOLE, Delivery, Engine, TestResult, on_both_engines};

on_both_engines!(
    an_owner_decides_by_mail_and_by_command,
    lists_that_were_open_by_default_stay_open
);

const OWNER: &str = "owner@far.test";
const SUBSCRIBE: &str = "dev-subscribe@example.org";

fn owned(engine: Engine, config: &str) -> TestResult<Gated> {
    let site = site(engine, config, &[])?;
    set(&site, "owners", OWNER)?;
    set(&site, "moderators", "mod@far.test")?;
    Ok(site)
}

/// Of what a confirmation causes, the owner's notice.
fn owners_notice(mut mail: Vec<Delivery>, applicant: &str) -> Delivery {
    mail.sort_by_key(|it| it.rcpt_to == [OWNER]);
    assert_eq!(Vec::from_iter(mail.iter().map(|it| it.rcpt_to.concat())), [applicant, OWNER]);
    mail.remove(1)
}

fn apply(site: &Gated, from: &str) -> TestResult<Delivery> {
    let question = only(write(site, from, SUBSCRIBE, "\n")?);
    Ok(owners_notice(write(site, from, &reply_address(&question), "\n")?, from))
}

fn held_id(site: &Gated) -> TestResult<String> {
    let held = site.server.run_json(&["list", "held", "--json"])?;
    assert_eq!((held.len(), &held[0]["kind"]), (1, &json!("join")));
    Ok(held[0]["id"].to_string().replace('"', ""))
}

#[test]
fn a_stranger_joins_a_new_list_only_when_the_postmaster_agrees() -> TestResult {
    let (club, cy) = (Club::start(&[])?, "cy@far.test");
    let question = only(club.write(cy, cy, SUBSCRIBE, "")?);
    let answer = only(club.write(cy, cy, &reply_address(&question), "")?);
    assert!(text_of(&answer)?.contains("waits for an owner"));
    assert!(!club.run("members", &[])?.contains(cy));

    let to = reply_address(&club.0.mailbox("ada").wait_for_message()?);
    let ada = "ada@example.org";
    let approve = || club.0.log_in(ada)?.send(ada, &[&to], format!("From: {ada}\n\napprove\n"));
    assert_eq!(only(club.after(approve)?).headers("Subject"), ["Welcome to dev"]);
    assert!(club.run("members", &[])?.contains(cy));
    Ok(())
}

fn an_owner_decides_by_mail_and_by_command(engine: Engine) -> TestResult {
    let mut site = owned(engine, "")?;
    let notice = apply(&site, "bo@far.test")?;
    // Asking again neither queues a second request nor troubles the owner.
    let again = only(write(&site, "bo@far.test", SUBSCRIBE, "\n")?);
    assert!(text_of(&again)?.contains("waits for an owner"));
    held_id(&site)?;
    site.server.kill_and_restart()?;
    let answer = |rest: &str| write(&site, OWNER, &reply_address(&notice), rest);
    assert!(answer("Auto-Submitted: auto-replied\n\napprove")?.is_empty());
    assert!(members(&site)?.is_empty());
    assert_eq!(only(answer("\napprove")?).headers("Subject"), ["Welcome to dev"]);
    assert!(text_of(&only(answer("\nreject")?))?.contains("the request was already approved"));

    let run = |words: &[&str]| exchange(&site, || site.server.run(words));
    apply(&site, "cy@far.test")?;
    let id = held_id(&site)?;
    let refusal = only(run(&["list", "reject", LIST, &id, "--reason", "Staff only"])?);
    assert!(text_of(&refusal)?.contains("> Staff only"));
    assert!(
        site.server.run_failing(&["list", "approve", LIST, &id])?.contains("no post or request")
    );

    apply(&site, "di@far.test")?;
    assert!(run(&["list", "discard", LIST, &held_id(&site)?])?.is_empty());

    apply(&site, "ed@far.test")?;
    run(&["list", "add", LIST, "ed@far.test", "--delivery", "paused"])?;
    assert!(run(&["list", "approve", LIST, &held_id(&site)?])?.is_empty());

    apply(&site, "fay@far.test")?;
    let expiry = only(exchange(&site, || {
        site.server.advance_clock(Duration::from_secs(15 * 86_400))?;
        site.server.wait_for_empty_queue()
    })?);
    assert!(text_of(&expiry)?.contains("no owner approved it in time"));
    assert_eq!(members(&site)?, ["bo@far.test each", "ed@far.test paused"]);

    // Whoever has been removed must ask again.
    site.server.run(&["list", "remove", LIST, "bo@far.test"])?;
    apply(&site, "bo@far.test")?;
    assert_eq!(members(&site)?, ["ed@far.test paused"]);
    Ok(())
}

#[test]
fn an_owner_decides_on_the_web_and_through_the_api() -> TestResult {
    let (site, browser) = (owned(Engine::Sqlite, CONSOLE)?, Browser::start()?);
    let form =
        || site.fetch(&format!("POST /list/{LIST}"), "address=bo@far.test&name=Bo&digest=on");
    let confirmation = format!("POST {}", link(&only(exchange(&site, form)?))?);
    let confirm = || {
        assert!(site.fetch(&confirmation, "")?.text().contains("once an owner approves"));
        Ok(())
    };
    let page = link(&owners_notice(exchange(&site, confirm)?, "bo@far.test"))?;
    assert!(site.fetch(&confirmation, "")?.text().contains("confirmed this already"));

    browser.open(&format!("http://{}{page}", site.server.web_address("http")?))?;
    assert!(browser.text("dl")?.contains("Request to join, as Bo"));
    browser.check_page("list-admit")?;
    assert!(members(&site)?.is_empty());
    only(exchange(&site, || {
        browser.click("#approve")?;
        browser.text("[role=status]")
    })?);
    let late = site.fetch(&format!("POST {page}"), "decision=reject")?;
    assert!(late.status == 409 && late.text().contains("from bo@far.test was approved"));

    site.server.add_user("root", &["--admin"])?;
    let api = site.server.api("root")?;
    apply(&site, "cy@far.test")?;
    let held = api.get(&format!("/lists/{LIST}/held"))?;
    assert_eq!(held["posts"][0]["kind"], "join");
    let (path, request) =
        (format!("/lists/{LIST}/held/approve"), json!({ "id": held["posts"][0]["id"] }));
    only(exchange(&site, || api.post(&path, &request))?);
    assert_eq!(api.send("POST", &path, &request)?.0, 422);
    assert_eq!(members(&site)?, ["bo@far.test digest", "cy@far.test each"]);
    Ok(())
}

fn lists_that_were_open_by_default_stay_open(engine: Engine) -> TestResult {
    let site = site(engine, "", &[])?;
    let run = |words: &[&str]| site.server.run(&[&["list"], words].concat());
    for (list, name, value) in [
        ("a@example.org", "footer", "\"subscription\":"),
        ("b@example.org", "subscription", "closed"),
    ] {
        run(&["create", list])?;
        run(&["set", list, name, value])?;
    }
    let migration = include_str!("../../../../store/migrations/0023_list_approval.sql");
    site.server.sql(&migration[migration.find("UPDATE").context("no UPDATE")?..])?;
    run(&["set", "a@example.org", "name", "A"])?;
    run(&["create", "new@example.org"])?;

    let lists = site.server.run_json(&["list", "list", "--json"])?;
    let settings = Vec::from_iter(lists.iter().map(|list| &list["settings"]["subscription"]));
    assert_eq!(settings, ["open", "closed", "open", "approval"]);
    Ok(())
}
