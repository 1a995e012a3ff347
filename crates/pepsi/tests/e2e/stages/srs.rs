//! Forwarding with SRS: the way out, the way back, and who gets a bounce.

use std::time::Duration;

use serde_json::json;

use super::HELLO;
use crate::support::{
    Client, Dns, Engine, FakeMx, STRANGER, TestResult, TestServer, TestServerBuilder,
    on_both_engines,
};

on_both_engines!(
    returns_find_senders_of_every_shape_in_any_letter_case,
    a_return_skips_init_and_leaves_its_fellow_recipients_there,
    forged_and_expired_returns_are_refused,
    only_a_sender_that_is_vouched_for_gets_a_bounce,
);

const DAY: Duration = Duration::from_secs(86_400);
const BO: &str = "bo@example.org";

/// Forwards everything to `remote`.
fn forwarding(engine: Engine, remote: &FakeMx) -> TestServerBuilder {
    let srs = "[stage-init]\nPROGRAM = srs\nDOMAIN = example.org\nNEXT_STAGE = out";
    TestServer::builder().engine(engine).config(srs).config(remote.stage("out"))
}

fn stranger(server: &TestServer) -> TestResult<Client> {
    server.connect_from(STRANGER)?.hello()
}

fn alias_of(sender: &str, server: &TestServer, remote: &FakeMx) -> TestResult<String> {
    server.send(&format!("<{sender}> SMTPUTF8"), &["bo@else.test"], HELLO)?;
    Ok(remote.next_message()?.mail_from)
}

fn returns_find_senders_of_every_shape_in_any_letter_case(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = forwarding(engine, &remote)
        .config("[stage-init]\nDOMAIN = srs.example.org\n[pepsi-ingress]\nRECIPIENTS = known")
        .start()?;
    let long = format!("{}@far.test", "L".repeat(51));
    let first_hop = "SRS0=k=TT=a.test=ann@b.test";
    for (sender, start, origin) in [
        ("Ann@far.test", "SRS0=", "Ann@far.test"),
        (&long, "SRS0=", &long),
        (&long, "SRS0=", &long),
        ("\"a b\"@far.test", "SRS0=", "\"a b\"@far.test"),
        ("jörg@far.test", "SRS0=", "jörg@far.test"),
        (first_hop, "SRS1=", first_hop),
        ("SRS1=j=b.test==k=TT=a.test=ann@c.test", "SRS1=", first_hop),
    ] {
        let alias = alias_of(sender, &server, &remote)?;
        let local_part = alias.strip_suffix("@srs.example.org").unwrap_or_default();
        assert!(local_part.starts_with(start) && local_part.len() <= 64, "{alias}");
        assert!(alias.is_ascii() && !alias.contains(['/', '"']), "{alias}");

        stranger(&server)?.send("", &[&alias], HELLO)?;
        let returned = remote.next_message()?;
        assert_eq!((&*returned.mail_from, &*returned.rcpt_to[0]), ("", origin));
        for changed in [alias.to_lowercase(), alias.to_uppercase()] {
            stranger(&server)?.send("", &[&changed], HELLO)?;
            assert!(remote.next_message()?.rcpt_to[0].eq_ignore_ascii_case(origin), "{changed}");
        }
    }
    server.wait_for_empty_queue()
}

#[test]
fn only_foreign_senders_are_rewritten_and_the_first_is_recorded() -> TestResult {
    let config = "
        [stage-init]
        PROGRAM = srs
        DOMAIN = one.example
        NEXT_STAGE = again
        RETURN_STAGE = init
        [stage-again]
        PROGRAM = srs
        DOMAIN = example.org
        NEXT_STAGE = held
        [stage-held]
        PROGRAM = hold";
    let server = TestServer::builder().config(config).start()?;
    let held = |sender| {
        let id = server.send(sender, &[BO], HELLO)?;
        server.wait_for_row(|row| row.id == id && row.stage == "held")
    };
    for sender in ["", "ada@Example.org"] {
        let row = held(sender)?;
        assert_eq!((&*row.mail_from, row.state.get("srs")), (sender, None));
    }
    let row = held("ada@far.test")?;
    assert!(row.mail_from.starts_with("SRS1="), "{}", row.mail_from);
    assert_eq!(row.state["srs"], json!({ "original": "ada@far.test" }));
    Ok(())
}

fn a_return_skips_init_and_leaves_its_fellow_recipients_there(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let gate = "
        [stage-init]
        PROGRAM = hold
        !DOMAIN
        NEXT_STAGE = forward
        [stage-forward]
        PROGRAM = srs
        DOMAIN = example.org
        NEXT_STAGE = out";
    let server = forwarding(engine, &remote).config(gate).start()?;
    let release = |id: &str| {
        server.wait_for_row(|row| row.id == id && row.status == "paused")?;
        server.run(&["queue", "release", id])?;
        remote.next_message()
    };
    let alias = release(&server.send("ada@far.test", &[BO], HELLO)?)?.mail_from;

    let recipients = [&*format!("<{alias}> NOTIFY=NEVER"), BO];
    let id = stranger(&server)?.send("away@else.test", &recipients, HELLO)?;
    let returned = remote.next_message()?;
    assert_eq!(returned.rcpt_to, ["ada@far.test"]);
    assert!(returned.rcpt_parameters[0].contains(&"NOTIFY=NEVER".into()));
    assert_eq!(returned.mail_from, "");
    assert!(server.run(&["trace", &id])?.contains("ada@far.test"));

    let other = release(&id)?;
    assert_eq!((&*other.rcpt_to, other.body()), (&[BO.to_owned()][..], returned.body()));
    server.wait_for_empty_queue()
}

#[test]
fn a_return_earns_no_address_for_its_sender() -> TestResult {
    let remote = FakeMx::start()?;
    let server = forwarding(Engine::Sqlite, &remote).start()?;
    let alias = alias_of("eve@far.test", &server, &remote)?;

    stranger(&server)?.send("victim@else.test", &[&alias, BO], HELLO)?;
    let mut sent = [remote.next_message()?, remote.next_message()?];
    sent.sort_by_key(|message| message.rcpt_to.clone());
    let [forward, returned] = sent;
    assert!(forward.mail_from.starts_with("SRS0=") && forward.rcpt_to == [BO]);
    assert_eq!((&*returned.mail_from, &*returned.rcpt_to[0]), ("", "eve@far.test"));
    Ok(())
}

fn forged_and_expired_returns_are_refused(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let server = forwarding(engine, &remote).start()?;
    let short = alias_of("ada@far.test", &server, &remote)?;
    let long = alias_of(&format!("{}@far.test", "a".repeat(60)), &server, &remote)?;
    let chained = alias_of("SRS0=k=TT=a.test=ann@b.test", &server, &remote)?;
    let mut client = stranger(&server)?;
    client.envelope("", &[])?;
    let mut expect =
        |address: &str, reply| client.command(format!("RCPT TO:<{address}>"))?.matching(reply);

    for forged in [
        &short.replace("=ada@", "=eve@"),
        &short.replace("far.test", "else.test"),
        &chained.replace("b.test", "c.test"),
        "SRS0=aaaa=bb=far.test=ada@example.org",
        "srs0=@example.org",
    ] {
        expect(forged, "550 5.1.1 *not valid")?;
    }
    expect(&short.replace("@example.org", "@other.example.org"), "554 5.7.1 *")?;

    for (days, reply) in [(20, "250 *"), (2, "550 *expired"), (1002, "550 *not valid")] {
        server.advance_clock(DAY * days)?;
        expect(&short, reply)?;
        expect(&long, reply)?;
    }
    Ok(())
}

#[test]
fn another_sites_srs_address_is_relayed_as_it_is() -> TestResult {
    let remote = FakeMx::start()?;
    let server = forwarding(Engine::Sqlite, &remote).start()?;
    let foreign = "SRS0=aaaa=bb=example.org=c@other.example.org";
    server.send("", &[foreign], HELLO)?;
    assert_eq!(remote.next_message()?.rcpt_to, [foreign]);
    Ok(())
}

fn only_a_sender_that_is_vouched_for_gets_a_bounce(engine: Engine) -> TestResult {
    let dns = Dns::start(format!("good.test TXT \"v=spf1 ip4:{STRANGER} -all\""))?;
    let remote = FakeMx::start()?;
    remote.on(&format!("RCPT TO:<{BO}>"), "550 5.1.1 Gone");
    let bouncing = "
        [stage-out]
        BOUNCE_STAGE = bounce
        [stage-bounce]
        PROGRAM = bounce
        NEXT_STAGE = out";
    let server = forwarding(engine, &remote).config(bouncing).config(dns.config()).start()?;

    let id = stranger(&server)?.send("victim@far.test", &[BO], HELLO)?;
    let row = server.wait_for_row(|row| row.id == id && row.status == "paused")?;
    assert_eq!(row.stage, "bounce");
    assert!(server.run(&["trace", &id])?.contains("neither SPF nor DKIM"));

    stranger(&server)?.send("ada@good.test", &[BO], HELLO)?;
    assert_eq!(remote.next_message()?.rcpt_to, ["ada@good.test"]);
    server.send("submitter@far.test", &[BO], HELLO)?;
    assert_eq!(remote.next_message()?.rcpt_to, ["submitter@far.test"]);

    server.run(&["queue", "release", &id])?;
    let bounce = remote.next_message()?;
    assert_eq!((&*bounce.mail_from, &*bounce.rcpt_to[0]), ("", "victim@far.test"));
    assert!(bounce.text().contains("550 5.1.1 Gone"));
    server.wait_for_empty_queue()
}
