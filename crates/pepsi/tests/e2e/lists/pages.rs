//! A list's pages, in Chromium and as a mail provider uses them.

use super::policy::{club, hold};
use super::talk::{exchange, link, only};
use super::{members, set, site};
use crate::gates::{Gated, text_of};
use crate::support::{Browser, Engine, Fetch, TestResult, on_both_engines};

on_both_engines!(one_click_leaves_in_either_encoding);

const JOIN: &str = "POST /list/dev@example.org";
const MARKUP: &str = "</h1><script>document.title='run'</script><img src=x>";
const ACTIVE: &str = "document.querySelectorAll('body script, img').length";

fn visit(browser: &Browser, site: &Gated, path: &str) -> TestResult {
    browser.open(&format!("http://{}{path}", site.server.web_address("http")?))
}

#[test]
fn a_visitor_joins_pauses_and_leaves() -> TestResult {
    let (site, browser) = (site(Engine::Sqlite, "", &[])?, Browser::start()?);
    set(&site, "subscription", "open")?;
    set(&site, "name", "Developers <b>")?;
    set(&site, "description", "Patches, plans and questions.")?;
    visit(&browser, &site, "/list/Dev@example.org")?;
    assert_eq!(browser.text("h1")?, "Developers <b>");
    browser.type_into("#address", "bo")?;
    browser.type_into("#name", &format!("\">{MARKUP}"))?;
    browser.click("#digest")?;
    browser.click("#join")?;
    assert!(browser.text(".error")?.contains("cannot join"));
    assert_eq!(browser.evaluate(ACTIVE)?, 0);
    browser.evaluate("document.querySelector('#address').value += '@far.test'")?;
    browser.click("#join")?;
    assert!(browser.text("[role=status]")?.contains("a message to bo@far.test"));

    let question = site.remote.next_message()?;
    assert!(!text_of(&question)?.contains("script"));
    visit(&browser, &site, &link(&question)?)?;
    assert!(members(&site)?.is_empty());
    browser.click("#confirm")?;
    assert_eq!(browser.text("[role=status]")?, "bo@far.test is now a member.");
    assert_eq!(members(&site)?, ["bo@far.test digest"]);
    assert_eq!(site.fetch(&format!("POST {}", link(&question)?), "")?.status, 200);

    browser.become_phone()?;
    visit(&browser, &site, &link(&site.remote.next_message()?.mail)?)?;
    browser.click("#paused")?;
    browser.click("#save")?;
    assert!(browser.text("[role=status]")?.contains("paused"));
    assert_eq!(members(&site)?, ["bo@far.test paused"]);
    browser.click("summary")?;
    browser.click("#leave")?;
    assert_eq!(
        site.remote.next_message()?.header("Subject").unwrap(),
        "You have left Developers <b>"
    );
    assert!(members(&site)?.is_empty());
    Ok(())
}

#[test]
fn a_moderator_reads_and_decides() -> TestResult {
    let (site, browser) = (club(Engine::Sqlite, "")?, Browser::start()?);
    let (_, notice) = hold(&site, "bo@far.test", &format!("Subject: {MARKUP}\n\nHi,\n\n{MARKUP}"))?;
    visit(&browser, &site, &link(&notice)?)?;
    assert_eq!(browser.text("h2")?, MARKUP);
    assert!(browser.text("#message")?.contains(MARKUP));
    assert_eq!(browser.evaluate(ACTIVE)?, 0);
    browser.click("#refuse summary")?;
    browser.type_into("#reason", "No markup, please.")?;
    let refusal = only(exchange(&site, || {
        browser.click("#reject")?;
        browser.text("[role=status]")
    })?);
    assert!(text_of(&refusal)?.contains("> No markup, please."));
    let late = site.fetch(&format!("POST {}", link(&notice)?), "decision=approve")?;
    assert!(late.status == 409 && late.text().contains("was rejected"));

    let (_, notice) = hold(&site, "bo@far.test", "Subject: Plain\n\nHi")?;
    let misused = link(&notice)?.replace("moderate", "confirm");
    assert_eq!(site.fetch(&format!("GET {misused}"), "")?.status, 404);
    visit(&browser, &site, &link(&notice)?)?;
    browser.click("#approve")?;
    assert_eq!(site.inbox("posts").wait_for_message()?.header("Subject").unwrap(), "Plain");
    Ok(())
}

#[test]
fn the_form_does_not_tell_who_is_a_member() -> TestResult {
    let site = site(Engine::Sqlite, "", &["ann@far.test"])?;
    let answer = |user: &str| -> TestResult<_> {
        let page = site.fetch(JOIN, &format!("address={user}@far.test"))?;
        Ok((page.status, page.text().replace(&format!("{user}@"), "")))
    };
    let first = answer("bo")?;
    assert_eq!([answer("ann")?, answer("bo")?], [first.clone(), first]);
    assert_eq!(site.fetch(JOIN, "address=dev-owner@example.org")?.status, 422);
    assert_eq!(site.fetch("GET /list/nobody@example.org", "")?.status, 404);
    set(&site, "subscription", "closed")?;
    assert_eq!(site.fetch(JOIN, "address=ann@far.test")?.status, 403);
    Ok(())
}

/// RFC 8058 §3.1.
fn one_click_leaves_in_either_encoding(engine: Engine) -> TestResult {
    let site = site(engine, "", &["ann@far.test", "bo@far.test"])?;
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"List-Unsubscribe\"\r\n\r\n\
                     One-Click\r\n--b--\r\n";
    for (user, kind, form) in [
        ("ann", "application/x-www-form-urlencoded", "List-Unsubscribe=One-Click"),
        ("bo", "multipart/form-data; boundary=b", multipart),
    ] {
        let ask = || site.fetch(JOIN, &format!("address={user}@far.test"));
        let (page, before) = (link(&only(exchange(&site, ask)?))?, members(&site)?.len());
        assert_eq!(site.fetch(&format!("GET {page}?List-Unsubscribe=One-Click"), "")?.status, 200);
        assert_eq!(site.fetch(&format!("POST {page}"), "")?.status, 400);
        assert_eq!(site.fetch(&format!("POST {page}x"), "List-Unsubscribe=One-Click")?.status, 404);
        assert_eq!(members(&site)?.len(), before);
        for _twice in 0..2 {
            let client = Fetch::connect(site.server.web_address("http")?)?;
            let done =
                client.send(&format!("POST {page}"), &[&format!("Content-Type: {kind}")], form)?;
            assert_eq!((done.status, done.header("Set-Cookie")), (200, String::new()));
            assert_eq!(members(&site)?.len(), before - 1);
        }
        site.server.wait_for_empty_queue()?;
    }
    Ok(())
}
