//! Orders from Pebble.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;

use super::*;
use crate::support::{Answer, Dns, Engine, Pebble, Process, Web, on_both_engines, wait_until};

const STS: &str = "mta-sts.example.org";
const TO_RENEWAL: Duration = Duration::from_hours(61 * 24);

fn zone(names: &[&str]) -> String {
    names.iter().map(|name| format!("{name} A 127.0.0.1\n")).collect::<String>() + Pebble::RECORD
}

/// A listener where Pebble looks for the answers to HTTP-01.
fn port_80(pebble: &Pebble) -> String {
    format!("[pepsi-web-listener-http]\nLISTEN = {}", pebble.http_port.address())
}

fn status(server: &TestServer, name: &str) -> TestResult<Value> {
    let all = server.run_json(&["certificates", "list", "--json"])?;
    all.into_iter().find(|status| status["names"][0] == name).context("it is not listed")
}

/// By the real clock, rounded.
fn minutes_until(time: &Value) -> TestResult<i64> {
    let time: Timestamp = time.as_str().context("no time")?.parse()?;
    Ok((Timestamp::now().duration_until(time).as_secs() + 30) / 60)
}

fn orders(server: &TestServer) -> usize {
    server.log().matches("mx.example.org has a new certificate").count()
}

on_both_engines!(certificates_follow_the_dns_and_renew_without_a_restart);
fn certificates_follow_the_dns_and_renew_without_a_restart(engine: Engine) -> TestResult {
    let mut dns = Dns::start(zone(&[]))?;
    let pebble = Pebble::start(&dns)?;
    let root = pebble.root_file();
    let more = "[pepsi-web-listener-https]\nMODE = tls\n[pepsi-mta-sts]\nMODE = testing
                [pepsi]\nPUBLIC_URL = https://www.example.org
                [pepsi-acme]\nCONTACT = ada@example.org";
    let builder = server().engine(engine).config(pebble.config()).config(port_80(&pebble));
    let mut server = builder.config(more).start()?;

    // Before the DNS is right, a stand-in serves.
    server.wait_for_log("no new certificate for mta-sts.example.org: it has no address")?;
    assert!(shown(server.address("mx")?, &["-starttls", "smtp"])?.is_some());
    assert_eq!(status(&server, MX)?["source"], "stand-in");

    // The name in the middle stays unpublished. The reload empties the resolver's cache.
    dns.replace(Dns::builder().records(zone(&[MX, STS])))?;
    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;
    server.advance_clock(Duration::from_secs(60))?;
    let first = trusted_on_smtp(&server, &root, "")?;
    let https = server.web_address("https")?;
    assert_eq!(trusted(https, &["-servername", MX], (MX, &root), "")?, first);
    trusted(https, &["-servername", STS], (STS, &root), "")?;
    let issued = status(&server, MX)?;
    assert_eq!((&issued["source"], &issued["error"]), (&"acme".into(), &Value::Null));
    assert_eq!((minutes_until(&issued["expires_at"])? + 720) / 1440, 90);
    assert_eq!((minutes_until(&issued["next_order_at"])? + 720) / 1440, 60);
    let table = server.run(&["certificates", "list"])?;
    assert!(table.contains("www.example.org: it has no address in the DNS; publish"), "{table}");

    // Neither a restart nor a new secret costs an order.
    server.run(&["secret", "rotate", "certificates"])?;
    server.run(&["secret", "retire", "certificates", "1"])?;
    server.configure("[pepsi-acme]\nCONTACT = bo@example.org")?;
    server.restart()?;
    assert_eq!(trusted_on_smtp(&server, &root, "")?, first);
    assert_eq!(status(&server, MX)?, issued);

    server.advance_clock(TO_RENEWAL)?;
    let second = trusted_on_smtp(&server, &root, &first)?;
    assert_eq!(trusted(https, &["-servername", MX], (MX, &root), "")?, second);
    assert_eq!(orders(&server), 2);
    assert_eq!(server.sql("SELECT contact FROM acme_account")?, ["bo@example.org"]);
    Ok(())
}

#[test]
fn a_closed_port_is_named_and_the_other_challenge_takes_its_turn() -> TestResult {
    let dns = Dns::start(zone(&[MX]))?;
    let pebble = Pebble::start(&dns)?;
    let https =
        format!("[pepsi-web-listener-https]\nMODE = tls\nLISTEN = {}", pebble.tls_port.address());
    let builder = server().config(pebble.config()).config(https);
    let server = builder.config("[pepsi-web-listener-elsewhere]").start()?;

    let warning = server.wait_for_log("no new certificate for mx.example.org")?;
    assert!(warning.contains("(connection); port 80 at each"), "{warning}");
    assert_eq!(minutes_until(&status(&server, MX)?["next_order_at"])?, 5);

    assert!(server.run_failing(&["certificates", "renew", STS])?.contains("[pepsi-acme] NAMES"));
    server.run(&["certificates", "renew", MX])?;
    trusted_on_smtp(&server, &pebble.root_file(), "").map(drop)
}

#[test]
fn a_console_is_no_listener_for_challenges() -> TestResult {
    let config = "[pepsi-console-listener-local]
                  [pepsi-acme]\nENABLED = yes\nDIRECTORY = https://ca.test/dir";
    let server = server().config(config).start()?;
    server.wait_for_log("no web listener here can answer ACME challenges")?;
    assert!(
        server.run(&["certificates", "list"])?.contains("add a web listener on port 80 or 443")
    );
    Ok(())
}

#[test]
fn the_former_authoritys_certificate_serves_until_the_new_one_issues() -> TestResult {
    let (dns, broken) = (Dns::start(zone(&[MX]))?, Web::https(&["ca.test"])?);
    let pebble = Pebble::start(&dns)?;
    let mut server = server().config(pebble.config()).config(port_80(&pebble)).start()?;
    let first = trusted_on_smtp(&server, &pebble.root_file(), "")?;

    let port = broken.address().port();
    server.configure(&format!("[pepsi-acme]\nDIRECTORY = https://ca.test:{port}/dir"))?;
    server.restart()?;
    server.wait_for_log("check [pepsi-acme] DIRECTORY")?;
    assert_eq!(trusted_on_smtp(&server, &pebble.root_file(), "")?, first);
    Ok(())
}

#[test]
fn a_lost_secret_costs_only_a_new_order() -> TestResult {
    let dns = Dns::start(zone(&[MX]))?;
    let pebble = Pebble::start(&dns)?;
    let mut server = server().config(pebble.config()).config(port_80(&pebble)).start()?;
    let first = trusted_on_smtp(&server, &pebble.root_file(), "")?;
    server.stop()?;

    fs::remove_file(server.path("data/secrets/certificates.1"))?;
    assert!(server.run_failing(&["serve"])?.contains("certificates.1 is missing"));
    server.run(&["secret", "rotate", "certificates"])?;
    assert!(server.run(&["secret", "retire", "certificates", "1"])?.contains("ordered anew"));
    server.start()?;
    server.wait_for_log("the stored key for mx.example.org no longer opens")?;
    trusted_on_smtp(&server, &pebble.root_file(), &first).map(drop)
}

#[test]
fn failures_back_off_for_at_least_as_long_as_the_authority_asks() -> TestResult {
    let (dns, authority) = (Dns::start(zone(&[MX]))?, Web::https(&["ca.test"])?);
    let limited =
        Answer::status(429).content("application/problem+json", r#"{"detail": "too many"}"#);
    let answers =
        [Answer::status(500), Answer::status(500), limited.header("Retry-After", "86400")];
    authority.on_each("/dir", answers);
    let acme = format!(
        "[pepsi-web-listener-http]\n[pepsi-acme]\nENABLED = yes\nCA_FILE = ca.pem
         DIRECTORY = https://ca.test:{}/dir",
        authority.address().port()
    );
    let server = server().config(dns.config()).config(acme).start()?;

    for (failures, minutes) in [(1, 5), (2, 15), (3, 1440)] {
        if failures > 1 {
            server.run(&["certificates", "renew", MX])?;
        }
        wait_until("a failure", || Ok(server.log().matches("no new cert").count() == failures))?;
        assert_eq!(minutes_until(&status(&server, MX)?["next_order_at"])?, minutes);
        assert_eq!(authority.requests().len(), failures);
    }
    assert_eq!(status(&server, MX)?["error"], "the authority asks us to wait: too many");
    Ok(())
}

#[test]
fn nodes_share_one_order_and_answer_for_each_other() -> TestResult {
    let dns = Dns::start(zone(&[MX]))?;
    let pebble = Pebble::start(&dns)?;
    let root = pebble.root_file();
    // The only node that the authority can reach places no order itself.
    let front = server().config("MODE = plain").config(port_80(&pebble));
    let front = front.engine(Engine::Postgres).start()?;
    let (database, clock) = (front.database_url().context("no URL")?, front.path("clock"));
    let shared = format!("[pepsi]\nDATABASE = {database}\nCLOCK_FILE = {}", clock.display());
    let node = || server().config(pebble.config()).config(&shared);
    let one = node().config("[pepsi-web-listener-elsewhere]").start()?;
    let secret = fs::read(one.path("data/secrets/certificates.1"))?;
    let node = || node().file("data/secrets/certificates.1", secret.clone());
    let two = node().config("[pepsi-web-listener-elsewhere]").start()?;
    let only_smtp = node().build()?;
    let _ingress = Process::start(&mut only_smtp.command(&["ingress"]), "pepsi is ready")?;

    let common = |old: &str| -> TestResult<String> {
        let new = trusted_on_smtp(&only_smtp, &root, old)?;
        for node in [&one, &two] {
            assert_eq!(trusted_on_smtp(node, &root, old)?, new);
        }
        Ok(new)
    };
    let first = common("")?;
    front.advance_clock(TO_RENEWAL)?;
    common(&first)?;
    assert_eq!(orders(&one) + orders(&two), 2);
    let in_the_clear = "SELECT position('PRIVATE KEY' IN wrapped) FROM certificate
                        UNION ALL SELECT position('key_pkcs8' IN wrapped) FROM acme_account";
    assert_eq!(front.sql(in_the_clear)?, ["0", "0"]);
    Ok(())
}
