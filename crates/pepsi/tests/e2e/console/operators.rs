//! The operators' pages on accounts, domains, aliases, certificates and checks, on the site that
//! `init` writes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::{Value, json};

use super::site::column;
use crate::profiles::newcomer::Newcomer;
use crate::reports::incoming as reports;
use crate::support::*;

const ROOT: &str = "chief@example.org";
const LEA: &str = "lea@shop.test";
const SAM: &str = "sam@shop.test";
const EVE: &str = "eve@example.org";

/// chief is an operator of the whole site, and lea one of shop.test.
struct Site {
    new: Newcomer,
    console: SocketAddr,
}

impl Site {
    fn start(engine: Engine) -> TestResult<Self> {
        let mut new = Newcomer::full_on(engine, &[])?;
        // No name of ours has an address, so the checks fetch nothing from port 443.
        new.publish("example.org MX 10 mx.example.net\nexample.org TXT \"v=spf1 -all\"")?;
        let server = &new.server;
        server.run(&["domain", "add", "shop.test"])?;
        server.add_user(ROOT, &["--admin"])?;
        server.add_user(LEA, &[])?;
        server.add_user(SAM, &[])?;
        server.run(&["user", "promote", LEA, "--domain", "shop.test"])?;
        server.wait_for_log("of the domains and their keys is in force")?;
        Ok(Self { console: new.address("console-listener-local"), new })
    }

    fn log_in(&self, login: &str) -> TestResult<Session> {
        Session::anonymous(self.console)?.log_in(login)
    }

    fn api(&self, login: &str) -> TestResult<Api> {
        let create = ["token", "create", &login.replace('@', "."), "--user", login];
        Ok(Api { address: self.console, token: self.new.server.run(&create)?.trim().into() })
    }

    /// The public listener's answer at a link.
    fn public(&self, method: &str, link: &str, form: &str) -> TestResult<Fetched> {
        let path = &link[link.find("/invitation/").context("no link")?..].trim();
        let fetch = Fetch::connect(self.new.address("web-listener-https"))?.with_tls()?;
        let kind = "Content-Type: application/x-www-form-urlencoded";
        fetch.send(&format!("{method} {path}"), &[kind], form)
    }

    fn import_reports(&self) -> TestResult {
        let mut all = Vec::new();
        for age in 1..9 {
            let records = reports::ours(40 + age) + &reports::record("192.0.2.7", age, "fail", "");
            all.push(reports::dmarc(&format!("d{age}"), age, &records));
            all.push(reports::tls(&format!("t{age}"), age, 30, age % 3));
        }
        reports::import_all(&self.new.server, all)
    }
}

#[track_caller]
fn has(text: impl AsRef<str>, wanted: &str) {
    let text = text.as_ref();
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

on_both_engines!(a_link_sets_a_password_once);
fn a_link_sets_a_password_once(engine: Engine) -> TestResult {
    let mut site = Site::start(engine)?;
    let section = "[pepsi-web-listener-https]";
    site.new.edit(section, &format!("{section}\nCERT_FILE = cert.pem\nKEY_FILE = key.pem"))?;
    let (server, lea) = (&site.new.server, site.api(LEA)?);
    let invite = || server.run(&["user", "invite", SAM, "--lifetime", "1h"]);
    let status = |link: &str| site.public("GET", link, "").map(|answer| answer.status);
    let form = |first: &str, second: &str| format!("password={first}&password_again={second}");
    let good = form("a+new+long+door", "a+new+long+door");

    let (replaced, session) = (invite()?, site.log_in(SAM)?);
    let made = lea.post("/users/invite", &json!({ "login": SAM }))?;
    let link = made["link"].as_str().context("no link")?;
    assert_eq!([status(&replaced)?, status(link)?, status(link)?], [404, 200, 200]);
    has(site.public("POST", link, &form("short", "short"))?.text(), "hard to guess");
    has(site.public("POST", link, &form("a+new+long+door", "other"))?.text(), "differ");
    assert_eq!(session.get("/account")?.status, 200);
    has(site.public("POST", link, &good)?.text(), "Your password is set");
    assert_eq!(site.public("POST", link, &good)?.status, 404);
    assert_eq!(session.get("/account")?.status, 303);
    let login = [("login", SAM), ("password", "a new long door")];
    assert_eq!(Session::anonymous(site.console)?.post("/login", &login)?.status, 303);
    assert!(!server.run(&["changes"])?.contains(&link[link.len() - 20..]));
    assert_eq!(lea.send("POST", "/users/invite", &json!({ "login": EVE }))?.0, 403);

    for (end, undo) in [
        ("uninvite", "enable"),
        ("disable", "enable"),
        ("promote", "demote"),
        ("remove", "restore"),
    ] {
        let link = invite()?;
        server.run(&["user", end, SAM])?;
        assert_eq!(status(&link)?, 404, "after {end}");
        server.run(&["user", undo, SAM])?;
    }
    Ok(())
}

#[test]
fn a_link_expires() -> TestResult {
    let web = "[pepsi]\nPUBLIC_URL = http://mx.example.org\n[pepsi-web-listener-main]";
    let server =
        TestServer::builder().config("[stage-init]\nPROGRAM = hold").config(web).start()?;
    server.add_user("ada", &[])?;
    let link = server.run(&["user", "invite", "ada", "--lifetime", "1h"])?;
    let request = link.trim().replace("http://mx.example.org", "GET ");
    let fetch = || {
        Fetch::connect(server.web_address("main")?)?.send(&request, &["Accept-Language: de"], "")
    };
    has(fetch()?.text(), "Neues Passwort");
    server.advance_clock(Duration::from_hours(1))?;
    has(fetch()?.text(), "abgelaufen");
    Ok(())
}

on_both_engines!(a_link_ends_with_its_makers_role_and_with_a_rename);
fn a_link_ends_with_its_makers_role_and_with_a_rename(engine: Engine) -> TestResult {
    let mut site = Site::start(engine)?;
    let section = "[pepsi-web-listener-https]";
    site.new.edit(section, &format!("{section}\nCERT_FILE = cert.pem\nKEY_FILE = key.pem"))?;
    let (root, lea) = (site.api(ROOT)?, site.api(LEA)?);
    let status = |link: &serde_json::Value| {
        site.public("GET", link["link"].as_str().unwrap_or_default(), "").map(|it| it.status)
    };
    let link = lea.post("/users/invite", &json!({ "login": SAM }))?;
    assert_eq!(status(&link)?, 200);
    site.new.server.run(&["user", "demote", LEA])?;
    assert_eq!(status(&link)?, 404);

    let link = root.post("/users/invite", &json!({ "login": SAM }))?;
    assert_eq!(status(&link)?, 200);
    site.new.server.run(&["user", "rename", SAM, "sami@example.org"])?;
    assert_eq!(status(&link)?, 404);
    Ok(())
}

on_both_engines!(accounts_are_found_among_ten_thousand);
fn accounts_are_found_among_ten_thousand(engine: Engine) -> TestResult {
    let site = Site::start(engine)?;
    let (root, lea, session) = (site.api(ROOT)?, site.api(LEA)?, site.log_in(ROOT)?);
    site.new.server.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
         INSERT INTO account (login, mailbox, address, is_enabled, password_hash, created_at)
         SELECT 'u' || i, 'u' || i || '@example.org', 'u' || i || '@example.org', 1, '*', i FROM n",
    )?;
    site.new.server.sql(
        "INSERT INTO folder (id, owner, name, uid_validity, bytes)
         SELECT 1000000 + created_at, mailbox, 'INBOX', 1, created_at FROM account WHERE login LIKE 'u%'",
    )?;
    root.post("/mailboxes/quota", &json!({ "address": "u9999@example.org", "quota": "1 MiB" }))?;
    let found = root.get("/accounts?q=U999&sort=-bytes&limit=2")?;
    assert_eq!(column(&found["accounts"], "login"), ["u9999", "u9998"]);
    assert_eq!(found["accounts"][0]["mailbox"]["quota"], 1 << 20);
    assert_eq!((&found["total"], &found["next"]), (&json!(11), &json!(2)));
    assert_eq!(root.get("/accounts?q=%25")?["total"], 0);
    assert_eq!(column(&root.get("/accounts?only=operators")?["accounts"], "login"), [ROOT, LEA]);
    assert_eq!(column(&lea.get("/accounts")?["accounts"], "login"), [SAM]);
    assert_eq!(root.get("/accounts/show?login=u7")?["mailbox"]["bytes"], 7);
    for path in ["/accounts", "/accounts?sort=-bytes&after=9000", "/accounts?q=u12", "/aliases"] {
        let start = Instant::now();
        session.page(path)?;
        println!("{engine:?} {path}: {:?}", start.elapsed());
    }
    Ok(())
}

on_both_engines!(a_limited_operator_has_the_pages_for_their_domains);
fn a_limited_operator_has_the_pages_for_their_domains(engine: Engine) -> TestResult {
    let site = Site::start(engine)?;
    let (root, api, lea) = (site.api(ROOT)?, site.api(LEA)?, site.log_in(LEA)?);
    site.import_reports()?;
    root.post("/users/stop", &json!({ "login": EVE }))?;
    has(lea.submit("/users/stop", &[("login", SAM)])?, "Stopped");
    assert_eq!(column(&api.get("/users/held")?["logins"], "login"), [SAM]);
    assert_eq!(api.get("/accounts?only=held")?["total_held"], 1);
    has(lea.submit("/doctor/run", &[])?, "Ran the checks");
    let own = format!("/accounts/show?login={SAM}");
    has(lea.page(&own)?, "stopped by lea@shop.test");
    for path in [
        "/accounts",
        &own,
        "/aliases",
        "/domains",
        "/domains/records?domain=shop.test",
        "/certificates",
        "/doctor",
        "/reports/dmarc",
        "/reports/tls",
        "/users/removed",
    ] {
        let page = lea.page(path)?;
        for closed in [
            "@example.org",
            "=example.org",
            "/users/promote",
            "/domains/add",
            "/domains/remove",
            "`pepsi",
        ] {
            assert!(!page.contains(closed), "{path} has {closed}: {page}");
        }
    }
    let domains = column(&api.get("/doctor")?["findings"], "domain");
    assert!(!domains.is_empty() && domains.iter().all(|it| it == "shop.test"), "{domains:?}");
    assert_eq!(api.get("/reports")?["reports"], json!([]));
    assert_eq!(api.get("/reports/dmarc")?["domains"], json!([]));
    for path in [
        "/accounts/show?login=eve@example.org",
        "/users/limits?login=eve@example.org",
        "/domains/records?domain=example.org",
        "/reports/tls?domain=example.org",
    ] {
        assert_eq!(api.send("GET", path, &Value::Null)?.0, 403, "{path}");
    }
    for login in [EVE, LEA, "nobody@shop.test"] {
        for path in ["/users/stop", "/users/limits/set"] {
            assert_eq!(
                api.send("POST", path, &json!({ "login": login }))?.0,
                403,
                "{path} {login}"
            );
        }
    }
    assert_eq!(
        api.send("POST", "/certificates/renew", &json!({ "name": "mta-sts.example.org" }))?.0,
        403
    );

    let resume = [("login", SAM), ("mail", "delete"), ("back", &own), ("form_confirmed", "yes")];
    has(lea.post("/users/resume", &resume)?.text(), "Set a new one first");
    lea.submit("/users/password", &[("login", SAM), ("password", "a new long door")])?;
    has(lea.submit("/users/resume", &resume[..2])?, "Resumed");
    lea.submit(
        "/users/limits/set",
        &[("login", SAM), ("spam_per_hour", "9"), ("bounces_per_hour", "")],
    )?;
    assert_eq!(api.get(&own)?["sending"]["limits"]["spam_per_hour"], 9);

    // An older tab keeps what has been added since.
    let alias = ("address", "info@shop.test");
    lea.submit(
        "/aliases/add",
        &[alias, ("target", "Sam <sam@shop.test>\r\na@far.test, b@far.test")],
    )?;
    let change =
        [alias, ("shown", SAM), ("shown", "a@far.test"), ("target", "sam@shop.test\nc@far.test")];
    has(lea.submit("/aliases/set", &change)?, "leads to b@far.test, c@far.test, sam@shop.test.");
    assert_eq!(lea.post("/aliases/set", &[alias, ("target", "typo@shop.test")])?.status, 422);
    assert_eq!(lea.post("/aliases/set", &[alias, ("target", ",")])?.status, 422);
    Ok(())
}

#[test]
fn records_have_their_states() -> TestResult {
    let mut site = Site::start(Engine::default())?;
    let root = site.api(ROOT)?;
    let states = || -> TestResult<Vec<String>> {
        let answer = root.get("/domains/records?domain=example.org&wait=10s")?;
        Ok(column(&answer["records"], "state"))
    };
    let first = states()?;
    assert_eq!(first[..3], ["different", "different", "missing"], "{first:?}");
    site.new.publish(&site.new.zone.clone())?;
    site.new.server.restart()?;
    let mut second = states()?;
    // The last is the PTR, and every resolver calls 127.0.0.1 localhost (RFC 6761 §6.3).
    assert_eq!(second.pop().as_deref(), Some("different"));
    assert!(second.iter().all(|it| it == "published"), "{second:?} for {}", site.new.zone);
    Ok(())
}

#[test]
fn an_operator_does_the_chores_in_the_browser() -> TestResult {
    let site = Site::start(Engine::default())?;
    site.import_reports()?;
    let browser = Browser::start()?;
    let visit = |path: &str| browser.open(&format!("http://{}{path}", site.console));
    let told = |words: &str| {
        let text = || browser.evaluate("document.querySelector('main').innerText");
        wait_until(words, || Ok(text().is_ok_and(|it| it.to_string().contains(words))))
    };
    let confirm = |question: &str, notice: &str| {
        told(question)?;
        browser.click("#confirm")?;
        told(notice)
    };
    visit("/accounts")?;
    browser.type_into("[name=login]", ROOT)?;
    browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;

    browser.click("#import summary")?;
    site.new
        .server
        .write_file("users", "cy:{PLAIN}a long password\neve@example.org:{PLAIN}another one")?;
    browser.type_into("[name=file]", &site.new.server.path("users").to_string_lossy())?;
    browser.click("#preview")?;
    told("Left as they were: eve@example.org")?;
    confirm("New: cy@example.org.", "Imported 1 account")?;
    browser.click("#new summary")?;
    browser.type_into("#new [name=login]", "bo@example.org\n")?;
    has(browser.text(".error")?, "at least 8");
    browser.check_page("accounts")?;
    browser.click("[name=no_password]")?;
    browser.double_tap("#add")?;
    told("Added bo@example.org")?;

    browser.click("#invite")?;
    let link = browser.text("#link")?;
    browser.check_page("new-invitation")?;
    let path = &link[link.find("/invitation/").context("no link")?..];
    browser.open(&format!("https://{}{path}", site.new.address("web-listener-https")))?;
    browser.check_page("invitation")?;
    browser.type_into("[name=password]", "a new long door")?;
    browser.press("\ta new long door\n")?;
    told("Your password is set")?;

    visit("/accounts/show?login=bo@example.org")?;
    browser.click("#quota summary")?;
    browser.evaluate("document.querySelector('[name=quota]').value = ''")?;
    browser.type_into("[name=quota]", "2 GiB\n")?;
    told("may keep 2.0 GiB")?;
    browser.click("#role summary")?;
    browser.click("#promote-some")?;
    told("Tick at least one domain")?;
    browser.click("[name=domain][value='shop.test']")?;
    browser.click("#promote-some")?;
    confirm("an operator of shop.test?", "shop.test only")?;
    browser.click("#rename summary")?;
    browser.evaluate("document.querySelector('[name=new_login]').value = ''")?;
    browser.type_into("[name=new_login]", "bob@example.org\n")?;
    told("still gets mail, as an alias.")?;
    browser.click("#stop")?;
    confirm("Stop bob@example.org?", "Its outgoing mail is held")?;
    browser.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")?;
    browser.check_page("account-details")?;
    browser.click("#remove")?;
    confirm("Remove the account", "Removed bob@example.org")?;
    browser.click("#undo")?;
    told("Restored bob@example.org")?;
    site.new.server.run(&["user", "remove", "cy"])?;
    visit("/users/removed")?;
    browser.check_page("removed-accounts")?;
    browser.click("[aria-label='Delete for good: cy']")?;
    confirm("kept of cy?", "Purged cy")?;

    visit("/aliases")?;
    browser.check_page("aliases")?;
    browser.click("[aria-label='Remove bo@example.org']")?;
    confirm("Remove the alias", "Removed bo@example.org")?;

    visit("/domains")?;
    browser.type_into("[name=domain]", "new.test\n")?;
    told("DNS records of new.test")?;
    visit("/domains/records?domain=example.org&wait=10s")?;
    browser.check_page("domain-records")?;
    visit("/domains")?;
    browser.check_page("domains")?;
    browser.click("[aria-label='Remove new.test']")?;
    confirm("Remove the domain", "Removed new.test")?;

    visit("/certificates")?;
    browser.check_page("certificates")?;
    browser.click("[aria-label^='Renew now']")?;
    told("is due now")?;
    visit("/doctor")?;
    browser.click("#run")?;
    told("Ran the checks")?;
    assert!(!browser.text("#findings")?.contains("`pepsi"));
    browser.check_page("checks")?;
    for (kind, words) in
        [("dmarc", "356 of 392 messages passed"), ("tls", "the certificate has expired")]
    {
        visit(&format!(
            "/reports/{kind}?sort=-{}",
            if kind == "tls" { "sessions" } else { "failed" }
        ))?;
        told(words)?;
        browser.check_page(&format!("{kind}-reports"))?;
    }
    Ok(())
}
