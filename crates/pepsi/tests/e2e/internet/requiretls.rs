//! REQUIRETLS (RFC 8689), from ingress through both relay stages to the report.

use super::*;
use crate::support::{Action, TestCa};

const LISTENER: &str = "
    [pepsi-ingress-listener-mx]
    MODE = starttls
    CERT_FILE = cert.pem
    KEY_FILE = key.pem";

fn capable() -> FakeMxBuilder {
    FakeMx::builder().starttls().with("REQUIRETLS")
}

/// The header field must not weaken the demand (§4.1).
fn demanding_fate(server: &TestServer) -> TestResult<String> {
    let mut client = server.connect()?.hello()?;
    client.starttls()?.matching("250 *REQUIRETLS*")?;
    let message = "TLS-Required: No\nSubject: hello\n\nThe secret.\n";
    fate_of(server, &client.send("<ada@example.org> REQUIRETLS", &[BO], message)?)
}

#[test]
fn it_is_neither_offered_nor_taken_in_cleartext() -> TestResult {
    let server =
        TestServer::builder().config("[stage-init]\nPROGRAM = hold").config(LISTENER).start()?;
    let mut client = server.connect()?.hello()?;
    assert!(!client.ehlo()?.to_string().contains("REQUIRETLS"));
    client.command("MAIL FROM:<ada@example.org> REQUIRETLS")?.matching("530 5.7.10 *").map(drop)
}

#[test]
fn only_a_verified_host_that_offers_it_gets_the_message() -> TestResult {
    let dns = Dns::builder().signed().records(FAR).start()?;
    let broken = capable().start()?;
    broken.on("HANDSHAKE", Action::HangUp);
    let untrusted = capable().identity(TestCa::new("x")?.issue(&["mx.far.test"])?).start()?;
    for (remote, expected) in [
        (capable().start()?, "delivered"),
        (FakeMx::builder().starttls().start()?, "bounced 5.7.30"),
        (FakeMx::start()?, "bounced 5.7.10"),
        (untrusted, "deferred"),
        (broken, "deferred"),
    ] {
        let smarthost = "PROGRAM = relay-to-smarthost\nHOST = mx.far.test";
        for stage in ["TLS = none", smarthost] {
            let server = sender(&dns, &remote).config(stage).config(LISTENER).start()?;
            assert_fate(demanding_fate(&server)?, expected, "");
        }
        let commands = remote.commands("MAIL");
        assert_eq!(commands.len(), if expected == "delivered" { 2 } else { 0 });
        assert!(commands.iter().all(|command| command.contains(" REQUIRETLS")), "{commands:?}");
    }
    Ok(())
}

#[test]
fn an_unsigned_mx_record_or_an_unverified_smarthost_is_not_enough() -> TestResult {
    let (dns, remote) = (Dns::start(FAR)?, capable().start()?);
    let smarthost =
        "PROGRAM = relay-to-smarthost\nHOST = mx.far.test\n!CA_FILE\nVERIFY_CERTIFICATE = no";
    for (stage, reason) in [("", "neither DNSSEC nor MTA-STS"), (smarthost, "verified certificate")]
    {
        let server = sender(&dns, &remote).config(stage).config(LISTENER).start()?;
        assert_fate(demanding_fate(&server)?, "bounced 5.7.10", reason);
    }
    assert!(remote.commands("MAIL").is_empty());
    Ok(())
}

#[test]
fn every_host_is_tried_before_the_sender_is_told() -> TestResult {
    let second = "far.test MX 20 mx2.far.test\nmx2.far.test A 127.0.0.2";
    let dns = Dns::builder().signed().records(FAR).records(second).start()?;
    let first = FakeMx::builder().starttls().start()?;
    let server = sender(&dns, &first).config(LISTENER).start()?;
    assert_fate(demanding_fate(&server)?, "deferred", "");

    let identity = TestCa::trusted().issue(&["mx2.far.test"])?;
    let _second =
        beside(&first, "127.0.0.2")?.starttls().with("REQUIRETLS").identity(identity).start()?;
    assert_eq!(demanding_fate(&server)?, "delivered");
    Ok(())
}

#[test]
fn its_report_inherits_it_and_returns_no_body() -> TestResult {
    let home = "example.org MX 10 home.test\nhome.test A 127.0.0.2";
    let dns = Dns::builder().signed().records(FAR).records(home).start()?;
    for offers in [true, false] {
        let far = FakeMx::start()?;
        let home = beside(&far, "127.0.0.2")?
            .starttls()
            .identity(TestCa::trusted().issue(&["home.test"])?);
        let home = if offers { home.with("REQUIRETLS") } else { home }.start()?;
        let bounce = "[stage-reports]\nPROGRAM = bounce\nNEXT_STAGE = init";
        let server = sender(&dns, &far).config(LISTENER).config(bounce).start()?;

        demanding_fate(&server)?;

        let report = home.next_message()?;
        assert_eq!(
            (report.tls, report.mail_parameters.contains(&"REQUIRETLS".into())),
            (true, offers)
        );
        assert!(report.text().contains("Status: 5.7.10") && !report.text().contains("The secret"));
    }
    Ok(())
}
