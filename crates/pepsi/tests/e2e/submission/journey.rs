//! A real login, followed to where its mail has an effect.

use serde_json::json;

use super::*;

const BO: &str = "bo@example.org";

/// Submits with swaks as Ada, and gives what swaks printed.
fn submit(server: &TestServer, password: &str, from: &str, body: &str) -> TestResult<String> {
    let mut swaks = program("swaks")?;
    swaks.args(["--server", &server.address("mx")?.to_string(), "--helo", "client.test", "--tls"]);
    swaks.args(["-a", "PLAIN", "-au", ADA, "-ap", password, "--from", from, "--to", BO]);
    Ok(String::from_utf8(swaks.args(["--body", body]).output()?.stdout)?)
}

#[test]
fn from_swaks_through_opendkim_and_rspamd_to_imap() -> TestResult {
    let dovecot = Dovecot::start(&[(ADA, PASSWORD), (BO, "another")])?;
    let (opendkim, rspamd) = (OpenDkim::start(empty_dns())?, Rspamd::start(empty_dns())?);
    let (auth, filters) = (dovecot.auth_socket(), [opendkim.socket(), rspamd.socket()]);
    let options = format!(
        "[pepsi-ingress]\nMILTERS = {}
         [pepsi-ingress-listener-mx]\nSASL = dovecot\nDOVECOT_SOCKET = unix:{}",
        filters.join(" "),
        auth.display()
    );
    let server = builder().config(options).config(dovecot.stage("init")).start()?;

    for (password, from, body, reply) in [
        ("wrong", ADA, "Guessed.", "535 5.7.8"),
        (PASSWORD, BO, "Forged.", "550 5.7.1"),
        (PASSWORD, ADA, Rspamd::GTUBE, "554 5.7.1"),
        (PASSWORD, ADA, "Lunch at noon?", "Queued as"),
    ] {
        let transcript = submit(&server, password, from, body)?;
        assert!(transcript.contains(reply), "{transcript}");
    }

    server.wait_for_empty_queue()?;
    let [mail] = &dovecot.messages(BO)?[..] else { anyhow::bail!("expected one message") };
    assert!(mail.body().starts_with(b"Lunch at noon?\r\n"), "{mail:?}");
    assert!(mail.header("X-Rspamd-Seen").is_some_and(|seen| seen.ends_with(ADA)), "{mail:?}");
    assert!(opendkim.has_signed(&mail.bytes)?);
    Ok(())
}

#[test]
fn a_login_edits_its_own_settings_and_nobody_elses() -> TestResult {
    const CONTROL: &str = "pepsi-settings@example.org";
    let server = start_with_ada(builder().config(
        "[stage-init]\nPROGRAM = edit-settings\nNEXT_STAGE = away
         [stage-away]\nPROGRAM = vacation\nNEXT_STAGE = mailbox
         [stage-mailbox]\nPROGRAM = relay-to-maildir\nMAILDIR = mail/{user}",
    ))?;
    let order = |from| format!("From: {from}\nTo: {CONTROL}\n\nset vacation.period 2d\n");
    let mut client = as_ada(&server)?;
    client.envelope(ADA, &[CONTROL])?;
    client.data(order(BO))?.matching("550 5.7.1 *")?;
    client.send(ADA, &[CONTROL], order(ADA))?;

    server.wait_for_empty_queue()?;
    let stored = json!({"address": ADA, "name": "vacation.period", "value": "2d"});
    assert_eq!(server.run_json(&["settings", "list", "--json"])?, [stored]);
    let answers = server.maildir("mail/ada").messages()?;
    let subjects = Vec::from_iter(answers.iter().filter_map(|answer| answer.header("Subject")));
    assert_eq!(subjects, ["Your settings were changed"]);
    Ok(())
}
