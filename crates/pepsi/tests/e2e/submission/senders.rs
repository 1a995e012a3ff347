//! Who may send as whom, and what is changed in a submission.

use super::*;

fn with_map() -> TestResult<TestServer> {
    let map = "\u{FEFF}ADA:\t*@shop.example.org \r\nSales@example.org bo, ada";
    start_with_ada(builder().file("map", map).config("[pepsi-ingress]\nUSERNAME_MAP = map"))
}

#[test]
fn a_login_sends_only_as_itself() -> TestResult {
    let server = with_map()?;
    let mut client = as_ada(&server)?;
    for (from, is_bound) in [
        ("Ada <ADA@example.org>", true),
        ("sales@example.org", true),
        ("ada+news@example.org", false),
        ("orders@shop.example.org", false),
        ("ada@example.org, sales@example.org", false),
    ] {
        let id = client.send("", &[FAR], format!("From: {from}\n{NOTE}"))?;
        assert_eq!(proof_of(&server, &id)?["from_bound"], is_bound, "{from}");
    }
    for other in ["bo@example.org", "ada@mx.example.org"] {
        client.command(format!("MAIL FROM:<{other}>"))?.matching("550 5.7.1 ada may not*")?;
    }
    for fields in [
        "From: bo@example.org",
        "From: ada@example.org, bo@example.org",
        "From: ada@example.org\nFrom: bo@example.org",
        "From: ada@example.org\nSender: bo@example.org",
    ] {
        client.envelope(ADA, &[FAR])?;
        client.data(format!("{fields}\n{NOTE}"))?.matching("550 5.7.1 *")?;
    }
    Ok(())
}

#[test]
fn an_authzid_is_recorded_but_grants_nothing() -> TestResult {
    let server = with_map()?;
    let mut client = secured(server.connect()?)?;
    auth(&mut client, "bo", "ada", PASSWORD)?.matching("535 *may not act*")?;
    auth(&mut client, "sales", "ada", PASSWORD)?.matching("235 *")?;
    let proof = proof_of(&server, &client.send(ADA, &[FAR], NOTE)?)?;
    assert_eq!([&proof["auth_identity"], &proof["auth_authzid"]], ["ada", "sales"]);
    Ok(())
}

#[test]
fn a_submission_is_completed_and_loses_its_blind_copies() -> TestResult {
    let server = start_with_ada(builder())?;
    let mut client = as_ada(&server)?;
    let id = client.send(ADA, &[FAR], format!("BCC: x@far.test,\n hidden@far.test\n{NOTE}"))?;
    let mail = queued(&server, &id)?;
    assert!(!mail.text().contains("hidden"));
    assert_eq!(mail.headers("From"), [ADA]);
    assert_eq!([mail.headers("Date").len(), mail.headers("Message-ID").len()], [1, 1]);

    let whole = format!("From: {ADA}\nDate: 1 Jan 2026 00:00 +0000\nMessage-Id: <1@a>\n{NOTE}");
    let id = client.send(ADA, &[FAR], &whole)?;
    assert!(queued(&server, &id)?.bytes.ends_with(&crlf(whole)));
    Ok(())
}
