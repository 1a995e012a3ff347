//! Block lists, on the site that `init` writes.

use serde_json::json;

use super::Gated;
use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const EVE: &str = "eve@example.org";
const TEAM: &str = "team@example.org";
const BO: &str = "bo@far.test";
const CY: &str = "cy@far.test";

on_both_engines!(
    the_envelope_sender_is_refused_for_those_who_block_it,
    an_author_is_junk_for_those_who_block_it_and_reaches_the_others,
    a_user_keeps_her_own_list_which_follows_her_account,
);

/// Those of `to` that `RCPT` refuses for `sender`, in one transaction.
fn refused<'a>(site: &Newcomer, sender: &str, to: &[&'a str]) -> TestResult<Vec<&'a str>> {
    let mut client = site.connect("mx", STRANGER)?;
    client.command(format!("MAIL FROM:<{sender}>"))?.matching("250 *")?;
    let mut refused = Vec::new();
    for &to in to {
        let reply = client.command(format!("RCPT TO:<{to}>"))?;
        if reply.to_string().contains("block list") {
            reply.matching("550 5.7.1 *")?;
            refused.push(to);
        } else {
            reply.matching("250 *")?;
        }
    }
    Ok(refused)
}

fn the_envelope_sender_is_refused_for_those_who_block_it(engine: Engine) -> TestResult {
    let site = Newcomer::full_on(engine, &[])?;
    let (sales, postmaster) = ("sales@example.org", "postmaster@example.org");
    site.pepsi(&format!("alias add {sales} {ADA}"))?;
    site.pepsi(&format!("alias add {TEAM} {ADA} {EVE}"))?;
    let all = ["Ada+x@example.org", sales, EVE, TEAM, postmaster];
    assert!(refused(&site, BO, &all)?.is_empty());

    site.server.run(&["block", "add", "Bo <Bo@Far.test>", "--for", ADA])?;
    assert_eq!(refused(&site, "BO+news@far.test", &all)?, all[..2]);
    assert!(refused(&site, CY, &all)?.is_empty() && refused(&site, "", &all)?.is_empty());
    let trace = site.pepsi("trace bo+news@far.test")?;
    assert!(trace.contains("on the block list of this recipient"), "{trace}");
    site.server.write_file("letter", "From: bo@far.test\n\nHello.\n")?;
    let mut explain = site.server.command(&["explain", "--from", BO, "--to", ADA, "--to", EVE]);
    let told = explain.args(["--client", "127.0.0.2"]).arg(site.server.path("letter")).output()?;
    let told = String::from_utf8(told.stdout)?;
    assert!(told.contains("on the block list of this recipient"), "{told}");

    site.pepsi("block add far.test --for @example.org")?;
    assert_eq!(refused(&site, "cy@a.far.test", &all)?, all[..4]);
    assert!(refused(&site, "cy@afar.test", &all)?.is_empty());
    site.pepsi("block remove @far.test --for @example.org")?;
    assert!(refused(&site, CY, &all)?.is_empty());

    site.pepsi("block add bücher.test")?;
    assert_eq!(refused(&site, "shop@xn--bcher-kva.test", &all)?, all[..4]);
    // The postmaster is Ada, whose own list does not count for that address either.
    site.pepsi("block add far.test")?;
    site.mail_from(BO, BO, &[postmaster])?;
    assert_eq!(site.filed("ada")?, [1, 0]);
    // Users can still write to a blocked sender.
    site.log_in(ADA)?.send(ADA, &[BO], format!("From: {ADA}\n\nStop it.\n"))?;
    assert_eq!(site.world.next_message()?.rcpt_to, [BO]);
    Ok(())
}

fn an_author_is_junk_for_those_who_block_it_and_reaches_the_others(engine: Engine) -> TestResult {
    let site = Newcomer::full_on(engine, &[])?;
    for command in [
        "alias add team@example.org ada@example.org eve@example.org",
        "list create dev@example.org",
        "list add dev@example.org ada@example.org",
        "list add dev@example.org eve@example.org",
        "list add dev@example.org bo@far.test",
        "forward set eve@example.org eve@example.net",
        "settings set eve@example.org vacation.range 2000-01-01:",
        "settings set eve@example.org secretary.enabled yes",
        "whitelist add eve@example.org @far.test",
        "block add bo@far.test --for eve@example.org",
    ] {
        site.pepsi(command)?;
    }
    let id = site.mail_from(CY, "Bo <bo@far.test>", &[ADA, EVE])?;
    site.mail_from(BO, CY, &[TEAM])?;
    assert_eq!((site.filed("ada")?, site.filed("eve")?), ([2, 0], [0, 2]));
    assert_eq!(site.world.messages().len(), 0, "it is neither forwarded nor answered");
    let trace = site.pepsi(&format!("trace {id}"))?;
    assert!(trace.contains("bo@far.test is on the block list of eve@example.org"), "{trace}");

    site.mail_from(BO, BO, &["dev@example.org"])?;
    assert_eq!((site.filed("ada")?, site.filed("eve")?), ([3, 0], [0, 3]));
    assert!(site.world.messages().iter().all(|mail| mail.rcpt_to == [BO]));

    site.pepsi("block remove bo@far.test --for eve@example.org")?;
    site.mail_from(BO, BO, &[TEAM])?;
    assert_eq!(site.filed("eve")?, [1, 3]);
    assert!(site.world.messages().iter().any(|mail| mail.rcpt_to == ["eve@example.net"]));
    Ok(())
}

fn a_user_keeps_her_own_list_which_follows_her_account(engine: Engine) -> TestResult {
    let site = Newcomer::full_on(engine, &[])?;
    site.pepsi("block add other.test")?;
    site.pepsi("settings set eve@example.org secretary.enabled yes")?;
    site.mail_from(BO, BO, &[EVE])?;
    let challenge = site.world.next_message()?;
    assert_eq!(site.filed("eve")?, [0, 0]);

    let eve = site.api_of(EVE)?;
    let notice = |path: &str, sender: &str| -> TestResult<String> {
        Ok(eve.post(path, &json!({ "sender": sender }))?["notice"].to_string())
    };
    assert!(notice("/blocks/add", BO)?.contains("makes junk of 1 held message"));
    assert_eq!(site.filed("eve")?, [0, 1]);
    let reply_to = challenge.header("Reply-To").unwrap_or_default();
    let late = site.mail_from(BO, BO, &[&reply_to]).expect_err("a refusal");
    assert!(format!("{late:#}").contains("has expired"), "{late:#}");
    assert!(notice("/blocks/add", BO)?.contains("already"));
    assert!(notice("/whitelist/add", BO)?.contains("and that comes first"));
    notice("/blocks/add", "al@other.test")?;
    assert!(notice("/blocks/remove", "al@other.test")?.contains("the block list of the site"));
    for owner in [ADA, "@example.org", "site"] {
        for path in ["/blocks/add", "/blocks/remove"] {
            let request = json!({ "owner": owner, "sender": "other.test" });
            assert_eq!(eve.send("POST", path, &request)?.0, 403, "{path} for {owner}");
        }
        assert_eq!(eve.send("GET", &format!("/blocks?owner={owner}"), &json!(null))?.0, 403);
    }
    let listed = eve.get("/blocks")?["senders"].clone();
    assert_eq!((listed.as_array().map(Vec::len), &listed[0]["sender"]), (Some(1), &json!(BO)));

    let eva = "eva@example.org";
    site.pepsi(&format!("user rename {EVE} {eva}"))?;
    assert_eq!(refused(&site, BO, &[ADA, eva])?, [eva]);
    site.pepsi(&format!("user remove {eva}"))?;
    assert_eq!(site.server.run_json(&["block", "list", "--json"])?.len(), 1);
    site.pepsi(&format!("user restore {eva}"))?;
    assert_eq!(refused(&site, BO, &[ADA, eva])?, [eva]);
    Ok(())
}

#[test]
fn a_sender_is_read_as_people_type_it_and_a_slip_is_named() -> TestResult {
    let site = Gated::start(Engine::Sqlite, "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = deliver")?;
    for (typed, stored) in [
        ("\"Ray, Bo\" <Bo+Shop@X.test>", "bo+shop@x.test"),
        (" mailto:al@x.test ", "al@x.test"),
        ("X.test.", "@x.test"),
        ("*@y.test", "@y.test"),
        ("*.z.test", "@*.z.test"),
        ("jörg@bücher.test", "jörg@xn--bcher-kva.test"),
        ("@invalid", "@invalid"),
    ] {
        let said = site.server.run(&["block", "add", typed])?;
        assert_eq!(said.trim(), format!("{stored} is on the block list of the site."));
        assert!(site.server.run(&["block", "list", "--for", "site"])?.contains(stored));
        site.server.run(&["block", "remove", stored])?;
    }
    for (words, complaint) in [
        (&["add", "bo"][..], "neither an address nor a domain"),
        (&["add", ""], "neither an address nor a domain"),
        (&["add", "@*"], "neither an address nor a domain"),
        (&["add", "news-*@x.test"], "is a pattern"),
        (&["add", "a@x.test, b@x.test"], "more than one sender"),
        (&["add", "example.org"], "between the users of example.org"),
        (&["add", ADA, "--for", BO], "far.test is not one of this site's domains"),
        (&["add", BO, "--for", "postmaster@example.org"], "cannot be blocked"),
        (&["remove", BO], "is not on the block list of the site"),
    ] {
        let said = site.server.run_failing(&[&["block"][..], words].concat())?;
        assert!(said.contains(complaint), "{words:?}: {said}");
    }
    assert_eq!(site.server.run(&["block", "list", "--json"])?, "");
    Ok(())
}

#[test]
fn junk_for_an_alias_that_leads_elsewhere_is_held_until_it_is_released() -> TestResult {
    let site = Newcomer::full(&["--alias", "team=al@example.net"])?;
    site.pepsi("block add bo@far.test")?;
    let id = site.mail_from(CY, BO, &[TEAM])?;
    site.server.wait_for_row(|row| row.status == "paused")?;
    assert!(site.pepsi("held list")?.contains("on the block list of the site"));
    site.pepsi(&format!("held release {id}"))?;
    assert_eq!(site.world.next_message()?.rcpt_to, ["al@example.net"]);
    Ok(())
}
