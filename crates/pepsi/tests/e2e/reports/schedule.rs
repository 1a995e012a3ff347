//! When reports are sent, with several nodes, failures and crashes.

use super::{HOLD, HOUR, count, end_the_day, session, wait_for_finished_jobs};
use crate::support::{
    Answer, Dns, Engine, Process, TestResult, TestServer, Web, on_both_engines, wait_until,
};

on_both_engines!(
    two_nodes_send_each_report_once,
    a_node_that_dies_midway_loses_and_repeats_nothing,
    retries_are_bounded_and_counts_expire,
);

struct Rig {
    server: TestServer,
    web: Web,
    _dns: Dns,
}

/// A server that is not yet running, with a session today for each of the domains `0.test`,
/// `1.test` and so on. They want reports by mail and by HTTPS.
fn rig(engine: Engine, domains: usize, config: &str) -> TestResult<Rig> {
    let policy = |n| {
        format!("_smtp._tls.{n}.test TXT \"v=TLSRPTv1;rua=mailto:a@{n}.test,https://web.test\"\n")
    };
    let dns = Dns::start((0..domains).map(policy).collect::<String>() + "web.test A 127.0.0.1")?;
    let web = Web::https(&["web.test"])?;
    web.on("/", Answer::status(200));
    let builder = TestServer::builder().engine(engine).config(HOLD);
    let server = builder.config(dns.config() + &web.config() + config).build()?;
    let sessions = (0..domains).map(|n| session(&format!("{n}.test"), None));
    count(&server, &sessions.collect::<TestResult<Vec<_>>>()?)?;
    Ok(Rig { server, web, _dns: dns })
}

fn start_node(server: &TestServer) -> TestResult<Process> {
    Ok(Process::start(&mut server.command(&["tlsrpt"]), "pepsi is ready")?.0)
}

fn two_nodes_send_each_report_once(engine: Engine) -> TestResult {
    let Rig { mut server, web, _dns } = rig(engine, 30, "")?;
    server.start()?;
    let _second = start_node(&server)?;
    assert_eq!(server.sql("SELECT COUNT(*) FROM report_job")?, ["0"]);

    end_the_day(&server)?;

    wait_for_finished_jobs(&server, 30)?;
    assert_eq!(server.sql("SELECT MAX(attempts) FROM report_job")?, ["1"]);
    let rows = server.queue()?;
    assert_eq!((rows.len(), web.requests().len()), (30, 30));
    assert!(rows.iter().all(|row| row.state["tlsrpt"] == true), "{rows:?}");
    Ok(())
}

fn a_node_that_dies_midway_loses_and_repeats_nothing(engine: Engine) -> TestResult {
    let Rig { mut server, web, _dns } = rig(engine, 1, "")?;
    web.on_each("/", [Answer::hang(), Answer::status(200)]);
    end_the_day(&server)?;
    let first = start_node(&server)?;
    web.wait_for_requests(1)?;

    drop(first);
    server.advance_clock(HOUR)?;
    server.start()?;

    wait_for_finished_jobs(&server, 1)?;
    let [unanswered, answered] = &web.requests()[..] else { panic!("{:?}", web.requests()) };
    assert_eq!(unanswered.body, answered.body);
    assert_eq!(server.queue()?.len(), 1);
    Ok(())
}

fn retries_are_bounded_and_counts_expire(engine: Engine) -> TestResult {
    let Rig { mut server, web, _dns } = rig(engine, 1, "[pepsi-tlsrpt]\nRETRY = 30m")?;
    web.on("/", Answer::status(503));
    end_the_day(&server)?;
    server.start()?;
    assert!(server.wait_for_log("a report is put off")?.contains("status 503"));

    server.advance_clock(HOUR)?;

    server.wait_for_log("a report is given up")?;
    wait_for_finished_jobs(&server, 1)?;
    assert_eq!((web.requests().len(), server.queue()?.len()), (2, 1));
    server.advance_clock(15 * 24 * HOUR)?;
    let left = "SELECT day FROM tls_session UNION SELECT day FROM report_job";
    wait_until("the day to be forgotten", || Ok(server.sql(left)?.is_empty()))
}

#[test]
fn a_failed_look_up_is_tried_again() -> TestResult {
    let Rig { mut server, _dns: mut dns, .. } = rig(Engine::Sqlite, 1, "")?;
    dns.replace(Dns::builder().failing("0.test"))?;
    end_the_day(&server)?;
    server.start()?;
    server.wait_for_log("a report is put off")?;

    dns.replace(
        Dns::builder().records("_smtp._tls.0.test TXT \"v=TLSRPTv1;rua=mailto:b@0.test\""),
    )?;
    server.advance_clock(HOUR)?;

    server.wait_for_row(|row| row.rcpt_to == ["b@0.test"]).map(drop)
}

#[test]
fn a_domain_cannot_send_its_report_to_a_private_address() -> TestResult {
    let Rig { mut server, web, _dns } = rig(Engine::Sqlite, 1, "[pepsi]\n!ALLOW_PRIVATE_TARGETS")?;
    end_the_day(&server)?;
    server.start()?;

    assert!(server.wait_for_log("a report is put off")?.contains("not a public address"));
    assert!(web.requests().is_empty());
    Ok(())
}
