//! What users do for themselves, and cannot do to each other.

use std::time::Duration;

use serde_json::{Value, json};

use super::site::{self, ADA, BO, MARKUP, column, refusal, send_bulk, whole_column};
use crate::gates::text_of;
use crate::support::{Engine, TestResult, on_both_engines, wait_until};

on_both_engines!(a_user_sorts_held_mail_and_keeps_a_whitelist);

fn a_user_sorts_held_mail_and_keeps_a_whitelist(engine: Engine) -> TestResult {
    let site = site::start(engine)?;
    let (ada, root) = (site.server.api("ada")?, site.server.api("root")?);
    let junk = send_bulk(&site, "junk@far.test", ADA, MARKUP)?;
    let forged = send_bulk(&site, "bank@forged.test", ADA, "Forged")?;
    let news = send_bulk(&site, "news@far.test", "Ada+news@example.org", "News")?;
    site.wait_for_held(3)?;
    assert_eq!(whole_column(&ada, "/held?", "messages", "subject")?, ["News", "Forged", MARKUP]);
    let page = site.server.log_in("ada")?.page("/held")?;
    assert!(page.contains("&lt;img src=x") && !page.contains("<img src=x"), "{page}");

    let allowed = ada.post("/held/allow", &json!({ "id": [news, forged] }))?;
    assert_eq!(column(&allowed["results"], "verdict"), ["allowed", "unproven"]);
    ada.post("/held/delete", &json!({ "id": junk }))?;
    ada.post("/whitelist/add", &json!({ "sender": "shop_*@far.test" }))?;
    send_bulk(&site, "shop_1@far.test", ADA, "Offer")?;
    wait_until("three messages", || Ok(site.inbox("ada").messages()?.len() == 3))?;
    site.wait_for_held(0)?;
    assert!(site.server.run(&["trace", &junk])?.contains("delete by ada with the token ada"));

    let bank = json!({ "owner": ADA, "sender": "@bank.test", "signature_required": true });
    root.post("/whitelist/add", &bank)?;
    assert!(refusal(&ada, "/whitelist/add", &bank)?.starts_with("403"));
    ada.post("/whitelist/add", &json!({ "sender": "@bank.test" }))?;
    assert!(
        refusal(&ada, "/whitelist/remove", &json!({ "sender": "@bank.test" }))?.starts_with("403")
    );
    let mut sources = whole_column(&ada, "/whitelist?", "senders", "source")?;
    sources.sort();
    assert_eq!(sources, ["operator", "owner", "released"]);
    assert_eq!(column(&ada.get("/whitelist?q=BANK")?["senders"], "needs"), ["a valid signature"]);
    assert_eq!(column(&root.get("/whitelist?q=_")?["senders"], "sender"), ["shop_*@far.test"]);

    ada.post("/whitelist/remove", &json!({ "sender": "shop_*@far.test" }))?;
    let again = send_bulk(&site, "shop_1@far.test", ADA, "Another offer")?;
    site.wait_for_held(1)?;
    assert_eq!(
        root.post("/held/release", &json!({ "id": again }))?["results"][0]["verdict"],
        "released"
    );
    Ok(())
}

#[test]
fn a_user_goes_on_vacation() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let (ada, root) = (site.server.api("ada")?, site.server.api("root")?);
    root.post("/whitelist/add", &json!({ "owner": ADA, "sender": "@far.test" }))?;
    let company = json!({ "address": "@example.org", "name": "vacation.subject", "value": "Out" });
    root.post("/settings/set", &company)?;
    for (body, reason) in [
        (json!({}), "422 Give the first day"),
        (json!({ "first": "2026-08-14", "last": "2026-08-01" }), "422 The last day is before"),
        (json!({ "first": "1.8.2026" }), "422 first: write a date"),
        (json!({ "first": "2020-01-01", "time_zone": "Mars" }), "422 time_zone"),
    ] {
        let refusal = refusal(&ada, "/vacation/set", &body)?;
        assert!(refusal.starts_with(reason), "{refusal}");
    }
    assert_eq!(ada.get("/vacation")?["away"], false);

    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let last = today.tomorrow()?.to_string();
    let form =
        [("first", ""), ("last", &*last), ("subject", "Out"), ("text", "Sailing.\r\nAsk Bo.")];
    site.server.log_in("ada")?.submit("/vacation/set", &form)?;
    site.receive(
        "cy@far.test",
        &[ADA],
        &format!("From: cy@far.test\nTo: {ADA}\nSubject: Hi\n\nHi.\n"),
    )?;
    let reply = site.remote.next_message()?;
    assert_eq!(reply.header("Subject").as_deref(), Some("Out"));
    assert_eq!(Vec::from_iter(text_of(&reply)?.lines()), ["Sailing.", "Ask Bo."]);
    let stored = Value::from(site.server.run_json(&["settings", "list", ADA, "--json"])?);
    assert_eq!(column(&stored, "address"), [ADA, "@example.org", ADA]);

    assert_eq!(ada.get("/vacation")?["away"], true);
    site.server.advance_clock(Duration::from_secs(3 * 86_400))?;
    wait_until("the days to pass", || Ok(ada.get("/vacation")?["periods"] == json!([])))?;
    root.post("/vacation/set", &json!({ "address": "@example.org", "first": "2020-01-01" }))?;
    for _ in 0..2 {
        ada.post("/vacation/end", &json!({}))?;
        assert_eq!(ada.get("/vacation")?["away"], false, "the domain's days are overruled too");
    }
    Ok(())
}

#[test]
fn a_user_neither_reads_nor_changes_what_is_anothers() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let server = &site.server;
    let id = send_bulk(&site, "news@far.test", BO, "private subject")?;
    site.wait_for_held(1)?;
    server.run(&["list", "create", "dev@example.org"])?;
    for owner in [BO, "shared"] {
        server.run(&["whitelist", "add", owner, "private@far.test"])?;
    }
    server.run(&["settings", "set", BO, "vacation.text", "private text"])?;
    server.run(&["settings", "set", BO, "vacation.range", "2020-01-01:"])?;
    server.run(&["settings", "set", ADA, "check-whitelist.lists", "private"])?;
    let everything = || {
        let listings = ["held", "whitelist", "settings", "keys", "list"].iter();
        listings.map(|it| server.run(&[it, "list", "--json"])).collect::<TestResult<String>>()
    };
    let (before, api, session) = (everything()?, server.api("ada")?, server.log_in("ada")?);

    for path in ["/held", "/whitelist", "/whitelist?q=far", "/vacation", "/settings"] {
        let seen = format!("{} {}", api.get(path)?, session.page(path)?);
        assert!(!seen.contains("private") && !seen.contains(BO), "{path}: {seen}");
    }
    let forbidden = format!(
        "GET /held?address={BO}
         GET /whitelist?owner={BO}
         GET /whitelist?owner=shared
         GET /vacation?address=Bo%2Bada@example.org
         GET /settings?address={BO}
         GET /settings?address=@example.org
         GET /messages/{id}
         GET /keys
         GET /keys/export?key={ADA}
         GET /lists
         GET /lists/dev@example.org/held
         GET /lists/dev@example.org/members/export
         POST /held/release?address={BO}&id={id}
         POST /whitelist/add?owner={BO}&sender=*
         POST /whitelist/remove?owner=shared&sender=private@far.test
         POST /vacation/set?address=@example.org&first=2020-01-01
         POST /vacation/end?address={BO}
         POST /settings/set?address={BO}&name=vacation.text&value=x
         POST /settings/unset?address={BO}&name=vacation.text
         POST /settings/set?name=check-whitelist.lists&value=shared
         POST /settings/unset?name=check-whitelist.lists
         POST /keys/generate?address={ADA}
         POST /lists/create?list=new@example.org
         POST /lists/dev@example.org/members/add?member={ADA}"
    );
    for (method, path) in forbidden.lines().filter_map(|line| line.trim().split_once(' ')) {
        let page = if method == "GET" { session.get(path)? } else { session.post(path, &[])? };
        assert_eq!((page.status, api.send(method, path, &Value::Null)?.0), (403, 403), "{path}");
        assert!(!page.text().contains("private"), "{path}: {}", page.text());
    }
    for action in ["release", "allow", "delete"] {
        let path = format!("/held/{action}?id={id}");
        assert_eq!(session.submit(&path, &[])?, "That message is not held.");
        assert_eq!(api.post(&path, &json!({}))?["results"][0]["verdict"], "gone");
    }
    let twice = json!({ "address": [ADA, BO], "name": "vacation.text" });
    assert!(refusal(&api, "/settings/unset", &twice)?.starts_with("422"));
    assert_eq!(everything()?, before);

    let root = server.api("root")?;
    for path in ["/held?address", "/whitelist?owner", "/vacation?address", "/settings?address"] {
        assert!(root.get(&format!("{path}={BO}"))?.to_string().contains("private"), "{path}");
    }
    Ok(())
}
