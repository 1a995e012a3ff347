//! What the filter does before it has learnt anything.

use data_encoding::BASE64;

use super::*;
use crate::profiles::newcomer::PASSWORD;

fn with_file(name: &str, content: &[u8]) -> String {
    format!(
        "From: {CY}\nSubject: Invoice\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nSee this.\n--b\n\
         Content-Type: application/octet-stream\nContent-Disposition: attachment; filename=\"{name}\"\n\
         Content-Transfer-Encoding: base64\n\n{}\n--b--\n",
        BASE64.encode(content)
    )
}

/// A client that the load balancer names.
fn from_afar(new: &Newcomer, address: &str, helo: &str) -> TestResult<Client> {
    let mut client = Client::connect(new.address("ingress-listener-mx"))?;
    client.write(format!("PROXY TCP4 {address} 192.0.2.1 40000 25\r\n"))?;
    client.expect("220 *")?;
    client.command(format!("EHLO {helo}"))?.matching("250*")?;
    Ok(client)
}

const BEHIND_PROXY: [&str; 2] = ["--set", "pepsi-ingress-listener-mx.PROXY_FROM=127.0.0.1"];

on_both_engines!(a_wave_from_nowhere_reaches_no_inbox_and_is_not_passed_on);
fn a_wave_from_nowhere_reaches_no_inbox_and_is_not_passed_on(engine: Engine) -> TestResult {
    let new =
        Newcomer::full_on(engine, &[BEHIND_PROXY, ["--alias", "team=bo@example.net"]].concat())?;
    new.server.run(&["forward", "set", EVE, "eve@example.net"])?;
    new.server.run(&["settings", "set", ADA, "vacation.range", "2000-01-01:"])?;
    let mail = |n| {
        format!("From: x{n}@nowhere.test\nSubject: Hello\n{FIELD}: good\n\n{}\n", text(OFFICE, n))
    };
    let mut client = from_afar(&new, "203.0.113.9", "mx.example.org")?;
    for number in 0..300 {
        client.send(&format!("x{number}@nowhere.test"), &[ADA], mail(number))?;
    }
    new.server.wait_for_empty_queue()?;
    // From this very host, whose greeting is less of a lie.
    let mut near = Client::connect_from(STRANGER, new.address("ingress-listener-mx"))?.hello()?;
    near.command("EHLO mx.example.org")?;
    near.send("x@nowhere.test", &[EVE], mail(0))?;
    let id = client.send("x@nowhere.test", &[EVE, "team@example.org"], mail(0))?;
    new.server.wait_for_queue(|rows| matches!(rows, [row] if row.status == "paused"))?;

    assert_eq!((new.junk("ada").messages()?.len(), new.junk("eve").messages()?.len()), (300, 2));
    assert_eq!(new.mailbox("ada").messages()?.len() + new.mailbox("eve").messages()?.len(), 0);
    assert_eq!(new.world.messages().len(), 0);
    let fields = new.junk("ada").messages()?[0].headers(FIELD);
    assert!(fields.len() == 1 && fields[0].starts_with("spam, score=8.9; "), "{fields:?}");
    let trace = new.server.run(&["trace", &id])?;
    for reason in [
        "does not exist or takes no mail: nowhere.test",
        "gave our own name",
        "has no name in the DNS",
    ] {
        assert!(trace.contains(reason) && fields[0].contains(reason), "{trace}");
    }
    let state = &new.server.queue()?[0].state;
    assert!(
        state["spam_filter"]["verdict"] == "spam" && state["junk"]["by"] == "spam-filter",
        "{state}"
    );
    // The postmaster can still be reached.
    client.send("x@nowhere.test", &["postmaster@example.org"], mail(0))?;
    new.mailbox("ada").wait_for_message().map(drop)
}

#[test]
fn a_badly_kept_server_is_only_doubtful_unless_a_list_names_it() -> TestResult {
    let lists =
        ["--set", "pepsi-ingress.DNSBL_SITES=bl.test", "--set", "pepsi-ingress.DNSBL_THRESHOLD=2"];
    let mut new = Newcomer::full(&[&BEHIND_PROXY[..], &lists].concat())?;
    new.publish(&format!("{}8.113.0.203.bl.test A 127.0.0.2\nnull.test MX 0 .\n", new.zone))?;
    let mail = letter("Hello.").replace("@far.test", "@example.net");
    from_afar(&new, "203.0.113.7", "server")?.send("bo@example.net", &[ADA], &mail)?;
    from_afar(&new, "203.0.113.8", "server")?.send("bo@example.net", &[ADA], &mail)?;
    from_afar(&new, "203.0.113.7", "server")?.send("bo@null.test", &[EVE], &mail)?;

    let field = |mail: Mail| mail.header(FIELD).unwrap_or_default();
    assert!(field(new.mailbox("ada").wait_for_message()?).starts_with("doubtful, score=3.5"));
    assert!(field(new.junk("ada").wait_for_message()?).contains("is on a block list: bl.test"));
    assert!(field(new.junk("eve").wait_for_message()?).contains("takes no mail: null.test"));
    Ok(())
}

#[test]
fn imitations_links_and_programs_are_named() -> TestResult {
    let new = Newcomer::full(&[])?;
    new.log_in(ADA)?.send(
        ADA,
        &["bo@example.net"],
        format!("From: Ada Lovelace <{ADA}>\n\nHi.\n"),
    )?;
    new.server.wait_for_empty_queue()?;
    let from = |author: &str| format!("From: {author}\n\nPlease pay.\n");
    let html = |html: &str| format!("From: {CY}\nContent-Type: text/html\n\n{html}\n");
    let zip = [&b"PK\x03\x04"[..], &[0; 22], &[5, 0, 0, 0], b"a.scr"].concat();
    for (mail, folder, reason) in [
        (letter("Lunch?"), "INBOX", "good, score=0.0"),
        (from("Ada Byron <cy@far.test>"), "INBOX", "good, score=0.4"),
        (
            from("\"LOVELACE, Ada\" <cy@far.test>"),
            "INBOX",
            "doubtful, score=3.4; it has the name of",
        ),
        (from("\"ada@example.org\" <cy@far.test>"), "INBOX", "made to look like ours"),
        (from("\"ada@example.org\" <cy@example.net>"), "Junk", "made to look like ours"),
        (from("\"ada@example.org via Dev\" <cy@far.test>"), "INBOX", "made to look like ours"),
        (from("ada@examp1e.org"), "Junk", "only looks like ours: examp1e.org"),
        (from("ada@xn--exmple-4nf.org"), "Junk", "only looks like ours"),
        (from("ada@exampel.org"), "INBOX", "ours but for one letter"),
        (
            html("<a href='https://evil.test/'>https://mail.example.org/</a>"),
            "INBOX",
            "mail.example.org leads to evil.test",
        ),
        (html("<a href='https://a.bank.test/'>www.bank.test</a>"), "INBOX", "good, score=0.4"),
        (with_file("Bill.pdf.EXE ", b"MZ"), "Junk", "an attachment is a program"),
        (with_file("bill.zip", &zip), "INBOX", "holds a program: a.scr"),
        (with_file("bill.pdf", b"%PDF"), "INBOX", "good, score=0.4"),
        (letter(Rspamd::GTUBE), "Junk", "test string"),
    ] {
        assert_ends_in(folder, reason, deliver(&new, EVE, &mail)?);
    }
    Ok(())
}

#[test]
fn only_who_has_written_to_a_proven_sender_is_spared() -> TestResult {
    let new = Newcomer::full(&[])?;
    new.server.run(&["alias", "add", "team@example.org", ADA, EVE])?;
    new.log_in(ADA)?.send(ADA, &[CY], format!("From: {ADA}\n\nSend me the installer.\n"))?;
    new.server.wait_for_empty_queue()?;
    new.server.run(&["whitelist", "add", EVE, "di@example.net", "--trust-from"])?;
    let mail = with_file("setup.exe", b"MZ");
    new.connect("mx", STRANGER)?.send(CY, &[ADA, EVE], &mail)?;
    new.connect("mx", STRANGER)?.send(CY, &["team@example.org"], &mail)?;
    let forger = || new.connect("mx", [127, 0, 0, 3].into());
    forger()?.send(CY, &[ADA], &mail)?;
    forger()?.send("di@example.net", &[EVE], mail.replace(CY, "di@example.net"))?;
    new.connect("mx", STRANGER)?.send(CY, &["postmaster@example.org", EVE], &mail)?;
    // Between users nothing is junk.
    new.log_in(ADA)?.send(ADA, &[EVE], mail.replace(CY, ADA))?;
    new.server.wait_for_empty_queue()?;

    let counts = |user| {
        TestResult::Ok([new.mailbox(user).messages()?.len(), new.junk(user).messages()?.len()])
    };
    assert_eq!([counts("ada")?, counts("eve")?], [[3, 1], [1, 4]]);
    let fields =
        Vec::from_iter(new.mailbox("ada").messages()?.iter().flat_map(|it| it.header(FIELD)));
    assert!(
        fields.iter().any(|it| it.starts_with("good, score=7.4; you know its sender")),
        "{fields:?}"
    );
    assert_eq!(new.mailbox("eve").messages()?[0].header(FIELD), None);
    Ok(())
}

#[test]
fn a_user_sets_their_own_threshold_also_behind_an_alias() -> TestResult {
    let new = Newcomer::full(&[])?;
    new.server.run(&["alias", "add", "team@example.org", ADA, EVE])?;
    let refusal =
        new.server.run_failing(&["settings", "set", EVE, "spam-filter.spam_score", "nan"])?;
    assert!(refusal.contains("is not a number from"), "{refusal}");
    new.server.run(&["settings", "set", EVE, "spam-filter.spam_score", "9,5"])?;
    new.connect("mx", STRANGER)?.send(CY, &["team@example.org"], with_file("a.exe", b"MZ"))?;
    new.junk("ada").wait_for_message()?;
    new.mailbox("eve").wait_for_message()?;

    new.server.run(&["settings", "set", "team@example.org", "spam-filter.enabled", "no"])?;
    new.connect("mx", STRANGER)?.send(CY, &["team@example.org"], with_file("a.exe", b"MZ"))?;
    new.mailbox("ada").wait_for_message()?;
    new.server.run(&["settings", "set", ADA, "spam-filter.enabled", "no"])?;
    assert_eq!(deliver(&new, ADA, &with_file("a.exe", b"MZ"))?, ("INBOX", String::new()));
    Ok(())
}

#[test]
fn decrypted_mail_is_scored_and_the_history_quotes_none_of_it() -> TestResult {
    let new = Newcomer::full(&[])?;
    let gpg = Gpg::new()?;
    new.server.run(&["keys", "generate", ADA])?;
    gpg.import(new.server.run(&["keys", "export", ADA])?)?;
    let armour = gpg.encrypt(&[ADA], None, crlf(with_file("takeover.exe", b"MZ")))?;
    let mail = format!(
        "From: {CY}\nContent-Type: multipart/encrypted; protocol=\"application/pgp-encrypted\"; boundary=e\n\n\
         --e\nContent-Type: application/pgp-encrypted\n\nVersion: 1\n--e\n\
         Content-Type: application/octet-stream\n\n{armour}\n--e--\n"
    );
    let id = new.connect("mx", STRANGER)?.send(CY, &[ADA], mail)?;

    new.junk("ada").wait_for_message()?;
    let trace = new.server.run(&["trace", &id])?;
    assert!(trace.contains("an attachment is a program") && !trace.contains("takeover"), "{trace}");
    Imap::open(new.address("imap-listener-imap"))?
        .log_in(ADA, PASSWORD)?
        .dialog("> EXAMINE Junk\n…* 1 EXISTS…")
}
