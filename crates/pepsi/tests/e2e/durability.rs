//! RFC 5321 §6.1: after our 250, the message is our responsibility, whatever then happens to us.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{
    Action, Client, Engine, FakeMx, Row, TestResult, TestServer, on_both_engines, output_of,
    program, skip, wait_until,
};

const HELLO: &str = "Subject: hello\n\nHi.\n";

on_both_engines!(
    twenty_kills_under_load_lose_no_acknowledged_message,
    a_row_caught_in_two_crashes_runs_alone_and_is_delivered,
    only_the_crash_of_its_own_process_fails_a_row,
    an_isolated_row_whose_stage_is_gone_waits,
    a_frozen_nodes_rows_are_taken_when_its_lease_ends,
);

fn twenty_kills_under_load_lose_no_acknowledged_message(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let mut server = TestServer::builder().engine(engine).config(remote.stage("init")).start()?;
    let address = server.address("mx")?;
    let (acknowledged, numbers) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
    let count = || acknowledged.lock().map_or(0, |all| all.len());
    let done = AtomicBool::new(false);
    let session = || -> TestResult {
        let mut client = Client::connect(address)?.hello()?;
        while !done.load(Ordering::Relaxed) {
            let subject = numbers.fetch_add(1, Ordering::Relaxed).to_string();
            client.send(
                "ada@example.org",
                &["bo@far.test"],
                format!("Subject: {subject}\n\nHi.\n"),
            )?;
            acknowledged.lock().ok().context("poisoned")?.push(subject);
        }
        Ok(())
    };

    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                // Each wait has a deadline, which twenty restarts on a busy machine can outlast.
                let is_done = || Ok(session().is_ok() || done.load(Ordering::Relaxed));
                while wait_until("the last kill", is_done).is_err() {}
            });
        }
        let killed = (0..20).try_for_each(|_| {
            let before = count();
            wait_until("load", || Ok(count() >= before + 20))?;
            server.kill_and_restart()
        });
        done.store(true, Ordering::Relaxed);
        killed
    })?;
    // Each row that two kills caught needs a process, so only progress has a deadline.
    let mut left = server.queue()?.len();
    while left > 0 {
        left = server.wait_for_queue(|rows| rows.len() < left)?.len();
    }

    let messages = remote.messages();
    let arrived: HashSet<_> = messages.iter().filter_map(|it| it.mail.header("Subject")).collect();
    let acknowledged = acknowledged.into_inner()?;
    let lost: Vec<_> = acknowledged.iter().filter(|subject| !arrived.contains(*subject)).collect();
    println!(
        "{} acknowledged, {} lost, {} duplicates",
        acknowledged.len(),
        lost.len(),
        messages.len() - arrived.len()
    );
    assert!(lost.is_empty(), "{lost:?}");
    assert_eq!(server.sql("SELECT COUNT(*) FROM body_chunk")?, ["0"]);
    Ok(())
}

/// Kills the server twice while it delivers one message, and gives the process that has it then.
fn crash_twice(engine: Engine, remote: &FakeMx) -> TestResult<(TestServer, Pid)> {
    let mut server = TestServer::builder().engine(engine).config(remote.stage("init")).start()?;
    remote.on("RCPT TO:<stuck@", Action::Stall);
    server.send("ada@example.org", &["stuck@far.test"], HELLO)?;
    for attempts in 1..=3 {
        wait_until("an attempt", || Ok(remote.commands("RCPT").len() == attempts))?;
        if attempts < 3 {
            server.kill_and_restart()?;
        }
    }
    let line = server.wait_for_log("running alone")?;
    let pid = line.split_once("pid=").context("no pid")?.1.trim().parse()?;
    Ok((server, Pid::from_raw(pid)))
}

fn a_row_caught_in_two_crashes_runs_alone_and_is_delivered(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let (server, child) = crash_twice(engine, &remote)?;
    kill(child, Signal::SIGHUP)?;
    remote.behave();
    server.wait_for_empty_queue()?;
    let trace = server.run(&["trace", "stuck@far.test"])?;
    assert_eq!((trace.matches("recovered").count(), trace.matches("] delivered").count()), (2, 1));
    Ok(())
}

fn only_the_crash_of_its_own_process_fails_a_row(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let (server, child) = crash_twice(engine, &remote)?;
    kill(child, Signal::SIGKILL)?;

    let row = server.wait_for_row(|row| row.status == "failed")?;
    assert!(row.state["dispatch_error"].to_string().contains("it crashes the process"));
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    assert_eq!(remote.next_message()?.rcpt_to, ["bo@far.test"]);

    server.run(&["queue", "retry", &row.id])?;
    server.wait_for_row(|it| it.id == row.id && it.status == "running")?;
    let lane = server.sql(&format!("SELECT lane FROM workqueue WHERE id = {}", row.id))?;
    assert_eq!(lane, ["/isolated"]);
    Ok(())
}

#[test]
fn a_wait_for_room_does_not_clear_a_row_of_a_crash() -> TestResult {
    let remote = FakeMx::paused()?;
    let stages = "
        [stage-init]
        PROGRAM = route
        LOCAL_STAGE = out
        REMOTE_STAGE = out
        [stage-out]
        CONCURRENCY = 1
    ";
    let server = TestServer::builder().config(remote.stage("out")).config(stages).start()?;
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    remote.wait_for_connection()?;
    let id = server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    let waiting = format!("SELECT crashes FROM workqueue WHERE id = {id} AND stage = 'out'");
    wait_until("a backlog", || Ok(server.sql(&waiting)? == ["0"]))?;

    // As a crash leaves it.
    let crash = "stage = 'init', lane = 'init', crashes = 1";
    server.sql(&format!("UPDATE workqueue SET {crash} WHERE id = {id}"))?;
    wait_until("a backlog", || Ok(!server.sql(&waiting)?.is_empty()))?;
    assert_eq!(server.sql(&waiting)?, ["1"]);
    Ok(())
}

fn an_isolated_row_whose_stage_is_gone_waits(engine: Engine) -> TestResult {
    let server = TestServer::builder()
        .engine(engine)
        .config("[stage-init]\nPROGRAM = hold\nNEXT_STAGE = end\n[stage-end]\nPROGRAM = discard")
        .start()?;
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.wait_for_row(|row| row.status == "paused")?;

    server.sql("UPDATE workqueue SET stage = 'gone', status = 'pending', lane = '/isolated'")?;
    server.wait_for_log("a stage that no longer exists").map(drop)
}

fn a_frozen_nodes_rows_are_taken_when_its_lease_ends(engine: Engine) -> TestResult {
    let (stuck, healthy) = (FakeMx::paused()?, FakeMx::start()?);
    let lease = "[pepsi-dispatch]\nLEASE = 1s";
    let frozen =
        TestServer::builder().engine(engine).config(stuck.stage("init")).config(lease).start()?;
    let shared = match frozen.database_url() {
        Some(url) => format!("[pepsi]\nDATABASE = {url}"),
        None => format!("[pepsi]\nDATA_DIR = {}", frozen.path("data").display()),
    };
    let mut other =
        TestServer::builder().config(healthy.stage("init")).config(lease).config(shared).build()?;
    frozen.send("ada@example.org", &["bo@far.test"], HELLO)?;
    stuck.wait_for_connection()?;
    // SQLite's lock cannot be taken from a frozen process, so freeze it where it holds none.
    let no_wait = if engine == Engine::Sqlite { "PRAGMA busy_timeout = 0;" } else { "" };
    let is_unlocked = || frozen.sql(&format!("{no_wait}UPDATE counter SET last = last")).is_ok();
    wait_until("a freeze between commits", || {
        frozen.signal(Signal::SIGCONT)?;
        wait_until("a commit to end", || Ok(is_unlocked()))?;
        frozen.signal(Signal::SIGSTOP)?;
        Ok(is_unlocked())
    })?;

    other.start()?;
    assert_eq!(healthy.next_message()?.rcpt_to, ["bo@far.test"]);
    other.wait_for_empty_queue()?;
    other.stop()?;

    frozen.signal(Signal::SIGCONT)?;
    frozen.wait_for_log("the lease was lost")?;
    stuck.resume();
    frozen.send("ada@example.org", &["cy@far.test"], HELLO)?;
    wait_until("new mail", || Ok(stuck.messages().iter().any(|it| it.rcpt_to == ["cy@far.test"])))?;
    frozen.wait_for_empty_queue()
}

#[test]
fn a_delivery_during_an_outage_is_committed_later_and_not_repeated() -> TestResult {
    let remote = FakeMx::paused()?;
    let server =
        TestServer::builder().engine(Engine::Postgres).config(remote.stage("init")).start()?;
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    remote.wait_for_connection()?;
    server.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER DELETE ON workqueue
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
    )?;

    remote.resume();
    server.wait_for_log("did not confirm the commit")?;
    server.sql("DROP TRIGGER at_commit ON workqueue")?;
    server.wait_for_empty_queue()?;
    assert_eq!(remote.messages().len(), 1);
    Ok(())
}

#[test]
fn a_row_that_is_ours_but_not_running_is_reconciled() -> TestResult {
    let remote = FakeMx::start()?;
    remote.once("RCPT", "550 5.1.1 who?");
    let config = "[pepsi-dispatch]\nLEASE = 1s";
    let server = TestServer::builder().config(remote.stage("init")).config(config).start()?;
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.wait_for_row(|row| row.status == "failed")?;

    // As a claim leaves it whose answer was lost.
    server.sql("UPDATE workqueue SET status = 'running', owner = (SELECT id FROM node)")?;
    assert_eq!(remote.next_message()?.rcpt_to, ["bo@far.test"]);
    Ok(())
}

/// A small file system, which only root can mount.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(&self, options: &str) -> TestResult {
        output_of(program("mount")?.args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&self.0))
            .map(drop)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

#[test]
fn a_full_disk_defers_new_mail_and_loses_none() -> TestResult {
    let config = "[pepsi-ingress]\nDISK_RESERVE = 0\n[stage-init]\nPROGRAM = hold";
    let mut server = TestServer::builder().config(config).build()?;
    let disk = SmallDisk(server.path("data"));
    std::fs::create_dir(&disk.0)?;
    if let Err(error) = disk.mount("size=4m") {
        return skip(&format!("no file system can be mounted: {error}"));
    }
    server.start()?;

    let mut client = server.connect()?.hello()?;
    let mut accepted = 0;
    let refusal = loop {
        match client.send("ada@example.org", &["bo@far.test"], HELLO) {
            Ok(_) => accepted += 1,
            Err(error) => break format!("{error:#}"),
        }
    };
    assert!(
        accepted > 0 && (refusal.contains("451 4.3.0") || refusal.contains("452 4.3.1")),
        "{refusal}"
    );

    disk.mount("remount,size=16m")?;
    server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    let all_held =
        |rows: &[Row]| rows.len() == accepted + 1 && rows.iter().all(|row| row.status == "paused");
    server.wait_for_queue(all_held).map(drop)
}
