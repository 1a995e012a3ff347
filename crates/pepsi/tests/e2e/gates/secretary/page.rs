//! Confirming on the web.

use anyhow::Context;

use super::{Office, reply_to};
use crate::support::{Browser, Engine, TestResult, on_both_engines};

#[test]
fn the_button_confirms_and_a_visit_does_not() -> TestResult {
    let office = Office::start(Engine::default(), "")?;
    let held = office.bo_writes("Lunch?")?;
    let challenge = office.site.remote.next_message()?.mail.text().into_owned();
    let link = challenge.split_whitespace().find(|it| it.starts_with("http")).context("no link")?;

    assert!(challenge.trim_end().ends_with("example.org"), "{challenge}");

    let browser = Browser::start()?;
    browser.open(link)?;
    assert_eq!(browser.text("dl")?, "From\nbo@far.test\nTo\nann@example.org");
    browser.check_page("confirm")?;
    assert_eq!(office.site.server.sql("SELECT standing FROM challenge")?, ["open"]);

    browser.double_tap("#confirm")?;
    assert_eq!(browser.text("[role=status]")?, "Your mail is on its way.");
    assert_eq!(office.delivered(&held.id)?.state["secretary"]["confirmed"], true);
    assert_eq!(office.bo_writes("And dinner?")?.stage, "passed");

    office.site.server.sql("UPDATE challenge SET language = 'de-ch'")?;
    browser.become_phone()?;
    browser.open(link)?;
    assert_eq!(browser.text("html[lang=de] h1")?, "Vielen Dank");
    browser.screenshot("confirmed")?;

    let post = |path: &str| office.site.fetch(&format!("POST {path}"), "");
    assert_eq!(post(&link[link.find("/confirm/").context("no path")?..])?.status, 303);
    assert_eq!(post(&format!("/confirm/{}", "0".repeat(24)))?.status, 404);
    Ok(())
}

on_both_engines!(mail_that_an_operator_has_deleted_cannot_be_confirmed);
fn mail_that_an_operator_has_deleted_cannot_be_confirmed(engine: Engine) -> TestResult {
    let office = Office::start(engine, "")?;
    let (site, server) = (&office.site, &office.site.server);
    for is_by_reply in [false, true] {
        let waiting = office.bo_writes("Lunch?")?;
        let challenge = site.remote.next_message()?;
        server.run(&["queue", "delete", &waiting.id])?;
        let cookie = waiting.state["secretary"]["cookie"].as_str().context("no cookie")?;
        let page = site.fetch(&format!("GET /confirm/{cookie}"), "")?.text();
        assert!(page.contains("no longer waits") && !page.contains("<form"), "{page}");
        if is_by_reply {
            let trace = office.answer(super::BO, &reply_to(&challenge)?, "Subject: Re:\n\n")?;
            assert!(trace.contains("confirms nothing"), "{trace}");
        } else {
            assert_eq!(site.fetch(&format!("POST /confirm/{cookie}"), "")?.status, 404);
        }
        assert_eq!(server.run(&["whitelist", "list", "--json"])?, "");
    }

    // Mail that is only stopped can be.
    let waiting = office.bo_writes("Dinner?")?;
    server.run(&["queue", "hold", &waiting.id])?;
    assert!(office.confirm(&site.remote.next_message()?)?.contains("the reply confirms"));
    Ok(())
}
