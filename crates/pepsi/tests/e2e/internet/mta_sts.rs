//! MTA-STS (RFC 8461).

use std::time::Duration;

use super::*;
use crate::support::{Answer, Engine, TestCa, Web, on_both_engines};

const PATH: &str = "/.well-known/mta-sts.txt";
const HOUR: Duration = Duration::from_secs(3600);

fn announcing(id: u32) -> String {
    format!("{FAR}_mta-sts.far.test 0 TXT \"v=STSv1; id={id}\"\nmta-sts.far.test A 127.0.0.1\n")
}

fn policy(mode: &str, mx: &str) -> Answer {
    Answer::ok(
        "text/plain",
        format!("version: STSv1\r\nmode: {mode}\r\nmx: {mx}\r\nmax_age: 604800\r\n"),
    )
}

fn serving(answer: Answer) -> TestResult<Web> {
    let web = Web::https(&["mta-sts.far.test", "mta-sts.alias.test"])?;
    web.on(PATH, answer);
    Ok(web)
}

#[test]
fn a_failure_defers_when_enforced_and_is_counted_either_way() -> TestResult {
    let dns = Dns::start(announcing(1))?;
    let showing =
        |ca: &TestCa, name| FakeMx::builder().starttls().identity(ca.issue(&[name])?).start();
    let trusted = TestCa::trusted();
    let expired =
        FakeMx::builder().starttls().identity(trusted.issue_until(&["mx.far.test"], 2001)?);
    for (remote, mx, result) in [
        (showing(trusted, "mx.far.test")?, "*.far.test", "sts success"),
        (showing(trusted, "mx.far.test")?, "other.test", "sts validation-failure"),
        (showing(trusted, "far.test")?, "mx.far.test", "sts certificate-host-mismatch"),
        (showing(&TestCa::new("x")?, "mx.far.test")?, "mx.far.test", "sts certificate-not-trusted"),
        (expired.start()?, "mx.far.test", "sts certificate-expired"),
        (FakeMx::start()?, "mx.far.test", "sts starttls-not-supported"),
    ] {
        for mode in ["enforce", "testing"] {
            let web = serving(policy(mode, mx))?;
            let server = sender(&dns, &remote).config(web.config()).start()?;
            let is_refused = mode == "enforce" && result != "sts success";
            assert_fate(fate(&server, BO)?, if is_refused { "deferred" } else { "delivered" }, "");
            assert_eq!(remote.commands("MAIL").is_empty(), is_refused);
            assert_eq!(results(&server, "far.test")?, [result]);
        }
    }
    Ok(())
}

on_both_engines!(a_policy_outlasts_its_record_and_a_restart_but_not_its_age);
fn a_policy_outlasts_its_record_and_a_restart_but_not_its_age(engine: Engine) -> TestResult {
    let (mut dns, remote) = (Dns::start(announcing(1))?, FakeMx::start()?);
    let web = serving(policy("enforce", "mx.far.test"))?;
    let mut server = sender(&dns, &remote).engine(engine).config(web.config()).start()?;
    assert_fate(fate(&server, BO)?, "deferred", "STARTTLS");

    dns.replace(Dns::builder().records(FAR))?;
    server.restart()?;
    assert_fate(fate(&server, BO)?, "deferred", "STARTTLS");
    assert_eq!(web.requests().len(), 1);

    server.advance_clock(HOUR * 24 * 7)?;
    assert_eq!(fate(&server, BO)?, "delivered");
    Ok(())
}

#[test]
fn a_new_id_is_fetched_and_until_then_the_old_policy_holds() -> TestResult {
    let (mut dns, remote) = (Dns::start(announcing(1))?, FakeMx::start()?);
    let web = serving(policy("enforce", "mx.far.test"))?;
    let server = sender(&dns, &remote).config(web.config()).start()?;
    assert_fate(fate(&server, BO)?, "deferred", "STARTTLS");

    dns.replace(Dns::builder().records(announcing(2)))?;
    web.on_each(PATH, [Answer::status(503), policy("none", "mx.far.test")]);
    for _ in 0..2 {
        assert_fate(fate(&server, BO)?, "deferred", "STARTTLS");
        assert_eq!(web.requests().len(), 2);
    }

    server.advance_clock(HOUR / 2)?;
    assert_eq!(fate(&server, BO)?, "delivered");
    Ok(())
}

#[test]
fn a_policy_that_cannot_be_had_is_counted_and_stops_no_mail() -> TestResult {
    let (dns, remote) = (Dns::start(announcing(1))?, FakeMx::builder().starttls().start()?);
    for (web, result) in [
        (
            serving(Answer::redirect("https://mta-sts.far.test/moved"))?,
            "sts sts-policy-fetch-error",
        ),
        (serving(policy("strict", "other.test"))?, "sts sts-policy-invalid"),
        (Web::https(&["other.test"])?, "sts sts-webpki-invalid"),
    ] {
        web.on("/moved", policy("enforce", "other.test"));
        let server = sender(&dns, &remote).config(web.config()).start()?;
        assert_eq!(fate(&server, BO)?, "delivered");
        assert_eq!(results(&server, "far.test")?, ["no-policy-found success", result]);
    }
    Ok(())
}

#[test]
fn an_alias_has_its_own_policy() -> TestResult {
    let alias = "alias.test CNAME far.test\n_mta-sts.alias.test TXT \"v=STSv1; id=9\"\n\
                 mta-sts.alias.test A 127.0.0.1";
    let (dns, remote) = (Dns::start(announcing(1) + alias)?, FakeMx::builder().starttls().start()?);
    let web = serving(policy("enforce", "mx.far.test"))?;
    web.on(&format!("mta-sts.alias.test{PATH}"), policy("enforce", "other.test"));
    let server = sender(&dns, &remote).config(web.config()).start()?;

    assert_eq!(fate(&server, BO)?, "delivered");
    assert_fate(fate(&server, "bo@alias.test")?, "deferred", "does not list this host");
    Ok(())
}
