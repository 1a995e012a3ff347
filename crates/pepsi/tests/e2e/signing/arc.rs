//! The stage `arc`, with dkimpy as the hop before and after.

use serde_json::{Value, json};

use super::*;

const SEAL: &str = "ARC-Seal";

/// A server that seals as example.org, and dkimpy, which seals as lists.test.
struct Path {
    server: TestServer,
    remote: FakeMx,
    dkimpy: Dkimpy,
    _dns: Dns,
}

impl Path {
    fn new(config: &str) -> TestResult<Self> {
        let remote = FakeMx::start()?;
        let publisher = signing("dkim-sign", &remote)?
            .config("[stage-init]\nDOMAINS = example.org lists.test")
            .build()?;
        let records = publisher.run(&["dkim", "records"])?;
        let dns = Dns::builder().records(records).failing("down.test").start()?;
        let dkimpy = Dkimpy::with_keys_of(&publisher)?;
        fs::write(dkimpy.folder.path().join("rsa.pem"), rsa_key()?)?;
        let server = signing("arc", &remote)?
            .config(dns.config())
            .config("[stage-relay]\nRETRY = 1h")
            .config(config)
            .start()?;
        Ok(Self { server, remote, dkimpy, _dns: dns })
    }

    /// `message` as dkimpy seals it for `domain`, having found its chain to be `status`.
    fn sealed_by(&self, domain: &str, status: &str, message: &str) -> TestResult<String> {
        let message = format!("Authentication-Results: {domain}; arc={status}\n{message}");
        self.dkimpy.run(&format!("seal rsa.pem one {domain}"), crlf(message))
    }

    /// Passes a stranger's message on, and gives it with its state as the relay stage saw that.
    fn forward(&self, message: &str) -> TestResult<(Mail, Value)> {
        self.remote.once("RCPT", "450 4.3.0 wait");
        self.server.connect_from(STRANGER)?.hello()?.send(BO, &[ADA], message)?;
        let row = self.server.wait_for_row(|row| row.status == "paused")?;
        self.server.run(&["queue", "retry", &row.id])?;
        let mail = self.remote.next_message()?.mail;
        self.server.wait_for_empty_queue()?;
        Ok((mail, row.state))
    }
}

#[test]
fn dkimpy_and_pepsi_extend_each_others_chains() -> TestResult {
    let path = Path::new("[stage-init]\nARC_DOMAIN = example.org")?;

    let (first, state) = path.forward(&format!("{HELLO} \t\n"))?;
    assert_eq!(json!([state["auth"]["arc"], state["auth"]["arc_sealers"]]), json!(["none", []]));
    assert_eq!(path.dkimpy.run("arc", &first.bytes)?, "pass");
    let found = state["origin"]["ar_results"].as_str().unwrap_or_default().replace("; none", "");
    let expected = format!("i=1; mx.example.org; arc=none smtp.remote-ip={STRANGER}{found}");
    let results = first.header("ARC-Authentication-Results").unwrap_or_default();
    assert!(results.split_whitespace().eq(expected.split_whitespace()), "{results}");

    let listed = first.text().replace("hello", "[list] hello");
    let (third, state) = path.forward(&path.sealed_by("lists.test", "pass", &listed)?)?;
    assert_eq!(state["auth"]["arc"], "pass");
    assert_eq!(state["auth"]["arc_sealers"], json!(["example.org", "lists.test"]));
    assert_eq!(tags(&third, SEAL, "cv"), ["pass", "pass", "none"]);
    assert_eq!(path.dkimpy.run("arc", &third.bytes)?, "pass");
    Ok(())
}

/// RFC 8617 §5.1.2, §5.2.
#[test]
fn a_chain_with_a_gap_fails_and_gets_a_seal_of_its_own() -> TestResult {
    let path = Path::new("")?;
    let first = path.sealed_by("lists.test", "none", HELLO)?;
    let gapped = path.sealed_by("example.org", "pass", &first)?.replace("i=2;", "i=3;");

    let (mail, state) = path.forward(&gapped)?;

    assert_eq!(state["auth"]["arc"], "fail");
    assert_eq!(state["auth"]["arc_sealers"], json!(["lists.test", "example.org"]));
    assert_eq!(tags(&mail, SEAL, "i"), ["4", "3", "1"]);
    assert_eq!(tags(&mail, SEAL, "cv")[0], "fail");
    assert_eq!(path.dkimpy.run("own-seal", &mail.bytes)?, "pass");
    Ok(())
}

#[test]
fn a_dns_failure_is_no_verdict_on_the_chain() -> TestResult {
    let path = Path::new("")?;

    let (mail, state) = path.forward(&path.sealed_by("down.test", "none", HELLO)?)?;

    assert_eq!(state["auth"]["arc"], "temperror");
    assert_eq!(tags(&mail, SEAL, "d"), ["down.test"]);
    Ok(())
}

/// `dkim-sign` changes the message between two rounds of `arc`, as a list would.
#[test]
fn the_verdict_is_reached_once_and_the_last_seal_counts() -> TestResult {
    for (first, last) in [("verify", "seal"), ("both", "both")] {
        let key = "SELECTOR = one\nKEY_FILE = rsa.pem";
        let path = Path::new(&format!(
            "[stage-init]\nMODE = {first}\nNEXT_STAGE = change
            [stage-change]\nPROGRAM = dkim-sign\n{key}\nSIGN = all\nNEXT_STAGE = last
            [stage-last]\nPROGRAM = arc\n{key}\nMODE = {last}\nNEXT_STAGE = relay"
        ))?;

        let sealed = path.sealed_by("lists.test", "none", &format!("{HELLO}Grüße\n"))?;
        let (mail, state) = path.forward(&sealed)?;

        assert!(mail.bytes.is_ascii());
        assert_eq!(state["auth"]["arc"], "pass");
        assert_eq!(state["auth"]["arc_sealers"], json!(["lists.test"]));
        assert_eq!(tags(&mail, SEAL, "d"), ["example.org", "lists.test"]);
        assert_eq!(path.dkimpy.run("arc", &mail.bytes)?, "pass");
    }
    Ok(())
}

#[test]
fn a_chain_that_nobody_validated_is_not_vouched_for() -> TestResult {
    let path = Path::new("[stage-init]\nMODE = seal")?;

    let (mail, state) = path.forward(&path.sealed_by("lists.test", "none", HELLO)?)?;

    assert_eq!(tags(&mail, SEAL, "d"), ["lists.test"]);
    assert!(state["auth"]["arc_sealers"].is_null());
    Ok(())
}

#[test]
fn a_full_chain_is_not_extended() -> TestResult {
    let path = Path::new("")?;

    let (mail, state) = path.forward(&format!("ARC-Seal: i=50; cv=pass; d=Far.Test.\n{HELLO}"))?;

    assert_eq!(state["auth"]["arc"], "fail");
    assert_eq!(state["auth"]["arc_sealers"], json!(["far.test"]));
    assert_eq!(tags(&mail, SEAL, "i"), ["50"]);
    Ok(())
}
