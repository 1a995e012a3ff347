//! Thunderbird's test messages, and those of the Autocrypt specification.

use std::fs;
use std::path::Path;

use super::*;

fn expectations(folder: &Path) -> TestResult<Vec<Value>> {
    Ok(serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?)
}

/// Thunderbird's "uncertain" is `valid-untrusted` for us where the message carries its key.
#[test]
fn thunderbirds_openpgp_messages() -> TestResult {
    let Some(folder) = vectors("pgpmime-thunderbird")? else { return Ok(()) };
    let server = decrypting().start()?;
    let key = |name: &str| import(&server, fs::read(folder.join("keys").join(name))?, &[]);
    key("alice@openpgp.example-0xf231550c4f47e38e-secret.asc")?;
    key("bob@openpgp.example-0xfbfcc82a015e7330-pub.asc")?;
    let pass = |user: &str, file: &str| {
        pass(&server, &format!("{user}@openpgp.example"), fs::read(folder.join(file))?)
    };

    let cases = expectations(&folder)?;
    assert_eq!(cases.len(), 13);
    for case in cases {
        let file = case["file"].as_str().unwrap_or_default();
        let has = |flag| case["flags"].as_array().is_some_and(|it| it.contains(&Value::from(flag)));
        let status = match () {
            _ if has("GOOD_SIGNATURE") => "valid",
            _ if has("BAD_SIGNATURE") => "invalid",
            _ if has("UNCERTAIN_SIGNATURE") && file.contains("with-key") => "valid-untrusted",
            _ if has("UNCERTAIN_SIGNATURE") => "unverifiable",
            _ => "none",
        };
        let passed = pass("alice", file)?;
        assert_eq!(passed.status(), status, "{file}: {}", passed.report);
        assert_eq!(passed.report["decrypted"], case["encrypted"], "{file}");
    }

    key("bob@openpgp.example-0xfbfcc82a015e7330-secret.asc")?;
    for (user, name, decrypted) in [
        ("alice", "alice-broken-exchange", true),
        ("alice", "bob-enc-inline-nbsp-qp", true),
        ("alice", "encrypted-to-alice-as-hidden-recipient", true),
        ("alice", "signed-encrypted-autocrypt-gossip", true),
        ("bob", "encrypted-and-signed-alice-to-bob-nonascii", true),
        ("alice", "signed-with-mailman-footer", false),
        ("alice", "unsigned-unencrypted-0x3099ff1238852b9f-autocrypt", false),
    ] {
        let passed = pass(user, &format!("extra/{name}.eml"))?;
        assert_eq!(passed.report["decrypted"], decrypted, "{name}: {}", passed.report);
        assert!(!passed.mail.text().contains("BEGIN PGP MESSAGE"), "{name}");
        match (name.contains("signed") && decrypted, decrypted) {
            (true, _) => assert_eq!(passed.status(), "valid", "{name}: {}", passed.report),
            (_, false) => assert_eq!(passed.status(), "none", "{name}"),
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn thunderbirds_smime_messages() -> TestResult {
    let Some(folder) = vectors("smime-thunderbird")? else { return Ok(()) };
    let server = decrypting().file("password", "nss").start()?;
    let password = server.path("password");
    import(&server, fs::read(folder.join("keys/TestCA.pem"))?, &["--anchor"])?;
    for name in ["Bob", "Fran", "Fran-ec"] {
        let file = fs::read(folder.join(format!("keys/{name}.p12")))?;
        import(&server, file, &["--passphrase-file", &password.to_string_lossy()])?;
    }

    let cases = expectations(&folder)?;
    assert_eq!(cases.len(), 34);
    for case in cases {
        let file = case["file"].as_str().unwrap_or_default();
        let mail = Mail { bytes: fs::read(folder.join(file))? };
        let passed = pass(&server, &mail.header("To").unwrap_or_default(), &mail.bytes)?;
        let is_signed_twice = file.contains(".dave.");
        let signs_ciphertext = file.starts_with("alice.env.") && file.contains("sig.");
        let status = match () {
            _ if file.contains("SHA1") => "invalid",
            // The worst verdict counts, and Alice's inner signature is not by the author, Dave.
            // Thunderbird looks at the outer one alone, or at neither.
            _ if is_signed_twice => "invalid",
            // `openssl cms -verify` finds this signature bad too.
            _ if file.starts_with("alice.env.dsig.") => "invalid",
            // Thunderbird ignores this signature.
            _ if signs_ciphertext => "valid-untrusted",
            // Thunderbird compares the signing time with `Date`.
            _ if file.contains("future") => "valid",
            _ if case["signature_good"] == true => "valid",
            _ if case["signed"] == true => "invalid",
            _ => "none",
        };
        assert_eq!(passed.status(), status, "{file}: {}", passed.report);
        // Thunderbird does not decrypt below two signatures.
        let is_encrypted = case["encrypted"] == true || signs_ciphertext;
        assert_eq!(passed.report["decrypted"], is_encrypted, "{file}: {}", passed.report);
        if let Some(text) = case["text"].as_str() {
            assert!(passed.mail.text().contains(text), "{file}");
        }
    }
    Ok(())
}

#[test]
fn the_autocrypt_examples() -> TestResult {
    let Some(folder) = vectors("autocrypt")? else { return Ok(()) };
    let server = decrypting().start()?;
    for (user, name, gossip) in [("bob", "gossip", 2), ("alice", "draft", 1)] {
        let read = |name: String| fs::read(folder.join(name));
        import(&server, read(format!("{user}@autocrypt.example.sec.asc"))?, &[])?;
        let to = format!("{user}@autocrypt.example");
        let passed = pass(&server, &to, read(format!("example-{name}.eml"))?)?;
        let cleartext = Mail { bytes: crlf(read(format!("example-{name}-cleartext.eml"))?) };
        assert_eq!(passed.mail.body(), cleartext.body(), "{name}: {}", passed.report);
        assert_eq!(passed.mail.headers("Autocrypt-Gossip").len(), gossip);
        assert_eq!(passed.report.get("outer_gossip"), None);
    }
    Ok(())
}
