//! `pepsi keys`, with the files that gpg and openssl make.

use super::{ADA, BO, fresh, gpg_with_secret, import, listed, newest_fingerprint};
use crate::support::{Engine, Gpg, SmimeCa, TestResult, on_both_engines};

on_both_engines!(
    a_rotated_or_revoked_identity_still_decrypts,
    public_keys_become_pinned_and_secret_keys_identities,
    a_client_key_is_published_once_no_identity_is_active,
);

fn a_rotated_or_revoked_identity_still_decrypts(engine: Engine) -> TestResult {
    let (server, gpg) = (fresh(engine)?, Gpg::new()?);
    server.make_database()?;
    assert!(server.run_failing(&["keys", "export", ADA])?.contains("there is no key for"));
    server.run(&["keys", "generate", "Ada+shop@example.org"])?;
    assert!(server.run_failing(&["keys", "generate", ADA])?.contains("pepsi keys rotate"));
    let (old, public) = (newest_fingerprint(&server)?, server.run(&["keys", "export", ADA])?);
    assert!(public.starts_with("-----BEGIN PGP PUBLIC KEY BLOCK-----"));
    gpg.import(&public)?;
    let ciphertext = gpg.encrypt(&[ADA], None, "old mail")?;

    server.run(&["keys", "rotate", ADA])?;
    assert_eq!(listed(&server, &["status"])?, ["active", "retired"]);
    assert_ne!(server.run(&["keys", "export", ADA])?, public);
    server.run(&["keys", "revoke", &old])?;
    gpg.import(server.run(&["keys", "export", &old])?)?;
    assert!(gpg.encrypt(&[&old], None, "new mail").is_err());
    assert_eq!(gpg_with_secret(&server, &old)?.decrypt(ciphertext)?.data, b"old mail");

    // A backup from before the revocation does not undo it.
    import(&server, server.run(&["keys", "export", "--secret", &old])?, &[])?;
    assert_eq!(listed(&server, &["status"])?, ["active", "revoked"]);
    assert!(server.run_failing(&["keys", "remove", ADA])?.contains("several keys"));
    assert!(server.run_failing(&["keys", "remove", &old])?.contains("--secret"));
    server.run(&["keys", "remove", "--secret", &old])?;
    assert_eq!(listed(&server, &["status"])?, ["active"]);
    Ok(())
}

fn public_keys_become_pinned_and_secret_keys_identities(engine: Engine) -> TestResult {
    let (server, gpg) = (fresh(engine)?, Gpg::new()?);
    let (ada, bo) = (gpg.generate(ADA)?, gpg.generate(BO)?);
    let before = gpg.run(&["--export", BO], "")?.data;
    import(&server, &before, &[])?;
    import(&server, gpg.export_secret(ADA)?, &[])?;
    assert_eq!(
        listed(&server, &["role", "address", "trust", "fingerprint"])?,
        [format!("identity {ADA} own {ada}"), format!("peer {BO} pinned {bo}")]
    );
    gpg.revoke(&bo)?;
    import(&server, gpg.export(BO)?, &[])?;
    import(&server, &before, &[])?;
    assert_eq!(listed(&server, &["status"])?, ["active", "revoked"]);
    Ok(())
}

fn a_client_key_is_published_once_no_identity_is_active(engine: Engine) -> TestResult {
    let (server, gpg) = (fresh(engine)?, Gpg::new()?);
    server.run(&["keys", "generate", ADA])?;
    let (identity, client) = (newest_fingerprint(&server)?, gpg.generate(ADA)?);
    import(&server, gpg.export_secret(ADA)?, &["--client"])?;
    let export = |key| server.run(&["keys", "export", key]);
    assert_eq!(export(ADA)?, export(&identity)?);
    server.run(&["keys", "retire", ADA])?;
    assert_eq!(export(ADA)?, export(&client)?);
    assert!(server.run_failing(&["keys", "export", "--secret", &client])?.contains("no identity"));
    Ok(())
}

#[test]
fn keys_are_read_as_people_save_them() -> TestResult {
    let gpg = Gpg::new()?;
    gpg.generate(BO)?;
    gpg.generate("cy@far.test")?;
    let (bo, cy) = (gpg.export(BO)?, gpg.export("cy@far.test")?);
    let pem = SmimeCa::new()?.issue("cy@far.test")?.certificate()?;
    let files = [
        format!("\u{FEFF}{bo}{cy}").replace('\n', "\r\n"),
        format!("Grüße, here is mine:\n\n{bo}\nand this is Cy's.\n\n{cy}\n-- \nBo\n"),
        format!("\u{FEFF}Bag Attributes\n{pem}{bo}").replace('\n', "\r\n"),
    ];
    for file in files {
        let server = fresh(Engine::Sqlite)?;
        import(&server, &file, &[])?;
        assert_eq!(listed(&server, &["address"])?, [BO, "cy@far.test"], "{file}");
    }
    let server = fresh(Engine::Sqlite)?;
    for file in ["", "no key", &bo[..bo.len() / 2]] {
        let refusal = import(&server, file, &[]).expect_err("it is no key");
        assert!(format!("{refusal:#}").contains("cannot import"), "{refusal:#}");
    }
    Ok(())
}

#[test]
fn pkcs12_needs_its_passphrase_and_an_authority_its_flag() -> TestResult {
    let (server, authority) = (fresh(Engine::Sqlite)?, SmimeCa::new()?);
    let ada = authority.issue(ADA)?;
    let archive = ada.pkcs12("sesame", "")?;
    let refusal = |file: &[u8]| format!("{:#}", import(&server, file, &[]).expect_err("refused"));
    assert!(refusal(&archive).contains("--passphrase-file"));
    server.write_file("passphrase", "sesame\r\n")?;
    let passphrase = server.path("passphrase");
    import(&server, &archive, &["--passphrase-file", &passphrase.to_string_lossy()])?;
    server.run(&["keys", "generate", ADA])?;
    assert!(refusal(authority.root().as_bytes()).contains("--anchor"));
    import(&server, authority.root(), &["--anchor"])?;
    assert_eq!(
        listed(&server, &["role", "protocol", "status"])?,
        ["identity openpgp active", "identity smime active", "anchor smime active"]
    );
    let secret = server.run(&["keys", "export", "--smime", "--secret", ADA])?;
    assert_eq!(
        ada.openssl("pkey -in input", secret.as_bytes())?,
        ada.openssl("pkey -in key.pem", b"")?
    );
    Ok(())
}
