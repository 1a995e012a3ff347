//! What `pepsi doctor` makes of the reports.

use super::*;

/// As `LEVEL: MESSAGE REMEDY`.
fn finding(new: &Newcomer, check: &str) -> TestResult<String> {
    let output = new.server.command(&["doctor", "--json"]).output()?;
    for line in String::from_utf8(output.stdout)?.lines() {
        let finding: Value = serde_json::from_str(line)?;
        if finding["check"] == check && finding["subject"] == "example.org" {
            let [level, message, remedy] =
                ["level", "message", "remedy"].map(|it| finding[it].as_str().unwrap_or_default());
            return Ok(format!("{level}: {message} {remedy}"));
        }
    }
    anyhow::bail!("doctor has no finding {check}")
}

on_both_engines!(doctor_says_when_dmarc_can_be_tightened);
fn doctor_says_when_dmarc_can_be_tightened(engine: Engine) -> TestResult {
    let mut new = Newcomer::full_on(engine, &[])?;
    let senders = |new: &Newcomer| finding(new, "senders");
    let good = |age: u32| {
        dmarc("good", age, &(ours(10) + &record(&format!("192.0.2.{age}"), 50, "fail", "")))
    };
    send(
        &new,
        FORGER,
        &dmarc("forged", 20, &(ours(1000) + &record("192.0.2.99", 9, "fail", "news.test"))),
    )?;
    send(&new, FORGER, &dmarc("forged", 1, &record(HERE, 1000, "fail", "")))?;
    assert_has(&senders(&new)?, "ok: no report from a verified sender");

    import_all(&new.server, (1..=7).map(good))?;
    assert_has(&senders(&new)?, "ok: 70 of 420 messages passed DMARC in 30 days; p=reject needs");

    send(&new, REPORTER, &good(15))?;
    assert_has(&senders(&new)?, "warning: the policy can be tightened: 80 of 480");
    for (policy, advice) in [
        ("p=none", "Set p=quarantine in the record at _dmarc.example.org."),
        ("p=reject", "the policy is the strictest"),
        (
            "p=reject; pct=10",
            "Set p=reject in the record at _dmarc.example.org, and remove its pct",
        ),
    ] {
        new.publish(&new.zone.replace("p=quarantine", policy))?;
        assert_has(&senders(&new)?, advice);
    }

    let others = record("192.0.2.70", 3, "fail", "news.test")
        + &record("192.0.2.71", 2, "fail", "example.org")
        + &record("192.0.2.72", 1, "fail", "");
    import_all(&new.server, (1..=3).map(|age| dmarc("others", age, &others)))?;
    let found = senders(&new)?;
    assert!(found.starts_with("ok: "), "{found}");
    assert_has(&found, "192.0.2.70 proves only news.test and 9 of 9 failed");
    assert_has(&found, "192.0.2.71 passes only by SPF");
    assert_has(&found, "192.0.2.72 proved nothing on 3 days");

    send(&new, REPORTER, &dmarc("broken", 1, &record(HERE, 5, "fail", "")))?;
    let found = senders(&new)?;
    assert!(found.starts_with("warning: 5 of ") && found.contains("this server failed"), "{found}");
    Ok(())
}

#[test]
fn doctor_says_when_mta_sts_can_be_enforced() -> TestResult {
    let mut new = Newcomer::full(&[])?;
    send(&new, FORGER, &tls("forged", 1, 0, 100))?;
    import_all(&new.server, (1..=6).map(|age| tls("good", age, 10, 0)))?;
    assert_has(
        &finding(&new, "tls")?,
        "ok: 60 of 60 TLS sessions succeeded in 30 days; MODE = enforce needs",
    );

    send(&new, REPORTER, &tls("mended", 20, 10, 5))?;
    assert_has(&finding(&new, "tls")?, "warning: MTA-STS can be enforced");

    send(&new, REPORTER, &tls("lately", 10, 10, 5))?;
    assert_has(&finding(&new, "tls")?, "14 days without a failure: the certificate has expired");

    new.edit("MODE = testing", "MODE = enforce")?;
    assert_eq!(finding(&new, "tls")?, "ok: 80 of 90 TLS sessions succeeded in 30 days ");

    send(&new, REPORTER, &tls("now", 1, 0, 4))?;
    let found = finding(&new, "tls")?;
    assert_has(&found, "warning: 4 of 64 TLS sessions failed in the last week");
    assert_has(&found, "the certificate has expired at mx.example.org");
    Ok(())
}
