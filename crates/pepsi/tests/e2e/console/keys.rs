//! An operator's work on keys, checked with GnuPG.

use serde_json::json;

use super::site::{ADA, column, refusal, whole_column};
use crate::support::{
    CONSOLE, Engine, Gpg, SmimeCa, SmimeUser, TestResult, TestServer, on_both_engines, wait_until,
};

on_both_engines!(public_keys_come_and_go_and_private_ones_stay);

fn public_keys_come_and_go_and_private_ones_stay(engine: Engine) -> TestResult {
    let server = TestServer::builder().engine(engine).config(CONSOLE);
    let server = server.config("[stage-init]\nPROGRAM = discard").start()?;
    server.add_user("root", &["--admin"])?;
    let (api, gpg) = (server.api("root")?, Gpg::new()?);
    let ada = json!({ "address": ADA });
    api.post("/keys/generate", &ada)?;
    assert!(
        refusal(&api, "/keys/generate", &ada)?.starts_with("422 ada@example.org has the identity")
    );
    api.post("/keys/rotate", &ada)?;
    let refused = refusal(&api, "/keys/generate", &json!({ "address": "cy@far.test" }))?;
    assert!(refused.starts_with("422 cy@far.test is not at one of our DOMAINS"), "{refused}");

    let cy = gpg.generate("cy@far.test")?;
    let page =
        server.log_in("root")?.post("/keys/import", &[("text", &gpg.export_secret(&cy)?)])?;
    assert!(page.status == 422 && page.text().contains("has a private key"), "{}", page.text());
    assert!(!page.text().contains("PRIVATE KEY"));
    assert!(refusal(&api, "/keys/import", &json!({ "text": "hello" }))?.starts_with("422"));
    assert_eq!(api.get("/keys?q=cy@")?["keys"], json!([]));
    api.post("/keys/import", &json!({ "text": gpg.export(&cy)? }))?;
    server.sql("UPDATE peer_key SET trust = 'autocrypt'")?;
    api.post("/keys/pin", &json!({ "key": cy }))?;
    let found = api.get(&format!("/keys?q=0x{}", cy[24..].to_lowercase()))?;
    assert_eq!(column(&found["keys"], "trust"), ["pinned"]);
    assert_eq!(server.run_json(&["keys", "list", "--json", "cy@far.test"])?.len(), 1);
    let sorted = api.get("/keys?sort=-address&limit=1")?;
    assert_eq!(
        (&sorted["keys"][0]["address"], &sorted["total"]),
        (&json!("cy@far.test"), &json!(3))
    );
    assert_eq!(whole_column(&api, "/keys?", "keys", "status")?, ["active", "retired", "active"]);

    let ours = column(&api.get("/keys?q=ADA@")?["keys"], "fingerprint");
    api.post("/keys/revoke", &json!({ "key": ours[1] }))?;
    for fingerprint in &ours {
        let file = api.get(&format!("/keys/export?key={fingerprint}"))?;
        gpg.import(file["text"].as_str().unwrap_or_default())?;
    }
    assert!(gpg.armoured(&["--list-keys", "--with-colons", &ours[1]], "")?.contains("pub:r:"));
    assert!(!gpg.armoured(&["--list-secret-keys"], "")?.contains(ADA));
    assert_eq!(
        api.send("GET", &format!("/keys/export?key={ADA}&secret=yes"), &json!(null))?.0,
        422
    );

    assert!(refusal(&api, "/keys/remove", &json!({ "key": ours[1] }))?.contains("never be read"));
    api.post("/keys/remove", &json!({ "key": ours[1], "secret": true }))?;
    api.post("/keys/remove", &json!({ "key": "cy@far.test" }))?;
    api.post("/keys/retire", &json!({ "key": ADA }))?;
    assert_eq!(column(&api.get("/keys")?["keys"], "status"), ["retired"]);
    Ok(())
}

#[test]
fn an_authority_is_one_has_a_name_and_goes_alone() -> TestResult {
    let server = TestServer::builder().config(CONSOLE);
    let server = server.config("[stage-init]\nPROGRAM = discard").start()?;
    server.add_user("root", &["--admin"])?;
    let (api, authority) = (server.api("root")?, SmimeCa::new()?);
    let cy = authority.issue_with("cy@far.test", SmimeUser::P256, "keyUsage=digitalSignature")?;
    server.write_file("cy.der", cy.openssl("x509 -in cert.pem -outform DER", b"")?)?;
    let file = server.path("cy.der").display().to_string();
    assert!(
        server.run_failing(&["keys", "import", "--anchor", &file])?.contains("is no authority")
    );
    api.post("/keys/import", &json!({ "text": authority.root(), "role": "anchor" }))?;
    api.post("/keys/generate", &json!({ "address": ADA }))?;

    let browser = server.browse("root", "/keys")?;
    let notice = |words: &str| {
        wait_until(words, || Ok(browser.text("[role=status]").is_ok_and(|it| it.contains(words))))
    };
    assert!(browser.text("[data-role=anchor] strong")?.starts_with("test-"));
    browser.type_into("[name=file]", &file)?;
    browser.click("#import [value=anchor]")?;
    browser.click("#import button")?;
    assert!(browser.text("#import .error")?.contains("cy@far.test, who is no authority"));
    browser.type_into("[name=file]", &file)?;
    browser.click("#import [value=peer]")?;
    browser.click("#import button")?;
    notice("as a pinned key")?;
    assert_eq!(browser.text("[data-role=peer] .badge")?, "only signs");
    browser.click("[data-role=identity] summary")?;
    browser.check_page("keys")?;

    // The release took a person's certificate for an authority's.
    server.sql("DELETE FROM ca_trust")?;
    server.sql("INSERT INTO ca_trust SELECT fingerprint, certificate FROM peer_key")?;
    let fingerprint = column(&api.get("/keys?q=cy@")?["keys"], "fingerprint").remove(0);
    assert!(server.run_failing(&["keys", "remove", &fingerprint])?.contains("--anchor"));
    browser.open(&format!("http://{}/keys", server.console_address()?))?;
    for (role, left) in [("anchor", &["identity", "peer"][..]), ("identity", &["peer"])] {
        browser.click(&format!("[data-role={role}] summary"))?;
        browser.click(&format!("[data-role={role}] .remove"))?;
        browser.text("#confirm")?;
        browser.check_page("keys-remove")?;
        browser.double_tap("#confirm")?;
        notice("Removed")?;
        assert_eq!(column(&api.get("/keys")?["keys"], "role"), left);
    }
    let refused = refusal(&api, "/keys/rotate", &json!({ "address": ADA }))?;
    assert_eq!(refused, "422 ada@example.org has no OpenPGP identity.");
    Ok(())
}
