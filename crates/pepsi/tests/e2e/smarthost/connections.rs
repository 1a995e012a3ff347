//! Reaching a smarthost: reuse, failover, old servers, and servers that fail.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::*;
use crate::support::{Action, ReservedPort, program, wait_until};

#[test]
fn a_connection_is_reused_and_a_stale_one_costs_no_attempt() -> TestResult {
    let remote = FakeMx::start()?;
    let server = relay(&remote, "IDLE_TIMEOUT = 1h").start()?;
    let send = || {
        server.send(ADA, &[BO], HELLO)?;
        server.wait_for_empty_queue()
    };

    send()?;
    send()?;
    remote.hang_up();
    send()?;
    for refusal in ["421 4.4.2 idle for too long", "554 too many messages on this connection"] {
        remote.once("MAIL", refusal);
        send()?;
    }

    let connections: Vec<_> = remote.messages().iter().map(|mail| mail.connection).collect();
    assert_eq!(connections, [1, 1, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_lost_verdict_is_not_taken_for_a_stale_connection() -> TestResult {
    let remote = FakeMx::start()?;
    let server = relay(&remote, "IDLE_TIMEOUT = 1h").start()?;
    server.send(ADA, &[BO], HELLO)?;
    server.wait_for_empty_queue()?;

    remote.once(".", Action::LoseReply);
    server.send(ADA, &[BO], HELLO)?;

    assert_deferred(&server, "end-of-data")?;
    assert_eq!((remote.messages().len(), remote.connections()), (2, 1));
    Ok(())
}

#[test]
fn an_idle_connection_is_closed() -> TestResult {
    for idle_timeout in ["0", "20ms"] {
        let remote = FakeMx::start()?;
        let server = relay(&remote, &format!("IDLE_TIMEOUT = {idle_timeout}")).start()?;
        for count in 1..=2 {
            server.send(ADA, &[BO], HELLO)?;
            wait_until("QUIT", || Ok(remote.commands("QUIT").len() == count))?;
        }
    }
    Ok(())
}

#[test]
fn no_more_connections_are_opened_than_allowed() -> TestResult {
    let remote = FakeMx::paused()?;
    let server = relay(&remote, "CONCURRENCY = 2\nIDLE_TIMEOUT = 1h").start()?;
    for _ in 0..6 {
        server.send(ADA, &[BO], HELLO)?;
    }
    remote.wait_for_stalls(2)?;
    remote.resume();

    server.wait_for_empty_queue()?;
    assert_eq!((remote.messages().len(), remote.connections()), (6, 2));
    Ok(())
}

#[test]
fn the_next_host_gets_what_the_ones_before_put_off() -> TestResult {
    let (closed, unwilling, busy) = (ReservedPort::new()?, FakeMx::start()?, FakeMx::start()?);
    unwilling.on("CONNECT", "554 not you");
    busy.on("RCPT TO:<cy@", "451 later").on("RCPT TO:<gone@", "550 who?");
    let last = FakeMx::start()?;
    let hosts =
        [closed.address(), unwilling.address(), busy.address()].map(|host| host.to_string());
    let server = relay(&last, &format!("HOST = {}, localhost", hosts.join(", "))).start()?;

    server.send(ADA, &[BO, "cy@far.test", "gone@far.test"], HELLO)?;
    assert_eq!(busy.next_message()?.rcpt_to, [BO]);
    assert_eq!(last.next_message()?.rcpt_to, ["cy@far.test"]);
    assert_eq!(reports(&server, 1)?[0]["failed_recipient"], "gone@far.test");

    // For a while, a host that failed is the last to be tried.
    server.send(ADA, &[BO], HELLO)?;
    busy.next_message()?;
    assert_eq!(unwilling.connections(), 1);
    Ok(())
}

#[test]
fn a_host_may_have_an_ipv6_address() -> TestResult {
    let remote = FakeMx::builder().address((Ipv6Addr::LOCALHOST, 0)).start()?;
    let server = relay(&remote, "EHLO_NAME = out.example.org").start()?;
    server.send(ADA, &[BO], HELLO)?;
    assert_eq!(remote.next_message()?.helo, "out.example.org");
    Ok(())
}

#[test]
fn postfix_without_esmtp_takes_mail_on_a_unix_socket() -> TestResult {
    let server = relay(&FakeMx::start()?, "HOST = unix:sink\nRETRY = 20ms").start()?;
    let mut sink = program("smtp-sink")?;
    if nix::unistd::geteuid().is_root() {
        sink.args(["-u", "root"]);
    }
    sink.current_dir(server.path("")).args(["-e", "-D", "received", "unix:sink", "5"]);
    let mut sink = sink.spawn()?;

    let sent = server.send(ADA, &[BO], HELLO).and_then(|_| server.wait_for_empty_queue());
    sink.kill()?;
    sink.wait()?;

    sent?;
    let received = std::fs::read_to_string(server.path("received"))?;
    assert!(received.contains("X-Client-Proto: SMTP\n") && received.contains(HELLO), "{received}");
    Ok(())
}

#[test]
fn a_server_that_fails_at_any_step_only_delays_mail() -> TestResult {
    let remote = FakeMx::start()?;
    let server = relay(&remote, "IDLE_TIMEOUT = 0").start()?;
    let steps = ["CONNECT", "EHLO", "MAIL", "RCPT", "DATA", "BODY", "."];
    let faults = [Action::HangUp, "421 closing".into(), "<html>".into()];

    let mut attempts = 0;
    for (step, fault) in steps.iter().flat_map(|step| faults.iter().map(move |fault| (step, fault)))
    {
        // After these words the fake would go on to accept a message whose verdict they were.
        if *step == "BODY" && *fault == "<html>".into() {
            continue;
        }
        remote.once(step, fault.clone());
        match attempts {
            0 => _ = server.send(ADA, &[BO], HELLO)?,
            _ => server.advance_clock(Duration::from_secs(3600))?,
        }
        attempts += 1;
        assert_eq!(deferred(&server, attempts)?.rcpt_to, [BO], "{step}: {fault:?}");
    }

    assert!(remote.messages().is_empty());
    server.advance_clock(Duration::from_secs(3600))?;
    remote.next_message().map(drop)
}

#[test]
fn every_wait_ends() -> TestResult {
    for (step, option, reason) in [
        ("CONNECT", "COMMAND_TIMEOUT = 50ms", "greeting: timed out after 50ms"),
        (".", "END_OF_DATA_TIMEOUT = 50ms", "end-of-data: timed out after 50ms"),
        ("RCPT", "MAX_RUNTIME = 2s", "the time for this attempt ran out"),
    ] {
        let remote = FakeMx::start()?;
        remote.on(step, Action::Stall);
        let server = relay(&remote, option).start()?;
        server.send(ADA, &[BO], HELLO)?;
        assert_deferred(&server, reason)?;
    }
    Ok(())
}
