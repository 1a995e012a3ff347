//! Private keys are of no use to somebody who has only the database.

use std::fs;

use super::{ADA, fresh, gpg_with_secret, import, listed};
use crate::support::{Engine, Gpg, TestResult, on_both_engines};

on_both_engines!(
    the_database_has_no_private_key_in_the_clear,
    retiring_a_generation_of_the_secret_strands_no_key,
);

const FIRST: &str = "data/secrets/keys.1";

fn the_database_has_no_private_key_in_the_clear(engine: Engine) -> TestResult {
    let (server, gpg) = (fresh(engine)?, Gpg::new()?);
    gpg.generate(ADA)?;
    let secret = gpg.run(&["--export-secret-keys", ADA], "")?.data;
    import(&server, &secret, &[])?;
    let select = match engine {
        Engine::Sqlite => "SELECT hex(certificate), hex(wrapped) FROM identity",
        Engine::Postgres => "SELECT * FROM identity",
    };
    let stored = server.sql(select)?.concat().to_lowercase();
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    // The first packet has the public point, and ends with the private scalar and a checksum.
    let packet = &secret[2..2 + usize::from(secret[1])];
    assert!(stored.contains(&hex(&packet[20..50])));
    assert!(!stored.contains(&hex(&packet[packet.len() - 26..packet.len() - 2])));

    server.sql("UPDATE identity SET mailbox = 'eve@example.org', address = 'eve@example.org'")?;
    let refusal = server.run_failing(&["keys", "export", "--secret", "eve@example.org"])?;
    assert!(refusal.contains("cannot be unwrapped"), "{refusal}");
    Ok(())
}

fn retiring_a_generation_of_the_secret_strands_no_key(engine: Engine) -> TestResult {
    let server = fresh(engine)?;
    server.run(&["keys", "generate", ADA])?;
    let ciphertext = gpg_with_secret(&server, ADA)?.encrypt(&[ADA], None, "mail")?;
    server.run(&["secret", "rotate", "keys"])?;
    assert_eq!(gpg_with_secret(&server, ADA)?.decrypt(&ciphertext)?.data, b"mail");
    server.run(&["secret", "retire", "keys", "1", "--discard-keys"])?;
    fs::remove_file(server.path(FIRST))?;
    assert_eq!(gpg_with_secret(&server, ADA)?.decrypt(&ciphertext)?.data, b"mail");

    fs::remove_file(server.path("data/secrets/keys.2"))?;
    server.run(&["secret", "rotate", "keys"])?;
    assert!(server.run_failing(&["secret", "retire", "keys", "2"])?.contains("--discard-keys"));
    assert_eq!(listed(&server, &["address"])?, [ADA]);
    server.run(&["secret", "retire", "keys", "2", "--discard-keys"])?;
    server.run(&["keys", "generate", ADA]).map(drop)
}
