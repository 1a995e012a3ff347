//! The stage `list-distribute`, with `dkim-sign` and `arc` after it and dkimpy as the judge.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use anyhow::Context;
use pepsi_mail::mime::Part;

use super::LIST;
use crate::gates::text_of;
use crate::signing::{Dkimpy, rsa_key, tags};
use crate::support::*;

const BO: &str = "bo@far.test";
const CY: &str = "cy@far.test";

/// Copies start at `init` again, and are signed and sealed.
const PIPELINE: &str = "
    [pepsi]
    PUBLIC_URL = https://mx.example.org
    [pepsi-dispatch]
    DEFER_RETRY = 1h
    [stage-init]
    PROGRAM = list
    NEXT_STAGE = sign
    [stage-sign]
    PROGRAM = dkim-sign
    DOMAINS = example.org earlier.test
    SELECTOR = one
    KEY_FILE = rsa.pem
    NEXT_STAGE = seal
    [stage-seal]
    PROGRAM = arc
    SELECTOR = one
    KEY_FILE = rsa.pem
    NEXT_STAGE = out
";

struct Site {
    server: TestServer,
    remote: FakeMx,
    _dns: Dns,
}

impl Site {
    fn start(engine: Engine, members: &[&str], settings: &[(&str, &str)]) -> TestResult<Self> {
        let remote = FakeMx::start()?;
        let builder = TestServer::builder().engine(engine).file("rsa.pem", rsa_key()?);
        let mut server = builder.config(PIPELINE).config(remote.stage("out")).build()?;
        let dns = (Dns::builder().records(server.run(&["dkim", "records"])?))
            .records("_dmarc.strict.test TXT \"v=DMARC1; p=reject\"")
            .records("strict.test TXT \"v=spf1 ip4:127.0.0.2 -all\"")
            .records("_dmarc.lax.test TXT \"v=DMARC1; p=none\"")
            .records("_dmarc.earlier.test TXT \"v=DMARC1; p=none\"")
            .failing("down.test")
            .start()?;
        server.configure(&dns.config())?;
        server.start()?;
        server.write_file("members", members.join("\n"))?;
        server.run(&["list", "create", LIST])?;
        server.run(&["list", "import", LIST, &server.path("members").to_string_lossy()])?;
        let site = Self { server, remote, _dns: dns };
        site.set("posting", "open")?;
        site.set("leave_footer", "no")?;
        settings.iter().try_for_each(|(name, value)| site.set(name, value))?;
        Ok(site)
    }

    fn set(&self, name: &str, value: &str) -> TestResult {
        self.server.run(&["list", "set", LIST, name, value]).map(drop)
    }

    fn set_delivery(&self, member: &str, delivery: &str) -> TestResult {
        let update = format!("SET delivery = '{delivery}' WHERE address = '{member}'");
        self.server.sql(&format!("UPDATE list_member {update}")).map(drop)
    }

    /// From a stranger. Gives the queue id.
    fn post(&self, message: impl AsRef<[u8]>) -> TestResult<String> {
        // Unless SPF passes, strict.test has its posts refused.
        let is_strict = String::from_utf8_lossy(message.as_ref()).contains("strict.test");
        let sender = if is_strict { "ada@strict.test" } else { "ada@lax.test" };
        self.server.connect_from(STRANGER)?.hello()?.send(sender, &[LIST], message)
    }

    fn trace(&self, id: &str) -> TestResult<String> {
        self.server.wait_for_empty_queue()?;
        self.server.run(&["trace", id])
    }
}

fn post(from: &str, subject: &str) -> String {
    format!("From: {from}\nTo: {LIST}\nSubject: {subject}\n\nOn {subject}.\n")
}

#[test]
fn a_copy_is_the_lists_own_mail_and_extends_the_chain_that_the_post_came_with() -> TestResult {
    let settings = [("subject_prefix", "[dev]"), ("footer", "Tschüß"), ("name", "Dev \"A\"")];
    let site = Site::start(Engine::Sqlite, &[BO, CY], &settings)?;
    site.set_delivery(CY, "paused")?;
    let dkimpy = Dkimpy::with_keys_of(&site.server)?;
    let unsealed = "Authentication-Results: earlier.test; arc=none\nList-Id: <old.earlier.test>\n\
        List-Archive: <https://earlier.test/>\nBcc: secret@lax.test\n\
        Disposition-Notification-To: ada@lax.test\n";
    let seal = format!("seal {} one earlier.test", site.server.path("rsa.pem").display());
    let sealed = dkimpy.run(&seal, crlf(unsealed.to_owned() + &post("ada@lax.test", "plans")))?;

    let mut client = site.server.connect_from(STRANGER)?.hello()?;
    client.command("MAIL FROM:<ada@lax.test> RET=FULL ENVID=ours")?.matching("250 *")?;
    client.command(format!("RCPT TO:<{LIST}> NOTIFY=NEVER"))?.matching("250 *")?;
    client.data(&sealed)?.matching("250 *")?;

    let Delivery { mail, mail_from, mail_parameters, rcpt_to, rcpt_parameters, .. } =
        site.remote.next_message()?;
    assert!(mail_from.starts_with("dev-bounces+"), "{mail_from}");
    assert!(mail_parameters.contains(&"RET=HDRS".into()), "{mail_parameters:?}");
    assert!(!mail_parameters.concat().contains("ENVID"));
    assert_eq!(rcpt_to, [BO]);
    assert_eq!(rcpt_parameters, [["NOTIFY=FAILURE", "ORCPT=rfc822;bo@far.test"]]);
    for (name, expected) in [
        ("From", &[r#""ada at lax.test via Dev \"A\"" <dev@example.org>"#][..]),
        ("Reply-To", &["ada@lax.test"]),
        ("Subject", &["[dev] plans"]),
        ("List-Id", &[r#""Dev \"A\"" <dev.example.org>"#]),
        ("List-Post", &["<mailto:dev@example.org>"]),
        ("List-Unsubscribe-Post", &["List-Unsubscribe=One-Click"]),
        ("List-Archive", &[]),
        ("Bcc", &[]),
        ("Disposition-Notification-To", &[]),
    ] {
        assert_eq!(mail.headers(name), expected, "{name}");
    }
    let leave = mail.headers("List-Unsubscribe").concat();
    assert!(leave.starts_with("<https://mx.example.org/list/member/"), "{leave}");
    assert!(mail.bytes.is_ascii());
    assert_eq!(text_of(&mail)?, "On plans.\r\n\r\nTschüß\r\n");

    assert_eq!(tags(&mail, "DKIM-Signature", "d"), ["example.org"]);
    let covered = tags(&mail, "DKIM-Signature", "h").concat();
    assert!(covered.contains("list-unsubscribe:list-unsubscribe-post"), "{covered}");
    assert_eq!(dkimpy.run("dkim", &mail.bytes)?, "pass");
    assert_eq!(tags(&mail, "ARC-Seal", "cv"), ["pass", "none"]);
    assert_eq!(dkimpy.run("arc", &mail.bytes)?, "pass");

    site.post(sealed.replace("On plans", "On forgery"))?;
    assert_eq!(tags(&site.remote.next_message()?.mail, "ARC-Seal", "cv"), ["fail", "none"]);

    // A member forwards the copy to another list, which sends it back.
    let looped = site.post(mail.text().replace("<dev.example.org>", "<other.far.test>"))?;
    assert!(site.trace(&looped)?.contains("its X-Loop field names dev@example.org"));
    assert_eq!(site.remote.messages().len(), 2);
    Ok(())
}

#[test]
fn from_is_rewritten_unless_dmarc_is_known_to_allow_the_copy() -> TestResult {
    let site = Site::start(Engine::Sqlite, &[BO], &[])?;
    for (from, name, reason) in [
        ("Ada <a@dept.strict.test>", "Ada", "the DMARC policy of strict.test"),
        ("a@down.test", "a at down.test", "the DMARC policy for down.test is unknown"),
        ("Lu <lu@lax.test>", "Lu", "no signature of lax.test would hold"),
        ("Ned <ned@nothing.test>", "Ned", "no signature of nothing.test would hold"),
        ("Boss <boss@example.org>", "Boss", "nothing shows that it is from example.org"),
    ] {
        let id = site.post(post(from, "hello"))?;
        let mail = site.remote.next_message()?.mail;
        assert_eq!(mail.headers("From"), [format!("\"{name} via dev\" <{LIST}>")]);
        assert_eq!(mail.headers("Reply-To"), [from]);
        assert!(site.trace(&id)?.contains(reason), "{reason}");
    }
    site.server.send("boss@example.org", &[LIST], post("boss@example.org", "submitted"))?;
    assert_eq!(site.remote.next_message()?.mail.headers("From"), ["boss@example.org"]);

    site.set("reply_to_list", "yes")?;
    site.post(format!("Cc: {CY}\n{}", post("a@strict.test", "hello")))?;
    let mail = site.remote.next_message()?.mail;
    assert_eq!(mail.headers("Reply-To"), [LIST]);
    assert_eq!(mail.headers("Cc"), [format!("a@strict.test, {CY}")]);
    Ok(())
}

#[test]
fn an_aligned_signature_authenticates_the_author() -> TestResult {
    let author = "ada@earlier.test";
    let site = Site::start(Engine::Sqlite, &[BO], &[("require_authenticated_from", "yes")])?;
    site.server.send(author, &[CY], post(author, "signed"))?;
    let signed = site.remote.next_message()?.mail;
    assert_eq!(tags(&signed, "DKIM-Signature", "d"), ["earlier.test"]);

    let altered = site.post(signed.text().replace("On signed", "On forgery"))?;
    assert!(site.trace(&altered)?.contains("refused: neither DKIM"));
    site.post(&signed.bytes)?;
    let copy = site.remote.next_message()?;
    assert_eq!(copy.rcpt_to, [BO]);
    // The list has changed nothing that the author's signature covers.
    assert_eq!(Dkimpy::with_keys_of(&site.server)?.run("dkim", &copy.bytes)?, "pass pass");
    assert_eq!(copy.headers("From"), [author]);

    // Whatever breaks that signature costs the author their place, even with `p=none`.
    for (name, value) in [("subject_prefix", "[dev]"), ("footer", "Bye"), ("reply_to_list", "yes")]
    {
        site.set(name, value)?;
        site.post(&signed.bytes)?;
        let from = site.remote.next_message()?.headers("From").concat();
        assert!(from.ends_with("<dev@example.org>"), "{name}: {from}");
        site.server.run(&["list", "unset", LIST, name])?;
    }
    Ok(())
}

#[test]
fn a_footer_does_not_relabel_unlabelled_iso_2022_jp() -> TestResult {
    let site = Site::start(Engine::Sqlite, &[BO], &[("footer", "Tschüß")])?;
    let japanese = "\x1B$B$3$s$K$A$O\x1B(B";
    site.post(format!("From: ada@lax.test\n\n{japanese}\n"))?;
    let copy = bytes::Bytes::from(site.remote.next_message()?.mail.bytes);
    let text = &Part::parse(&copy)?.children[0];
    assert_eq!(copy[text.range.clone()], *format!("\r\n{japanese}\r\n").as_bytes());
    Ok(())
}

on_both_engines!(a_kill_during_the_fan_out_misses_no_member);
fn a_kill_during_the_fan_out_misses_no_member(engine: Engine) -> TestResult {
    let members = Vec::from_iter((0..450).map(|number| format!("m{number:04}@far.test")));
    let mut site = Site::start(engine, &Vec::from_iter(members.iter().map(String::as_str)), &[])?;
    site.set("footer", "Tschüß")?;
    // There are more steps than hops, and the one for m0250 fails until the address is mended.
    site.server.configure("[pepsi-dispatch]\nMAX_HOPS = 7\n[stage-out]\nCONCURRENCY = 20")?;
    site.server.reload()?;
    let rename = |to: &str| {
        format!("UPDATE list_member SET address = '{to}' WHERE canonical = 'm0250@far.test'")
    };
    site.server.sql(&rename("@"))?;
    site.remote.on("MAIL", Action::Stall);
    site.post(post("ada@lax.test", "everyone"))?;

    // The 20 copies that stall in delivery may have got there without a commit.
    let in_line = "stage = 'out' AND status = 'pending'";
    site.server.wait_for_rows(in_line, 200 - 20)?;
    let halfway = site.server.wait_for_row(|row| row.status == "paused")?;
    assert_eq!(halfway.state["distribution"]["copies"], 200);
    site.server.sql(&rename("m0250@far.test"))?;
    site.server.run(&["queue", "retry", &halfway.id])?;
    site.server.kill_and_restart()?;

    site.server.wait_for_rows(in_line, members.len() - 20)?;
    site.server.wait_for_queue(|rows| rows.len() == members.len())?;
    assert_eq!(site.server.sql("SELECT COUNT(DISTINCT body_id) FROM body_chunk")?, ["1"]);

    site.server.send("ada@example.org", &[BO], "Subject: urgent\n\nHi.\n")?;
    site.server.wait_for_row(|row| row.rcpt_to == [BO] && row.status == "pending")?;
    site.remote.behave();
    wait_for_count("deliveries", members.len() + 1, || Ok(site.remote.messages().len()))?;
    site.server.wait_for_empty_queue()?;
    let arrived = site.remote.messages();
    let reached: HashSet<_> = arrived.iter().flat_map(|it| &it.rcpt_to).collect();
    assert!(members.iter().all(|member| reached.contains(member)));
    let place = arrived.iter().position(|it| it.rcpt_to == [BO]).context("it is missing")?;
    assert!(place < members.len() / 2, "other mail waited for {place} copies");
    Ok(())
}

on_both_engines!(a_digest_goes_out_when_it_is_old_or_full);
fn a_digest_goes_out_when_it_is_old_or_full(engine: Engine) -> TestResult {
    let mut site = Site::start(engine, &[BO], &[("digest_size", "4KiB"), ("footer", "Bye")])?;
    site.set_delivery(BO, "digest")?;
    let subjects_in = |digest: &Mail| -> TestResult<Vec<String>> {
        let top = Part::parse(&digest.bytes.clone().into())?;
        let types = Vec::from_iter(top.children.iter().map(|part| &part.media_type));
        assert_eq!(types, ["text/plain", "multipart/digest", "text/plain"]);
        let posts = top.children[1].children.iter().flat_map(|part| &part.children);
        Ok(posts.filter_map(|post| Some(post.header.first("Subject")?.decoded())).collect())
    };
    let collect = |site: &Site, message: String, waiting: usize| {
        site.post(message)?;
        let is_waiting = |row: &Row| row.status == "paused";
        site.server.wait_for_queue(|rows| rows.len() == waiting && rows.iter().all(is_waiting))
    };

    collect(&site, post("Ada <a@strict.test>", "one"), 1)?;
    collect(&site, post("ada@lax.test", "=?utf-8?q?zw=C3=B6?="), 2)?;
    site.server.kill_and_restart()?;
    assert!(site.remote.messages().is_empty());
    site.server.advance_clock(Duration::from_secs(24 * 3600))?;
    let digest = site.remote.next_message()?.mail;
    assert_eq!(subjects_in(&digest)?, ["one", "zwö"]);
    assert!(text_of(&digest)?.contains("1. one (Ada)\r\n  2. zwö (ada@lax.test)"));
    assert_eq!(tags(&digest, "DKIM-Signature", "d"), ["example.org"]);
    assert!(digest.header("List-Unsubscribe-Post").is_some());
    site.server.wait_for_empty_queue()?;

    collect(&site, post("ada@lax.test", "small"), 1)?;
    collect(&site, post("ada@lax.test", "large") + &"More.\n".repeat(1000), 0)?;
    let later = site.remote.messages();
    let issues: TestResult<HashSet<_>> =
        later[1..].iter().map(|it| subjects_in(&it.mail)).collect();
    assert_eq!((later.len(), issues?), (3, [vec!["small".into()], vec!["large".into()]].into()));
    assert_eq!(site.server.sql("SELECT COUNT(*) FROM list_digest_post")?, ["0"]);
    Ok(())
}

#[test]
fn a_broken_archive_delays_nothing_but_its_own_copy() -> TestResult {
    let site = Site::start(Engine::Sqlite, &[BO], &[])?;
    site.server.write_file("archive", "a file is in the way")?;
    site.set("archive", &site.server.path("archive").to_string_lossy())?;
    site.post(post("ada@lax.test", "history"))?;

    assert_eq!(site.remote.next_message()?.rcpt_to, [BO]);
    let waiting = site.server.wait_for_row(|row| row.status == "paused")?;
    assert!(waiting.state["last_error"].to_string().contains("cannot archive in"));
    fs::remove_file(site.server.path("archive"))?;
    site.server.run(&["queue", "retry", &waiting.id])?;

    let archived = site.server.maildir("archive").wait_for_message()?;
    assert_eq!(archived.headers("Subject"), ["history"]);
    assert_eq!(archived.headers("List-Unsubscribe"), ["<mailto:dev-unsubscribe@example.org>"]);
    site.server.wait_for_empty_queue()?;
    assert_eq!(site.remote.messages().len(), 1);
    Ok(())
}
