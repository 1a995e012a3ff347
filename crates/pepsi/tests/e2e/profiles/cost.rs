//! A message costs a small multiple of its size.

use super::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";
const HEADER: &str = "From: bo@far.test\nSubject: hello\nMessage-ID: <1@far.test>\n";

fn numbered(pattern: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| pattern.replace('#', &number.to_string())).collect()
}

fn receive(site: &Newcomer, to: &[String], body: &str) -> TestResult<String> {
    let to = Vec::from_iter(to.iter().map(String::as_str));
    site.connect("mx", STRANGER)?.send(BO, &to, format!("{HEADER}\n{body}"))
}

#[test]
fn a_mailbox_gets_one_copy_whatever_the_details_and_aliases() -> TestResult {
    let mut site = Newcomer::full(&[])?;
    site.server.write_file("aliases", "team: ada, eve")?;
    site.server.restart()?;
    site.run("pepsi settings set eve@example.org secretary.enabled yes")?;
    let to = [numbered("Ada+#@example.org", 40), numbered("team+t#@example.org", 40)].concat();

    receive(&site, &to, "Hello.\n")?;

    let is_held =
        |rows: &[Row]| matches!(rows, [row] if row.stage == "confirm" && row.status == "paused");
    let held = site.server.wait_for_queue(is_held)?;
    site.server.run(&["held", "release", &held[0].id])?;
    site.server.wait_for_empty_queue()?;
    for user in ["ada", "eve"] {
        assert_eq!(site.mailbox(user).messages()?.len(), 1, "{user}");
    }
    Ok(())
}

#[test]
fn compressed_mail_inflates_only_in_proportion() -> TestResult {
    let site = Newcomer::full(&[])?;
    let gpg = Gpg::new()?;
    for (user, size, is_opened) in [("ada", 100_000, true), ("eve", 2_000_000, false)] {
        let armour =
            gpg.armoured(&["--store", "--compress-algo", "zlib"], "text ".repeat(size / 5))?;
        receive(&site, &[format!("{user}@example.org")], &armour)?;

        let mail = site.mailbox(user).wait_for_message()?;
        assert_eq!(mail.text().contains("text text"), is_opened, "{user}");
        assert_eq!(mail.text().contains("BEGIN PGP MESSAGE"), !is_opened, "{user}");
    }
    Ok(())
}

#[test]
fn local_delivery_waits_rather_than_use_up_the_disk_reserve() -> TestResult {
    let config = "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = mailbox
        [stage-mailbox]\nPROGRAM = relay-to-maildir\nMAILDIR = mail/{user}";
    let mut server = TestServer::builder().config(config).start()?;
    let id = server.send(BO, &[ADA], format!("{HEADER}\nHello.\n"))?;
    server.wait_for_row(|row| row.status == "paused")?;
    server.configure("[pepsi-ingress]\nDISK_RESERVE = 1000000GiB")?;
    server.restart()?;

    server.run(&["queue", "release", &id])?;
    let row = server.wait_for_row(|row| row.state["attempts"] == 1)?;
    assert!(row.state["last_error"].to_string().contains("DISK_RESERVE"));
    assert!(!server.path("mail/ada").exists());

    server.configure("[pepsi-ingress]\nDISK_RESERVE = 0")?;
    server.restart()?;
    server.run(&["queue", "retry", &id])?;
    server.maildir("mail/ada").wait_for_message().map(drop)
}

#[test]
fn many_addresses_at_a_missing_domain_bring_one_report() -> TestResult {
    let site = Newcomer::full(&[])?;
    let to = numbered("user#@missing.example.net", 30);
    let to = Vec::from_iter(to.iter().map(String::as_str));

    site.log_in(ADA)?.send(ADA, &to, format!("From: {ADA}\n\nHello.\n"))?;

    site.server.wait_for_empty_queue()?;
    let [report] = &site.mailbox("ada").messages()?[..] else { panic!("expected one report") };
    assert_eq!(report.text().matches("Action: failed").count(), 30);
    Ok(())
}

on_both_engines!(converted_bodies_leave_memory_while_their_deliveries_wait);
fn converted_bodies_leave_memory_while_their_deliveries_wait(engine: Engine) -> TestResult {
    let site = Newcomer::full_on(engine, &["--set", "pepsi-dispatch.BODY_MEMORY=2MiB"])?;
    site.world.pause();
    let body = "Grüße, and then some more words to fill the line.\n".repeat(12_000);
    let mut client = site.log_in(ADA)?;
    for _ in 0..4 {
        client.send(ADA, &[BO], format!("From: {ADA}\n\n{body}"))?;
    }

    // Only two would fit.
    site.server.wait_for_rows("NOT body_8bit", 4)?;
    site.world.resume();

    for delivery in site.world.wait_for_messages(4)? {
        assert_eq!(delivery.mail.text().matches("Gr=C3=BC=C3=9Fe").count(), 12_000);
        site.assert_signed(&delivery.mail);
    }
    Ok(())
}
