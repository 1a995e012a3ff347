//! Two gated servers write to each other. Each person must get to see the challenge to their own
//! mail, and no challenge may be challenged.

use anyhow::Context;

use super::{ANN, BO};
use crate::support::{Dns, Mail, TestResult, TestServer};

/// One person, and their server.
struct Party {
    address: &'static str,
    server: TestServer,
}

/// Ann and Bo. People submit to the listener `own`; `mx` trusts nobody.
fn parties(dns: &Dns, first_stage: &str) -> TestResult<[Party; 2]> {
    let build = |address: &'static str| {
        let domain = address.split_once('@').context("no domain")?.1;
        let config = format!(
            "[pepsi]
            HOSTNAME = mx.{domain}
            DOMAINS = {domain}
            [pepsi-ingress-listener-mx]
            !MYNETWORKS
            [pepsi-ingress-listener-own]
            MODE = plain
            MYNETWORKS = 127.0.0.1/32
            [stage-init]
            {first_stage}
            [stage-gate]
            PROGRAM = secretary
            NEXT_STAGE = route
            [stage-route]
            PROGRAM = route
            LOCAL_STAGE = inbox
            REMOTE_STAGE = out
            [stage-inbox]
            PROGRAM = relay-to-maildir
            MAILDIR = inbox"
        );
        let server = TestServer::builder().config(dns.config()).config(config).build()?;
        TestResult::Ok(Party { address, server })
    };
    let mut parties = [build(ANN)?, build(BO)?];
    let ports = [parties[1].server.address("mx")?.port(), parties[0].server.address("mx")?.port()];
    for (Party { server, .. }, port) in parties.iter_mut().zip(ports) {
        server.configure(&format!(
            "[stage-out]\nPROGRAM = relay-to-smarthost\nHOST = 127.0.0.1\nPORT = {port}\nTLS = none"
        ))?;
        server.start()?;
    }
    Ok(parties)
}

fn dns() -> TestResult<Dns> {
    let records = |it| format!("{it}. TXT \"v=spf1 ip4:127.0.0.1 -all\"\n{it}. A 127.0.0.1\n");
    Dns::start(["example.org", "far.test"].map(records).concat())
}

impl Party {
    fn writes(&self, to: &str, subject: &str) -> TestResult {
        let from = self.address;
        let message = format!(
            "From: {from}\nTo: {to}\nSubject: {subject}\nMessage-ID: <{subject}.{from}>\n\nHello.\n"
        );
        self.server.connect_to("own")?.hello()?.send(from, &[to], message).map(drop)
    }

    fn answers_the_challenge(&self) -> TestResult {
        let inbox = self.server.maildir("inbox");
        let find = || Ok(inbox.messages()?.iter().find_map(|mail| mail.header("Reply-To")));
        let address = crate::support::wait_for("a challenge", find)?;
        self.writes(address.trim_matches(['<', '>']), "Yes")
    }

    /// The subjects in the inbox, sorted, once it has `count` messages and the queue is empty.
    fn reads(&self, count: usize) -> TestResult<Vec<String>> {
        let inbox = self.server.maildir("inbox");
        inbox.wait_for_messages(count)?;
        self.server.wait_for_empty_queue()?;
        let subject = |mail: &Mail| mail.header("Subject").unwrap_or_default();
        let mut subjects: Vec<_> = inbox.messages()?.iter().map(subject).collect();
        subjects.sort();
        Ok(subjects)
    }
}

#[test]
fn both_write_first_and_each_sees_one_challenge() -> TestResult {
    let dns = dns()?;
    let [ann, bo] = parties(&dns, "PROGRAM = check-whitelist\nNEXT_STAGE = gate")?;
    ann.writes(BO, "Lunch")?;
    bo.writes(ANN, "Dinner")?;
    ann.answers_the_challenge()?;
    bo.answers_the_challenge()?;
    assert_eq!(ann.reads(2)?, ["Dinner", "Please confirm your message: Lunch"]);
    assert_eq!(bo.reads(2)?, ["Lunch", "Please confirm your message: Dinner"]);
    Ok(())
}

#[test]
fn with_auto_whitelist_only_the_first_to_write_confirms() -> TestResult {
    let dns = dns()?;
    let [ann, bo] = parties(&dns, "PROGRAM = auto-whitelist\nNEXT_STAGE = gate")?;
    ann.writes(BO, "Lunch")?;
    ann.answers_the_challenge()?;
    assert_eq!(bo.reads(1)?, ["Lunch"]);
    bo.writes(ANN, "Gladly")?;
    assert_eq!(ann.reads(2)?, ["Gladly", "Please confirm your message: Lunch"]);
    assert_eq!(bo.reads(1)?, ["Lunch"]);
    Ok(())
}

#[test]
fn with_auto_whitelist_letters_that_cross_both_arrive() -> TestResult {
    let dns = dns()?;
    let stages = "PROGRAM = auto-whitelist\nNEXT_STAGE = own
        [stage-own]\nPROGRAM = if\nCONDITION = local_origin\nTHEN_STAGE = slow\nELSE_STAGE = gate
        [stage-slow]\nPROGRAM = hold\nNEXT_STAGE = gate";
    let [ann, bo] = parties(&dns, stages)?;
    ann.writes(BO, "Lunch")?;
    bo.writes(ANN, "Dinner")?;
    let rows = [&ann, &bo].map(|it| it.server.wait_for_row(|row| row.status == "paused"));
    for (party, row) in [&ann, &bo].into_iter().zip(rows) {
        party.server.run(&["queue", "release", &row?.id])?;
    }
    assert_eq!(ann.reads(1)?, ["Dinner"]);
    assert_eq!(bo.reads(1)?, ["Lunch"]);
    Ok(())
}
