//! The `aliases` stage. The grammar of its file is tested beside the parser.

use serde_json::json;

use super::bounce::take_report;
use super::{HELLO, with_mailboxes};
use crate::support::*;

const ADA: &str = "ada@example.org";

/// Expands `aliases`, and passes the result to `next`.
fn expanding(aliases: &str, next: &str) -> TestServerBuilder {
    with_mailboxes().file("aliases", aliases).config(format!(
        "[stage-init]\nPROGRAM = aliases\nFILE = aliases\nNEXT_STAGE = {next}\nBOUNCE_STAGE = bounce"
    ))
}

on_both_engines!(report_wishes_follow_an_expansion);
fn report_wishes_follow_an_expansion(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server =
        expanding("one: a@far.test\nall: team, b@far.test\nteam: b@far.test c@far.test", "out")
            .config(remote.stage("out"))
            .engine(engine)
            .start()?;

    let to = [
        "<one@example.org> NOTIFY=SUCCESS ORCPT=rfc822;first@example.net",
        "<all@example.org> NOTIFY=SUCCESS,FAILURE",
    ];
    let id = server.send("<ada@example.org> ENVID=Q1", &to, HELLO)?;

    let delivery = remote.next_message()?;
    assert_eq!(delivery.rcpt_to, ["a@far.test", "b@far.test", "c@far.test"]);
    let several = ["NOTIFY=FAILURE", "ORCPT=rfc822;all@example.org"];
    let single = ["NOTIFY=SUCCESS", "ORCPT=rfc822;first@example.net"];
    assert_eq!(delivery.rcpt_parameters, [single, several, several]);
    assert!(delivery.mail_parameters.contains(&"ENVID=Q1".into()));
    let about = &take_report(&server)?["blocks"][1];
    assert_eq!(
        [&about["Action"], &about["Final-Recipient"]],
        ["expanded", "rfc822; all@example.org"]
    );
    server.wait_for_empty_queue()?;
    for address in ["all@example.org", "c@far.test"] {
        assert!(server.run(&["trace", address])?.contains(&id), "{address}");
    }
    Ok(())
}

#[test]
fn a_bounce_names_the_address_that_the_sender_wrote_to() -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<gone@", "550 5.1.1 no such user");
    let server = expanding("info: gone@far.test, bo@far.test", "out")
        .config(remote.stage("out") + "BOUNCE_STAGE = bounce")
        .start()?;

    server.send(ADA, &["info@example.org"], HELLO)?;

    assert_eq!(remote.next_message()?.rcpt_parameters, [["ORCPT=rfc822;info@example.org"]]);
    let text = take_report(&server)?["text"].to_string();
    assert!(text.contains("You sent it to info@example.org."), "{text}");
    Ok(())
}

#[test]
fn each_part_of_a_split_knows_only_its_own_origins() -> TestResult {
    let server = expanding("all: ann, bo@far.test, cy", "route")
        .config(
            "[stage-route]\nPROGRAM = route\nLOCAL_STAGE = here\nREMOTE_STAGE = there
            [stage-here]\nPROGRAM = hold\nNEXT_STAGE = mailbox
            [stage-there]\nPROGRAM = hold\nNEXT_STAGE = mailbox",
        )
        .start()?;

    server.send(ADA, &["All@example.org", "cy@example.org"], HELLO)?;

    for (stage, added) in [("here", "ann@example.org"), ("there", "bo@far.test")] {
        let row = server.wait_for_row(|row| row.stage == stage)?;
        assert_eq!(row.state["forwarded"], json!({added: "All@example.org"}));
        assert_eq!(row.state.get("dsn"), None);
    }
    Ok(())
}

#[test]
fn a_faulty_alias_does_not_hold_up_other_recipients() -> TestResult {
    let server = expanding("ping: pong\npong: ping\nbig: a b c\nnobody: /dev/null", "mailbox")
        .config("[stage-init]\nMAX_TARGETS = 2")
        .start()?;

    let to = ["ping@example.org", "big@example.org", "nobody@example.org", "bo@example.org"];
    server.send(ADA, &to, HELLO)?;

    server.maildir("mail/bo").wait_for_message()?;
    assert_eq!(take_report(&server)?["blocks"][1]["Status"], "5.4.6");
    let rows = server.wait_for_queue(|rows| rows.len() == 1)?;
    assert_eq!([&rows[0].status, &rows[0].rcpt_to.join(" ")], ["failed", "big@example.org"]);
    Ok(())
}

#[test]
fn edits_apply_at_once_and_a_broken_one_changes_nothing() -> TestResult {
    let server = expanding("team: :include:staff", "mailbox")
        .file("staff", "ann")
        .config("[pepsi-ingress]\nRECIPIENTS = known")
        .start()?;
    let mut client = server.connect()?.hello()?;
    client.dialog("C: MAIL FROM:<>\nS: 250 *\nC: RCPT TO:<new@example.org>\nS: 550 5.1.1 *")?;

    server.write_file("aliases", "team: :include:staff\nnew: bo")?;
    client.dialog("C: RCPT TO:<new@example.org>\nS: 250 *")?;

    server.write_file("staff", "cy")?;
    server.send(ADA, &["team@example.org"], HELLO)?;
    server.maildir("mail/cy").wait_for_message()?;

    server.write_file("aliases", "team: ann\nnew: \"|/bin/true\"")?;
    server.send(ADA, &["team@example.org"], HELLO)?;
    server.maildir("mail/cy").wait_for_messages(2)?;
    let cause = "aliases:2: an alias cannot run a command";
    server.wait_for_log(cause)?;
    assert!(server.run_failing(&["config", "check"])?.contains(cause));
    Ok(())
}
