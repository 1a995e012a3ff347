//! Operators of some domains, and the log of who changed what.

use std::time::Duration;

use serde_json::{Value, json};

use super::site::{self, column, send_bulk, whole_column};
use crate::gates::Gated;
use crate::support::*;

const LEA: &str = "lea@shop.test";
const SAM: &str = "sam@shop.test";
const CHIEF: &str = "chief@shop.test";

/// lea manages shop.test, where sam is a user and chief an operator of the whole site.
fn add_shop(server: &TestServer) -> TestResult<Api> {
    server.run(&["domain", "add", "shop.test"])?;
    server.add_user(LEA, &[])?;
    server.add_user(SAM, &[])?;
    server.add_user(CHIEF, &["--admin"])?;
    server.run(&["user", "promote", LEA, "--domain", "SHOP.test"])?;
    let token = server.run(&["token", "create", "shop", "--user", LEA])?;
    Ok(Api { token: token.trim().into(), ..server.api("ada")? })
}

fn start(engine: Engine) -> TestResult<(Gated, Api)> {
    let site = site::start(engine)?;
    let lea = add_shop(&site.server)?;
    Ok((site, lea))
}

on_both_engines!(a_limited_operator_gains_nothing_beyond_their_domains);
fn a_limited_operator_gains_nothing_beyond_their_domains(engine: Engine) -> TestResult {
    let (site, lea) = start(engine)?;
    let server = &site.server;
    server.run(&["list", "create", "all@example.org"])?;
    server.run(&["keys", "generate", site::ADA])?;
    let key = server.run_json(&["keys", "list", "--json"])?[0]["fingerprint"].clone();
    lea.post("/lists/create", &json!({ "list": "news@shop.test" }))?;
    let password = "a long new password";
    let add = |login: &str, address: &str| json!({ "login": login, "address": address, "password": password });
    let mut refused = vec![
        ("/users/promote", json!({ "login": SAM, "domain": "shop.test" })),
        ("/users/demote", json!({ "login": CHIEF })),
        ("/users/add", json!({ "login": "x@shop.test", "password": password, "admin": true })),
        ("/users/add", add("x@shop.test", "x@example.org")),
        ("/users/add", add("ceo@example.org", "x@shop.test")),
        ("/users/add", add("daemon", "x@shop.test")),
        ("/users/add", add("x@shop.test", "Chief+x@shop.test")),
        ("/users/import", json!({ "text": "x@example.org:{PLAIN}a long password" })),
        ("/users/rename", json!({ "login": SAM, "new_login": "sam@example.org" })),
        ("/tokens/create", json!({ "name": "t", "user": CHIEF })),
        ("/tokens/create", json!({ "name": "t", "user": SAM })),
        ("/domains/add", json!({ "domain": "new.test" })),
        ("/domains/remove", json!({ "domain": "shop.test" })),
        ("/domains/rotate", json!({ "domain": "example.org" })),
        ("/mailboxes/quota", json!({ "address": "@shop.test", "quota": "none" })),
        ("/mailboxes/share", json!({ "address": SAM, "login": "ada" })),
        ("/aliases/add", json!({ "address": "@shop.test", "target": LEA })),
        ("/whitelist/add", json!({ "owner": "everybody", "sender": "@far.test" })),
        ("/blocks/add", json!({ "owner": "site", "sender": "@far.test" })),
        ("/blocks/add", json!({ "owner": "@example.org", "sender": "@far.test" })),
        ("/settings/set", json!({ "address": SAM, "name": "secretary.whitelist", "value": CHIEF })),
        ("/lists/create", json!({ "list": "x@example.org" })),
        ("/lists/all@example.org/members/add", json!({ "member": LEA })),
        ("/lists/news@shop.test/set", json!({ "ARCHIVE": "secrets" })),
        ("/keys/revoke", json!({ "key": key })),
        ("/keys/import", json!({ "text": "x", "role": "anchor", "address": SAM })),
    ];
    for login in ["ada", CHIEF, LEA] {
        refused.push(("/users/password", json!({ "login": login, "password": password })));
        refused.push(("/app-passwords/add", json!({ "login": login, "name": "x" })));
        for path in ["/users/disable", "/users/unrestrict", "/users/remove"] {
            refused.push((path, json!({ "login": login })));
        }
    }
    for address in [site::ADA, CHIEF, "postmaster@example.org"] {
        refused.extend([
            ("/aliases/add", json!({ "address": address, "target": LEA })),
            ("/forwarding/set", json!({ "address": address, "target": LEA })),
            ("/vacation/end", json!({ "address": address })),
            ("/whitelist/add", json!({ "owner": address, "sender": "@far.test" })),
            ("/mailboxes/share", json!({ "address": address, "login": LEA })),
            ("/keys/generate", json!({ "address": address })),
        ]);
    }
    for (path, body) in refused {
        let (status, answer) = lea.send("POST", path, &body)?;
        assert_eq!(status, 403, "{path} {body}: {answer}");
    }
    assert_eq!(lea.send("GET", "/overview", &Value::Null)?.0, 403);
    assert_eq!(lea.send("POST", "/tokens/revoke", &json!({ "name": "ada" }))?.0, 404);
    let bearer = format!("Authorization: Bearer {}", lea.token);
    let metrics =
        Fetch::connect(server.console_address()?)?.send("GET /metrics", &[&bearer], "")?;
    assert_ne!(metrics.status, 200);
    assert!(server.run_failing(&["domain", "remove", "shop.test"])?.contains("operators: lea@"));

    // The role comes back as it was, and ends at once.
    server.run(&["user", "remove", LEA])?;
    server.run(&["user", "restore", LEA])?;
    assert_eq!(column(&lea.get("/users")?["users"], "login"), [SAM]);
    server.run(&["user", "demote", LEA])?;
    assert_eq!(lea.send("GET", "/users", &Value::Null)?.0, 403);
    let root = server.api("root")?;
    for domain in ["", "far.test"] {
        let body = json!({ "login": LEA, "domain": domain });
        assert_eq!(root.send("POST", "/users/promote", &body)?.0, 422);
    }
    Ok(())
}

on_both_engines!(a_limited_operator_runs_their_domains);
fn a_limited_operator_runs_their_domains(engine: Engine) -> TestResult {
    let (site, lea) = start(engine)?;
    let root = site.server.api("root")?;
    for (api, address) in [(&lea, SAM), (&root, site::ADA), (&root, CHIEF)] {
        let owner = json!({ "owner": address, "sender": "@far.test", "dkim_required": true });
        api.post("/whitelist/add", &owner)?;
        api.post("/blocks/add", &json!({ "owner": address, "sender": "spam.test" }))?;
        api.post("/keys/generate", &json!({ "address": address }))?;
        api.post("/mailboxes/quota", &json!({ "address": address, "quota": "1GiB" }))?;
        api.post("/vacation/set", &json!({ "address": address, "first": "2099-01-01" }))?;
    }
    root.post("/blocks/add", &json!({ "sender": "spam.test" }))?;
    root.post("/lists/create", &json!({ "list": "all@example.org" }))?;
    lea.post("/lists/create", &json!({ "list": "news@shop.test" }))?;
    lea.post("/lists/news@shop.test/set", &json!({ "name": "News", "archive": "" }))?;
    lea.post(
        "/settings/set",
        &json!({ "address": SAM, "name": "secretary.language", "value": "de" }),
    )?;
    let mut held = Vec::new();
    for to in [SAM, site::ADA, CHIEF] {
        held.push(send_bulk(&site, "ads@other.test", to, "Offer")?);
    }
    wait_until("three held", || Ok(column(&root.get("/held")?["messages"], "id").len() == 3))?;
    for (path, array, name, expected) in [
        ("/users", "users", "login", vec![SAM]),
        ("/whitelist", "senders", "owner", vec![SAM]),
        ("/blocks", "senders", "owner", vec![SAM]),
        ("/keys", "keys", "address", vec![SAM]),
        ("/mailboxes", "mailboxes", "address", vec![LEA, SAM]),
        ("/domains", "domains", "domain", vec!["shop.test"]),
        ("/lists", "lists", "address", vec!["news@shop.test"]),
        ("/tokens", "tokens", "name", vec!["shop"]),
        ("/held", "messages", "recipient", vec![SAM]),
    ] {
        assert_eq!(column(&lea.get(path)?[array], name), expected, "{path}");
    }
    let decided = lea.post("/held/delete", &json!({ "id": held }))?;
    assert_eq!(column(&decided["results"], "verdict"), ["deleted", "gone", "gone"]);

    lea.post("/users/add", &json!({ "login": "kim@shop.test", "password": "a long password" }))?;
    lea.post("/users/rename", &json!({ "login": "kim@shop.test", "new_login": "kit@shop.test" }))?;
    for path in ["/users/disable", "/users/remove", "/users/restore"] {
        lea.post(path, &json!({ "login": "kit@shop.test" }))?;
    }
    root.post("/users/remove", &json!({ "login": "bo" }))?;
    assert_eq!(lea.get("/users/removed")?["users"], json!([]));
    assert_eq!(lea.send("POST", "/users/purge", &json!({ "login": "bo" }))?.0, 404);
    Ok(())
}

#[test]
fn the_postmaster_and_aliases_on_a_new_site() -> TestResult {
    let pipeline = "[stage-init]\nPROGRAM = aliases\nNEXT_STAGE = box\n[stage-box]\nPROGRAM = relay-to-mailbox";
    let server = TestServer::builder().config(pipeline).config(CONSOLE).start()?;
    server.add_user("ada", &[])?;
    server.add_user("bo", &[])?;
    let lea = add_shop(&server)?;
    server.run(&["alias", "add", "postmaster", "ada"])?;
    server.run(&["alias", "add", "info", "bo"])?;
    lea.post("/aliases/add", &json!({ "address": "info@shop.test", "target": SAM }))?;
    lea.post("/forwarding/set", &json!({ "address": SAM, "target": "sam@far.test" }))?;
    server.run(&["forward", "set", "bo", "bo@far.test"])?;
    assert_eq!(column(&lea.get("/aliases")?["aliases"], "address"), ["info@shop.test"]);
    assert_eq!(column(&lea.get("/forwarding")?["forwardings"], "address"), [SAM]);

    server.run(&["user", "promote", LEA, "--domain", "example.org"])?;
    assert_eq!(column(&lea.get("/users")?["users"], "login"), ["bo"], "ada is the postmaster");
    assert_eq!(lea.send("POST", "/aliases/remove", &json!({ "address": "postmaster" }))?.0, 403);
    Ok(())
}

on_both_engines!(a_limited_operator_sees_only_their_recipients);
fn a_limited_operator_sees_only_their_recipients(engine: Engine) -> TestResult {
    let server = TestServer::builder().engine(engine).config("[stage-init]\nPROGRAM = hold");
    let server = server.config(CONSOLE).start()?;
    server.add_user("ada", &[])?;
    let lea = add_shop(&server)?;
    let send = |from, to: &[&str]| server.send(from, to, "Subject: Hi\n\nHi.\n");
    let own = send("eve@far.test", &[SAM])?;
    let shared = send("eve@far.test", &[SAM, site::ADA])?;
    let outgoing = send(SAM, &["bo@far.test"])?;
    let foreign = send(site::ADA, &["bo@far.test"])?;
    server.wait_for_queue(|rows| rows.len() == 4 && rows.iter().all(|it| it.status == "paused"))?;

    let ids = |path: &str| lea.get(path).map(|answer| column(&answer["messages"], "id"));
    assert_eq!(ids("/queue")?, [&*own, &shared, &outgoing]);
    assert_eq!(ids("/search?q=bo@far.test")?, [&*outgoing]);
    for path in ["/queue?to=ada@example.org", "/search?q=ada@example.org", "/search?q=@example.org"]
    {
        assert_eq!(ids(path)?, [""; 0], "{path}");
    }
    for path in ["/queue", "/search?q=eve@far.test", &format!("/messages/{shared}")] {
        let answer = lea.get(path)?.to_string();
        assert!(answer.contains(SAM) && !answer.contains(site::ADA), "{answer}");
    }
    assert_eq!(lea.send("GET", &format!("/messages/{foreign}"), &Value::Null)?.0, 404);

    let reroute = json!({ "id": own, "to_stage": "init" });
    assert_eq!(lea.post("/queue/reroute", &reroute)?["done"], 0);
    assert_eq!(lea.post("/queue/release", &json!({ "id": [&outgoing, &foreign] }))?["refused"], 2);
    assert_eq!(lea.post("/queue/delete", &json!({ "all": true }))?["done"], 2);
    let left = server.run_json(&["queue", "list", "--json"])?;
    assert_eq!(column(&json!(left), "id"), [shared, foreign]);
    Ok(())
}

on_both_engines!(every_change_is_logged_once);
fn every_change_is_logged_once(engine: Engine) -> TestResult {
    let (site, lea) = start(engine)?;
    let server = &site.server;
    server.advance_clock(Duration::from_secs(7200))?;
    server.run(&["settings", "set", "bo@example.org", "vacation.text", "hush"])?;
    server.run(&["list", "create", "all@example.org"])?;
    let made = lea.post("/app-passwords/add", &json!({ "login": SAM, "name": "phone" }))?;
    lea.post("/users/password", &json!({ "login": SAM, "password": "hush hush hush" }))?;
    server.log_in("ada")?.submit("/whitelist/add", &[("sender", "@far.test")])?;
    assert_eq!(lea.send("POST", "/users/disable", &json!({ "login": "ada" }))?.0, 403);

    let recent = json!(server.run_json(&["changes", "--json", "--within", "1h"])?);
    let through = ["console", "token shop", "token shop", "command", "command"];
    assert_eq!(column(&recent, "through"), through);
    assert_eq!(column(&recent, "object"), [site::ADA, SAM, SAM, "all@example.org", site::BO]);
    assert_eq!(column(&recent, "who")[..2], ["ada", LEA]);
    assert_eq!(recent[1]["operation"], "/users/password");
    let all = server.run(&["changes"])?;
    assert!(all.contains("Changed the password of sam@shop.test."), "{all}");
    for secret in
        ["hush", CONSOLE_PASSWORD, &lea.token, made["app_password"].as_str().unwrap_or("")]
    {
        assert!(!all.contains(secret), "{all}");
    }
    assert_eq!(
        server.run_json(&["changes", "--json", "PHONE", "--who", "Lea@shop.test"])?.len(),
        1
    );

    let seen = whole_column(&lea, "/changes?", "changes", "object")?;
    assert_eq!(seen, [SAM, SAM, LEA, LEA, SAM, LEA, "@shop.test"]);
    assert_eq!(server.api("bo")?.send("GET", "/changes", &Value::Null)?.0, 403);
    server.advance_clock(Duration::from_secs(366 * 86400))?;
    assert_eq!(lea.get("/changes")?["changes"], json!([]));
    Ok(())
}

#[test]
fn a_limited_operator_in_the_browser() -> TestResult {
    let (site, lea) = start(Engine::default())?;
    let server = &site.server;
    lea.post("/app-passwords/add", &json!({ "login": SAM, "name": site::MARKUP }))?;
    let browser = server.browse(LEA, "/")?;
    let visit = |path: &str| browser.open(&format!("http://{}{path}", server.console_address()?));
    let menu = "[...document.querySelectorAll('#menu a')].map(a => a.getAttribute('href'))";
    let menu: Vec<String> = serde_json::from_value(browser.evaluate(menu)?)?;
    assert!(menu.contains(&"/queue".into()) && !menu.contains(&"/overview".into()), "{menu:?}");
    let session = server.log_in(LEA)?;
    for path in &menu {
        assert!(!session.page(path)?.contains(site::ADA), "{path}");
    }
    assert!(session.page("/account")?.contains("Operator of shop.test"));
    let revoke =
        session.post("/app-passwords/revoke", &[("login", SAM), ("name", site::MARKUP)])?;
    assert!(revoke.text().contains("Revoke it"), "{}", revoke.text());

    visit("/tokens")?;
    browser.type_into("[name=password]", CONSOLE_PASSWORD)?;
    browser.type_into("[name=name]", "shop\n")?;
    assert!(browser.text(".error")?.contains("exists already"));
    browser.type_into("[name=name]", &format!("{}-2", Browser::END))?;
    browser.type_into("[name=password]", CONSOLE_PASSWORD)?;
    browser.double_tap("#add")?;
    let api = Api { token: browser.text("#token")?, ..lea };
    browser.check_page("new-token")?;
    assert_eq!(column(&api.get("/tokens")?["tokens"], "name"), ["shop", "shop-2"]);
    visit("/tokens")?;
    browser.check_page("tokens")?;
    browser.click("[aria-label='Revoke shop-2']")?;
    browser.click(".question button")?;
    assert_eq!(browser.text("[role=status]")?, "Revoked the token shop-2.");
    assert_eq!(api.send("GET", "/tokens", &Value::Null)?.0, 401);

    visit("/changes")?;
    assert!(browser.text("tbody tr")?.contains("Revoked the token shop-2."));
    assert!(browser.text("table")?.contains(site::MARKUP));
    browser.check_page("changes")?;
    browser.type_into("[name=q]", "nothing like it\n")?;
    assert_eq!(browser.text(".empty")?, "No change matches.");
    Ok(())
}
