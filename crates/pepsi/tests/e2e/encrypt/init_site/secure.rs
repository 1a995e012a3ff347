//! A subject that begins with `[secure]` never leaves in the clear.

use std::net::Ipv4Addr;

use super::*;
use crate::gates::text_of;

const LIST: &str = "dev@example.org";

#[test]
fn it_is_encrypted_or_goes_by_link_on_new_sites_and_released_ones() -> TestResult {
    for arguments in [&[][..], &RELEASED] {
        let alias = format!("team={DI}");
        let site = Site::start("", &[arguments, &["--alias", &alias]].concat())?;
        site.pin(BO)?;
        assert_eq!(
            site.outcome(&[BO, CY, EVE, "team@example.org"], "[secure] plans")?,
            ["bo@far.test encrypted", "cy@far.test link", "di@example.net link"]
        );
        assert!(site.new.mailbox("eve").wait_for_message()?.text().contains(TEXT));
        assert_eq!(site.new.mailbox("ada").messages()?.len(), 1);
        assert_eq!(site.told("Passcode")?.len(), 1);

        for subject in ["=?utf-8?q?=5BSECURE=5D_Gr=C3=BC=C3=9Fe?=", "Re: [secure] plans"] {
            assert_eq!(site.outcome(&[CY], subject)?, ["cy@far.test link"]);
        }
        assert_eq!(site.outcome(&[CY], "on [secure] mail")?, ["cy@far.test clear"]);
    }
    Ok(())
}

#[test]
fn a_strangers_tag_gets_no_passcodes_from_us() -> TestResult {
    let site = Site::start("", &["--alias", &format!("team={DI}")])?;
    let letter = format!("From: {CY}\nSubject: [secure] plans\n\n{TEXT}\n");
    site.new.connect("mx", STRANGER)?.send(CY, &["team@example.org"], letter)?;
    site.new.server.wait_for_empty_queue()?;
    assert_eq!(site.forms(&site.new.world.messages())?, ["di@example.net clear"]);
    Ok(())
}

#[test]
fn the_passcodes_go_to_the_user_who_passes_on_an_outsiders_message() -> TestResult {
    for field in ["Sender", "Resent-From"] {
        let site = Site::start("", &[])?;
        let letter = format!("{field}: {ADA}\nFrom: {DI}\nSubject: [secure] plans\n\n{TEXT}\n");
        site.new.log_in(ADA)?.send(ADA, &[CY], letter)?;
        site.new.server.wait_for_empty_queue()?;
        assert_eq!(site.forms(&site.new.world.messages())?, ["cy@far.test link"]);
        assert_eq!(site.told("Passcode")?.len(), 1);
    }
    Ok(())
}

#[test]
fn a_users_tag_outlasts_a_sieve_redirect() -> TestResult {
    let site = Site::start("", &[])?;
    let server = &site.new.server;
    for (author, form) in [(ADA, "cy@far.test link"), (DI, "cy@far.test clear")] {
        let header = format!("X-Sieve-Redirected-From: {EVE}\nFrom: {author}\nSubject: [secure] x");
        server.write_file("input", format!("{header}\n\n{TEXT}\n"))?;
        let input = std::fs::File::open(server.path("input"))?;
        output_of(server.command(&["sendmail", "-f", author, CY]).stdin(input))?;
        assert_eq!(site.forms(&[site.new.world.next_message()?])?, [form]);
    }
    Ok(())
}

#[test]
fn a_list_protects_each_copy_and_shows_its_moderators_nothing() -> TestResult {
    let site = Site::start("", &RELEASED)?;
    let list = |words: &[&str]| site.new.server.run(&[&["list"], words].concat());
    site.pin(BO)?;
    list(&["create", LIST])?;
    list(&["set", LIST, "subject_prefix", "dev:"])?;
    list(&["set", LIST, "owners", "owner@example.net"])?;
    for member in [BO, CY, DI, EVE] {
        list(&["add", LIST, member])?;
    }
    list(&["change", LIST, DI, "--delivery", "digest"])?;

    list(&["set", LIST, "posting", "open"])?;
    assert_eq!(
        site.outcome(&[LIST], "[secure] plans")?,
        ["bo@far.test encrypted", "cy@far.test link", "di@example.net link"]
    );
    assert!(site.new.mailbox("eve").wait_for_message()?.text().contains(TEXT));
    assert_eq!(site.told("Passcode")?.len(), 2);

    list(&["set", LIST, "posting", "moderated"])?;
    site.submit(&[LIST], "Subject: [secure] plans")?;
    let notice = site.new.world.wait_for_messages(4)?.remove(3);
    assert!(text_of(&notice)?.contains("The post is not shown") && !notice.text().contains(TEXT));
    Ok(())
}

#[test]
fn without_links_it_bounces() -> TestResult {
    let site = Site::start("", &["--set", "pepsi.PUBLIC_URL="])?;
    assert!(site.write(&[CY], "Subject: [secure] plans")?.is_empty());
    let report = site.new.mailbox("ada").wait_for_message()?;
    assert!(report.text().contains("Status: 5.7.5"), "{report:?}");

    // The poster is told, and not the list.
    site.new.server.run(&["list", "create", LIST])?;
    site.new.server.run(&["list", "set", LIST, "posting", "open"])?;
    site.new.server.run(&["list", "add", LIST, CY])?;
    assert!(site.write(&[LIST], "Subject: [secure] plans")?.is_empty());
    assert_eq!(site.new.mailbox("ada").messages()?.len(), 2);
    Ok(())
}

#[test]
fn a_site_that_cannot_encrypt_bounces_it_without_its_text() -> TestResult {
    let mut new = Newcomer::with(&["ingress-listener-local"])?;
    new.follow(include_str!("../../../../../../docs/profiles/send-only.md"))?;
    new.world.next_message()?;
    let send = |content: &str| {
        let letter = format!("From: {DI}\nSubject: [secure] plans\n{content}");
        new.connect("local", Ipv4Addr::LOCALHOST.into())?.send(DI, &[CY], letter)?;
        new.world.next_message()
    };
    let report = send(&format!("\n{TEXT}\n"))?;
    assert_eq!(report.rcpt_to, [DI]);
    assert!(report.text().contains("Status: 5.7.5") && !report.text().contains(TEXT), "{report:?}");

    let gpg = Gpg::new()?;
    gpg.generate(CY)?;
    assert_eq!(send(&crate::decrypt::encrypted(&gpg.encrypt(&[CY], None, TEXT)?))?.rcpt_to, [CY]);
    Ok(())
}

#[test]
fn it_is_protected_again_when_it_is_forwarded_after_decryption() -> TestResult {
    let stages = "
        [stage-init]
        NEXT_STAGE = open
        [stage-open]
        PROGRAM = decrypt
        NEXT_STAGE = forward
        [stage-forward]
        PROGRAM = aliases
        FILE = aliases
        NEXT_STAGE = again
        [stage-again]
        PROGRAM = encrypt
        NEXT_STAGE = out";
    let builder = TestServer::builder().file("aliases", format!("{EVE}: {BO}"));
    let (server, gpg) = (builder.config(STAGES).config(stages).start()?, Gpg::new()?);
    server.run(&["keys", "generate", EVE])?;
    gpg.generate(BO)?;
    server.advance_clock(Duration::from_secs(5))?;
    pin(&server, &gpg, BO)?;

    let letter = format!("From: {ADA}\nSubject: [secure] plans\n\n{TEXT}\n");
    let (state, message) = &send(&server, &[EVE], &letter)?[0];
    assert_eq!(entry(state, BO)["outcome"], "encrypted");
    assert!(String::from_utf8(gpg.decrypt(message)?.data)?.contains(TEXT));
    Ok(())
}

#[test]
fn no_report_returns_its_text_whatever_the_cause() -> TestResult {
    let stages = "[stage-init]\nPROGRAM = bounce\nNEXT_STAGE = out\n[stage-out]\nPROGRAM = hold";
    let server = TestServer::builder().config(stages).start()?;
    for (subject, is_returned) in [("plans", true), ("[secure] plans", false)] {
        let letter = format!("From: {ADA}\nSubject: {subject}\n\n{TEXT}\n");
        let (_, report) = &send(&server, &[EVE], &letter)?[0];
        assert_eq!(report.contains(TEXT), is_returned, "{report}");
    }
    Ok(())
}

#[test]
fn an_answer_to_the_passcodes_reaches_nobody_else() -> TestResult {
    let site = Site::start("", &[])?;
    site.new.server.run(&["alias", "add", "@example.org", ADA])?;
    let letter = format!("From: {EVE}\nSubject: [secure] plans\n\n{TEXT}\n");
    site.new.log_in(EVE)?.send(EVE, &[CY], letter)?;
    let notice = site.new.mailbox("eve").wait_for_message()?;
    let from = "secure-link-noreply@example.org";
    assert!(notice.header("From").is_some_and(|it| it.contains(from)), "{}", notice.text());
    assert_eq!(notice.header("Reply-To"), Some(format!("<{EVE}>")));

    let answer = site.new.log_in(EVE)?.send(EVE, &[from], format!("From: {EVE}\n\nThanks\n"));
    assert!(format!("{:#}", answer.expect_err("a refusal")).contains("Nobody reads this address"));
    Ok(())
}
