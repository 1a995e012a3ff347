//! Guesses, replies and time are all bounded.

use std::thread;
use std::time::Duration;

use anyhow::Context;

use super::{Gateway, LETTER};
use crate::support::{Engine, TestResult, on_both_engines, wait_until};

const WRONG: &str = "0000-0000-0000";
const HOUR: Duration = Duration::from_secs(3600);

on_both_engines!(
    racing_guesses_get_no_extra_turn,
    racing_replies_get_no_extra_turn,
    tickets_and_links_expire,
    the_postmaster_revokes_a_link,
);

/// Runs `request` eight times at once.
fn race<T: Send>(request: impl Fn() -> TestResult<T> + Sync) -> TestResult<Vec<T>> {
    thread::scope(|scope| {
        let racers: Vec<_> = (0..8).map(|_| scope.spawn(&request)).collect();
        racers.into_iter().map(|racer| racer.join().ok().context("a racer panicked")?).collect()
    })
}

fn wait_for_deletion(gateway: &Gateway) -> TestResult {
    gateway.server.advance_clock(HOUR)?;
    wait_until(
        "the sweeper",
        || Ok(gateway.server.sql("SELECT COUNT(*) FROM body_chunk")? == ["0"]),
    )
}

fn racing_guesses_get_no_extra_turn(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "LINK_GUESSES = 3")?;
    let [bo] = gateway.submit(["bo@far.test"], LETTER)?;
    assert_eq!(gateway.guess(&bo, "short")?.status, 422);
    gateway.unlock(&bo)?;
    assert!(gateway.guess(&bo, WRONG)?.text().contains("2 attempts are left"));

    race(|| gateway.guess(&bo, WRONG))?;

    assert_eq!(gateway.server.log().matches("wrong passcode").count(), 3);
    assert!(gateway.guess(&bo, &bo.passcode)?.text().contains("locked"));
    assert!(gateway.server.run(&["link", "list"])?.contains("locked"));
    gateway.server.wait_for_empty_queue()?;
    let told = gateway.remote.messages().split_off(2);
    assert_eq!((told.len(), &told[0].rcpt_to[0][..]), (1, "ada@example.org"));
    assert_eq!(
        told[0].header("Subject").as_deref(),
        Some("The secure link for bo@far.test is locked")
    );
    Ok(())
}

fn racing_replies_get_no_extra_turn(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "LINK_REPLIES = 2")?;
    let [bo] = gateway.submit(["bo@far.test"], LETTER)?;
    let (cookie, request) = (gateway.unlock(&bo)?, format!("POST {}/reply", bo.path));
    let form = "text=Bcc:+cy@far.test%0D%0A%0D%0Amy+words&to=cy@far.test";
    let stranger = gateway.request(&request, "ticket=AAAA", form)?;
    assert!(stranger.status == 403 && stranger.text().contains("my words"));
    assert_eq!(gateway.request(&request, &cookie, "text=+")?.status, 422);

    let mut statuses = race(|| Ok(gateway.request(&request, &cookie, form)?.status))?;

    statuses.sort_unstable();
    assert_eq!(statuses, [303, 303, 403, 403, 403, 403, 403, 403]);
    for _ in 0..2 {
        let reply = gateway.remote.next_message()?;
        assert_eq!(reply.rcpt_to, ["ada@example.org"]);
        assert_eq!(reply.mail.header("Bcc"), None);
    }
    Ok(())
}

fn tickets_and_links_expire(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "LINK_LIFETIME = 4h")?;
    let [bo] = gateway.submit(["bo@far.test"], LETTER)?;
    let reads =
        |cookie: &str| TestResult::Ok(gateway.get(&bo.path, cookie)?.text().contains("takeover"));
    let early = gateway.unlock(&bo)?;
    gateway.server.wait_for_empty_queue()?;

    gateway.server.advance_clock(3 * HOUR)?;
    wait_until("the ticket to end", || Ok(!reads(&early)?))?;
    let late = gateway.unlock(&bo)?;
    assert!(reads(&late)?);

    gateway.server.advance_clock(HOUR)?;
    wait_until("the link to end", || Ok(gateway.get(&bo.path, &late)?.status == 404))?;
    assert_eq!(gateway.guess(&bo, &bo.passcode)?.status, 404);
    assert!(gateway.links()?.is_empty());
    wait_for_deletion(&gateway)
}

fn the_postmaster_revokes_a_link(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "")?;
    let [bo, cy] = gateway.submit(["bo@far.test", "cy@far.test"], LETTER)?;
    let cookies = [gateway.unlock(&bo)?, gateway.unlock(&cy)?];
    let revoke = |address| {
        let links = gateway.server.run_json(&["link", "list", "--json", address])?;
        assert_eq!(links.len(), 1);
        gateway.server.run(&["link", "revoke", links[0]["id"].as_str().context("no id")?])
    };

    revoke("BO@far.test")?;
    assert_eq!(gateway.get(&bo.path, &cookies[0])?.status, 404);
    assert!(gateway.get(&cy.path, &cookies[1])?.text().contains("takeover"));
    assert!(gateway.server.run_failing(&["link", "revoke", "abc"])?.contains("no link \"abc\""));

    revoke("cy@far.test")?;
    wait_for_deletion(&gateway)
}
