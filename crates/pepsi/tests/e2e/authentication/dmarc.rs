//! DMARC verdicts, and refusing on them.

use super::*;

const REJECTING: &str = "[pepsi-ingress]\nDMARC_REJECT = yes";

/// SPF passes for the stranger at each `ok.` name.
fn zones() -> TestResult<Dns> {
    let policies = [
        ("far.test", "p=reject; fo=nonsense"),
        ("strict.test", "p=reject; aspf=s"),
        ("mild.test", "p=reject; sp=quarantine; np=reject"),
        ("trial.test", "p=reject; pct=0"),
        ("twice.test", "p=reject"),
        ("twice.test", "p=reject; sp=none"),
        ("suffix.test", "p=reject; psd=y"),
    ];
    let policies =
        policies.map(|(at, tags)| txt(&format!("_dmarc.{at}"), &format!("v=DMARC1; {tags}")));
    let senders = ["far.test", "strict.test", "mild.test", "a.suffix.test"];
    let senders = senders.map(|domain| txt(&format!("ok.{domain}"), "v=spf1 ip4:127.0.0.2 -all"));
    Dns::builder()
        .records(policies.concat() + &senders.concat())
        .records(txt("far.test", "v=spf1 -all exp=why.far.test"))
        .records(txt("why.far.test", "%{i} is not ours"))
        .records(txt("flaky.far.test", "v=spf1 include:broken.test -all"))
        .failing("broken.test")
        .start()
}

#[test]
fn verdict_and_reply_follow_the_policy() -> TestResult {
    let dns = zones()?;
    let (lenient, strict) = (holding(&dns).start()?, holding(&dns).config(REJECTING).start()?);
    for (sender, author, verdict, reply) in [
        ("ok.far.test", "far.test", "pass", "250 *"),
        ("ok.far.test", "a.b.c.d.e.f.g.h.far.test", "pass", "250 *"),
        ("ok.mild.test", "dept.far.test", "fail", "550 5.7.1 *policy of far.test*"),
        ("far.test", "far.test", "fail", "550 5.7.1 *far.test explains: 127.0.0.2 is not ours"),
        ("ok.strict.test", "strict.test", "fail", "550 5.7.1 *"),
        ("far.test", "ok.mild.test", "fail", "250 *"),
        ("far.test", "absent.mild.test", "fail", "550 5.7.1 *"),
        ("far.test", "trial.test", "fail", "250 *"),
        ("far.test", "twice.test", "none", "250 *"),
        ("ok.a.suffix.test", "a.suffix.test", "pass", "250 *"),
        ("ok.a.suffix.test", "b.suffix.test", "fail", "550 5.7.1 *"),
        ("flaky.far.test", "far.test", "temperror", "451 4.4.3 *"),
        ("broken.test", "far.test", "fail", "550 5.7.1 *"),
        ("far.test", "broken.test", "temperror", "250 *"),
    ] {
        let (sender, note) = (format!("ada@{sender}"), note_from(&format!("ada@{author}")));
        assert_eq!(
            receive(&lenient, &sender, &note)?.0["auth"]["dmarc"],
            verdict,
            "{sender} {note}"
        );
        let answer = offer(&strict, &sender, &[BO], &note)?.matching(reply);
        anyhow::Context::context(answer, format!("{sender} {note}"))?;
    }
    Ok(())
}

#[test]
fn a_signature_saves_forwarded_mail_only_if_it_is_aligned() -> TestResult {
    let signer = Signer::new()?;
    let keys = signer.records("news.far.test")? + &signer.records("other.test")?;
    let dns = Dns::start(keys + &txt("_dmarc.far.test", "v=DMARC1; p=reject"))?;
    let server = holding(&dns).config(REJECTING).start()?;
    for (options, reply) in [("--domain news.far.test", "250 *"), ("--domain other.test", "550 *")]
    {
        let signed = signer.sign(&note_from("ada@far.test"), options)?;
        offer(&server, "list@other.test", &[BO], signed)?.matching(reply)?;
    }
    Ok(())
}

#[test]
fn only_the_postmaster_gets_mail_that_would_be_refused() -> TestResult {
    let dns = zones()?;
    let server = holding(&dns).config(REJECTING).start()?;
    for author in
        ["ada@far.test", "a@ok.mild.test, ada@far.test", "a@ok.mild.test\nFrom: ada@far.test"]
    {
        let send = |to| offer(&server, "a@ok.mild.test", to, note_from(author));
        send(&["postmaster", BO])?.matching("550 5.7.1 *")?;
        send(&["postmaster"])?.matching("250 *")?;
    }
    let verdicts: Vec<_> =
        server.queue()?.iter().map(|row| row.state["auth"]["dmarc"].clone()).collect();
    assert_eq!(verdicts, ["fail", "permerror", "permerror"]);
    Ok(())
}
