//! Maildirs that belong to system users.

use super::*;

const KNOWN: &str = "[pepsi-ingress]\nRECIPIENTS = known\n[stage-init]\nPROGRAM = relay-to-maildir";

fn expect_replies(server: &TestServer, replies: &[(&str, u16)]) -> TestResult {
    let mut client = server.connect()?.hello()?;
    client.dialog("C: MAIL FROM:<ada@far.test>\nS: 250 *")?;
    replies.iter().try_for_each(|(user, code)| {
        client.dialog(&format!("C: RCPT TO:<{user}@example.org>\nS: {code} *"))
    })
}

#[test]
fn people_are_known_and_own_their_mail() -> TestResult {
    let Some(server) = started(&format!("{KNOWN}\nMAILDIR = {{home}}/Maildir"))? else {
        return Ok(());
    };
    expect_replies(&server, &[("Ann+x", 250), ("cy", 550), ("root", 550), ("www", 550)])?;
    let message = format!("{HELLO}{}", "line\n".repeat(200_000));
    server.send("ada@far.test", &["Ann+x@example.org"], &message)?;

    assert!(server.maildir("ann/Maildir").wait_for_message()?.text().ends_with(&message));
    assert_eq!(owner(&files_in(&server.path("ann/Maildir"))?[0])?, ANN);
    Ok(())
}

#[test]
fn a_link_leads_only_where_its_user_may_write() -> TestResult {
    let Some(server) = started(&format!("{KNOWN}\nMAILDIR = {{home}}/Maildir"))? else {
        return Ok(());
    };
    std::os::unix::fs::symlink(server.path("bob"), server.path("ann/Maildir"))?;
    server.send("ada@far.test", &["ann@example.org"], HELLO)?;

    let row = server.wait_for_row(|row| row.status == "paused")?;
    assert!(row.state["last_error"].to_string().contains("Permission denied"), "{}", row.state);
    assert_eq!(fs::read_dir(server.path("bob"))?.count(), 0);
    Ok(())
}

#[test]
fn one_named_system_account_owns_virtual_mail() -> TestResult {
    let Some(server) = started(&format!("{KNOWN}\nMAILDIR = {{home}}/{{user}}\nUSER = vmail"))?
    else {
        return Ok(());
    };
    fs::create_dir(server.path("vmail/cy"))?;
    give(&server.path("vmail/cy"), VMAIL, 0o700)?;
    expect_replies(&server, &[("cy", 250), ("ann", 550)])?;
    server.send("ada@far.test", &["cy@example.org"], HELLO)?;

    server.maildir("vmail/cy").wait_for_message()?;
    assert_eq!(owner(&files_in(&server.path("vmail"))?[0])?, VMAIL);
    Ok(())
}
