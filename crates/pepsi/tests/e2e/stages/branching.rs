//! `if` and `route`, seen by where their messages come to rest.

use serde_json::{Value, json};

use super::HELLO;
use crate::support::*;

const ROUTE: &str = "PROGRAM = route\nLOCAL_STAGE = a\nREMOTE_STAGE = b\nTRANSPORT_MAP = map";

/// A server with these options for `init`, and stages `a`, `b` and `c` that hold.
fn branching(options: &str) -> TestServerBuilder {
    let holds = ["a", "b", "c"].map(|name| format!("[stage-{name}]\nPROGRAM = hold\n"));
    TestServer::builder().config(holds.concat()).config(format!("[stage-init]\n{options}"))
}

fn on(condition: &str) -> TestServerBuilder {
    branching(&format!("PROGRAM = if\nTHEN_STAGE = a\nELSE_STAGE = b\nCONDITION = {condition}"))
}

/// The recipients of each row, with their DSN parameters, by its stage.
fn resting_places(server: &TestServer, count: usize) -> TestResult<Value> {
    let rows = server.wait_for_queue(|rows| {
        rows.len() == count && rows.iter().all(|it| it.status == "paused")
    })?;
    let place = |row: Row| (row.stage, json!([row.rcpt_to, row.state["dsn"]["rcpt"]]));
    Ok(Value::Object(rows.into_iter().map(place).collect()))
}

#[test]
fn a_condition_sees_state_envelope_and_header() -> TestResult {
    let condition = "!local_origin && !generated && mail_from.domain == 'far.test' \
                     && header.Subject contains 'HELL'";
    let server = on(condition).start()?;
    server.connect_from(STRANGER)?.hello()?.send("bo@far.test", &["x@example.org"], HELLO)?;
    server.send("bo@far.test", &["y@example.org"], HELLO)?;
    let expected = json!({"a": [["x@example.org"], null], "b": [["y@example.org"], null]});
    assert_eq!(resting_places(&server, 2)?, expected);
    Ok(())
}

#[test]
fn a_condition_on_the_recipient_splits() -> TestResult {
    let server = on(r#"recipient.user == "y""#).start()?;
    server.send("", &["x@far.test", "<Y+1@far.test> NOTIFY=NEVER"], HELLO)?;
    let never = json!([{"notify": ["never"]}]);
    let expected = json!({"a": [["Y+1@far.test"], never], "b": [["x@far.test"], null]});
    assert_eq!(resting_places(&server, 2)?, expected);
    Ok(())
}

#[test]
fn a_slip_in_a_condition_fails_the_check() -> TestResult {
    let complaint = on("spam || local_orgin").build()?.run_failing(&["config", "check"])?;
    let expected = "CONDITION: column 9: local_orgin is unknown; did you mean local_origin?";
    assert!(complaint.contains(expected), "{complaint}");
    Ok(())
}

on_both_engines!(recipients_are_routed_by_map_and_domain);
fn recipients_are_routed_by_map_and_domain(engine: Engine) -> TestResult {
    let map = "\u{FEFF}# saved on Windows\r\n.far.test\tc\r\nDesk@example.org C\r\n";
    let server = branching(ROUTE).engine(engine).file("map", map).start()?;
    server.run(&["config", "check"])?;

    let to = ["x@far.test", "x@sub.far.test", "x@example.org", "<desk+1@example.org> NOTIFY=NEVER"];
    server.send("ada@example.org", &to, HELLO)?;
    let expected = json!({
        "a": [["x@example.org"], null],
        "b": [["x@far.test"], null],
        "c": [["x@sub.far.test", "desk+1@example.org"], [{}, {"notify": ["never"]}]],
    });
    assert_eq!(resting_places(&server, 3)?, expected);
    Ok(())
}

#[test]
fn a_map_makes_its_addresses_known_but_opens_no_relay() -> TestResult {
    let server = branching(ROUTE)
        .config("[pepsi-ingress]\nRECIPIENTS = known")
        .file("map", "desk@example.org c\nexample.org c\nbo@far.test c")
        .start()?;
    server.connect_from(STRANGER)?.hello()?.dialog(
        "C: MAIL FROM:<>
        S: 250 *
        C: RCPT TO:<desk@example.org>
        S: 250 *
        C: RCPT TO:<other@example.org>
        S: 550 5.1.1 *
        C: RCPT TO:<bo@far.test>
        S: 5* 5.7.1 *",
    )
}

#[test]
fn a_faulty_map_fails_the_check() -> TestResult {
    let server = branching(ROUTE).build()?;
    for (map, expected) in [
        ("x.test c\ny.test nowhere", "TRANSPORT_MAP: there is no [stage-nowhere]"),
        ("x.test c\ny.test init", "endless cycle: init -> init"),
        ("x.test c\ny.test", "map:2: expected an address or a domain"),
    ] {
        server.write_file("map", map)?;
        let complaint = server.run_failing(&["config", "check"])?;
        assert!(complaint.contains(expected), "{complaint}");
    }
    Ok(())
}
