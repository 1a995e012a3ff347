//! Confirming on the web.

use anyhow::Context;

use super::Office;
use crate::support::{Browser, Engine, TestResult};

#[test]
fn the_button_confirms_and_a_visit_does_not() -> TestResult {
    let office = Office::start(Engine::default(), "")?;
    let held = office.bo_writes("Lunch?")?;
    let challenge = office.site.remote.next_message()?.mail.text().into_owned();
    let link = challenge.split_whitespace().find(|it| it.starts_with("http")).context("no link")?;

    let browser = Browser::start()?;
    browser.open(link)?;
    assert_eq!(browser.text("dl")?, "From\nbo@far.test\nTo\nann@example.org");
    browser.screenshot("confirm")?;
    assert_eq!(office.site.server.sql("SELECT standing FROM challenge")?, ["open"]);

    browser.click("#confirm")?;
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
