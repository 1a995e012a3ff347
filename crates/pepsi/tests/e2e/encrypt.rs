//! The stage `encrypt` and key discovery, with GnuPG as the correspondent.

use std::time::Duration;

use anyhow::Context;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::support::{
    Answer, Dns, Engine, Gpg, TestResult, TestServer, Web, on_both_engines, output_of, program,
};

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";
const LETTER: &str =
    "From: Ada <ada@example.org>\nTo: bo@far.test\nSubject: plans\n\nGrüße at noon.\n";
/// The WKD hash of `bo`, as `gpg-wks-client --print-wkd-hash` gives it, ends these paths.
const ADVANCED: &str = "/.well-known/openpgpkey/far.test/hu/";
const DIRECT: &str = "/.well-known/openpgpkey/hu/";
const DAY: Duration = Duration::from_secs(24 * 3600);

const STAGES: &str = "
    [stage-init]
    PROGRAM = encrypt
    NEXT_STAGE = out
    BOUNCE_STAGE = refused
    [stage-out]
    PROGRAM = hold
    [stage-refused]
    PROGRAM = hold
";

on_both_engines!(
    gpg_opens_and_verifies_what_is_sent,
    many_messages_cause_one_look_up_and_a_refresh_finds_a_revocation,
    two_servers_that_never_met_exchange_valid_encrypted_mail,
);

/// A server with an identity for Ada, and a gpg that has Bo's key and knows Ada's.
fn correspondents(engine: Engine, config: &str) -> TestResult<(TestServer, Gpg)> {
    let (server, gpg) =
        (TestServer::builder().engine(engine).config(STAGES).config(config).start()?, Gpg::new()?);
    server.run(&["keys", "generate", ADA])?;
    gpg.import(server.run(&["keys", "export", ADA])?)?;
    gpg.generate(BO)?;
    // The key is dated by the real clock, to the second.
    server.advance_clock(Duration::from_secs(5))?;
    Ok((server, gpg))
}

fn pin(server: &TestServer, gpg: &Gpg, address: &str) -> TestResult {
    server.write_file("key.asc", gpg.export(address)?)?;
    server.run(&["keys", "import", &server.path("key.asc").to_string_lossy()]).map(drop)
}

/// Sends `text`, and gives the state and the message of each row that the stage makes of it.
fn send(server: &TestServer, to: &[&str], text: &str) -> TestResult<Vec<(Value, String)>> {
    server.send(ADA, to, text)?;
    take(server, to.len())
}

fn take(server: &TestServer, recipients: usize) -> TestResult<Vec<(Value, String)>> {
    let rows = server.wait_for_queue(|rows| {
        let done = rows.iter().filter(|row| row.json["held"] == true);
        done.map(|row| row.rcpt_to.len()).sum::<usize>() == recipients
    })?;
    let read = |row: crate::support::Row| Ok((row.state, server.run(&["queue", "cat", &row.id])?));
    let made = rows.into_iter().map(read).collect();
    server.run(&["queue", "delete", "--all"])?;
    made
}

fn armour<'a>(message: &'a str, kind: &str) -> TestResult<&'a str> {
    let end = format!("-----END PGP {kind}-----");
    let start = message.find(&format!("-----BEGIN PGP {kind}")).context("no armour")?;
    Ok(&message[start..message.find(&end).context("no end")? + end.len()])
}

fn entry<'a>(state: &'a Value, address: &str) -> &'a Value {
    &state["crypto"]["out"]["recipients"][address]
}

fn wkd_path(gpg: &Gpg, folder: &str, address: &str) -> TestResult<String> {
    let listing =
        String::from_utf8(gpg.run(&["--with-wkd-hash", "--list-keys", address], "")?.data)?;
    let mut names = listing.split_whitespace().filter_map(|word| word.split_once('@'));
    Ok(folder.to_owned() + names.find(|(hash, _)| hash.len() == 32).context("no hash")?.0)
}

fn binary_key(gpg: &Gpg) -> TestResult<Vec<u8>> {
    Ok(gpg.run(&["--export", BO], "")?.data)
}

fn gpg_opens_and_verifies_what_is_sent(engine: Engine) -> TestResult {
    let (server, gpg) = correspondents(engine, "")?;
    pin(&server, &gpg, BO)?;
    let (state, message) = &send(&server, &[BO], LETTER)?[0];

    assert!(
        message.contains("Subject: ...\r\n")
            && message.contains("Autocrypt: addr=ada@example.org;")
    );
    assert!(!message.contains("plans") && !message.contains("noon"), "{message}");
    let opened = gpg.run(&["--ignore-time-conflict", "--decrypt"], armour(message, "MESSAGE")?)?;
    let text = String::from_utf8(opened.data)?;
    assert!(
        text.contains("Subject: plans\r\n") && text.ends_with("\r\n\r\nGrüße at noon.\r\n"),
        "{text}"
    );

    let out = &state["crypto"]["out"];
    assert_eq!(
        (&out["signed"], &out["signer"], &out["protocol"]),
        (&json!(true), &json!(ADA), &json!("openpgp"))
    );
    assert_eq!(out["signer_fingerprint"], opened.signer.context("not signed")?);
    let bo = entry(state, BO);
    assert_eq!(
        (&bo["outcome"], &bo["key_source"], &bo["trust"]),
        (&json!("encrypted"), &json!("pinned"), &json!("pinned"))
    );
    assert_eq!(
        (&bo["content_algorithm"], &bo["downgraded"]),
        (&json!("seipdv1-mdc"), &json!(true))
    );
    assert_eq!(state["encrypted"], true);
    Ok(())
}

#[test]
fn recipients_who_diverge_are_split_and_a_bcc_stays_hidden() -> TestResult {
    let (server, gpg) = correspondents(Engine::Sqlite, "[stage-init]\nDISCOVER = no")?;
    gpg.generate("bcc@far.test")?;
    [BO, "bcc@far.test"].iter().try_for_each(|address| pin(&server, &gpg, address))?;
    let text = format!("Bcc: bcc@far.test\n{LETTER}");
    let rows = send(&server, &[BO, "bcc@far.test", "keyless@far.test", ADA], &text)?;

    assert_eq!(rows.len(), 4);
    for (_, message) in &rows[..2] {
        let opened =
            gpg.run(&["--ignore-time-conflict", "--decrypt"], armour(message, "MESSAGE")?)?;
        assert_eq!(opened.status.matches("ENC_TO").count(), 1);
        assert!(!String::from_utf8(opened.data)?.contains("bcc@") && !message.contains("\nBcc:"));
    }
    let (keyless, own) = (entry(&rows[2].0, "keyless@far.test"), entry(&rows[3].0, ADA));
    assert_eq!((&keyless["outcome"], keyless.get("downgraded")), (&json!("cleartext"), None));
    assert_eq!(rows[2].0.get("encrypted"), None);
    assert!(!rows[2].1.contains("bcc@"));
    assert_eq!((&own["key_source"], &own["trust"]), (&json!("own"), &json!("own")));
    Ok(())
}

#[test]
fn a_detail_in_the_address_does_not_hide_the_key() -> TestResult {
    let (server, gpg) = correspondents(Engine::Sqlite, "")?;
    pin(&server, &gpg, BO)?;
    let (state, _) = &send(&server, &["bo+news@far.test"], LETTER)?[0];
    assert_eq!(entry(state, "bo+news@far.test")["trust"], "pinned");
    Ok(())
}

#[test]
fn the_senders_settings_say_what_happens_without_encryption() -> TestResult {
    let (server, gpg) =
        correspondents(Engine::Sqlite, "[stage-init]\nDISCOVER = no\nMAX_SIZE = 2KiB")?;
    server.run(&["settings", "set", ADA, "encrypt.on_no_key", "signed-only"])?;
    server.run(&["settings", "set", ADA, "encrypt.attach_key", "yes"])?;
    let (state, message) = &send(&server, &[BO], LETTER)?[0];
    let boundary = message
        .split("boundary=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next())
        .context("no parts")?;
    let part = message.split(&format!("\r\n--{boundary}\r\n")).nth(1).context("no content")?;
    assert!(part.is_ascii() && part.contains("application/pgp-keys"), "{part}");
    server.write_file("signature", armour(message, "SIGNATURE")?)?;
    let signature = server.path("signature").display().to_string();
    assert!(
        gpg.run(&["--ignore-time-conflict", "--verify", &signature, "-"], part)?.signer.is_some()
    );
    assert_eq!(
        (&entry(state, BO)["outcome"], &state["crypto"]["out"]["key_attached"]),
        (&json!("signed-only"), &json!(true))
    );

    server.run(&["settings", "set", ADA, "encrypt.on_no_key", "bounce"])?;
    let (state, _) = &send(&server, &[BO], LETTER)?[0];
    assert_eq!(
        (&entry(state, BO)["outcome"], &state["bounce"]["enhanced_status"]),
        (&json!("bounced"), &json!("5.7.5"))
    );

    pin(&server, &gpg, BO)?;
    let (state, _) = &send(&server, &[BO], &format!("{LETTER}{}", "long\n".repeat(1000)))?[0];
    assert_eq!(
        (&entry(state, BO)["outcome"], &entry(state, BO)["route"]),
        (&json!("oversize"), &json!("bounce"))
    );
    Ok(())
}

#[test]
fn a_strangers_mail_and_a_clients_ciphertext_are_left_alone() -> TestResult {
    let (server, gpg) = correspondents(Engine::Sqlite, "")?;
    server.connect_from(crate::support::STRANGER)?.hello()?.send(BO, &[ADA], LETTER)?;
    let (state, message) = &take(&server, 1)?[0];
    assert!(state.get("crypto").is_none() && message.contains("noon"));

    pin(&server, &gpg, BO)?;
    let (_, sealed) = &send(&server, &[BO], LETTER)?[0];
    let (state, message) = &send(&server, &[BO], sealed)?[0];
    assert!(state["crypto"]["out"]["client_protected"] == true && message.ends_with(sealed));
    Ok(())
}

fn many_messages_cause_one_look_up_and_a_refresh_finds_a_revocation(engine: Engine) -> TestResult {
    let (dns, web) =
        (Dns::start("openpgpkey.far.test. A 127.0.0.1")?, Web::https(&["openpgpkey.far.test"])?);
    let (server, gpg) = correspondents(engine, &(dns.config() + &web.config()))?;
    let path = wkd_path(&gpg, ADVANCED, BO)?;
    web.on(&path, Answer::ok("application/octet-stream", binary_key(&gpg)?));

    let mut client = server.connect()?.hello()?;
    (0..30).try_for_each(|_| client.send(ADA, &[BO], LETTER).map(drop))?;
    let rows = server.wait_for_queue(|rows| rows.iter().all(|row| row.json["held"] == true))?;
    assert!(rows.iter().all(|row| entry(&row.state, BO)["trust"] == "wkd-advanced"));
    assert_eq!((&rows[0].state["keydisc"]["address"], web.requests().len()), (&json!(BO), 1));
    server.run(&["queue", "delete", "--all"])?;

    let after_a_refresh = |answer| -> TestResult<Value> {
        web.on(&path, answer);
        server.advance_clock(2 * DAY)?;
        send(&server, &[BO], LETTER)?;
        let wanted = "SELECT 1 FROM key_request WHERE due_at IS NOT NULL";
        crate::support::wait_until("the refresh", || Ok(server.sql(wanted)?.is_empty()))?;
        Ok(entry(&send(&server, &[BO], LETTER)?[0].0, BO)["outcome"].clone())
    };
    assert_eq!(after_a_refresh(Answer::status(503))?, "encrypted");
    gpg.revoke(entry(&rows[0].state, BO)["fingerprint"].as_str().unwrap_or_default())?;
    assert_eq!(
        after_a_refresh(Answer::ok("application/octet-stream", binary_key(&gpg)?))?,
        "cleartext"
    );
    assert_eq!(web.requests().len(), 3);
    Ok(())
}

#[test]
fn each_source_has_its_rank_and_the_dns_counts_only_if_secure() -> TestResult {
    let gpg = Gpg::new()?;
    gpg.generate(BO)?;
    let key = binary_key(&gpg)?;
    // SHA-256 of `bo`, cut to 28 octets.
    let hash = output_of(program("sh")?.args(["-c", "printf bo | sha256sum | cut -c-56"]))?;
    let record =
        format!("{}._openpgpkey.far.test. OPENPGPKEY {}", hash.trim(), BASE64.encode(&key));
    let web = Web::https(&["far.test"])?;
    web.on(&wkd_path(&gpg, DIRECT, BO)?, Answer::ok("application/octet-stream", key));
    web.on("/vks/v1/by-email/bo%40far%2Etest", Answer::ok("application/pgp-keys", gpg.export(BO)?));
    let vks = format!("[pepsi-keydisc]\nWKD = no\nVKS = https://far.test:{}", web.address().port());

    for (dns, config, trust) in [
        (Dns::builder().records(&record).signed(), "", json!("dane")),
        (Dns::builder().records(&record).signed().insecure("far.test"), "", json!(null)),
        (Dns::builder().records("far.test. A 127.0.0.1"), "", json!("wkd-direct")),
        (
            Dns::builder().records("far.test. A 127.0.0.1"),
            "[stage-init]\nMIN_TRUST = dane",
            json!(null),
        ),
        (Dns::builder().records("far.test. A 127.0.0.1"), &vks, json!("vks")),
    ] {
        let dns = dns.start()?;
        let server = TestServer::builder()
            .config(STAGES)
            .config(dns.config() + &web.config())
            .config(config)
            .start()?;
        assert_eq!(entry(&send(&server, &[BO], LETTER)?[0].0, BO)["trust"], trust, "{config}");
    }
    Ok(())
}

#[test]
fn a_parked_row_goes_on_when_nobody_answers() -> TestResult {
    let server = TestServer::builder().config(STAGES).build()?;
    let start =
        |service| crate::support::Process::start(&mut server.command(&[service]), "pepsi is ready");
    let _without_discovery = (start("dispatch")?, start("ingress")?);
    server.send(ADA, &[BO], LETTER)?;
    server.wait_for_row(|row| row.status == "paused" && row.state["keydisc"]["since"].is_i64())?;
    server.advance_clock(Duration::from_secs(600))?;
    assert_eq!(entry(&take(&server, 1)?[0].0, BO)["outcome"], "cleartext");
    Ok(())
}

/// Each finds the other's key in the other's own Web Key Directory.
fn two_servers_that_never_met_exchange_valid_encrypted_mail(engine: Engine) -> TestResult {
    let dns = Dns::start("openpgpkey.example.org. A 127.0.0.1\nopenpgpkey.far.test. A 127.0.0.1")?;
    let identity = crate::support::TestCa::trusted()
        .issue(&["openpgpkey.example.org", "openpgpkey.far.test"])?;
    let ports = [(); 4]
        .map(|()| crate::support::ReservedPort::new())
        .into_iter()
        .collect::<TestResult<Vec<_>>>()?;
    let site = |domain: &str, own: usize, other: usize| {
        let config = format!(
            "[pepsi]\nDOMAINS = {domain}\nHOSTNAME = mx.{domain}\nALLOW_PRIVATE_TARGETS = yes
             [pepsi-http]\nCA_FILE = ca.pem\nHTTPS_PORT = {}
             [pepsi-web-listener-wkd]\nLISTEN = {}\nMODE = tls\nCERT_FILE = wkd.pem
             [pepsi-ingress-listener-public]\nLISTEN = {}
             [stage-init]\nPROGRAM = route\nLOCAL_STAGE = open\nREMOTE_STAGE = seal
             [stage-seal]\nPROGRAM = encrypt\nGENERATE_IDENTITY = yes\nNEXT_STAGE = out
             [stage-out]\nPROGRAM = relay-to-smarthost\nHOST = 127.0.0.1\nPORT = {}\nTLS = none
             [stage-open]\nPROGRAM = decrypt\nNEXT_STAGE = inbox\n[stage-inbox]\nPROGRAM = hold",
            ports[other].port(),
            ports[own].address(),
            ports[own + 1].address(),
            ports[other + 1].port()
        );
        let pem = identity.certificate_pem.clone() + &identity.key_pem;
        TestServer::builder()
            .engine(engine)
            .file("wkd.pem", pem)
            .config(dns.config())
            .config(config)
            .start()
    };
    let (near, far) = (site("example.org", 0, 2)?, site("far.test", 2, 0)?);

    // Bo has no key until he has written once.
    near.send(ADA, &[BO], LETTER)?;
    assert_eq!(take(&far, 1)?[0].0.get("encrypted"), None);
    let reply = "From: bo@far.test\nTo: ada@example.org\nSubject: yes\n\nAt noon.\n";
    far.send(BO, &[ADA], reply)?;
    let answered = take(&near, 1)?;
    near.advance_clock(DAY)?;
    far.advance_clock(DAY)?;
    near.send(ADA, &[BO], LETTER)?;
    let (state, message) = &take(&far, 1)?[0];

    assert_eq!(answered[0].0["encrypted"], true);
    assert_eq!((&state["encrypted"], &state["signature_verified"]), (&json!(true), &json!(true)));
    assert_eq!(state["crypto"]["in"]["signature"]["status"], "valid");
    assert!(message.contains("plans") && message.contains("at noon."), "{message}");
    Ok(())
}
