//! Who may post, and moderation by mail and by command.

use std::time::Duration;

use anyhow::Context;

use super::talk::{exchange, only, reply_address, write};
use super::{LIST, set, site};
use crate::gates::{Gated, text_of};
use crate::support::{Delivery, Engine, TestResult, on_both_engines};

on_both_engines!(the_first_human_decision_wins, held_posts_are_decided_by_command_or_expire);

pub const MODERATOR: &str = "mod@far.test";

/// Accepted posts go to a Maildir, so that all mail that leaves is a notice.
pub fn club(engine: Engine, config: &str) -> TestResult<Gated> {
    let posts = "DISTRIBUTE_STAGE = posts
        [stage-posts]
        PROGRAM = relay-to-maildir
        MAILDIR = mail/posts";
    let site = site(engine, &format!("{posts}\n{config}"), &["ann@far.test"])?;
    set(&site, "owners", MODERATOR)?;
    Ok(site)
}

/// Sends a post that is held, and gives its queue id and the moderator's notice.
pub fn hold(site: &Gated, from: &str, rest: &str) -> TestResult<(String, Delivery)> {
    let id = site.receive(from, &[LIST], &format!("From: {from}\n{rest}"))?;
    loop {
        let notice = site.remote.next_message()?;
        if notice.header("Subject").is_some_and(|it| it.starts_with("Held for")) {
            site.server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
            return Ok((id, notice));
        }
    }
}

#[test]
fn each_kind_of_list_has_its_rules() -> TestResult {
    let site = club(Engine::Sqlite, "")?;
    let judged = |from: &str, fields: &str, verdict: &str| -> TestResult {
        let id = site.receive(from, &[LIST], &format!("From: {from}\n{fields}Subject: a\n\nb"))?;
        site.server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
        let trace = site.server.run(&["trace", &id])?;
        assert!(trace.contains(verdict), "{verdict}: {trace}");
        Ok(())
    };
    judged("ann@far.test", "", "accepted: its author is a member")?;
    judged("ann@far.test", "List-Id: <a.far.test>\nPrecedence: list\n", "accepted")?;
    judged("ann@far.test", "List-Id: Dev <dev.example.org>\n", "there is a loop")?;
    judged("ann@far.test", "Auto-Submitted: auto-replied\n", "not a post: its Auto-Submitted")?;
    judged("", "", "not a post: the sender is null")?;
    judged("ann@far.test", " , bo@far.test\n", "exactly one address in From")?;
    judged("bo@far.test", "", "for a moderator: its author is not a member")?;
    let generated = "Auto-Submitted: auto-generated\nPrecedence: bulk\n";
    judged("ann@far.test", generated, "not a post")?;
    set(&site, "allow_generated", "yes")?;
    judged("ann@far.test", generated, "accepted")?;
    judged("ann@far.test", "Auto-Submitted: auto-replied\n", "not a post")?;
    judged("ann@far.test", "Precedence: auto_reply\n", "not a post")?;
    set(&site, "non_members", "reject")?;
    judged("bo@far.test", "", "refused: its author is not a member")?;
    judged("bo@forged.test", "", "not told: neither SPF nor DKIM vouches")?;
    set(&site, "posting", "moderated")?;
    judged("ann@far.test", "", "for a moderator: all posts are moderated")?;
    set(&site, "posting", "announce")?;
    judged("ann@far.test", "", "refused: only the list's owners may post")?;
    judged(MODERATOR, "", "for a moderator: its From is an owner's")?;
    set(&site, "posting", "open")?;
    judged("bo@forged.test", "", "accepted: anyone may post")?;
    site.server.run(&["list", "change", LIST, "ann@far.test", "--moderated", "yes"])?;
    judged("ann@far.test", "", "for a moderator: its author's posts are moderated")?;
    set(&site, "require_authenticated_from", "yes")?;
    judged("bo@far.test", "", "refused: neither DKIM, DMARC nor a login")?;
    judged("bo@proven.test", "", "accepted")?;
    set(&site, "owners", "bo@proven.test")?;
    set(&site, "posting", "announce")?;
    judged("bo@proven.test", "", "accepted: its author is an owner")?;
    set(&site, "max_size", "100")?;
    judged("bo@proven.test", "", "the list takes at most 100")?;

    assert_eq!(site.inbox("posts").messages()?.len(), 6);
    assert!(site.remote.messages().iter().all(|mail| mail.rcpt_to != ["bo@forged.test"]));
    Ok(())
}

fn the_first_human_decision_wins(engine: Engine) -> TestResult {
    let site = club(engine, "")?;
    let (id, notice) = hold(&site, "bo@far.test", "Subject: approve\n\nGrüße")?;
    assert_eq!((&*notice.mail_from, &notice.rcpt_to), ("", &vec![MODERATOR.to_owned()]));
    let parsed = mail_parser::MessageParser::new().parse(&notice.bytes).context("no message")?;
    let attached = parsed.attachment(0).and_then(|part| part.message()).context("no attachment")?;
    assert_eq!(attached.body_text(0).context("no text")?.trim(), "Grüße");
    let answer = |rest: &str| write(&site, MODERATOR, &reply_address(&notice), rest);

    assert!(answer("Auto-Submitted: auto-replied\n\napprove")?.is_empty());
    let puzzled = only(answer("Subject: approve\n\nLet me think.\n> approve")?);
    assert!(text_of(&puzzled)?.contains("does not start with approve"));
    let refusal = only(answer("\nReject: off topic\n\nOn Monday, dev wrote:\n> A post")?);
    assert_eq!(refusal.rcpt_to, ["bo@far.test"]);
    assert!(text_of(&refusal)?.contains("> off topic\r\n\r\nThe list's owners"));
    assert!(text_of(&only(answer("\napprove")?))?.contains("already rejected by mod@far.test"));
    assert!(site.server.run(&["trace", &id])?.contains("rejected by mod@far.test"));
    assert!(site.inbox("posts").messages()?.is_empty());

    let (_, notice) = hold(&site, "bo@far.test", "Subject: Second try\n\nHello")?;
    write(&site, MODERATOR, &reply_address(&notice).to_uppercase(), "\nApprove.")?;
    assert_eq!(site.inbox("posts").wait_for_message()?.headers("Subject"), ["Second try"]);
    Ok(())
}

fn held_posts_are_decided_by_command_or_expire(engine: Engine) -> TestResult {
    let mut site = club(engine, "[stage-init-policy]\nNOTICE_LIMIT = 4\nMAX_ATTACHED_SIZE = 10")?;
    let (approved, notice) = hold(&site, "bo@far.test", "Subject: one\n\nHello")?;
    assert!(text_of(&notice)?.contains("It starts:\r\n\r\n> Hello"));
    let (rejected, _) = hold(&site, "bo@far.test", "Subject: two\n\nHello")?;
    let (discarded, _) = hold(&site, "bo@far.test", "Subject: three\n\nHello")?;
    hold(&site, "cy@far.test", "Subject: four\n\nHello")?;
    assert!(write(&site, "cy@forged.test", LIST, "Subject: five\n\nHello")?.is_empty());
    site.server.kill_and_restart()?;
    assert_eq!(site.server.run_json(&["list", "held", "--json"])?.len(), 5);

    let run = |words: &[&str]| exchange(&site, || site.server.run(words));
    assert!(run(&["list", "approve", LIST, &approved])?.is_empty());
    assert!(run(&["list", "discard", LIST, &discarded])?.is_empty());
    let refusal = only(run(&["list", "reject", LIST, &rejected, "--reason", "Too short"])?);
    assert!(text_of(&refusal)?.contains("> Too short"));
    assert!(site.server.run_failing(&["list", "approve", LIST, &rejected])?.contains("no post"));
    assert!(site.server.run(&["list", "held", LIST])?.contains("cy@forged.test"));

    let expiry = only(exchange(&site, || {
        site.server.advance_clock(Duration::from_secs(15 * 86_400))?;
        site.server.wait_for_empty_queue()
    })?);
    assert_eq!(expiry.rcpt_to, ["cy@far.test"]);
    assert!(text_of(&expiry)?.contains("no moderator approved it in time"));
    assert_eq!(site.inbox("posts").messages()?.len(), 1);
    Ok(())
}
