//! The stage `dkim-sign`.

use super::*;

const FIELD: &str = "DKIM-Signature";

#[test]
fn both_algorithms_verify_whatever_the_body() -> TestResult {
    let remote = FakeMx::start()?;
    let server = signing("dkim-sign", &remote)?
        .file("ed key.pem", openssl("genpkey -algorithm ed25519")?)
        .file("table", "# domain selector file\nexample.org  two  ed key.pem\n")
        .config("[stage-init]\nKEY_TABLE = table")
        .start()?;
    let dkimpy = Dkimpy::with_keys_of(&server)?;

    let large = "Some  text \t\n".repeat(300_000);
    for body in ["", "\n\n", " \n", "a \t b \n \t\n\n", " a\n \n.\nb\n", &large] {
        let message =
            format!("From: {ADA}\nsubject:  a\n\t b \nTo: {BO}\nTo: c@far.test\n\n{body}");
        let mail = relayed(&server, &remote, &message)?;
        assert_eq!(tags(&mail, FIELD, "a"), ["rsa-sha256", "ed25519-sha256"]);
        assert_eq!(dkimpy.run("dkim", &mail.bytes)?, "pass pass", "{body:.20?}");
        assert!(mail.body() == crlf(body));
        assert!(
            mail.text().lines().take_while(|it| !it.starts_with("Rec")).all(|it| it.len() <= 78)
        );
    }
    Ok(())
}

#[test]
fn oversigning_shows_added_fields() -> TestResult {
    for (oversign, verdict) in [("yes", "fail"), ("no", "pass")] {
        let remote = FakeMx::start()?;
        let config = format!("[stage-init]\nOVERSIGN = {oversign}");
        let server = signing("dkim-sign", &remote)?.config(config).start()?;
        let dkimpy = Dkimpy::with_keys_of(&server)?;
        let mail = relayed(&server, &remote, HELLO)?.text().into_owned();

        assert_eq!(dkimpy.run("dkim", format!("Subject: pay\r\n{mail}"))?, verdict);
        assert_eq!(dkimpy.run("dkim", format!("Reply-To: eve@evil.test\r\n{mail}"))?, verdict);
        assert_eq!(dkimpy.run("dkim", format!("X-Spam: no\r\n{mail}"))?, "pass");
        assert_eq!(dkimpy.run("dkim", mail.replace("The body", "A body"))?, "fail");
    }
    Ok(())
}

/// RFC 6376 §5.3.
#[test]
fn mail_is_made_7_bit_before_it_is_signed() -> TestResult {
    let remote = FakeMx::builder().without("8BITMIME").without("SMTPUTF8").start()?;
    let server = signing("dkim-sign", &remote)?.start()?;
    let dkimpy = Dkimpy::with_keys_of(&server)?;

    for (subject, body) in [("hello", "Grüße"), ("Grüße", "Grüße"), ("Grüße", "hello")] {
        let message = format!("From: {ADA}\nSubject: {subject}\n\n{body}\n");
        server.send("<ada@example.org> BODY=8BITMIME SMTPUTF8", &[BO], message)?;
        let mail = remote.next_message()?.mail;
        assert!(mail.bytes.is_ascii(), "{mail:?}");
        assert_eq!(mail.body(), crlf(body.replace("üß", "=C3=BC=C3=9F")));
        assert_eq!(dkimpy.run("dkim", &mail.bytes)?, "pass");
    }
    Ok(())
}

/// RFC 3156 §3.
#[test]
fn a_signed_part_stays_8_bit() -> TestResult {
    let remote = FakeMx::start()?;
    let server = signing("dkim-sign", &remote)?.start()?;
    let body = "--s\n\nGrüße\n--s--\n";
    let message = format!("From: {ADA}\nContent-Type: multipart/signed; boundary=s\n\n{body}");

    let mail = relayed(&server, &remote, message)?;

    assert_eq!(mail.body(), crlf(body));
    assert_eq!(Dkimpy::with_keys_of(&server)?.run("dkim", &mail.bytes)?, "pass");
    Ok(())
}

on_both_engines!(a_bounce_is_signed_for_its_from_domain);
fn a_bounce_is_signed_for_its_from_domain(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<bo@", "550 5.1.1 no such user");
    let server = signing("dkim-sign", &remote)?
        .engine(engine)
        .config("[stage-relay]\nBOUNCE_STAGE = bounce")
        .config("[stage-bounce]\nPROGRAM = bounce\nNEXT_STAGE = init")
        .start()?;

    server.send("cy@near.test", &[BO], "From: cy@near.test\n\nGrüße\n")?;

    let Delivery { mail_from, mail, .. } = remote.next_message()?;
    assert_eq!(mail_from, "");
    assert!(mail.header("From").is_some_and(|from| from.ends_with("@example.org>")), "{mail:?}");
    assert_eq!(tags(&mail, FIELD, "d"), ["example.org"]);
    assert_eq!(Dkimpy::with_keys_of(&server)?.run("dkim", &mail.bytes)?, "pass");
    Ok(())
}

#[test]
fn the_from_domain_chooses_the_key() -> TestResult {
    let remote = FakeMx::start()?;
    let server = signing("dkim-sign", &remote)?
        .file("table", "Bücher.example two rsa.pem\nshop.example.org three rsa.pem\n")
        .config("[stage-init]\nKEY_TABLE = table")
        .start()?;

    for (from, domain) in [
        ("a@EXAMPLE.org", Some("example.org")),
        ("a@dept.example.org", Some("example.org")),
        ("a@eu.shop.example.org", Some("shop.example.org")),
        ("a@xn--bcher-kva.example", Some("xn--bcher-kva.example")),
        ("\"a@example.org\" <a@notexample.org>", None),
        ("a@example.org\nFrom: b@bank.test", None),
        ("nobody:;", None),
    ] {
        let mail = relayed(&server, &remote, format!("From: {from}\n\nHi.\n"))?;
        assert_eq!(tags(&mail, FIELD, "d"), Vec::from_iter(domain), "{from}");
    }
    server.wait_for_empty_queue()?;
    assert!(
        server.run(&["trace", ADA])?.contains("not signed: there is no key for notexample.org")
    );
    Ok(())
}

#[test]
fn a_strangers_mail_is_signed_only_on_request() -> TestResult {
    let remote = FakeMx::start()?;
    let mut server = signing("dkim-sign", &remote)?.start()?;
    let from_stranger = |server: &TestServer, message: &str| -> TestResult<Mail> {
        server.connect_from(STRANGER)?.hello()?.send(ADA, &["cy@example.org"], message)?;
        Ok(remote.next_message()?.mail)
    };
    assert_eq!(from_stranger(&server, HELLO)?.header(FIELD), None);

    server.configure("[stage-init]\nSIGN = all")?;
    server.restart()?;
    let mail = from_stranger(&server, "DKIM-Signature: d=far.test\nFrom: bo@far.test\n\nGrüße\n")?;
    assert_eq!(tags(&mail, FIELD, "d"), ["example.org", "far.test"]);
    assert_eq!(mail.body(), crlf("Grüße"));
    Ok(())
}
