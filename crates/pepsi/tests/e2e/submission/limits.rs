//! Wrong passwords, and how much a login may send.

use std::time::Duration;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_guesser_has_to_wait_and_the_owner_does_not() -> TestResult {
    let server = start_with_ada(builder().config("[pepsi-ingress]\nMAX_LOGIN_FAILURES = 1"))?;
    let mut stranger = secured(server.connect_from(STRANGER)?)?;
    auth(&mut stranger, "", "ada", "guess")?.matching("535 5.7.8 *")?;
    auth(&mut stranger, "", "ada", PASSWORD)?.matching("454 4.7.0 Too many*")?;
    as_ada(&server)?;
    server.advance_clock(HOUR)?;
    auth(&mut stranger, "", "ada", PASSWORD)?.matching("235 *")?;
    Ok(())
}

on_both_engines!(the_sending_limit_spans_sessions_and_restarts);

fn the_sending_limit_spans_sessions_and_restarts(engine: Engine) -> TestResult {
    let limited = builder().engine(engine).config("[pepsi-ingress]\nSENDING_LIMIT = 3");
    let mut server = start_with_ada(limited)?;
    let (mut first, mut second) = (as_ada(&server)?, as_ada(&server)?);
    second.envelope(ADA, &[FAR, ADA])?;
    first.send(ADA, &[FAR, ADA], NOTE)?;
    second.data(NOTE)?.matching("451 4.7.1 *")?;
    second.envelope(ADA, &[FAR])?;
    second.command(format!("RCPT TO:<{ADA}>"))?.matching("451 4.7.1 *")?;
    second.data(NOTE)?.matching("250 *")?;

    server.kill_and_restart()?;
    let mut client = as_ada(&server)?;
    client.command(format!("MAIL FROM:<{ADA}>"))?.matching("451 4.7.1 *")?;
    server.advance_clock(HOUR)?;
    client.send(ADA, &[FAR, ADA], NOTE)?;
    client.send(ADA, &[FAR], NOTE)?;
    Ok(())
}
