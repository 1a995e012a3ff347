//! What `pepsi backup` and `restore` refuse, and what the latter must go on reading.

use super::*;

on_both_engines!(
    a_backup_without_its_secret_is_no_success,
    a_refused_restore_changes_nothing,
    a_backup_of_the_first_schema_is_brought_up_to_date,
);

fn a_backup_without_its_secret_is_no_success(engine: Engine) -> TestResult {
    let server = holding(engine).build()?;
    server.run(&["keys", "generate", ADA])?;
    let complaint = |name| server.run_failing(&["backup", &server.path(name).to_string_lossy()]);
    server.write_file("data/secrets/keys.1", "another")?;
    assert!(complaint("different.tar")?.contains("lacks a secret"));
    fs::remove_file(server.path("data/secrets/keys.1"))?;
    assert!(complaint("missing.tar")?.contains("keys.1 is missing"));
    assert!(server.path("missing.tar").exists());
    Ok(())
}

fn a_refused_restore_changes_nothing(engine: Engine) -> TestResult {
    let old = holding(Engine::Sqlite).start()?;
    old.run(&["keys", "generate", ADA])?;
    old.send(ADA, &[BO], "Subject: kept\n\n")?;
    let file = back_up(&old)?;
    assert!(old.run_failing(&["backup", &file])?.contains("replaces no file"));
    let listing = output_of(program("tar")?.args(["-tf", &file]))?;
    assert!(listing.starts_with("manifest.json\n") && listing.contains("data/secrets/keys.1\n"));

    let whole = fs::read(&file)?;
    let find = |text: &[u8]| whole.windows(text.len()).rposition(|it| it == text).expect("found");
    let mut changed = whole.clone();
    changed[find(BO.as_bytes())] = b'j';
    // A member begins with two blocks for its digest.
    let (part, end) = (find(b"database/workqueue/") - 1024, find(b"end\0") - 1024);
    let new = holding(engine).build()?;
    for (archive, complaint) in [
        (&b""[..], "not a backup"),
        (&[b'x'; 2000][..], "not a backup"),
        (&changed[..], "does not match its digest"),
        (&[&whole[..part], &whole[end..]].concat()[..], "does not match its digest"),
        (&whole[..end], "ends too early"),
        (&whole[..part + 1550], "ends too early"),
    ] {
        new.write_file("damaged.tar", archive)?;
        let refusal = new.run_failing(&["restore", &new.path("damaged.tar").to_string_lossy()])?;
        assert!(refusal.contains(complaint), "{refusal}");
        assert!(!new.path("data/secrets").exists());
    }

    new.write_file("data/secrets/keys.1", "another")?;
    assert!(new.run_failing(&["restore", &file])?.contains("another secret"));
    fs::remove_file(new.path("data/secrets/keys.1"))?;
    new.run(&["restore", &file])?;
    assert!(new.run_failing(&["restore", &file])?.contains("not empty"));
    assert_eq!(new.queue()?.len(), 1);
    Ok(())
}

fn a_backup_of_the_first_schema_is_brought_up_to_date(engine: Engine) -> TestResult {
    let old = holding(Engine::Sqlite).file("data/pepsi.sqlite", "").build()?;
    old.sql(include_str!("../../../../store/migrations/0001_queue.sqlite.sql"))?;
    old.sql(&format!(
        "CREATE TABLE schema_version (version BIGINT); INSERT INTO schema_version VALUES (1);
        CREATE TABLE notes (note TEXT);
        INSERT INTO body_chunk VALUES (1, 0, CAST('old' AS BLOB));
        INSERT INTO workqueue VALUES (7, 1, 'init', 'failed', 'init', NULL, NULL, NULL, NULL, 0, 0,
            0, 0, 0, 1, 3, 0, 0, '{ADA}', '[\"{BO}\"]', '{{}}', CAST('Subject: x' || char(13, 10) AS BLOB))"
    ))?;
    let file = old.path("backup.tar").display().to_string();
    let warning = old.command(&["backup", &file]).output()?.stderr;
    assert_eq!(
        String::from_utf8(warning)?,
        "warning: the table notes is not Pepsi's, and is left out\n"
    );
    assert_eq!(old.sql("SELECT MAX(version) FROM schema_version")?, ["1"]);

    let new = holding(engine).build()?;
    new.run(&["restore", &file])?;
    assert_eq!(new.sql("SELECT COUNT(*) FROM account")?, ["0"]);
    assert!(new.run(&["queue", "cat", "7"])?.ends_with("old"));
    Ok(())
}
