//! Which host gets the mail (RFC 5321 §5.1, RFC 7505), and that domains do not wait for each other.

use super::*;
use crate::support::{Action, Engine, ReservedPort, on_both_engines};

const TWO_HOSTS: &str = "
    far.test MX 20 second.far.test
    far.test MX 10 first.far.test
    first.far.test A 127.0.0.1
    second.far.test A 127.0.0.2";

#[test]
fn each_dns_outcome_has_its_own_fate() -> TestResult {
    let records = "
        implicit.test A 127.0.0.1
        alias.test CNAME implicit.test
        xn--bcher-kva.test MX 10 implicit.test
        null.test MX 0 .
        null.test A 127.0.0.1
        bare.test TXT nothing
        dangling.test MX 10 gone.test
        circle.test CNAME circle.test";
    let unsigned = Dns::builder().records(records).failing("broken.example");
    let signed = unsigned.clone().signed();
    let opted_out =
        unsigned.clone().registry("test").insecure("implicit.test").insecure("null.test");
    for data in [opted_out, signed.clone().insecure("test"), signed, unsigned] {
        let (dns, remote) = (data.start()?, FakeMx::start()?);
        let server = sender(&dns, &remote).start()?;
        for (to, start, detail) in [
            ("bo@null.test", "bounced 5.1.10", "556"),
            ("bo@gone.test", "bounced 5.1.2", "does not exist"),
            ("bo@bare.test", "bounced 5.4.4", "neither an MX record nor an address"),
            ("bo@broken.example", "deferred", "MX records of broken.example"),
            ("bo@dangling.test", "deferred", "gone.test has no address"),
            ("bo@circle.test", "deferred", "MX records of circle.test"),
        ] {
            assert_fate(fate(&server, to)?, start, detail);
        }
        assert_eq!(remote.connections(), 0);

        for to in ["bo@implicit.test", "bo@alias.test", "bo@bücher.test", "bo@[127.0.0.1]"] {
            let id = server.send("<ada@example.org> SMTPUTF8", &[to], HELLO)?;
            assert_eq!(fate_of(&server, &id)?, "delivered");
            assert_eq!(remote.next_message()?.rcpt_to, [to]);
        }
    }
    Ok(())
}

#[test]
fn the_next_host_gets_only_what_the_best_one_deferred() -> TestResult {
    let (dns, first) = (Dns::start(TWO_HOSTS)?, FakeMx::start()?);
    let second = beside(&first, "127.0.0.2")?.start()?;
    first.on("RCPT TO:<busy@", "450 4.2.1 later").on("RCPT TO:<gone@", "550 5.1.1 who?");
    let server = sender(&dns, &first).start()?;

    let id = server.send(ADA, &[BO, "busy@far.test", "gone@far.test"], HELLO)?;

    assert_fate(fate_of(&server, &id)?, "bounced 5.1.1", "who?");
    assert_eq!(first.next_message()?.rcpt_to, [BO]);
    assert_eq!(second.next_message()?.rcpt_to, ["busy@far.test"]);

    drop(second);
    assert_fate(fate(&server, "busy@far.test")?, "deferred: first.far.test[127.0.0.1]", "later");
    Ok(())
}

#[test]
fn a_host_that_timed_out_is_tried_last() -> TestResult {
    let (dns, first) = (Dns::start(TWO_HOSTS)?, FakeMx::paused()?);
    let second = beside(&first, "127.0.0.2")?.start()?;
    let server = sender(&dns, &first).config("COMMAND_TIMEOUT = 2s").start()?;
    assert_eq!([fate(&server, BO)?, fate(&server, BO)?], ["delivered"; 2]);
    assert_eq!((first.connections(), second.messages().len()), (1, 2));
    Ok(())
}

#[test]
fn an_attempt_tries_a_bounded_number_of_addresses() -> TestResult {
    let hosts = (1..=9).map(|n| format!("far.test MX {n} mx{n}.test\nmx{n}.test A 127.0.0.1\n"));
    let (dns, remote) = (Dns::start(hosts.collect::<String>())?, FakeMx::start()?);
    remote.on("CONNECT", "421 busy");
    let server = sender(&dns, &remote).config("MAX_ADDRESSES = 3").start()?;
    assert_fate(fate(&server, BO)?, "deferred: mx3.test", "busy");
    assert_eq!(remote.connections(), 3);
    Ok(())
}

#[test]
fn ipv6_is_used_unless_it_is_switched_off() -> TestResult {
    let dns = Dns::start("far.test AAAA ::1")?;
    let remote = FakeMx::builder().address((std::net::Ipv6Addr::LOCALHOST, 0)).start()?;
    let server = sender(&dns, &remote).start()?;
    assert_eq!([fate(&server, BO)?, fate(&server, "bo@[IPv6:::1]")?], ["delivered"; 2]);

    let server = sender(&dns, &remote).config("IP_VERSIONS = ipv4").start()?;
    assert_fate(fate(&server, BO)?, "deferred", "IP_VERSIONS");
    Ok(())
}

#[test]
fn private_hosts_can_be_ruled_out() -> TestResult {
    let (dns, remote) = (Dns::start(FAR)?, FakeMx::start()?);
    let server = sender(&dns, &remote).config("ALLOW_PRIVATE_HOSTS = no").start()?;
    for to in [BO, "bo@[127.0.0.1]"] {
        assert_fate(fate(&server, to)?, "deferred", "no address that ALLOW_PRIVATE_HOSTS allows");
    }
    assert_eq!(remote.connections(), 0);
    Ok(())
}

#[test]
fn mail_never_loops_back() -> TestResult {
    let dns = Dns::start(
        "named.test MX 10 mx.example.org
         named.test MX 20 worse.test
         far.test MX 10 disguise.test
         far.test MX 20 worse.test
         backed-up.test MX 10 down.test
         backed-up.test MX 20 disguise.test
         backed-up.test MX 30 worse.test
         disguise.test A 127.0.0.1
         worse.test A 127.0.0.2
         down.test A 127.0.0.3",
    )?;
    let port = ReservedPort::new()?;
    let worse = FakeMx::builder().address(([127, 0, 0, 2], port.port())).start()?;
    let listener = format!("[pepsi-ingress-listener-mx]\nLISTEN = {}", port.address());
    let server = sender(&dns, &worse).config(listener).start()?;

    assert_fate(fate(&server, "bo@named.test")?, "bounced 5.4.6", "loops back");
    assert_fate(fate(&server, BO)?, "bounced 5.4.6", "loops back");
    assert_fate(fate(&server, "bo@backed-up.test")?, "deferred", "");
    assert_eq!(worse.connections(), 0);
    Ok(())
}

#[test]
fn the_source_address_and_name_are_what_the_peer_sees() -> TestResult {
    let peer = "[pepsi]\nHOSTNAME = mx.far.test\nDOMAINS = far.test\n[stage-init]\nPROGRAM = hold";
    let peer = TestServer::builder().config(peer).start()?;
    let (dns, port) = (Dns::start(FAR)?, peer.address("mx")?.port());
    let options = format!("PORT = {port}\nSOURCE_ADDRESS = ::1 127.0.0.9\nEHLO_NAME = out.test");
    let server = sender(&dns, &FakeMx::start()?).config(options).start()?;

    assert_eq!(fate(&server, BO)?, "delivered");
    let origin = &peer.wait_for_row(|_| true)?.state["origin"];
    assert_eq!([&origin["remote_ip"], &origin["helo"]], ["127.0.0.9", "out.test"]);
    Ok(())
}

on_both_engines!(a_domain_that_hangs_holds_up_no_other);
fn a_domain_that_hangs_holds_up_no_other(engine: Engine) -> TestResult {
    let dns = Dns::start("slow.test A 127.0.0.1\nfar.test A 127.0.0.2")?;
    let slow = FakeMx::start()?;
    slow.on(".", Action::Stall);
    let healthy = beside(&slow, "127.0.0.2")?.start()?;
    let server =
        sender(&dns, &slow).engine(engine).config("CONCURRENCY = 2\nIDLE_TIMEOUT = 1m").start()?;

    for _ in 0..6 {
        server.send(ADA, &["a@slow.test", BO, "b@SLOW.test"], HELLO)?;
    }
    healthy.wait_for_messages(6)?;
    slow.wait_for_stalls(2)?;
    server
        .wait_for_queue(|rows| rows.len() == 6 && rows.iter().all(|row| row.rcpt_to.len() == 2))?;

    slow.resume();
    server.wait_for_empty_queue()?;
    assert_eq!((slow.messages().len(), slow.connections()), (6, 2));
    Ok(())
}

#[test]
fn mistaken_options_are_named() -> TestResult {
    for (option, complaint) in [
        ("[stage-init]\nSOURCE_ADDRESS = 127.0.0.1 127.0.0.2", "at most one IPv4"),
        ("[stage-init]\nIP_VERSIONS = ipv4 ipv4", "each once"),
        ("[stage-init]\nTLS_POLICY_FILE = junk", "expected a domain"),
        ("[pepsi-dns]\nTRUST_ANCHOR_FILE = junk", "DNSKEY records"),
    ] {
        let builder = TestServer::builder().config("[stage-init]\nPROGRAM = relay-to-internet");
        let server = builder.config(option).file("junk", "junk\n").build()?;
        let output = server.run_failing(&["config", "check"])?;
        assert!(output.contains(complaint), "{output}");
    }
    Ok(())
}
