//! Which mail is taken as a report, and what is then shown.

use super::*;
use crate::reports::{count, end_the_day, session};

on_both_engines!(
    reports_are_kept_in_every_wrapping_and_summed_up,
    a_report_counts_once_and_a_forger_hides_none,
    a_flood_fills_no_table_and_reports_expire
);

fn reports_are_kept_in_every_wrapping_and_summed_up(engine: Engine) -> TestResult {
    let mut new = Newcomer::full_on(engine, &[])?;
    let names = "7.2.0.192.in-addr.arpa PTR out.news.test\nout.news.test A 192.0.2.7\n";
    new.publish(&(new.zone.clone() + names))?;
    let others = record("192.0.2.5", 4, "pass", "alumni.test")
        + &record("192.0.2.7", 3, "fail", "news.test")
        + &record("2001:DB8::9", 2, "fail", "");
    let padded = [gzip(dmarc("b", 2, &others))?, b"\r\n".to_vec()].concat();
    let marked =
        format!("\u{FEFF}{}", dmarc("c", 1, &record("192.0.2.3", 1, "PASS", "example.org")));
    for content in [
        part("application/zip", zip(&[("far.test!example.org.xml", &dmarc("a", 2, &ours(10)))])?),
        with_note(&[part("application/octet-stream", padded)]),
        part("text/plain", marked),
    ] {
        send_message(&new, REPORTER, &format!("[Preview] {SUBJECT}"), &content)?;
    }
    let content = with_note(&[part("application/tlsrpt+gzip", gzip(tls("d", 1, 8, 2))?)]);
    let id = send_message(&new, "no-reply@far.test", "Your daily figures", &content)?;

    assert!(new.mailbox("ada").messages()?.is_empty() && new.junk("ada").messages()?.is_empty());
    assert_has(&new.server.run(&["trace", &id])?, "read as the TLS report on example.org");
    new.server.add_user("op@example.org", &["--admin"])?;
    let api = |login| -> TestResult<Api> {
        let token = new.server.run(&[
            "token",
            "create",
            login,
            "--user",
            &format!("{login}@example.org"),
        ])?;
        Ok(Api { address: new.address("console-listener-local"), token: token.trim().into() })
    };
    let (operator, user) = (api("op")?, api("eve")?);
    let summary = &operator.get("/reports/dmarc?domain=example.org")?["domains"][0];
    let day = |age, passed, failed| json!({ "day": days_ago(age).to_string(), "passed": passed, "failed": failed });
    assert_eq!(summary["days"], json!([day(2, 14, 5), day(1, 1, 0)]));
    assert_eq!(summary["reporters"], json!([{ "name": "Far & Wide", "passed": 15, "failed": 5 }]));
    let source = |it: &Value| json!([it["ip"], it["role"], it["passed"], it["failed"]]);
    let sources = Value::from_iter(summary["sources"].as_array().into_iter().flatten().map(source));
    let expected = json!([
        [HERE, "this-server", 10, 0],
        ["192.0.2.5", "forwarder", 4, 0],
        ["192.0.2.7", "other-domain", 0, 3],
        ["2001:db8::9", "unknown", 0, 2],
        ["192.0.2.3", "authorised", 1, 0],
    ]);
    assert_eq!(sources, expected);
    assert_eq!(operator.get("/reports/tls")?["domains"][0]["days"], json!([day(1, 8, 2)]));
    assert_eq!(operator.get("/reports?limit=3")?["next"], 3);
    assert_eq!(operator.send("GET", "/reports/tls?domain=far.test", &Value::Null)?.0, 404);
    assert_eq!(user.send("GET", "/reports/dmarc", &Value::Null)?.0, 403);

    let shown = new.server.run(&["reports", "dmarc"])?;
    assert_has(&shown, "example.org: 5 of 20 messages failed, by 3 reports from Far & Wide");
    assert_has(&shown, "192.0.2.7 (out.news.test)  0       3       proves news.test");
    assert_has(&new.server.run(&["reports", "dmarc", "--limit", "2"])?, "see 3 more");
    assert_has(
        &new.server.run(&["reports", "tls"])?,
        "mx.example.org  the certificate has expired",
    );
    Ok(())
}

fn a_report_counts_once_and_a_forger_hides_none(engine: Engine) -> TestResult {
    let new = Newcomer::full_on(engine, &[])?;
    send(&new, FORGER, &dmarc("a", 1, &ours(99)))?;
    assert_eq!(kept(&new.server)?, ["dmarc a null 99 0"]);
    assert_has(&new.server.run(&["reports", "dmarc"])?, "no report from a verified sender");
    assert_has(&new.server.run(&["reports", "dmarc", "--unverified"])?, "0 of 99 messages");

    for (from, count) in [(REPORTER, 5), (REPORTER, 5), (REPORTER, 6), (FORGER, 99)] {
        send(&new, from, &dmarc("a", 1, &ours(count)))?;
    }
    import_all(&new.server, [dmarc("a", 1, &ours(5))])?;

    assert_eq!(kept(&new.server)?, ["dmarc a far.test 5 0"]);
    assert!(new.mailbox("ada").messages()?.is_empty());
    Ok(())
}

fn a_flood_fills_no_table_and_reports_expire(engine: Engine) -> TestResult {
    let mut new = Newcomer::full_on(engine, &["--set", "pepsi.CLOCK_FILE=clock"])?;
    let botnet = (0..1500).map(|n| record(&format!("2001:db8::{n:x}"), 2, "fail", ""));
    let records = String::from_iter(botnet) + &ours(1);
    // Three fit into a day, so seven are too many even across midnight.
    for id in 0..8 {
        send(&new, FORGER, &dmarc(&id.to_string(), 1, &records))?;
    }
    let taken = kept(&new.server)?.len();
    assert!((1..8).contains(&taken), "{taken}");
    assert_eq!(new.mailbox("ada").messages()?.len(), 8 - taken);

    send(&new, REPORTER, &dmarc("real", 1, &records))?;
    let summary =
        new.server.run_json(&["reports", "dmarc", "--json", "--limit", "5000"])?.remove(0);
    assert_eq!((&summary["passed"], &summary["failed"]), (&json!(1), &json!(3000)));
    assert_eq!(summary["sources"].as_array().map(Vec::len), Some(1001));
    assert_eq!(summary["roles"][0]["role"], "this-server");

    new.server.advance_clock(DAY * 91)?;
    assert_eq!(kept(&new.server)?, [""; 0]);
    new.server.restart()?;
    wait_until("the reports to expire", || {
        Ok(new.server.sql("SELECT COUNT(*) FROM received_report")? == ["0"])
    })
}

#[test]
fn all_else_reaches_the_postmaster() -> TestResult {
    let mut new = Newcomer::full(&[])?;
    let good = dmarc("a", 1, &ours(1));
    let packed = |report: &str| TestResult::Ok(part("application/gzip", gzip(report)?));
    let begin = days_ago(1).start().as_second().to_string();
    let cases = [
        (SUBJECT, "\nNo report today.\n".to_owned()),
        (SUBJECT, part("application/gzip", &gzip(&good)?[..60])),
        (SUBJECT, part("application/zip", b"PK\x03\x04 and no more")),
        (SUBJECT, packed(&good.replace("</feedback>", ""))?),
        (SUBJECT, packed(&good.replace("example.org", "notexample.org"))?),
        (SUBJECT, packed(&good.replace(&begin, "99999999999"))?),
        (SUBJECT, packed(&good.replace("<count>1", "<count>-1"))?),
        (SUBJECT, packed(&(good.clone() + &" ".repeat(17 << 20)))?),
        (SUBJECT, packed(&good.replace("<record>", &"<a>".repeat(1000)))?),
        (SUBJECT, with_note(&[packed(&good)?, part("application/pdf", "%PDF")])),
        (SUBJECT, part("application/zip", zip(&[("a.xml", &good), ("letter.txt", "Dear Ada")])?)),
        (&format!("Fwd: {SUBJECT}"), with_note(&[packed(&good)?])),
        ("Your DMARC looks odd", with_note(&[packed(&good)?])),
    ];
    for (number, (subject, content)) in cases.iter().enumerate() {
        send_message(&new, REPORTER, subject, content)?;
        assert_eq!(new.mailbox("ada").messages()?.len(), number + 1, "case {number}");
    }
    new.edit("[pepsi]", "[pepsi-reports]\nREAD = no\n[pepsi]")?;
    send(&new, REPORTER, &good)?;
    assert_eq!(new.mailbox("ada").messages()?.len(), cases.len() + 1);
    assert_eq!(kept(&new.server)?, [""; 0]);
    Ok(())
}

#[test]
fn other_recipients_get_their_copy_and_other_addresses_can_be_named() -> TestResult {
    let mut new = Newcomer::full(&[])?;
    new.run("pepsi alias add dmarc@example.org ada@example.org")?;
    new.run("pepsi domain add example.com")?;
    new.edit("[pepsi]", "[pepsi-reports]\nADDRESSES = dmarc@example.org\n[pepsi]")?;
    for (id, domain, to) in [
        ("a", "example.org", &["eve@example.org", "PostMaster@example.org"][..]),
        ("b", "News.Example.ORG.", &["dmarc@example.org"]),
        ("c", "example.com", &["postmaster@example.com"]),
    ] {
        let report = dmarc(id, 1, &ours(1)).replace("example.org", domain);
        let mail = message(REPORTER, SUBJECT, &part("text/xml", report));
        new.connect("mx", STRANGER)?.send(REPORTER, to, mail)?;
    }
    new.server.wait_for_empty_queue()?;

    let domains = new.server.sql("SELECT domain FROM received_report ORDER BY report_id")?;
    assert_eq!(domains, ["example.org", "example.org", "example.com"]);
    assert_eq!(new.mailbox("eve").messages()?.len() + new.junk("eve").messages()?.len(), 1);
    assert!(new.mailbox("ada").messages()?.is_empty());
    Ok(())
}

/// With any pipeline, here one that only holds mail.
#[test]
fn our_own_reports_are_read() -> TestResult {
    let dns = Dns::start(
        r#"_smtp._tls.example.org TXT "v=TLSRPTv1; rua=mailto:postmaster@example.org"
           _dmarc.example.org TXT "v=DMARC1; p=none; rua=mailto:postmaster@example.org""#,
    )?;
    let config = dns.config() + "[pepsi-ingress]\nDMARC_REPORTS = yes\n" + crate::reports::HOLD;
    let server = TestServer::builder().config(config).start()?;
    count(&server, &[session("example.org", None)?])?;
    let forged = "From: ada@example.org\nSubject: hello\n\nHi.\n";
    server.connect_from(STRANGER)?.hello()?.send("ada@example.org", &[POSTMASTER], forged)?;

    end_the_day(&server)?;

    let select =
        "SELECT kind, passed, failed FROM received_report WHERE sender <> '' ORDER BY kind";
    wait_until("both reports", || Ok(server.sql(select)? == ["dmarc|0|1", "tls|1|0"]))
}
