//! Metrics, health and the log.

use std::fs::File;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

on_both_engines!(the_metrics_tell_what_became_of_mail);

const ADA: &str = "ada@example.org";
const HOLD: &str = "[stage-init]\nPROGRAM = hold";
const OPEN: &str = "[pepsi-console]\nMETRICS_FROM = 127.0.0.1/32";

fn get(server: &TestServer, path: &str, fields: &[&str]) -> TestResult<(u16, String)> {
    let answer =
        Fetch::connect(server.console_address()?)?.send(&format!("GET {path}"), fields, "")?;
    Ok((answer.status, answer.text()))
}

fn wait_until_unready(server: &TestServer, reason: &str) -> TestResult {
    wait_until(reason, || {
        let (status, text) = get(server, "/readyz", &[])?;
        Ok(status == 503 && text.contains(reason))
    })
}

fn the_metrics_tell_what_became_of_mail(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<later@", "451 4.0.0 later").on("RCPT TO:<never@", "550 5.1.1 never");
    let rest = "BOUNCE_STAGE = kept\n[stage-kept]\nPROGRAM = hold
        [pepsi-ingress-listener-mx]\nMODE = starttls\nCERT_FILE = cert.pem\nKEY_FILE = key.pem";
    let builder = TestServer::builder().engine(engine).config(CONSOLE).config(OPEN);
    let mut server = builder.config(remote.stage("init") + rest).start()?;
    let mut client = server.connect()?.hello()?;
    for recipients in
        [&["bo@far.test", "cy@far.test"][..], &["later@far.test"], &["never@far.test"]]
    {
        client.send(ADA, recipients, "Subject: hello\n\n")?;
    }
    assert!(server.connect_from(STRANGER)?.hello()?.envelope(ADA, &["bo@far.test"]).is_err());

    let expect = |server: &TestServer, samples: &[&str]| {
        let mut text = String::new();
        let found = wait_until("the samples", || {
            text = get(server, "/metrics", &[])?.1;
            Ok(samples.iter().all(|sample| text.contains(&format!("\npepsi_{sample}\n"))))
        });
        anyhow::ensure!(found.is_ok(), "not all of {samples:?} are in:\n{text}");
        Ok(text)
    };
    let text = expect(
        &server,
        &[
            "accepted_total 3",
            "refused_total 1",
            "delivered_total 2",
            "deferred_total 1",
            "bounced_total 1",
            "failed_total 0",
            "delivery_delay_seconds_count 1",
            r#"stage_duration_seconds_count{stage="init"} 3"#,
            r#"queue_rows{stage="init",status="paused"} 1"#,
            r#"queue_rows{stage="kept",status="held"} 1"#,
            r#"connections{service="smtp"} 1"#,
            r#"ready{check="database"} 1"#,
        ],
    )?;
    assert!(text.contains("pepsi_certificate_expiry_timestamp_seconds{certificate=\"/"));
    assert!(!text.contains("pepsi_commit_duration_seconds_count 0"));
    server.write_file("metrics", &text)?;
    output_of(
        program("promtool")?.args(["check", "metrics"]).stdin(File::open(server.path("metrics"))?),
    )?;

    let manual = include_str!("../../../../docs/monitoring.md");
    let rules =
        manual.split("```").find(|block| block.starts_with("yaml\ngroups:")).expect("rules");
    server.write_file("rules.yml", &rules["yaml\n".len()..])?;
    output_of(program("promtool")?.args(["check", "rules"]).arg(server.path("rules.yml")))?;
    let words = manual.split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("pepsi_")) {
        assert!(text.contains(name), "the manual names {name}");
    }

    // With nowhere to bounce to, the row fails. The counters outlast the reload and the sampler.
    server.configure("[stage-init]\n!BOUNCE_STAGE")?;
    server.reload()?;
    server.wait_for_log("is reloaded")?;
    server.advance_clock(std::time::Duration::from_secs(20))?;
    server.send(ADA, &["never@far.test"], "Subject: hello\n\n")?;
    let failed = r#"queue_rows{stage="init",status="failed"} 1"#;
    expect(&server, &["accepted_total 4", "failed_total 1", failed]).map(drop)
}

#[test]
fn the_metrics_need_an_operators_token_or_a_listed_client() -> TestResult {
    let mut server = TestServer::builder().config(HOLD).config(CONSOLE).start()?;
    server.add_user("root", &["--admin"])?;
    server.add_user("ada", &[])?;
    let status =
        |server: &TestServer, fields: &[&str]| get(server, "/metrics", fields).map(|it| it.0);
    assert_eq!(status(&server, &[])?, 401);
    let (ada, root) = (server.api("ada")?.token, server.api("root")?.token);
    for (token, expected) in [("wrong", 401), (&ada, 401), (&root, 200)] {
        assert_eq!(status(&server, &[&format!("Authorization: Bearer {token}")])?, expected);
    }

    server.configure(OPEN)?;
    server.restart()?;
    assert_eq!(status(&server, &[])?, 200);
    assert_eq!(status(&server, &["X-Forwarded-For: 192.0.2.1"])?, 401);
    server.configure(&format!("{CONSOLE}\nPROXY_FROM = 127.0.0.1/32"))?;
    server.restart()?;
    assert_eq!(status(&server, &[])?, 401);
    Ok(())
}

#[test]
fn readiness_says_what_is_wrong() -> TestResult {
    let short_lease = "[pepsi-dispatch]\nLEASE = 2s";
    let mut server = TestServer::builder()
        .config(HOLD)
        .config(CONSOLE)
        .config(OPEN)
        .config(short_lease)
        .start()?;
    let is_ready = |server: &TestServer| get(server, "/readyz", &[]).map(|answer| answer.0 == 200);
    wait_until("readiness", || is_ready(&server))?;

    server.sql("ALTER TABLE counter RENAME TO away; ALTER TABLE node RENAME TO gone")?;
    wait_until_unready(&server, "database: ")?;
    wait_until_unready(&server, "lease: ")?;
    assert_eq!(get(&server, "/healthz", &[])?.0, 200);
    assert!(get(&server, "/metrics", &[])?.1.contains("pepsi_ready{check=\"database\"} 0"));
    server.sql("ALTER TABLE away RENAME TO counter; ALTER TABLE gone RENAME TO node")?;
    wait_until("readiness", || is_ready(&server))?;

    // A message under way keeps the server from stopping.
    let mut client = server.connect()?.hello()?;
    client.envelope(ADA, &[ADA])?;
    client.command("DATA")?;
    server.configure("[pepsi-ingress]\nDISK_RESERVE = 1000000GiB")?;
    server.reload()?;
    wait_until_unready(&server, "disk: ")?;
    server.signal(Signal::SIGTERM)?;
    wait_until_unready(&server, "stopping")
}

#[test]
fn the_log_can_be_json_and_its_level_is_reloaded() -> TestResult {
    let mut server =
        TestServer::builder().config(HOLD).config("[pepsi]\nLOG_FORMAT = json").start()?;
    // The new listener shows that the reload has begun, and a stop waits for its end.
    server.configure("[pepsi]\nLOG_LEVEL = error\n[pepsi-ingress-listener-new]\nMODE = plain")?;
    server.reload()?;
    server.wait_for_log("listening")?;
    server.stop()?;

    let lines: Vec<Value> =
        server.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let ready = lines.iter().find(|line| line["message"] == "pepsi is ready").expect("logged");
    assert_eq!(
        (&ready["level"], &ready["version"]),
        (&"INFO".into(), &env!("CARGO_PKG_VERSION").into())
    );
    ready["timestamp"].as_str().unwrap_or_default().parse::<jiff::Timestamp>()?;
    assert!(lines.iter().all(|line| line["message"] != "stopped"));
    Ok(())
}
