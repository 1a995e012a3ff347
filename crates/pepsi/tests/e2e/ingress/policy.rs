//! Who may send to whom, and what is recorded about it.

use serde_json::json;

use super::*;
use crate::support::{Engine, STRANGER, on_both_engines, wait_until};

on_both_engines!(refusals_can_be_traced);

#[test]
fn only_mynetworks_may_relay() -> TestResult {
    let server = holding().start()?;
    let mut stranger = server.connect_from(STRANGER)?.hello()?;
    let mut trusted = server.connect()?.hello()?;
    stranger.envelope("ada@example.org", &[BO, "Bo@EXAMPLE.org."])?;
    trusted.envelope(ADA, &[])?;
    for path in [
        "bo@far.test",
        "postmaster@far.test",
        "bo@sub.example.org",
        "bo@[192.0.2.1]",
        "@example.org:bo@far.test",
        "bo%far.test@example.org",
        "far.test!bo@example.org",
        r#""bo@far.test"@example.org"#,
        r#""bo\@far.test"@example.org"#,
    ] {
        stranger.command(format!("RCPT TO:<{path}>"))?.matching("554 5.7.1 *").context(path)?;
        trusted.command(format!("RCPT TO:<{path}>"))?.matching("250 *").context(path)?;
    }
    Ok(())
}

#[test]
fn the_postmaster_is_always_known_and_alone_is_not_spam() -> TestResult {
    let server = limited("RECIPIENTS = known")?;
    let mut stranger = server.connect_from(STRANGER)?.hello()?;
    stranger.envelope(ADA, &[])?;
    stranger.command("RCPT TO:<nobody@example.org>")?.matching("550 5.1.1 *")?;
    stranger.command("RSET")?;

    for recipients in [&["postmaster"][..], &["PostMaster@example.org", "POSTMASTER"]] {
        let id = stranger.send("", recipients, NOTE)?;
        assert_eq!(state_of(&server, &id)?["spam"], false);
    }
    for recipients in [&["postmaster", "bo@far.test"][..], &["postmaster@far.test"]] {
        let id = server.send(ADA, recipients, NOTE)?;
        assert_eq!(state_of(&server, &id)?.get("spam"), None);
    }
    Ok(())
}

#[test]
fn a_strangers_message_gets_exactly_the_specified_state() -> TestResult {
    let server = holding().start()?;
    let mut client = server.connect_from(STRANGER)?;
    client.dialog("S: 220 *\nC: HELO old.test\nS: 250 mx.example.org")?;
    let id = client.send(ADA, &[BO], NOTE)?;

    let expected = json!({
        "origin": {
            "remote_ip": "127.0.0.2", "helo": "old.test", "esmtp": false, "smtputf8": false,
            "body_8bit": false, "declared_size": null, "tls": null,
            "reverse_dns": "localhost", "iprev": "fail",
            "ar_results": ";\r\n\tiprev=fail policy.iprev=127.0.0.2;\r\n\t\
                           spf=none smtp.mailfrom=far.test;\r\n\tdkim=none;\r\n\tdmarc=none",
            "listener": { "local_addr": server.address("mx")?.to_string(), "mode": "plain" },
            "authserv_id": "mx.example.org",
        },
        "auth": { "spf": "none", "dkim": "none", "dmarc": "none", "arc": "none" },
        "local_origin": false,
    });
    assert_eq!(state_of(&server, &id)?, expected);
    let received = queued(&server, &id)?.header("Received").unwrap_or_default();
    let start = format!(
        "from old.test ([127.0.0.2])\tby mx.example.org (Pepsi) with SMTP id {id}\tfor <{BO}>;"
    );
    assert!(received.starts_with(&start), "{received}");
    Ok(())
}

#[test]
fn declarations_and_trust_are_recorded() -> TestResult {
    let server = holding().start()?;
    let id = server.send(
        "<jörg@example.org> SIZE=25 BODY=8BITMIME SMTPUTF8 RET=HDRS ENVID=Q+2B1",
        &[BO, "<cy@far.test> NOTIFY=SUCCESS,FAILURE ORCPT=rfc822;cy+2Bx@far.test"],
        NOTE,
    )?;

    let state = state_of(&server, &id)?;
    let members = ["esmtp", "smtputf8", "body_8bit", "declared_size", "auth_method"];
    let origin = members.map(|member| state["origin"][member].clone());
    assert_eq!(json!(origin), json!([true, true, true, 25, "mynetworks"]));
    assert_eq!(state["local_origin"], true);
    let second = json!({ "notify": ["success", "failure"], "orcpt": "rfc822;cy+2Bx@far.test" });
    assert_eq!(state["dsn"], json!({ "ret": "hdrs", "envid": "Q+2B1", "rcpt": [{}, second] }));

    let id = server.send("<ada@example.org> RET=FULL", &[BO], NOTE)?;
    assert_eq!(state_of(&server, &id)?["dsn"], json!({ "ret": "full", "rcpt": [{}] }));
    Ok(())
}

fn refusals_can_be_traced(engine: Engine) -> TestResult {
    let server = holding().engine(engine).start()?;
    let mut client = server.connect_from(STRANGER)?.hello()?;
    client.command("MAIL FROM:<big@far.test> SIZE=999999999")?.matching("552 *")?;
    client.envelope(ADA, &[BO])?;
    client.command("RCPT TO:<cy@far.test>")?.matching("554 *")?;
    let hops = "Received: by a.test\n".repeat(101);
    client.data(format!("{hops}Message-ID: <loop@far.test>\n\n"))?.matching("554 5.4.6 *")?;

    for (text, reason) in
        [("big@far.test", "5.3.4"), ("cy@far.test", "5.7.1"), ("loop@far.test", "5.4.6")]
    {
        wait_until(&format!("{reason} in the trace of {text}"), || {
            let trace = String::from_utf8(server.command(&["trace", text]).output()?.stdout)?;
            Ok(trace.contains(reason) && trace.contains("127.0.0.2"))
        })?;
    }
    assert!(server.queue()?.is_empty());
    Ok(())
}
