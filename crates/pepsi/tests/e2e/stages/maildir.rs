//! Delivery into Maildirs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::HELLO;
use crate::support::*;

fn delivering() -> TestServerBuilder {
    let config = "[stage-init]\nPROGRAM = relay-to-maildir\nMAILDIR = mail/{domain}/{user}";
    TestServer::builder().config(config)
}

on_both_engines!(each_recipient_gets_the_message_unchanged);
fn each_recipient_gets_the_message_unchanged(engine: Engine) -> TestResult {
    let server = delivering().engine(engine).start()?;
    // Several chunks, whose ends fall at different places in a line.
    let message = [b"Subject: caf\xE9\n\n".to_vec(), b".\xFFx\n".repeat(600_000)].concat();
    server.send("ada@far.test", &["Bo+shop@Example.org", "cy@example.org"], &message)?;
    server.wait_for_empty_queue()?;

    for (user, address) in [("bo", "Bo+shop@Example.org"), ("cy", "cy@example.org")] {
        let maildir = server.maildir(format!("mail/example.org/{user}"));
        let mail = maildir.wait_for_message()?;
        let trace = format!("Return-Path: <ada@far.test>\nDelivered-To: {address}\n");
        assert!(mail.bytes.starts_with(trace.as_bytes()) && mail.bytes.ends_with(&message));
        assert!(!mail.bytes.contains(&b'\r'));
        assert!(files_in(&maildir.0.join("tmp"))?.is_empty());
        let file = &files_in(&maildir.0.join("new"))?[0];
        assert_eq!(fs::metadata(file)?.permissions().mode() & 0o777, 0o600);

        let script = "import mailbox, sys; [m] = mailbox.Maildir(sys.argv[1], create=False); \
                      print(m['Delivered-To'], end='')";
        assert_eq!(output_of(program("python3")?.args(["-c", script]).arg(&maildir.0))?, address);
    }
    Ok(())
}

#[test]
fn no_local_part_leaves_the_folder() -> TestResult {
    let server = delivering().start()?;
    let too_long = format!("{}@example.org", "x".repeat(300));
    server.send("", &[r#""../x"@example.org"#, r#"".."@example.org"#, &too_long], HELLO)?;

    assert_eq!(server.wait_for_row(|row| row.status == "failed")?.rcpt_to, [too_long]);
    assert_eq!(fs::read_dir(server.path("mail"))?.count(), 1);
    for name in ["%2E.%2Fx", "%2E."] {
        assert_eq!(server.maildir(format!("mail/example.org/{name}")).messages()?.len(), 1);
    }
    Ok(())
}

#[test]
fn an_existing_maildir_makes_a_recipient_known() -> TestResult {
    let server = delivering().config("[pepsi-ingress]\nRECIPIENTS = known").start()?;
    fs::create_dir_all(server.path("mail/example.org/bo"))?;
    let mut client = server.connect_from(STRANGER)?.hello()?;
    client.dialog(
        r#"C: MAIL FROM:<ada@far.test>
        S: 250 *
        C: RCPT TO:<cy@example.org>
        S: 550 5.1.1 *
        C: RCPT TO:<"."@example.org>
        S: 550 5.1.1 *
        C: RCPT TO:<BO+x@example.org>
        S: 250 *"#,
    )?;
    client.data(HELLO)?.matching("250 *")?;
    server.maildir("mail/example.org/bo").wait_for_message().map(drop)
}

#[test]
fn a_disk_error_defers_only_its_recipient() -> TestResult {
    let server = delivering().file("mail/example.org/bo/new", "in the way").start()?;
    server.send("ada@far.test", &["bo@example.org", "cy@example.org"], HELLO)?;

    let row = server.wait_for_row(|row| row.status == "paused")?;
    assert_eq!(row.rcpt_to, ["bo@example.org"]);
    assert!(row.state["last_error"].to_string().contains("Not a directory"), "{}", row.state);

    fs::remove_file(server.path("mail/example.org/bo/new"))?;
    server.advance_clock(Duration::from_hours(1))?;
    server.wait_for_empty_queue()?;
    for user in ["bo", "cy"] {
        assert_eq!(server.maildir(format!("mail/example.org/{user}")).messages()?.len(), 1);
    }
    Ok(())
}
