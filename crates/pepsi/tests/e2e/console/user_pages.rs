//! A user's own pages, on the site that `init` writes.

use serde_json::{Value, json};

use super::site::{column, refusal};
use crate::mailbox::managesieve::ManageSieve;
use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const KIM: &str = "kim@example.org";
const CY: &str = "cy@far.test";

fn site(engine: Engine) -> TestResult<Newcomer> {
    let options = [
        "pepsi-imap-listener-imap.MODE=plain",
        "pepsi-managesieve-listener-sieve.MODE=plain",
        "pepsi-web-listener-https.CERT_FILE=cert.pem",
        "pepsi-web-listener-https.KEY_FILE=key.pem",
    ];
    let new = Newcomer::full_on(engine, &options.map(|option| ["--set", option]).concat())?;
    new.server.add_user(KIM, &[])?;
    Ok(new)
}

fn api_of(new: &Newcomer, login: &str) -> TestResult<Api> {
    let token = new.server.run(&["token", "create", "test", "--user", login])?.trim().into();
    Ok(Api { address: new.address("console-listener-local"), token })
}

fn session_of(new: &Newcomer, login: &str) -> TestResult<Session> {
    Session::anonymous(new.address("console-listener-local"))?.log_in(login)
}

/// From a stranger whom SPF proves.
fn send(new: &Newcomer, from: &str, fields: &str) -> TestResult {
    let message = format!(
        "From: Cy <{from}>\nTo: {KIM}\nDate: {}\nMessage-ID: <{}@far.test>\n{fields}\n\nShall we have lunch?\n",
        jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S +0000"),
        jiff::Timestamp::now().as_nanosecond(),
    );
    new.connect("mx", STRANGER)?.send(from, &[KIM], message)?;
    new.server.wait_for_empty_queue()
}

fn count(new: &Newcomer, folder: &str) -> TestResult<usize> {
    Ok(new.server.folder(KIM, folder).messages()?.len())
}

fn flags(new: &Newcomer, folder: &str) -> TestResult<String> {
    let imap = Imap::connect(new.address("imap-listener-imap"))?;
    let mut imap = imap.log_in(KIM, CONSOLE_PASSWORD)?;
    imap.ok(&format!("EXAMINE {folder}"))?;
    imap.ok("UID FETCH 1:* FLAGS")
}

fn wait_for_text(browser: &Browser, selector: &str, words: &str) -> TestResult {
    let text = format!("document.querySelector({})?.textContent", json!(selector));
    wait_until(words, || Ok(browser.evaluate(&text).is_ok_and(|it| it.to_string().contains(words))))
}

#[test]
fn a_user_looks_after_her_mail_in_a_browser_from_the_internet() -> TestResult {
    let new = site(Engine::Sqlite)?;
    new.server.run(&["mailbox", "quota", KIM, "10MiB"])?;
    new.server.run(&["settings", "set", KIM, "vacation.text.de", "Alter Text"])?;
    new.server.run(&["settings", "set", "@example.org", "block-language.allow", "en de"])?;
    let browser = Browser::start()?;
    let base = format!("https://{}/my", new.address("web-listener-https"));
    let open = |path: &str| browser.open(&format!("{base}{path}"));
    let notice = |words: &str| wait_for_text(&browser, ".notice", words);
    open("")?;
    browser.type_into("[name=login]", KIM)?;
    browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;
    browser.click(".starts [href*='/rules']")?;

    browser.type_into("[name=subject]", "invoice")?;
    browser.type_into("[name=new_folder]", "Bills")?;
    browser.click("[name=flag]")?;
    browser.type_into("[name=redirect]", "nonsense\n")?;
    wait_for_text(&browser, ".error", "is not a mail address")?;
    browser.evaluate("document.querySelector('[name=redirect]').value = ''")?;
    browser.type_into("[name=redirect]", "\n")?;
    notice("The rule is added")?;
    send(&new, CY, "Subject: Your Invoice")?;
    send(&new, CY, "Subject: Lunch")?;
    assert_eq!((count(&new, "Bills")?, count(&new, "INBOX")?), (1, 1));
    assert!(flags(&new, "Bills")?.contains("\\Flagged"));
    browser.type_into("[name=from]", "@shop.test")?;
    browser.type_into("[name=discard]", " ")?;
    browser.type_into("#save", "\n")?;
    wait_for_text(&browser, ".rules", "discard it")?;
    browser.check_page("user-rules")?;
    browser.double_tap("[aria-label='Delete rule 1']")?;
    notice("The rule is deleted")?;
    assert!(browser.text(".rules")?.contains("@shop.test"));
    browser.type_into("#undo", "\n")?;
    notice("as it was")?;
    browser.type_into("[aria-label='Edit rule 1']", "\n")?;
    wait_for_text(&browser, "#rule h2", "Edit the rule")?;
    browser.type_into("[name=subject]", "s\n")?;
    notice("The rule is changed")?;
    assert!(
        browser.text(".rules li")?.contains("subject has invoices: file it into Bills, flag it.")
    );

    open("/forwarding")?;
    browser.type_into("[name=target]", "Bo <bo@example.net>\ndi@example.net, ed@example.net")?;
    browser.type_into("#save", "\n")?;
    notice("forwarded to bo@example.net, di@example.net, ed@example.net")?;
    browser.type_into("#end button", "\n")?;
    notice("is not forwarded")?;
    browser.type_into("#undo", "\n")?;
    wait_for_text(&browser, "#standing", "ed@example.net, and a copy stays")?;
    browser.check_page("user-forwarding")?;

    open("/vacation")?;
    assert_eq!(browser.text("#in-de-text")?, "Alter Text");
    browser.evaluate("document.querySelector('[name=last]').value = '2020-08-14'")?;
    browser.type_into("#field-text", r"See C:\notes")?;
    browser.type_into("#save", "\n")?;
    wait_for_text(&browser, ".error", "The last day has passed")?;
    browser.evaluate("document.querySelector('[name=last]').value = '2099-08-14'")?;
    browser.type_into("#save", "\n")?;
    notice("Those who write in the language de")?;
    assert_eq!(browser.text("#field-text")?, r"See C:\notes");
    browser.check_page("user-vacation")?;

    open("/settings")?;
    assert!(browser.text("[data-name='block-language.allow']")?.contains("all of example.org"));
    assert!(!browser.text("main")?.contains("block-language"));
    browser.type_into("[name='secretary.enabled']", " ")?;
    browser.type_into("[aria-label='Save: Mail from strangers']", "\n")?;
    notice("Saved: Ask strangers to confirm their mail.")?;
    browser.type_into("[name='spam-filter.spam_score']", " or so\n")?;
    wait_for_text(&browser, ".error", "is not a number")?;
    browser.check_page("user-settings")?;

    let port = new.address("imap-listener-imaps").port();
    for (page, words) in [
        ("clients", format!("{port}")),
        ("storage", "Bills".into()),
        ("spam", "These lessons count once".into()),
        ("start", "2 rules sort your mail.".into()),
    ] {
        open(&format!("/{page}"))?;
        assert!(browser.text("main")?.contains(&words), "{}", browser.text("main")?);
        browser.check_page(&format!("user-{page}"))?;
    }
    for words in ["Nothing is held.", "On until 2099-08-14.", "MiB free.", "sent on to bo@"] {
        assert!(browser.text("main")?.contains(words), "{words}");
    }
    open("/spam")?;
    browser.type_into("#forget", "\n")?;
    browser.type_into("#confirm", "\n")?;
    notice("has forgotten 0 messages")
}

#[test]
fn the_public_listener_gives_an_operator_no_more_than_a_user() -> TestResult {
    let mut new = site(Engine::Sqlite)?;
    new.server.add_user("chief@example.org", &["--admin"])?;
    let address = new.address("web-listener-https");
    let mut root =
        Session { address, is_tls: true, cookie: String::new(), form_key: String::new() };
    root = root.continued(&root.get("/my/login")?, "/my/login")?;
    let answer =
        root.post("/my/login", &[("login", "chief@example.org"), ("password", CONSOLE_PASSWORD)])?;
    assert!(answer.header("Set-Cookie").starts_with("__Host-my-pepsi_session="));
    root = root.continued(&answer, "/my/account")?;
    let stolen = Session {
        cookie: root.cookie.replace("__Host-my-", ""),
        ..session_of(&new, "chief@example.org")?
    };
    assert_eq!(stolen.get("/queue")?.status, 303);
    assert_eq!(root.get("/my/")?.header("Location"), "/my/start");
    assert!(!root.page("/my/start")?.contains("Overview"));
    for path in ["/my/queue", "/my/tokens", "/my/api/v1/openapi.json", "/my/metrics", "/start"] {
        assert_eq!(root.get(path)?.status, 404, "{path}");
    }
    new.server.run(&["forward", "set", KIM, "bo@example.net"])?;
    assert!(!root.page("/my/forwarding")?.contains(KIM));
    let (in_console, eve) =
        (session_of(&new, "chief@example.org")?, api_of(&new, "eve@example.org")?);
    assert!(in_console.page("/forwarding")?.contains(KIM));
    for page in ["start", "rules", "storage", "clients", "forwarding", "spam", "settings"] {
        let path = format!("/{page}?address={KIM}");
        assert_eq!(root.get(&format!("/my{path}"))?.status, 403, "{path}");
        assert_eq!(eve.send("GET", &path, &Value::Null)?.0, 403, "{path}");
        assert!(in_console.page(&path)?.contains(KIM), "{path}");
        in_console.page(&format!("/{page}"))?;
        eve.get(&format!("/{page}"))?;
    }

    new.server.run(&["user", "second-factor", "demand", "operators"])?;
    assert_eq!(root.get("/my/start")?.header("Location"), "/my/second-factor");
    new.edit("USER_PAGES = yes", "USER_PAGES = no")?;
    assert_eq!(root.get("/my/login")?.status, 404);
    Ok(())
}

#[test]
fn users_pages_are_not_served_in_the_clear() -> TestResult {
    let config = "[stage-init]\nPROGRAM = hold\n[pepsi-web-listener-main]\n[pepsi-console]\nUSER_PAGES = yes";
    let server = TestServer::builder().config(config).start()?;
    let fetch = Fetch::connect(server.web_address("main")?)?;
    assert_eq!(fetch.send("GET /my/login", &["X-Forwarded-Proto: https"], "")?.status, 404);
    Ok(())
}

on_both_engines!(rules_do_what_they_say);
fn rules_do_what_they_say(engine: Engine) -> TestResult {
    let new = site(engine)?;
    let kim = api_of(&new, KIM)?;
    for (rule, reason) in [
        (json!({ "flag": true }), "at least one condition"),
        (json!({ "subject": "x" }), "at least one thing"),
        (json!({ "subject": "x\ny", "flag": true }), "one line"),
        (json!({ "subject": "x", "flag": true, "discard": true }), "cannot also be filed"),
        (json!({ "subject": "x", "folder": "a//b" }), "cannot be empty"),
        (json!({ "subject": "x", "redirect": "nobody@example.org" }), "cannot be sent on"),
        (json!({ "larger_than": "big", "flag": true }), "write a size"),
    ] {
        let refusal = refusal(&kim, "/rules/save", &rule)?;
        assert!(refusal.starts_with("422") && refusal.contains(reason), "{refusal}");
    }
    let odd = r#"a\n") { discard; } # ${x} *"#;
    for rule in [
        json!({ "subject": odd, "folder": "Odd" }),
        json!({ "from": "Bo <bo@far.test>", "discard": true }),
        json!({ "list": "dev@far.test", "larger_than": "1 MB", "any": true, "mark_read": true }),
        json!({ "subject": "away", "smaller_than": "1 MB", "redirect": "di@example.net" }),
        json!({ "to": "@example.org", "folder": "Rest" }),
    ] {
        kim.post("/rules/save", &rule)?;
    }
    send(&new, CY, &format!("Subject: {odd}"))?;
    send(&new, "bo@far.test", "Subject: Gone")?;
    send(&new, "jumbo@far.test", "Subject: Kept")?;
    send(&new, CY, "List-Id: Dev <dev.far.test>\nSubject: Post")?;
    assert!(flags(&new, "INBOX")?.contains("\\Seen"));
    send(&new, CY, "Subject: Far away")?;
    assert_eq!(new.world.next_message()?.header("Subject").as_deref(), Some("Far away"));
    send(&new, CY, &format!("Subject: Run\n\n{}", Rspamd::GTUBE))?;
    let counts: TestResult<Vec<_>> =
        ["Odd", "INBOX", "Rest", "Junk"].iter().map(|it| count(&new, it)).collect();
    assert_eq!(counts?, [1, 2, 1, 1]);

    let rules = kim.get("/rules")?["rules"].clone();
    for _ in 0..2 {
        kim.post(
            "/rules/move",
            &json!({ "id": rules[4]["id"], "side": "before", "other": rules[0]["id"] }),
        )?;
    }
    send(&new, "bo@far.test", "Subject: No longer gone")?;
    assert_eq!(count(&new, "Rest")?, 2);
    let edit = json!({ "id": rules[0]["id"], "revision": rules[0]["revision"], "subject": "y", "flag": true });
    kim.post("/rules/save", &edit)?;
    assert!(refusal(&kim, "/rules/save", &edit)?.contains("changed since you opened it"));
    kim.post("/rules/undo", &json!({ "id": rules[0]["id"] }))?;
    assert_eq!(kim.get("/rules")?["rules"][1]["subject"], odd);
    Ok(())
}

#[test]
fn a_script_that_a_client_has_changed_is_left_alone() -> TestResult {
    let new = site(Engine::Sqlite)?;
    let (api, session) = (api_of(&new, KIM)?, session_of(&new, KIM)?);
    let rule = json!({ "subject": "invoice", "folder": "Bills" });
    api.post("/rules/save", &rule)?;
    new.server.sql("UPDATE sieve_script SET name = 'main'")?;
    let written = new.server.sql("SELECT hex(text) FROM sieve_script")?.concat();
    let written = String::from_utf8(data_encoding::HEXUPPER.decode(written.as_bytes())?)?;
    let changed = written.replacen("\"Bills\"", "\"<b>Mine\"", 1);
    let address = new.address("managesieve-listener-sieve");
    ManageSieve::log_in(address, KIM, CONSOLE_PASSWORD)?.install(&changed.replace("\r\n", "\n"))?;

    let page = session.page("/rules")?;
    assert!(page.contains("&lt;b&gt;Mine") && !page.contains("id=\"save\""), "{page}");
    assert!(refusal(&api, "/rules/save", &rule)?.contains("Switch to the rules first"));
    assert!(session.post("/rules/switch", &[])?.text().contains("main then stops filtering"));
    assert_eq!(api.get("/rules")?["active"], false);
    session.submit("/rules/switch", &[])?;
    api.post("/rules/save", &rule)?;
    send(&new, CY, "Subject: invoice")?;
    assert!(session.page("/rules")?.contains("is kept, but not in use"));
    api.post("/rules/switch", &json!({ "script": "main" }))?;
    send(&new, CY, "Subject: invoice")?;
    assert_eq!((count(&new, "Bills")?, count(&new, "<b>Mine")?), (1, 1));
    assert_eq!(column(&api.get("/rules")?["scripts"], "text"), [changed]);
    Ok(())
}

#[test]
fn a_vacation_reply_is_what_the_page_shows() -> TestResult {
    let new = site(Engine::Sqlite)?;
    let kim = api_of(&new, KIM)?;
    let text = "See C:\\notes and \\\\nas.\nBye.";
    kim.post(
        "/vacation/translate",
        &json!({ "language": "DE", "text": "Weg.", "subject": "Fort" }),
    )?;
    kim.post("/vacation/set", &json!({ "last": "2099-01-01", "text": text }))?;
    let shown = kim.get("/vacation")?;
    assert_eq!((&shown["text"], &shown["translations"][0]["text"]), (&json!(text), &json!("Weg.")));
    kim.post("/vacation/untranslate", &json!({ "language": "de" }))?;
    assert_eq!(kim.get("/vacation")?["translations"], json!([]));
    send(&new, CY, "Subject: Lunch")?;
    let reply = new.world.next_message()?;
    let reply = crate::gates::text_of(&reply)?;
    assert_eq!(Vec::from_iter(reply.lines()), Vec::from_iter(text.lines()));
    Ok(())
}

#[test]
fn an_older_tab_of_settings_saves_only_its_own_changes() -> TestResult {
    let new = site(Engine::Sqlite)?;
    let (api, session) = (api_of(&new, KIM)?, session_of(&new, KIM)?);
    let in_force = |name: &str| -> TestResult<Value> {
        let all = api.get("/settings")?["settings"].as_array().cloned().unwrap_or_default();
        Ok(all.iter().find(|it| it["name"] == name).map(|it| it["in_force"].clone()).into())
    };
    assert_eq!(
        (in_force("secretary.enabled")?, in_force("vacation.period")?),
        ("no".into(), "7 days".into())
    );
    api.post(
        "/settings/save",
        &json!({ "secretary.enabled": true, "vacation.period": "2 hours" }),
    )?;
    let older = [
        ("form_box", "secretary.enabled"),
        ("form_was.secretary.enabled", "no"),
        ("secretary.challenge", "doubtful"),
        ("form_was.secretary.challenge", "all"),
    ];
    assert_eq!(session.submit("/settings/save", &older)?, "Saved: Which strangers are asked.");
    assert_eq!(
        (in_force("secretary.enabled")?, in_force("vacation.period")?),
        ("yes".into(), "2 hours".into())
    );

    let blank = json!({ "name": "secretary.enabled", "value": "" });
    assert_eq!(refusal(&api, "/settings/set", &blank)?, "422 secretary.enabled: write yes or no");
    let closed = json!({ "vacation.period": "1d", "check-whitelist.lists": "partners" });
    assert!(refusal(&api, "/settings/save", &closed)?.starts_with("403"));
    api.post("/settings/save", &json!({ "vacation.period": "" }))?;
    assert_eq!(in_force("vacation.period")?, "7 days");
    Ok(())
}

#[test]
fn every_setting_and_each_of_its_choices_has_a_label() -> TestResult {
    let reference = TestServer::builder().build()?.run(&["config", "reference"])?;
    let (mut program, mut count) = ("", 0);
    for line in reference.lines() {
        program = line.strip_prefix("## PROGRAM = ").unwrap_or(program);
        if !line.contains("[Per address]") {
            continue;
        }
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let option = cells[1].trim_matches('`').trim_end_matches("[.LANGUAGE]").to_lowercase();
        let name = format!("{program}.{option}");
        let Some((.., label)) = pepsi_accounts::SettingLabel::of(&name) else {
            anyhow::bail!("give {name} a label in crates/accounts/src/settings/labels.rs");
        };
        let is_choice = cells[2].contains(", ") && cells[2] != "yes, no";
        let words = Vec::from_iter(label.choices.iter().map(|(word, _)| *word)).join(", ");
        assert_eq!(words, if is_choice { cells[2] } else { "" }, "{name}");
        count += 1;
    }
    assert!(count > 50, "{count}");
    Ok(())
}
