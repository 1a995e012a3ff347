//! `pepsi config`.

use crate::support::{TestResult, TestServer};

const PREAMBLE: &str = "[pepsi]\nHOSTNAME = mx.example.org\n\
                        [pepsi-ingress-listener-mx]\nLISTEN = 127.0.0.1:2525\nMODE = plain\n";

/// The faults in a file of [`PREAMBLE`] and `rest`, which begins on line 6.
fn faults(rest: &str) -> TestResult<Vec<String>> {
    let server = TestServer::builder().build()?;
    server.write_file("pepsi.conf", format!("{PREAMBLE}{rest}"))?;
    let folder = server.path("").display().to_string();
    Ok(server
        .run_failing(&["config", "check"])?
        .lines()
        .map(|line| line.replace(&folder, ""))
        .collect())
}

#[test]
fn unknown_names_are_reported_together_with_suggestions() -> TestResult {
    let text = "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = nxet\nRAESON = x\n\
                [stage-next]\nPROGRAM = pepsi-stage-hodl\n[pepsi-ingres]\n";
    assert_eq!(
        faults(text)?,
        [
            "pepsi.conf:8: NEXT_STAGE: there is no [stage-nxet]; did you mean next?",
            "pepsi.conf:9: unknown option RAESON in [stage-init]; did you mean REASON?",
            "pepsi.conf:11: PROGRAM: there is no stock stage hodl; did you mean hold?",
            "pepsi.conf:12: unknown section [pepsi-ingres]; did you mean [pepsi-ingress]?",
        ]
    );
    Ok(())
}

#[test]
fn the_graph_needs_a_start_and_exits() -> TestResult {
    assert_eq!(
        faults("")?,
        ["pepsi.conf: there is no [stage-init], where every accepted message starts"]
    );
    assert_eq!(
        faults("[stage-init]\nPROGRAM = bounce\n")?,
        ["pepsi.conf:6: NEXT_STAGE in [stage-init]: bounce needs a stage to pass mail on to"]
    );
    Ok(())
}

#[test]
fn a_cycle_is_refused() -> TestResult {
    let text = "[stage-init]\nPROGRAM = if\nCONDITION = spam\nTHEN_STAGE = a\nELSE_STAGE = a\n\
                [stage-a]\nPROGRAM = route\nLOCAL_STAGE = b\nREMOTE_STAGE = init\n\
                [stage-b]\nPROGRAM = hold\n";
    assert_eq!(faults(text)?, ["pepsi.conf:14: REMOTE_STAGE: endless cycle: init -> a -> init"]);
    Ok(())
}

#[test]
fn an_unreachable_stage_fails_the_check_but_not_the_server() -> TestResult {
    let stages = "[stage-init]\nPROGRAM = hold\n[stage-spare]\nPROGRAM = hold\n";
    assert!(faults(stages)?[0].starts_with("pepsi.conf:8: [stage-spare] is unreachable"));

    let mut server = TestServer::builder().config(stages).start()?;
    server.wait_for_log("[stage-spare] is unreachable")?;
    server.configure("[stage-spare]\nSTANDBY = yes")?;
    assert!(server.run(&["config", "check"])?.ends_with("ok, 2 stages\n"));
    Ok(())
}

#[test]
fn a_file_saved_on_windows_is_read() -> TestResult {
    let server = TestServer::builder().build()?;
    let text =
        format!("\u{FEFF}{PREAMBLE}  [Stage-INIT] \n\tprogram\t= HOLD ").replace('\n', "\r\n");
    server.write_file("pepsi.conf", text)?;
    assert!(server.run(&["config", "check"])?.ends_with("ok, 1 stage\n"));
    Ok(())
}
