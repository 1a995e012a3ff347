//! What becomes of each recipient: retries, expiry and reports.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::{Action, Engine, on_both_engines};

const HOUR: Duration = Duration::from_secs(3600);

on_both_engines!(
    each_recipient_has_its_own_fate,
    a_delay_is_reported_once_and_mail_expires,
    any_bytes_in_a_reply_can_be_stored,
);

fn each_recipient_has_its_own_fate(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<gone@", "550 5.1.1 user unknown").once("RCPT TO:<busy@", "450 4.2.1 later");
    let server = relay(&remote, "").engine(engine).start()?;

    let gone = "<gone@far.test> NOTIFY=FAILURE ORCPT=rfc822;g@far.test";
    let to = [BO, gone, "<busy@far.test> NOTIFY=NEVER"];
    let id = server.send("<ada@example.org> ENVID=QQ314159", &to, HELLO)?;

    assert_eq!(remote.next_message()?.rcpt_to, [BO]);
    let bounce = json!({
        "kind": "permanent",
        "diagnostic": "550 5.1.1 user unknown",
        "failed_recipient": "gone@far.test",
        "remote_mta": "127.0.0.1",
        "smtp_code": 550,
        "enhanced_status": "5.1.1",
        "phase": "rcpt",
        "reply_text": "user unknown",
        "notify": ["failure"],
        "orcpt": "rfc822;g@far.test",
        "envid": "QQ314159",
    });
    assert_eq!(reports(&server, 1)?, [bounce]);
    let waiting = deferred(&server, 1)?;
    assert_eq!((&waiting.id, waiting.rcpt_to), (&id, vec!["busy@far.test".to_owned()]));
    assert_deferred(&server, "450 4.2.1 later")?;
    let logged = server.wait_for_log("delivered")?;
    assert!(
        logged.contains(&id) && logged.contains(BO) && logged.contains("250 2.0.0"),
        "{logged}"
    );

    server.advance_clock(HOUR)?;
    let retried = remote.next_message()?;
    assert_eq!(retried.rcpt_to, ["busy@far.test"]);
    assert_eq!(retried.rcpt_parameters, [["NOTIFY=NEVER"]]);
    server.wait_for_queue(|rows| rows.len() == 1).map(drop)
}

fn a_delay_is_reported_once_and_mail_expires(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("MAIL", "451 4.3.0 not now");
    let options = "DELAY_WARNING = 90m\nMAX_LIFETIME = 210m";
    let server = relay(&remote, options).engine(engine).start()?;
    server.send(ADA, &[BO, "<quiet@far.test> NOTIFY=FAILURE"], HELLO)?;

    for (attempts, delay_sent) in [(1, false), (2, false), (3, true), (4, true)] {
        assert_eq!(deferred(&server, attempts)?.state["delay_sent"] == true, delay_sent);
        for delay in reports(&server, delay_sent.into())? {
            assert_eq!([&delay["kind"], &delay["failed_recipient"]], ["delay", BO]);
        }
        server.advance_clock(HOUR)?;
    }

    let expired = reports(&server, 3)?;
    let expired: Vec<_> = expired.iter().filter(|bounce| bounce["kind"] == "permanent").collect();
    assert_eq!(expired.len(), 2);
    for bounce in expired {
        assert_eq!([&bounce["enhanced_status"], &bounce["reply_text"]], ["4.4.7", "not now"]);
    }
    assert_eq!(server.queue()?.len(), 3);
    Ok(())
}

fn any_bytes_in_a_reply_can_be_stored(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<bo@", Action::Reply(b"550 caf\xE9\0".into()));
    remote.on("RCPT TO:<cy@", Action::Reply(b"450 caf\xE9\0".into()));
    let server = relay(&remote, "").engine(engine).start()?;

    server.send(ADA, &[BO, "cy@far.test"], b"Subject: caf\xE9\0\n\nHi.\n")?;

    assert_eq!(reports(&server, 1)?[0]["reply_text"], "caf\u{FFFD}\u{FFFD}");
    assert_deferred(&server, "450 caf\u{FFFD}\u{FFFD}")
}

/// RFC 3461 §5.2.1, §5.2.2.
#[test]
fn success_is_reported_only_if_the_next_hop_will_not() -> TestResult {
    let from = "<ada@example.org> RET=HDRS ENVID=a+2Bb";
    let to = ["<bo@far.test> NOTIFY=SUCCESS,DELAY ORCPT=rfc822;b@far.test", "cy@far.test"];

    let remote = FakeMx::builder().without("SIZE").start()?;
    let server = relay(&remote, "").start()?;
    server.send(from, &to, HELLO)?;
    let mail = remote.next_message()?;
    assert_eq!(mail.mail_parameters, ["RET=HDRS", "ENVID=a+2Bb"]);
    assert_eq!(
        mail.rcpt_parameters,
        [&["NOTIFY=SUCCESS,DELAY", "ORCPT=rfc822;b@far.test"][..], &[]]
    );
    server.wait_for_empty_queue()?;

    let remote = FakeMx::builder().without("SIZE").without("DSN").start()?;
    let server = relay(&remote, "").start()?;
    server.send(from, &to, HELLO)?;
    let mail = remote.next_message()?;
    assert!(mail.mail_parameters.is_empty() && mail.rcpt_parameters.concat().is_empty());
    let success = &reports(&server, 1)?[0];
    assert_eq!([&success["kind"], &success["failed_recipient"]], ["success", BO]);
    Ok(())
}

#[test]
fn a_refusal_of_the_message_bounces_at_every_step() -> TestResult {
    for (step, phase) in [("MAIL", "mail"), ("DATA", "data"), (".", "end-of-data")] {
        let remote = FakeMx::start()?;
        remote.once(step, "554-5.7.1 no\r\n554 5.7.1 never");
        let server = relay(&remote, "").start()?;

        server.send(ADA, &[BO], HELLO)?;
        let bounce = &reports(&server, 1)?[0];
        assert_eq!([&bounce["phase"], &bounce["diagnostic"]], [phase, "554 5.7.1 no never"]);

        server.send(ADA, &["cy@far.test"], HELLO)?;
        assert_eq!(remote.next_message()?.rcpt_to, ["cy@far.test"]);
    }
    Ok(())
}

#[test]
fn a_failure_with_nowhere_to_bounce_stays_in_the_queue() -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<gone@", "550 5.1.1 user unknown");
    let server = TestServer::builder().config(remote.stage("init")).start()?;

    server.send(ADA, &[BO, "gone@far.test"], HELLO)?;

    let row = server.wait_for_row(|row| row.status == "failed")?;
    assert_eq!(row.rcpt_to, ["gone@far.test"]);
    assert!(row.state.to_string().contains("user unknown"), "{}", row.state);
    Ok(())
}

/// RFC 5321 §4.5.3.1.10.
#[test]
fn too_many_recipients_go_in_a_further_transaction() -> TestResult {
    let remote = FakeMx::start()?;
    remote.once("RCPT TO:<b@", "452 4.5.3 too many").once("RCPT TO:<c@", "552 too many");
    let server = relay(&remote, "MAX_RECIPIENTS = 3").start()?;

    let to = ["a@x.test", "b@x.test", "c@x.test", "d@x.test", "e@x.test"];
    server.send(ADA, &to, HELLO)?;

    server.wait_for_empty_queue()?;
    let sent: Vec<_> = remote.messages().into_iter().map(|mail| mail.rcpt_to).collect();
    assert_eq!(sent, [&to[..1], &to[1..4], &to[4..]]);
    assert_eq!(remote.connections(), 1);
    Ok(())
}
