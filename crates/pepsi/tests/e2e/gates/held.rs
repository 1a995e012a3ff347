//! Held mail: its list, the digest, and its recipient's ways to decide.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::{Gated, text_of};
use crate::support::{
    Browser, Engine, STRANGER, TestResult, on_both_engines, wait_for, wait_until,
};

on_both_engines!(
    a_recipient_decides_by_mail_from_the_digest,
    mail_that_waits_can_be_released_and_is_in_no_digest,
    a_link_opens_one_mailbox_for_a_time,
    the_list_follows_what_an_operator_does,
    a_long_list_has_a_short_digest_and_several_pages,
);

/// Two gates, which hold what they cannot challenge, such as bulk mail.
pub const CLOSED: &str = "
    [stage-init]
    PROGRAM = check-whitelist
    NEXT_STAGE = gate
    [stage-gate]
    PROGRAM = secretary
    NEXT_STAGE = second
    [stage-second]
    PROGRAM = secretary
    NEXT_STAGE = deliver
";
const ADA: &str = "ada@example.org";
const DAY: Duration = Duration::from_secs(25 * 3600);

impl Gated {
    /// Waits until exactly `count` messages are listed, and gives them, the newest first.
    pub fn wait_for_held(&self, count: usize) -> TestResult<Vec<Value>> {
        wait_for(&format!("{count} held message(s)"), || {
            Ok(Some(self.server.run_json(&["held", "list", "--json"])?)
                .filter(|it| it.len() == count))
        })
    }

    fn write_to_ada(&self, from: &str, subject: &str) -> TestResult<String> {
        self.receive(
            from,
            &[ADA],
            &format!("From: {from}\nPrecedence: bulk\nSubject: {subject}\n\nHello.\n"),
        )
    }

    fn wait_for_subject(&self, user: &str, subject: &str) -> TestResult<String> {
        let find = || {
            let mut messages = self.inbox(user).messages()?.into_iter();
            Ok(messages.find(|mail| mail.header("Subject").as_deref() == Some(subject)))
        };
        text_of(&wait_for(&format!("{subject:?} to reach {user}"), find)?)
    }

    fn page_of(&self, recipient: &str) -> TestResult<String> {
        let link = self.server.run(&["held", "link", recipient])?;
        Ok(link[link.find("/held/").context("no link")?..].trim().into())
    }
}

fn a_recipient_decides_by_mail_from_the_digest(engine: Engine) -> TestResult {
    let mut site = Gated::start(engine, &format!("!PUBLIC_URL\n{CLOSED}"))?;
    let wanted = site.write_to_ada("bo@far.test", "Lunch")?;
    let unwanted = site.write_to_ada("cy@forged.test", "Pills")?;
    site.receive(
        "di@far.test",
        &["Ada+news@example.org", "eve@example.org"],
        "List-Id: <a.far.test>\nSubject: Both\n\n",
    )?;
    site.wait_for_held(4)?;
    assert!(site.server.run_failing(&["held", "link", ADA])?.contains("PUBLIC_URL"));

    site.server.kill_and_restart()?;
    site.server.advance_clock(DAY)?;
    let digest = site.wait_for_subject("ada", "3 messages are held for ada@example.org")?;
    assert!(digest.contains("Subject:  Lunch") && !digest.contains("http"), "{digest}");
    let other = site.wait_for_subject("eve", "1 message is held for eve@example.org")?;
    assert!(!other.contains("Lunch"));

    let address = |start: String| {
        let found = digest.split_whitespace().find(|word| word.starts_with(&start));
        found.map(str::to_uppercase).with_context(|| format!("no {start} in {digest}"))
    };
    let allow = address(format!("held-allow-{wanted}-"))?;
    let delete = address(format!("held-delete-{unwanted}-"))?;
    let refusal = |to: &str| -> TestResult<String> {
        let mut client = site.server.connect_from(STRANGER)?.hello()?;
        client.command("MAIL FROM:<ada@far.test>")?;
        Ok(client.command(format!("RCPT TO:<{to}>"))?.matching("550 *")?.to_string())
    };
    assert!(refusal(&allow.replace("ALLOW", "DELETE"))?.contains("not valid"));
    let automatic = site.receive("ada@far.test", &[&delete], "Auto-Submitted: auto-replied\n\n")?;
    wait_until("the automatic reply to be ignored", || {
        Ok(site.server.run(&["trace", &automatic])?.contains("no decision"))
    })?;
    site.wait_for_held(4)?;

    site.server.send(ADA, &[&allow, &delete], "Subject: please\n\n")?;
    site.wait_for_subject("ada", "Lunch")?;
    site.wait_for_held(2)?;
    assert!(
        site.server.run(&["trace", &unwanted])?.contains("delete by mail from ada@example.org")
    );
    assert!(refusal(&allow)?.contains("no longer held"));
    site.write_to_ada("bo@far.test", "Dinner")?;
    site.wait_for_subject("ada", "Dinner")?;
    assert_eq!(site.server.run_json(&["whitelist", "list", "--json"])?[0]["source"], "released");

    // Neither a restart nor a retry makes old mail news again.
    site.server.run(&["queue", "retry", &site.wait_for_held(2)?[0]["id"].to_string()])?;
    site.write_to_ada("cy@forged.test", "More pills")?;
    site.wait_for_held(3)?;
    site.server.restart()?;
    site.server.advance_clock(DAY)?;
    let digest = site.wait_for_subject("ada", "1 message is held for ada@example.org")?;
    assert!(digest.contains("More pills"));
    assert_eq!(site.server.run(&["held", "digest"])?.trim(), "queued: 0 digests");
    site.server.wait_for_queue(|rows| rows.len() == 3)?;
    assert_eq!((site.inbox("ada").messages()?.len(), site.inbox("eve").messages()?.len()), (4, 1));
    assert!(site.remote.messages().is_empty());
    Ok(())
}

#[test]
fn a_recipient_decides_in_chromium() -> TestResult {
    let site = Gated::start(Engine::default(), CLOSED)?;
    let hostile = "<img src=x onerror=alert(1)> & <b>Win</b>";
    let pills = site.write_to_ada("cy@forged.test", hostile)?;
    let unproven = site.write_to_ada("di@forged.test", "=?utf-8?q?Gr=C3=BC=C3=9Fe?=")?;
    let lunch = site.write_to_ada("bo@far.test", "Lunch")?;
    site.wait_for_held(3)?;
    site.server.run(&["held", "digest", ADA])?;
    let digest = site.wait_for_subject("ada", "3 messages are held for ada@example.org")?;

    let browser = Browser::start()?;
    browser.block_script()?;
    browser.open(digest.lines().find(|line| line.starts_with("http")).context("no link")?)?;
    assert_eq!(browser.text(&format!("#m{pills} h2"))?, hostile);
    assert_eq!(browser.text(&format!("#m{unproven} h2"))?, "Grüße");
    assert_eq!(browser.evaluate("document.documentElement.className")?, "");
    browser.check_page("held-link")?;
    let press = |id: &str, decision: &str, answer: &str| {
        let button = format!("#m{id} [value={decision}]");
        browser.text(&button)?;
        wait_until("taps to count", || {
            Ok(browser.evaluate("document.getAnimations().length")? == 0)
        })?;
        browser.double_tap(&button)?;
        wait_until(answer, || Ok(browser.text("[role=status]").is_ok_and(|it| it.contains(answer))))
    };
    press(&lunch, "allow", "its sender is on the whitelist")?;
    site.wait_for_subject("ada", "Lunch")?;
    site.wait_for_held(2)?;
    let rests = "getComputedStyle(document.querySelector('button')).animationName";
    assert_eq!(browser.evaluate(rests)?, "settling");
    press(&unproven, "allow", "not on the whitelist")?;
    browser.click(&format!("#m{pills} .delete"))?;
    browser.text("#confirm")?;
    browser.check_page("held-link-delete")?;
    site.wait_for_held(1)?;
    press(&pills, "delete", "deleted")?;
    assert_eq!(browser.text("#empty")?, "Nothing is held for you.");

    site.server.wait_for_empty_queue()?;
    assert_eq!(site.inbox("ada").messages()?.len(), 3);
    assert_eq!(site.server.run_json(&["whitelist", "list", "--json"])?.len(), 1);
    assert_eq!(site.server.sql("SELECT COUNT(*) FROM body_chunk")?, ["0"]);
    Ok(())
}

fn mail_that_waits_can_be_released_and_is_in_no_digest(engine: Engine) -> TestResult {
    let site = Gated::start(engine, CLOSED)?;
    let id = site.receive("bo@far.test", &[ADA], "From: bo@far.test\nSubject: Lunch\n\n")?;
    assert_eq!(site.wait_for_held(1)?[0]["standing"], "waiting");
    assert_eq!(site.server.run(&["held", "digest"])?.trim(), "queued: 0 digests");

    site.server.run(&["queue", "hold", &id])?;
    assert!(site.server.run_failing(&["held", "release", &id])?.contains("held for an operator"));
    site.server.run(&["queue", "release", &id])?;
    site.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
    site.server.run(&["held", "release", &id])?;
    site.wait_for_subject("ada", "Lunch")?;
    site.server.wait_for_empty_queue()?;
    assert_eq!(site.remote.messages().len(), 1, "only the first gate has asked");
    Ok(())
}

fn a_link_opens_one_mailbox_for_a_time(engine: Engine) -> TestResult {
    let site = Gated::start(engine, CLOSED)?;
    let id = site.write_to_ada("bo@far.test", "Lunch")?;
    site.wait_for_held(1)?;
    let (ada, eve) = (site.page_of("ADA+x@example.org")?, site.page_of("eve@example.org")?);
    let get = |path: &str| site.fetch(&format!("GET {path}"), "");
    let delete = format!("id={id}&decision=delete");

    assert!(get(&format!("{ada}?{delete}"))?.text().contains("Lunch"));
    assert!(!get(&eve)?.text().contains("Lunch"));
    assert_eq!(site.fetch(&format!("POST {eve}"), &delete)?.header("Location"), "?done=gone");
    assert_eq!(site.fetch(&format!("POST {ada}"), "id=x&decision=burn")?.status, 422);
    let [name, end, token] = Vec::from_iter(ada.split('.'))[..] else { panic!("{ada}") };
    let signature_of_eve = eve.split_once('.').context("no signature")?.1;
    for forged in
        [format!("{name}.{signature_of_eve}"), format!("{name}.{end}0.{token}"), name.into()]
    {
        assert_eq!(get(&forged)?.status, 404, "{forged}");
    }

    site.server.advance_clock(14 * DAY)?;
    wait_until("the link to expire", || Ok(get(&ada)?.status == 404))?;
    assert_eq!(site.fetch(&format!("POST {ada}"), &delete)?.status, 404);
    site.wait_for_held(1).map(drop)
}

fn the_list_follows_what_an_operator_does(engine: Engine) -> TestResult {
    let site = Gated::start(engine, CLOSED)?;
    let server = &site.server;
    let mut ids = Vec::new();
    for subject in ["Deleted", "Released", "Rerouted", "Decided", "Moved"] {
        ids.push(site.write_to_ada("bo@far.test", subject)?);
    }
    site.wait_for_held(5)?;

    server.run(&["queue", "delete", &ids[0]])?;
    server.run(&["queue", "release", &ids[1]])?;
    server.run(&["queue", "reroute", "--to-stage", "deliver", &ids[2]])?;
    server.run(&["held", "release", &ids[3]])?;
    server.run(&["queue", "reroute", "--to-stage", "second", &ids[4]])?;
    site.inbox("ada").wait_for_messages(3)?;
    let left = site.wait_for_held(1)?;
    assert_eq!((&left[0]["subject"], &left[0]["stage"]), (&"Moved".into(), &"second".into()));
    assert!(server.run(&["held", "list", ADA])?.contains("Precedence"));
    assert!(server.run_failing(&["held", "delete", &ids[0]])?.contains("not held"));

    server.wait_for_queue(|rows| rows.len() == 1)?;
    server.advance_clock(DAY)?;
    site.wait_for_subject("ada", "1 message is held for ada@example.org")?;
    assert_eq!(server.sql("SELECT subject FROM held_mail")?, ["Moved"]);
    Ok(())
}

fn a_long_list_has_a_short_digest_and_several_pages(engine: Engine) -> TestResult {
    let site = Gated::start(engine, CLOSED)?;
    for _ in 0..53 {
        site.receive("bo@forged.test", &[ADA], &format!("Subject: {}\n\n", "long ".repeat(190)))?;
    }
    let entries = site.wait_for_held(53)?;

    site.server.run(&["held", "digest"])?;
    let digest = site.wait_for_subject("ada", "53 messages are held for ada@example.org")?;
    assert_eq!(digest.matches("held-release-").count(), 50);
    assert!(digest.contains("Not listed here: 3 more") && digest.len() < 30_000);

    let (path, older) = (site.page_of(ADA)?, format!("?before={}", entries[49]["id"]));
    let first = site.fetch(&format!("GET {path}"), "")?.text();
    let second = site.fetch(&format!("GET {path}{older}"), "")?.text();
    assert!(first.contains(&older));
    assert_eq!([first, second].map(|page| page.matches("<form").count()), [50, 3]);
    Ok(())
}
