//! Users whose own mail client has keys, and other mail that the stage leaves alone.

use super::*;

const ENTITY: &[u8] = b"Content-Type: text/plain\r\n\r\nAt noon.\r\n";

#[test]
fn a_strangers_mail_and_a_clients_ciphertext_are_left_alone() -> TestResult {
    let (server, gpg) = correspondents(Engine::Sqlite, "")?;
    server.connect_from(STRANGER)?.hello()?.send(BO, &[ADA], LETTER)?;
    let (state, message) = &take(&server, 1)?[0];
    assert!(state.get("crypto").is_none() && message.contains("noon"));

    pin(&server, &gpg, BO)?;
    let (_, sealed) = &send(&server, &[BO], LETTER)?[0];
    let (state, message) = &send(&server, &[BO], sealed)?[0];
    assert!(state["crypto"]["out"]["client_protected"] == true && message.ends_with(sealed));
    Ok(())
}

#[test]
fn a_signature_around_a_clients_ciphertext_does_not_hide_it() -> TestResult {
    let (server, gpg) = correspondents(Engine::Sqlite, "")?;
    pin(&server, &gpg, BO)?;
    let client = SmimeCa::new()?.issue(ADA)?;
    let ciphertext = client.encrypt(ENTITY, "-aes-256-cbc")?;

    for form in ["", "-nodetach"] {
        for (content, is_left) in [(&ciphertext[..], true), (ENTITY, false)] {
            let signed = String::from_utf8(client.sign(content, form)?)?;
            let (state, _) = &send(&server, &[BO], &format!("From: {ADA}\r\n{signed}"))?[0];
            let is_protected = state["crypto"]["out"]["client_protected"] == true;
            assert_eq!((is_protected, state["encrypted"] == true), (is_left, !is_left), "{signed}");
        }
    }
    Ok(())
}

#[test]
fn an_identity_that_only_signs_leaves_encryption_to_the_clients_key() -> TestResult {
    let (server, gpg) = (TestServer::builder().config(STAGES).start()?, Gpg::new()?);
    let signing = gpg.created(&["--quick-generate-key", ADA, "ed25519", "sign", "never"])?;
    import(&server, &gpg.export_secret(&signing)?, &[])?;
    let client = gpg.generate(ADA)?;
    import(&server, &gpg.export(&client)?, &["--client"])?;
    server.advance_clock(Duration::from_secs(5))?;

    let (state, message) = &send(&server, &[ADA], LETTER)?[0];
    assert_eq!(state["crypto"]["out"]["signer_fingerprint"], signing);
    assert_eq!(entry(state, ADA)["fingerprint"], client);
    let header = pepsi_mail::Header::split(message.clone().into()).0;
    let announced = pepsi_crypto::autocrypt::announced(&header, &ADA.parse()?);
    assert_eq!(announced.context("no Autocrypt")?.certificate.fingerprint(), client);
    Ok(())
}

#[test]
fn mail_is_decrypted_for_good_unless_it_is_for_the_client() -> TestResult {
    let stages = "[stage-init]\nPROGRAM = decrypt\nNEXT_STAGE = seal
                  [stage-seal]\nPROGRAM = encrypt\nNEXT_STAGE = out";
    let (server, gpg) = correspondents(Engine::Sqlite, stages)?;
    let letter =
        |key: &str| gpg.encrypt(&[key], None, "At noon.").map(|it| format!("From: {BO}\n\n{it}"));

    let (state, message) = &send(&server, &[ADA], &letter(ADA)?)?[0];
    assert_eq!((&state["local_origin"], state["crypto"].get("out")), (&json!(true), None));
    assert!(message.contains("At noon."), "{message}");

    let client = gpg.generate(ADA)?;
    import(&server, &gpg.export(&client)?, &["--client"])?;
    server.connect_from(STRANGER)?.hello()?.send(BO, &[ADA], letter(&client)?)?;
    let report = &take(&server, 1)?[0].0["crypto"]["in"];
    assert_eq!(
        (&report["for_client"], &report["client_fingerprint"]),
        (&json!(true), &json!(client))
    );
    Ok(())
}
