//! A stolen account is noticed, held, stopped and resumed; and guesses count on all nodes.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use data_encoding::BASE64;
use serde_json::json;

use super::*;
use crate::profiles::newcomer::PASSWORD;

const HOUR: Duration = Duration::from_secs(3601);
const SUBMISSION: &str = "ingress-listener-submission";
const NEW_PASSWORD: &str = "another door opens";

fn site(engine: Engine, options: &[&str]) -> TestResult<Newcomer> {
    let options = options.iter().flat_map(|option| ["--set", option]);
    Newcomer::full_on(engine, &Vec::from_iter(TEST_CLOCK.into_iter().chain(options)))
}

/// The same site once more, on other ports.
struct SecondNode {
    _process: Process,
    ports: Vec<(String, ReservedPort)>,
}

impl SecondNode {
    fn start(new: &Newcomer) -> TestResult<Self> {
        let (mut text, mut ports) = (String::new(), Vec::new());
        for line in fs::read_to_string(new.server.path("pepsi.conf"))?.lines() {
            if let Some(address) = line.strip_prefix("LISTEN = ") {
                let port = ReservedPort::new()?;
                text += &format!("LISTEN = {}\n", port.address());
                ports.push((address.to_owned(), port));
            } else {
                text += &format!("{line}\n");
            }
        }
        new.server.write_file("second.conf", text)?;
        let mut serve = Command::new(&new.server.program);
        serve.arg("-c").arg(new.server.path("second.conf")).arg("serve");
        Ok(Self { _process: Process::start(&mut serve, "pepsi is ready")?.0, ports })
    }

    /// In place of `first`, at which the first node listens.
    fn address(&self, first: SocketAddr) -> SocketAddr {
        let found = self.ports.iter().find(|(old, _)| *old == first.to_string());
        found.expect("the first node has that listener").1.address()
    }
}

fn try_login(at: SocketAddr, from: IpAddr, password: &str) -> TestResult<(Client, Reply)> {
    let mut client = Client::connect_from(from, at)?.hello()?;
    client.starttls()?;
    let response = BASE64.encode(format!("\0{EVE}\0{password}").as_bytes());
    let reply = client.command(format!("AUTH PLAIN {response}"))?;
    Ok((client, reply))
}

fn outsiders(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{name}{number}@example.net")).collect()
}

fn write_to(client: &mut Client, to: &[impl AsRef<str>], subject: &str) -> TestResult<String> {
    let to = Vec::from_iter(to.iter().map(AsRef::as_ref));
    client.send(EVE, &to, note(EVE, to[0], subject))
}

fn got_out(new: &Newcomer) -> usize {
    new.world.messages().iter().map(|delivery| delivery.rcpt_to.len()).sum()
}

/// Waits until all that is left in the queue is held, and gives the number of its recipients.
fn settle(new: &Newcomer) -> TestResult<usize> {
    let rows = new.server.wait_for_queue(|rows| rows.iter().all(|row| row.json["held"] == true))?;
    Ok(rows.iter().map(|row| row.rcpt_to.len()).sum())
}

fn causes(new: &Newcomer) -> TestResult<Vec<Value>> {
    Ok(lines(new, "user held")?.iter().map(|it| it["cause"].clone()).collect())
}

fn notices(new: &Newcomer, user: &str) -> TestResult<Vec<Mail>> {
    let mut all = new.mailbox(user).messages()?;
    all.retain(|mail| mail.header("Subject").is_some_and(|it| it.ends_with("is held")));
    Ok(all)
}

on_both_engines!(an_office_user_passes_and_a_thousand_strangers_do_not);

fn an_office_user_passes_and_a_thousand_strangers_do_not(engine: Engine) -> TestResult {
    let mut new = site(engine, &[])?;
    let customers = outsiders("customer", 80);
    let mut eve = new.log_in(EVE)?;
    for subject in ["news", "a reply to all", "and another"] {
        write_to(&mut eve, &customers, subject)?;
    }
    assert_eq!((settle(&new)?, got_out(&new)), (0, 240));

    new.server.advance_clock(HOUR)?;
    write_to(&mut new.log_in(EVE)?, &outsiders("victim", 1000), "offer")?;
    assert_eq!((settle(&new)?, got_out(&new)), (1000, 240));
    assert_eq!(causes(&new)?, ["new-recipients"]);

    // Neither a restart nor time ends it. Colleagues and the postmaster still hear from her.
    new.server.advance_clock(HOUR)?;
    new.server.kill_and_restart()?;
    write_to(&mut new.log_in(EVE)?, &["postmaster@example.org", BO], "it was me")?;
    assert_eq!((settle(&new)?, got_out(&new)), (1001, 240));
    assert_eq!(new.mailbox("ada").messages()?.len(), 2);
    let (for_ada, for_eve) = (notices(&new, "ada")?, notices(&new, "eve")?);
    assert_eq!((for_ada.len(), for_eve.len()), (1, 1));
    assert!(for_ada[0].text().contains("pepsi user resume eve@example.org --delete"));
    assert!(for_eve[0].text().contains("1000 first-time recipients in an hour"));
    assert!(run(&new, "queue list --login EVE@example.org")?.contains("first-time recipients"));
    assert!(lines(&new, "queue list --login ada@example.org")?.is_empty());

    // One message can be let go alone.
    run(&new, &format!("queue release --login {EVE} --to {BO}"))?;
    assert_eq!((settle(&new)?, got_out(&new)), (1000, 241));
    assert!(run(&new, &format!("user resume {EVE} --release"))?.contains("Released 1 message."));
    assert_eq!((settle(&new)?, got_out(&new)), (0, 1241));
    write_to(&mut new.log_in(EVE)?, &["victim1@example.net", CY], "afterwards")?;
    assert_eq!((settle(&new)?, got_out(&new)), (0, 1243));
    assert!(causes(&new)?.is_empty());
    assert!(run(&new, &format!("user resume {EVE} --delete"))?.contains("was not held"));
    Ok(())
}

on_both_engines!(parallel_sessions_on_two_nodes_share_the_limit);

fn parallel_sessions_on_two_nodes_share_the_limit(engine: Engine) -> TestResult {
    let new = site(engine, &[])?;
    let second = SecondNode::start(&new)?;
    let nodes = [new.address(SUBMISSION), second.address(new.address(SUBMISSION))];
    let victims = outsiders("victim", 1000);
    std::thread::scope(|scope| {
        let session = |(number, share): (usize, &[String])| {
            let share = share.to_vec();
            scope.spawn(move || -> TestResult {
                let mut client = try_login(nodes[number % 2], STRANGER, PASSWORD)?.0;
                share.chunks(5).try_for_each(|to| write_to(&mut client, to, "offer").map(drop))
            })
        };
        let sessions = Vec::from_iter(victims.chunks(125).enumerate().map(session));
        sessions.into_iter().try_for_each(|it| it.join().expect("the session has not panicked"))
    })?;

    let held = settle(&new)?;
    assert!(got_out(&new) <= 150, "{}", got_out(&new));
    assert_eq!(got_out(&new) + held, 1000);
    assert_eq!((notices(&new, "ada")?.len(), notices(&new, "eve")?.len()), (1, 1));

    // What is held follows a rename.
    run(&new, &format!("user rename {EVE} {EVA}"))?;
    run(&new, &format!("user resume {EVA} --delete"))?;
    assert_eq!((settle(&new)?, got_out(&new) + held), (0, 1000));
    assert_eq!(new.server.sql("SELECT COUNT(*) FROM sending_event")?, ["0"]);
    Ok(())
}

on_both_engines!(a_stop_shuts_everything_and_a_resume_needs_a_new_password);

fn a_stop_shuts_everything_and_a_resume_needs_a_new_password(engine: Engine) -> TestResult {
    let new = site(engine, &[])?;
    run(&new, &format!("user promote {ADA}"))?;
    let (operator, token) = (api(&new, "adas", ADA)?, api(&new, "eves", EVE)?);
    for path in ["stop", "resume", "limits/set"] {
        let request = json!({"login": EVE});
        assert_eq!(token.send("POST", &format!("/users/{path}"), &request)?.0, 403);
    }
    let phone = run(&new, &format!("user app-password add {EVE} phone"))?;
    let login = |password: &str| try_login(new.address(SUBMISSION), STRANGER, password);
    let mut imap = Imap::connect(new.address("imap-listener-imap"))?.log_in(EVE, PASSWORD)?;
    let (mut smtp, mut patient) = (new.log_in(EVE)?, new.log_in(EVE)?);
    new.world.on("RCPT", "451 4.7.1 Later");
    write_to(&mut smtp, &[BO], "deferred")?;
    new.server.wait_for_row(|row| row.state["attempts"] == 1)?;
    smtp.envelope(EVE, &[CY])?;

    let stop = |login: &str| operator.send("POST", "/users/stop", &json!({"login": login}));
    assert_eq!((stop(ADA)?.0, stop("nobody")?.0), (422, 404));
    for _ in 0..2 {
        assert_eq!(operator.post("/users/stop", &json!({"login": EVE}))?["held"], 1);
    }
    new.world.behave();
    smtp.data(note(EVE, CY, "under way"))?.matching("250 *")?;
    smtp.command(format!("MAIL FROM:<{EVE}>"))?.matching("550 *disabled*")?;
    imap.expect("* BYE …")?;
    login(phone.trim())?.1.matching("535 *")?;
    assert_eq!(token.send("GET", "/account", &Value::Null)?.0, 401);
    assert_eq!(settle(&new)?, 2);
    assert_eq!(operator.get("/users/held")?["logins"][0]["cause"], "stopped");
    for (login, count) in [(EVE, 2), (ADA, 0)] {
        let listed = operator.get(&format!("/queue?login={login}"))?;
        assert_eq!(listed["messages"].as_array().map(Vec::len), Some(count));
    }

    let resume = json!({"login": EVE, "mail": "delete"});
    assert_eq!(operator.send("POST", "/users/resume", &resume)?.0, 422);
    let same = json!({"login": EVE, "password": PASSWORD});
    assert_eq!(operator.send("POST", "/users/password", &same)?.0, 422);
    assert_eq!(operator.send("POST", "/users/enable", &json!({"login": EVE}))?.0, 422);
    operator.post("/users/password", &json!({"login": EVE, "password": NEW_PASSWORD}))?;
    assert_eq!(operator.post("/users/resume", &resume)?["deleted"], 2);
    assert_eq!((settle(&new)?, got_out(&new)), (0, 0));
    patient.command(format!("MAIL FROM:<{EVE}>"))?.matching("530 *")?;
    assert_eq!(token.send("GET", "/account", &Value::Null)?.0, 401);
    login(NEW_PASSWORD)?.1.matching("235 *")?;

    // A false alarm costs nothing, and a resume does not undo `disable`.
    run(&new, &format!("user stop {EVE}"))?;
    run(&new, &format!("user resume {EVE} --release --keep-password"))?;
    login(NEW_PASSWORD)?.1.matching("235 *")?;
    run(&new, &format!("user disable {EVE}"))?;
    run(&new, &format!("user stop {EVE}"))?;
    assert!(run(&new, &format!("user resume {EVE} --release"))?.contains("stays disabled"));
    Ok(())
}

on_both_engines!(the_days_limits_hold_and_an_application_has_its_own);

fn the_days_limits_hold_and_an_application_has_its_own(engine: Engine) -> TestResult {
    let limits = ["pepsi-sending.RECIPIENTS_PER_DAY=6", "pepsi-sending.NEW_RECIPIENTS_PER_DAY=3"];
    let new = site(engine, &limits)?;
    // Her login is not what she types.
    run(&new, &format!("user rename {EVE} eve --address {EVE}"))?;
    let send = |to: &[String]| {
        write_to(&mut new.log_in(EVE)?, to, "hello")?;
        settle(&new)
    };
    let known = outsiders("known", 3);
    assert_eq!(send(&known)?, 0);
    new.server.advance_clock(HOUR)?;
    assert_eq!(send(&outsiders("other", 1))?, 1);
    assert_eq!(causes(&new)?, ["new-recipients"]);
    run(&new, "user resume eve --release")?;
    assert_eq!([send(&known)?, send(&known)?, send(&known)?], [0, 0, 3]);
    assert_eq!(causes(&new)?, ["recipients"]);

    run(&new, "user limits eve --recipients-per-day 0 --new-recipients-per-day 20")?;
    run(&new, "user limits eve --sending-limit 12")?;
    run(&new, "user resume eve --release")?;
    assert_eq!(send(&outsiders("customer", 12))?, 0);
    new.log_in(EVE)?.command(format!("MAIL FROM:<{EVE}>"))?.matching("451 *")?;
    let shown = &lines(&new, "user limits eve")?[0];
    assert_eq!(shown["used"]["new_recipients_per_day"], 12);
    assert_eq!(shown["limits"]["new_recipients_per_day"], 20);
    run(&new, "user limits eve --reset")?;
    assert_eq!(lines(&new, "user limits eve")?[0]["limits"]["new_recipients_per_day"], 3);

    new.server.advance_clock(HOUR * 24)?;
    assert_eq!(send(&outsiders("tomorrow", 3))?, 0);
    Ok(())
}

#[test]
fn bounces_count_unless_a_stranger_could_have_forged_them() -> TestResult {
    let new = site(Engine::Sqlite, &["pepsi-sending.BOUNCES_PER_HOUR=3"])?;
    let theirs = ["a@far.test", "b@far.test", "c@far.test", "d@far.test"].map(String::from);
    let others = outsiders("other", 4);
    write_to(&mut new.log_in(EVE)?, &[&theirs[..], &others].concat(), "hello")?;
    settle(&new)?;
    let report = |author: &str, failed: &[String]| -> TestResult<Value> {
        let failure =
            |to| format!("Final-Recipient: rfc822; {to}\nAction: failed\nStatus: 5.1.1\n\n");
        let text = format!(
            "From: {author}\nTo: {EVE}\nSubject: Undelivered mail\nMIME-Version: 1.0\n\
             Content-Type: multipart/report; report-type=delivery-status; boundary=b\n\n\
             --b\n\nNo such user.\n--b\nContent-Type: message/delivery-status\n\n\
             Reporting-MTA: dns; far.test\n\n{}--b--\n",
            String::from_iter(failed.iter().map(failure))
        );
        let mut client = new.connect("mx", STRANGER)?;
        client.command("EHLO far.test")?;
        client.send("", &[EVE], text)?;
        settle(&new)?;
        Ok(lines(&new, &format!("user limits {EVE}"))?[0]["used"]["bounces_per_hour"].clone())
    };
    // Unproven; about another domain; from a mere user; about somebody she never wrote to.
    assert_eq!(report("mailer-daemon@example.net", &others)?, 0);
    assert_eq!(report("mailer-daemon@far.test", &others)?, 0);
    assert_eq!(report("a@far.test", &theirs)?, 0);
    assert_eq!(report("mailer-daemon@far.test", &["z@far.test".into()])?, 0);
    for _ in 0..2 {
        assert_eq!(report("MAILER-DAEMON@far.test", &theirs[..2])?, 2);
    }
    assert!(causes(&new)?.is_empty());

    new.world.on("RCPT TO:<gone", "550 5.1.1 Gone");
    write_to(&mut new.log_in(EVE)?, &outsiders("gone", 2), "hello")?;
    assert_eq!(settle(&new)?, 0);
    assert_eq!(causes(&new)?, ["bounces"]);
    assert!(new.mailbox("eve").messages()?.iter().any(|it| it.text().contains("gone1@")));
    Ok(())
}

#[test]
fn spam_holds_an_account_with_its_posts_but_not_its_mail_to_an_outside_postmaster() -> TestResult {
    let mut new = site(Engine::Sqlite, &[])?;
    let script = r#"#!/bin/sh
        while read -r _; do
            echo '{"outcome": "advance", "state": {"spam_filter": {"verdict": "spam"}}}'
        done"#;
    new.server.write_file("score", script)?;
    fs::set_permissions(new.server.path("score"), fs::Permissions::from_mode(0o755))?;
    new.server.write_file("aliases", format!("postmaster: {CY}\n"))?;
    let program = new.server.path("score").display().to_string();
    let stages =
        format!("[stage-aliases]\nPROGRAM = {program}\nNEXT_STAGE = expand\n[stage-expand]");
    new.edit("[stage-aliases]", &stages)?;
    run(&new, "list create dev@example.org")?;
    run(&new, &format!("list add dev@example.org {EVE}"))?;
    settle(&new)?;

    let mut eve = new.log_in(EVE)?;
    for held in [0, 0, 0, 0, 1] {
        write_to(&mut eve, &[BO], "offer")?;
        assert_eq!(settle(&new)?, held);
    }
    assert_eq!(causes(&new)?, ["spam"]);
    write_to(&mut eve, &["dev@example.org"], "offer")?;
    write_to(&mut eve, &["postmaster@example.org", "postmaster@example.net"], "help")?;
    assert_eq!(settle(&new)?, 3);
    assert!(new.server.queue()?.iter().all(|row| row.state["account_hold"]["login"] == EVE));
    let is_help = |it: &Delivery| it.rcpt_to == [CY] && it.text().contains("About help");
    assert!(new.world.messages().iter().any(is_help));
    Ok(())
}

#[test]
fn forwarding_counts_its_targets_but_not_what_strangers_send() -> TestResult {
    let limits = ["pepsi-sending.RECIPIENTS_PER_DAY=2", "pepsi-sending.NEW_RECIPIENTS_PER_HOUR=2"];
    let new = site(Engine::Sqlite, &limits)?;
    let forward_to = |target: &str| run(&new, &format!("forward set {EVE} {target} --no-copy"));
    forward_to(BO)?;
    for number in 0..4 {
        receive(&new, FRIEND, &format!("eve+{number}@example.org"), "hello")?;
    }
    assert_eq!((settle(&new)?, got_out(&new)), (0, 4));

    for (target, held) in outsiders("victim", 2).iter().zip([0, 1]) {
        forward_to(target)?;
        receive(&new, FRIEND, EVE, "offer")?;
        assert_eq!((settle(&new)?, got_out(&new)), (held, 5));
    }
    assert_eq!(notices(&new, "eve")?.len(), 1);
    assert_eq!(causes(&new)?, ["new-recipients"]);
    assert!(run(&new, &format!("user resume {EVE} --delete"))?.contains("Still held: 1 message"));
    assert_eq!(lines(&new, &format!("queue list --login {EVE}"))?.len(), 1);
    run(&new, &format!("user rename {EVE} uma@example.org"))?;
    assert_eq!(lines(&new, "queue list --login uma@example.org")?.len(), 1);
    Ok(())
}

on_both_engines!(guesses_count_on_every_node_and_lock_no_owner_out);

fn guesses_count_on_every_node_and_lock_no_owner_out(engine: Engine) -> TestResult {
    let limits = ["pepsi-ingress.MAX_LOGIN_FAILURES=2", "pepsi-console.MAX_LOGIN_FAILURES=2"];
    let mut new = site(engine, &limits)?;
    let second = SecondNode::start(&new)?;
    let (here, there) = (new.address(SUBMISSION), second.address(new.address(SUBMISSION)));
    let (local, home) = (IpAddr::from([127, 0, 0, 1]), IpAddr::from([127, 0, 0, 3]));
    let saved = |new: &Newcomer, rows: &str| {
        let count = || new.server.sql("SELECT COUNT(*) FROM login_throttle");
        wait_until("the counts are shared", || Ok(count()? == [rows]))
    };

    try_login(here, local, "guess")?.1.matching("535 *")?;
    let mut imap = Imap::connect(second.address(new.address("imap-listener-imap")))?;
    assert!(imap.ask(&format!("LOGIN {EVE} guess"))?.contains("AUTHENTICATIONFAILED"));
    saved(&new, "4")?;
    for node in [here, there] {
        try_login(node, local, PASSWORD)?.1.matching("454 *")?;
    }
    let console = Session::anonymous(new.address("console-listener-local"))?;
    assert_eq!(console.post("/login", &[("login", EVE), ("password", PASSWORD)])?.status, 429);

    // She gets in from elsewhere. The other node then knows her, and forgives her a slip.
    try_login(here, home, PASSWORD)?.1.matching("235 *")?;
    saved(&new, "5")?;
    try_login(there, home, "a slip")?.1.matching("535 *")?;
    try_login(there, home, PASSWORD)?.1.matching("235 *")?;

    drop(second);
    new.server.restart()?;
    try_login(here, local, PASSWORD)?.1.matching("454 *")?;
    new.server.advance_clock(HOUR)?;
    try_login(here, local, PASSWORD)?.1.matching("235 *")?;
    Ok(())
}
