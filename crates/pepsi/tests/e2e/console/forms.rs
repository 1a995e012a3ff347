//! The pages of held mail, whitelists, keys, lists and settings, in Chromium and by keyboard.

use std::net::SocketAddr;

use serde_json::json;

use super::site::{self, ADA, BO, MARKUP, send_bulk};
use crate::gates::Gated;
use crate::support::{Browser, Engine, Gpg, TestResult, wait_until};

const IS_SOUND: &str =
    "document.documentElement.scrollWidth <= document.documentElement.clientWidth
    && !!document.querySelector('h1') && !document.querySelector('main img, [role=alert]')
    && [...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
        .every(field => field.labels.length)";

struct Visitor {
    browser: Browser,
    address: SocketAddr,
}

impl Visitor {
    fn new(site: &Gated, login: &str) -> TestResult<Self> {
        Ok(Self {
            browser: site.server.browse(login, "/")?,
            address: site.server.console_address()?,
        })
    }

    fn open(&self, path: &str) -> TestResult {
        self.browser.open(&format!("http://{}{path}", self.address))
    }

    /// Types into each element in turn, and waits for a notice with `words`.
    fn fill(&self, keys: &[(&str, &str)], words: &str) -> TestResult {
        keys.iter().try_for_each(|(selector, text)| self.browser.type_into(selector, text))?;
        let notice = || self.browser.evaluate("document.querySelector('.notice')?.textContent");
        wait_until(words, || Ok(notice().is_ok_and(|it| it.to_string().contains(words))))
    }

    /// Each page fits the screen, labels its fields, and shows mail's markup as text.
    fn look_at(&self, name: &str, paths: &[&str]) -> TestResult {
        for screen in ["desktop", "phone"] {
            for (number, path) in paths.iter().enumerate() {
                self.open(path)?;
                self.browser.screenshot(&format!("{name}-{screen}-{number}"))?;
                assert_eq!(self.browser.evaluate(IS_SOUND)?, true, "{path} on a {screen}");
            }
            self.browser.become_phone()?;
        }
        Ok(())
    }
}

#[test]
fn a_user_prepares_for_a_journey() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let news = send_bulk(&site, "news@far.test", ADA, "This week's news")?;
    send_bulk(&site, "prize@forged.test", ADA, MARKUP)?;
    send_bulk(&site, &format!("{}@far.test", "long".repeat(15)), ADA, &"Wide".repeat(40))?;
    site.wait_for_held(3)?;

    let ada = Visitor::new(&site, "ada")?;
    ada.open("/held")?;
    assert!(ada.browser.text("table")?.contains(MARKUP));
    ada.fill(
        &[(&format!("[name=id][value='{news}']"), " "), ("#allow", "\n")],
        "on the whitelist",
    )?;
    ada.open("/whitelist")?;
    ada.fill(&[("#add [name=sender]", "@shop.test\n")], "@shop.test is on")?;

    ada.open("/vacation")?;
    // What is typed into a date depends on the browser's language.
    ada.browser.evaluate("document.querySelector('[name=last]').value = '2099-08-14'")?;
    let text = format!("</textarea>{MARKUP}\nAsk Bo.");
    ada.fill(&[("[name=text]", &text), ("[name=time_zone]", "Mars\n")], "is not a zone")?;
    ada.browser.evaluate("document.querySelector('[name=time_zone]').value = ''")?;
    ada.fill(&[("[name=time_zone]", "UTC\n")], "is away until 2099-08-14")?;
    assert_eq!(site.server.run(&["settings", "get", ADA, "vacation.text"])?.trim(), text);
    ada.open("/settings")?;
    ada.fill(&[("[name='vacation.language']", "-gb\n")], "Saved: Language")?;

    ada.look_at("user", &["/held", "/whitelist", "/vacation", "/settings"])?;
    ada.fill(&[("[form='reset-vacation.language']", "\n")], "Reset for")?;
    ada.open("/whitelist")?;
    ada.fill(
        &[("[aria-label='Remove @shop.test']", "\n"), ("#confirm", "\n")],
        "@shop.test is off",
    )?;
    ada.open("/vacation")?;
    ada.fill(&[("#end button", "\n")], "are removed")
}

#[test]
fn an_operator_sets_up_a_list_and_keys() -> TestResult {
    let (site, gpg) = (site::start(Engine::Sqlite)?, Gpg::new()?);
    let (root, api) = (Visitor::new(&site, "root")?, site.server.api("root")?);
    let list = "/lists/dev@example.org";
    let (members, posts) = (format!("{list}/members?limit=2"), format!("{list}/held"));
    root.open("/lists")?;
    root.fill(&[("[name=list]", "dev@example.org\n")], "is a list now")?;
    root.fill(
        &[("[name=posting]", "Members,"), ("[name=description]", &format!("{MARKUP}\n"))],
        "saved",
    )?;
    assert_eq!(api.get(list)?["list"]["settings"]["posting"], "moderated");
    root.open(&members)?;
    root.fill(
        &[("#add [name=member]", "cy@far.test"), ("#add [name=name]", &format!("{MARKUP}\n"))],
        "a member now",
    )?;
    api.post(&format!("{list}/members/import"), &json!({ "text": "di@far.test\ned@far.test" }))?;
    root.open(&members)?;
    root.fill(
        &[(".change summary", "\n"), (".change [name=delivery]", "di"), (".change button", "\n")],
        "is changed",
    )?;
    root.browser.type_into("#export", "\n")?;
    assert!(
        String::from_utf8(root.browser.downloaded("dev.example.org.csv")?)?
            .contains("cy@far.test,digest")
    );
    root.browser.type_into("[rel=next]", "\n")?;
    root.browser.text(".paging nav:not(:has([rel=next]))")?;
    assert!(root.browser.text("tbody")?.starts_with("ed@far.test"));

    root.open("/keys")?;
    root.fill(&[("#generate [name=address]", &format!("{ADA}\n"))], "Made the identity")?;
    api.post("/keys/import", &json!({ "text": gpg.export(&gpg.generate("cy@far.test")?)? }))?;
    api.post("/whitelist/add", &json!({ "owner": "partners", "sender": "@partner.test" }))?;
    send_bulk(&site, "news@far.test", BO, "News")?;
    site.receive(
        "di@far.test",
        &["dev@example.org"],
        &format!("From: di@far.test\nSubject: {MARKUP}\n\nHi.\n"),
    )?;
    wait_until("a held post", || Ok(api.get(list)?["list"]["held"] == 1))?;

    let settings = format!("/settings?address={BO}");
    root.look_at(
        "operator",
        &["/held", "/whitelist", "/lists", list, &members, &posts, &settings, "/keys"],
    )?;
    root.browser.type_into(".change summary", "\n")?;
    root.browser.screenshot("operator-phone-key")?;
    root.fill(&[(".revoke", "\n"), ("#confirm", "\n")], "Revoked")?;
    root.open(&posts)?;
    root.browser.type_into(".read", "\n")?;
    root.fill(&[(".approve", "\n")], "is approved")
}
