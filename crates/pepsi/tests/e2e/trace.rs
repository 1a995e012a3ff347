//! `pepsi trace`.

use crate::support::{Engine, FakeMx, STRANGER, TestResult, TestServer, on_both_engines};

on_both_engines!(a_trace_follows_splits_and_reports, refused_mail_is_found);

fn a_trace_follows_splits_and_reports(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<cy@", "550 5.1.1 who?");
    let stages = "
        [stage-init]
        PROGRAM = route
        LOCAL_STAGE = local
        REMOTE_STAGE = out
        [stage-local]
        PROGRAM = relay-to-maildir
        MAILDIR = mail/{user}
        [stage-out]
        BOUNCE_STAGE = bounce
        [stage-bounce]
        PROGRAM = bounce
        NEXT_STAGE = init
    ";
    let server =
        TestServer::builder().engine(engine).config(remote.stage("out")).config(stages).start()?;
    let to = ["bo@example.org", "cy@far.test", "di@far.test"];
    let id = server.send("Ada@example.org", &to, "Message-ID: <50%_1@example.org>\n\nHi.\n")?;
    let unrelated =
        server.send("eve@other.test", &["fay@far.test"], "Message-ID: <50a-1@example.org>\n\n")?;
    server.wait_for_empty_queue()?;

    let events = server.run_json(&["trace", "--json", &id])?;
    let story = |kind: &str| -> Vec<_> {
        let of_kind = events.iter().filter(|event| event["kind"] == kind);
        of_kind
            .map(|event| format!("{} {}", event["stage"], event["to"]).replace('"', ""))
            .collect()
    };
    assert_eq!(story("accepted"), [" [bo@example.org,cy@far.test,di@far.test]"]);
    assert_eq!(story("bounced"), ["out [cy@far.test]"]);
    assert_eq!(story("rewritten"), ["bounce [Ada@example.org]"]);
    assert_eq!(
        story("delivered"),
        ["local [bo@example.org]", "out [di@far.test]", "local [Ada@example.org]"]
    );

    let trace = server.run(&["trace", &id])?;
    let child = events.last().map(|event| event["id"].to_string()).unwrap_or_default();
    assert!(trace.contains(&format!("  message {child}, from {id}\n")), "{trace}");
    for text in [&child, "<50%_1@example.org>", "ada@EXAMPLE.org", "di@far.test"] {
        assert_eq!(server.run(&["trace", text])?, trace, "{text}");
    }
    assert!(server.run(&["trace", "@far.test"])?.contains(&format!("\nmessage {unrelated}\n")));
    assert!(server.run_failing(&["trace", "%@far.test"])?.contains("has nothing on"));
    Ok(())
}

fn refused_mail_is_found(engine: Engine) -> TestResult {
    let server =
        TestServer::builder().engine(engine).config("[stage-init]\nPROGRAM = hold").start()?;
    server.connect_from(STRANGER)?.hello()?.dialog(
        "
        C: MAIL FROM:<eve@other.test>
        S: 250 *
        C: RCPT TO:<bo@far.test>
        S: 5*
        ",
    )?;
    for address in ["eve@other.test", "bo@far.test"] {
        let trace = server.run(&["trace", address])?;
        assert!(trace.contains("refused from <eve@other.test> for <bo@far.test>"), "{trace}");
    }
    Ok(())
}
