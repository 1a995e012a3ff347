//! Secrets: made once, the same on every node, rotated and retired. The `srs` stage is their user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use anyhow::Context;

use crate::support::{
    Engine, STRANGER, TestResult, TestServer, TestServerBuilder, on_both_engines,
};

on_both_engines!(
    a_node_does_not_start_without_the_recorded_file,
    old_generations_verify_until_they_are_retired,
);

const FIRST: &str = "data/secrets/srs.1";
const SECOND: &str = "data/secrets/srs.2";
const OTHER_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n";

const SRS: &str = "
    [stage-init]
    PROGRAM = srs
    DOMAIN = example.org
    NEXT_STAGE = held
    [stage-held]
    PROGRAM = hold
";

fn rewriting(engine: Engine) -> TestServerBuilder {
    TestServer::builder().engine(engine).config(SRS)
}

/// A node with a folder of its own, and the database of `first`.
fn beside(first: &TestServer) -> TestResult<TestServer> {
    let url = first.database_url().context("no database to share")?;
    rewriting(Engine::Sqlite).config(format!("[pepsi]\nDATABASE = {url}")).build()
}

fn new_alias(server: &TestServer) -> TestResult<String> {
    let id = server.send("ada@far.test", &["bo@else.test"], "\n")?;
    Ok(server.wait_for_row(|row| row.id == id && row.stage == "held")?.mail_from)
}

fn code_for(server: &TestServer, alias: &str) -> TestResult<u16> {
    let mut client = server.connect_from(STRANGER)?.hello()?;
    client.envelope("", &[])?;
    Ok(client.command(format!("RCPT TO:<{alias}>"))?.code)
}

fn refusal_to_start(server: &mut TestServer) -> TestResult<String> {
    Ok(server.start().err().context("the server started")?.to_string())
}

#[test]
fn a_secret_is_made_only_once_a_stage_needs_it() -> TestResult {
    let mut server = TestServer::builder().config("[stage-init]\nPROGRAM = hold").start()?;
    server.configure(SRS)?;
    server.run(&["config", "check"])?;
    assert!(server.run_failing(&["secret", "rotate", "srs"])?.contains("there is no secret srs"));
    assert!(!server.path("data/secrets").exists());

    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;
    assert_eq!(fs::metadata(server.path(FIRST))?.permissions().mode() & 0o777, 0o600);
    let shown = [server.log(), server.run(&["secret", "list"])?];
    let shown = [&shown[..], &server.sql("SELECT * FROM secret")?].concat().concat();
    assert!(!shown.contains(fs::read_to_string(server.path(FIRST))?.trim()));

    fs::remove_file(server.path(FIRST))?;
    server.reload()?;
    server.wait_for_log("srs.1 is missing")?;
    assert_eq!(code_for(&server, &new_alias(&server)?)?, 250);
    Ok(())
}

#[test]
fn a_file_left_by_a_crash_is_adopted() -> TestResult {
    let server = rewriting(Engine::Sqlite).file(FIRST, OTHER_KEY).start()?;
    assert_eq!(fs::read_to_string(server.path(FIRST))?, OTHER_KEY);
    assert_eq!(server.run_json(&["secret", "list", "--json"])?[0]["usable"], true);
    Ok(())
}

fn a_node_does_not_start_without_the_recorded_file(engine: Engine) -> TestResult {
    let mut server = rewriting(engine).start()?;
    server.stop()?;
    fs::set_permissions(server.path(FIRST), Permissions::from_mode(0o644))?;
    assert!(refusal_to_start(&mut server)?.contains("chmod 600"));
    server.write_file(FIRST, OTHER_KEY)?;
    assert!(refusal_to_start(&mut server)?.contains("srs.1 is not the secret"));
    fs::remove_file(server.path(FIRST))?;
    assert!(refusal_to_start(&mut server)?.contains("`pepsi secret retire srs 1`"));
    assert!(server.run_failing(&["secret", "list"])?.contains("srs.1 is missing"));

    server.run(&["secret", "rotate", "srs"])?;
    server.run(&["secret", "retire", "srs", "1"])?;
    server.start()
}

fn old_generations_verify_until_they_are_retired(engine: Engine) -> TestResult {
    let mut server = rewriting(engine).start()?;
    let old = new_alias(&server)?;
    server.run_failing(&["secret", "retire", "srs", "1"])?;
    server.run(&["secret", "rotate", "srs"])?;
    server.restart()?;
    let new = new_alias(&server)?;
    assert_ne!(old, new);
    assert_eq!([code_for(&server, &old)?, code_for(&server, &new)?], [250, 250]);

    server.run(&["secret", "retire", "srs", "1"])?;
    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;
    assert_eq!([code_for(&server, &old)?, code_for(&server, &new)?], [550, 250]);
    Ok(())
}

#[test]
fn of_racing_nodes_exactly_one_makes_the_secret() -> TestResult {
    let first = rewriting(Engine::Postgres).build()?;
    let mut nodes = [beside(&first)?, beside(&first)?, beside(&first)?];
    let errors: Vec<_> = thread::scope(|scope| {
        let starts = nodes.each_mut().map(|node| scope.spawn(|| node.start()));
        starts.into_iter().filter_map(|start| start.join().expect("no panic").err()).collect()
    });
    assert_eq!(errors.len(), 2);
    assert!(errors.iter().all(|error| error.to_string().contains("Copy that file")), "{errors:?}");
    Ok(())
}

#[test]
fn a_node_defers_returns_until_it_has_a_new_generation() -> TestResult {
    let mut first = rewriting(Engine::Postgres).start()?;
    let mut second = beside(&first)?;
    second.write_file(FIRST, fs::read(first.path(FIRST))?)?;
    first.run(&["secret", "rotate", "srs"])?;
    first.restart()?;
    let alias = new_alias(&first)?;
    // The second node starts before it can know of the rotation.
    first.sql("UPDATE secret SET name = 'hidden' WHERE generation = 2")?;
    second.start()?;
    first.sql("UPDATE secret SET name = 'srs'")?;

    assert_eq!(code_for(&second, &alias)?, 451);
    second.write_file(SECOND, fs::read(first.path(SECOND))?)?;
    assert_eq!(code_for(&second, &alias)?, 250);
    Ok(())
}
