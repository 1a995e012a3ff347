//! The move from SQLite to PostgreSQL.

use super::*;

#[test]
fn the_move_to_postgresql_loses_nothing() -> TestResult {
    let (remote, target) = (FakeMx::paused()?, holding(Engine::Postgres).build()?);
    let url = target.database_url().unwrap_or_default();
    let migrate = ["migrate", "--to", &url];
    let mut server =
        holding(Engine::Sqlite).config("![stage-out]").config(remote.stage("out")).start()?;
    let ciphertext = encrypt_to_new_key(&server)?;
    server.run(&["whitelist", "add", ADA, BO])?;
    server.run(&["list", "create", "news@example.org"])?;
    server.run(&["list", "add", "news@example.org", BO])?;
    let running = server.send(ADA, &[BO], large_message())?;
    let [_held, parked, failed] = ["held", "parked", "failed"]
        .map(|name| server.send(ADA, &[BO], format!("Subject: {name}\n\n")).expect("accepted"));
    server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
    server.run(&["queue", "release", &running])?;
    remote.wait_for_connection()?;

    assert!(server.run_failing(&migrate)?.contains("stop it first"));
    server.kill()?;
    server.sql(&format!(
        "UPDATE workqueue SET status = 'failed', hold = NULL WHERE id = {failed};
         UPDATE workqueue SET wait_key = 'key', timeout = 99999999999999 WHERE id = {parked}"
    ))?;
    target.run(&["whitelist", "add", ADA, BO])?;
    assert!(server.run_failing(&migrate)?.contains("not empty"));
    target.sql("DELETE FROM whitelist")?;
    let queue = server.run_json(&["queue", "list", "--json"])?;
    let last_id: u64 = server.sql("SELECT last FROM counter WHERE name = 'queue'")?[0].parse()?;

    server.run(&migrate)?;
    let tables =
        server.sql("SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'node'")?;
    let counts = tables.iter().map(|name| format!("(SELECT COUNT(*) FROM {name})"));
    let counts = format!("SELECT {}", Vec::from_iter(counts).join(", "));
    assert_eq!(target.sql(&counts)?, server.sql(&counts)?);
    let waits = "SELECT wait_key, hold, timeout FROM workqueue ORDER BY id";
    assert_eq!(target.sql(waits)?, server.sql(waits)?);
    assert!(server.start().unwrap_err().to_string().contains("has moved to PostgreSQL"));
    assert!(server.run_failing(&migrate)?.contains("has moved to PostgreSQL"));

    server.configure(&format!("[pepsi]\nDATABASE = {url}"))?;
    assert_eq!(server.run_json(&["queue", "list", "--json"])?, queue);
    remote.resume();
    server.start()?;
    assert!(remote.next_message()?.bytes.ends_with(&large_message()));
    assert!(server.run(&["trace", &running])?.contains("accepted"));
    assert!(server.send(ADA, &[BO], "\n")?.parse::<u64>()? > last_id);
    assert_key_decrypts(&server, &ciphertext)
}
