//! Pebble, Let's Encrypt's test authority, on loopback. It asks only the test's name server.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{Dns, Fetch, Process, ReservedPort, TestCa, TestResult, program, wait_until};

/// Its certificates last 90 days.
pub struct Pebble {
    /// Where it looks for the answers to HTTP-01 and TLS-ALPN-01, in place of 80 and 443.
    pub http_port: ReservedPort,
    pub tls_port: ReservedPort,
    acme_port: ReservedPort,
    dns_config: String,
    _process: Process,
    folder: TempDir,
}

impl Pebble {
    /// `dns` must have this record, under which Pepsi finds the authority.
    pub const RECORD: &str = "ca.test A 127.0.0.1";

    pub fn start(dns: &Dns) -> TestResult<Self> {
        let folder = TempDir::with_prefix("pepsi-pebble.")?;
        let port = ReservedPort::new;
        let (acme_port, management, http_port, tls_port) = (port()?, port()?, port()?, port()?);
        // `Fetch` expects the second name.
        let identity = TestCa::trusted().issue(&["ca.test", "mx.example.org"])?;
        fs::write(folder.path().join("own.pem"), identity.certificate_pem + &identity.key_pem)?;
        let config = json!({"pebble": {
            "listenAddress": acme_port.address(), "managementListenAddress": management.address(),
            "certificate": "own.pem", "privateKey": "own.pem",
            "httpPort": http_port.port(), "tlsPort": tls_port.port(),
            "certificateValidityPeriod": 90 * 86_400,
        }});
        fs::write(folder.path().join("pebble.json"), config.to_string())?;

        let mut pebble = program("pebble")?;
        pebble.args([
            "-config",
            "pebble.json",
            "-strict",
            "-dnsserver",
            &dns.address().to_string(),
        ]);
        pebble
            .current_dir(&folder)
            .envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        let (_process, _) = Process::start(&mut pebble, "ACME directory available")?;
        let is_open = |port: &ReservedPort| TcpStream::connect(port.address()).is_ok();
        wait_until("Pebble to listen", || Ok(is_open(&acme_port) && is_open(&management)))?;

        let root =
            Fetch::connect(management.address())?.with_tls()?.send("GET /roots/0", &[], "")?;
        let dns_config = dns.config();
        let pebble = Self { http_port, tls_port, acme_port, dns_config, _process, folder };
        fs::write(pebble.root_file(), root.body)?;
        Ok(pebble)
    }

    /// The fragment of `pepsi.conf` that makes a server order here.
    pub fn config(&self) -> String {
        let (dns, port) = (&self.dns_config, self.acme_port.port());
        format!(
            "{dns}[pepsi-acme]\nENABLED = yes\nDIRECTORY = https://ca.test:{port}/dir\nCA_FILE = ca.pem\n"
        )
    }

    /// The root of the certificates that it issues.
    pub fn root_file(&self) -> PathBuf {
        self.folder.path().join("root.pem")
    }
}
