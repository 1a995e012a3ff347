//! The listeners' certificates as OpenSSL's client sees them, and our MTA-STS policy.

mod acme;
mod files;
mod mta_sts;

use std::net::SocketAddr;
use std::path::Path;

use crate::support::{TestResult, TestServer, TestServerBuilder, program, wait_for};

const MX: &str = "mx.example.org";

fn server() -> TestServerBuilder {
    TestServer::builder()
        .config("[stage-init]\nPROGRAM = hold\n[pepsi-ingress-listener-mx]\nMODE = starttls")
}

/// The certificate shown after `arguments`, unless the handshake fails.
fn shown(address: SocketAddr, arguments: &[&str]) -> TestResult<Option<String>> {
    let mut client = program("openssl")?;
    let output =
        client.args(["s_client", "-connect", &address.to_string()]).args(arguments).output()?;
    let text = String::from_utf8(output.stdout)?;
    let pem = text.split("-----").nth(2).filter(|_| output.status.success());
    Ok(pem.map(|base64| base64.trim().to_owned()))
}

/// Waits for a certificate that is valid for `name` under `root`, and is not `old`.
fn trusted(
    address: SocketAddr,
    arguments: &[&str],
    (name, root): (&str, &Path),
    old: &str,
) -> TestResult<String> {
    let root = root.to_string_lossy();
    let checks = ["-verify_return_error", "-verify_hostname", name, "-CAfile", &root];
    wait_for(&format!("a new certificate for {name}"), || {
        Ok(shown(address, &[arguments, &checks].concat())?.filter(|shown| shown != old))
    })
}

/// Like many a mail server, this client names no host.
fn trusted_on_smtp(server: &TestServer, root: &Path, old: &str) -> TestResult<String> {
    trusted(server.address("mx")?, &["-starttls", "smtp"], (MX, root), old)
}

#[test]
fn mistakes_in_the_configuration_are_named() -> TestResult {
    let acme = "[pepsi-acme]\nENABLED = yes\nDIRECTORY = https://ca.test/dir";
    for (mistake, message) in [
        ("ENABLED = no", "starttls needs a CERT_FILE, or ENABLED = yes in [pepsi-acme]"),
        ("DIRECTORY = http://ca.test/dir", "is not a URL that begins with https://"),
        ("CA_FILE = absent.pem", "CA_FILE: "),
        ("NAMES = *.example.org", "NAMES: "),
        ("[pepsi-ingress-listener-mx]\nKEY_FILE = key.pem", "KEY_FILE: needs a CERT_FILE"),
        ("[pepsi-mta-sts]\nMX = mx.example.org", "MX: needs MODE"),
        ("[pepsi-mta-sts]\nMODE = enforce\nMAX_AGE = 400d", "a year at most"),
        ("[pepsi-mta-sts]\nMODE = enforce\nMX = a.*.test", "neither a host name nor *.domain"),
    ] {
        let output =
            server().config(acme).config(mistake).build()?.run_failing(&["config", "check"])?;
        assert!(output.contains(message), "{output}");
    }
    Ok(())
}
