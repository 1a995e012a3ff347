//! A real name server (NSD) on a loopback port, which holds the whole DNS of a test.
//!
//! ```ignore
//! let dns = Dns::builder()
//!     .signed()
//!     .insecure("plain.test")
//!     .records("
//!         far.test      MX 10 mx.far.test
//!         mx.far.test   A  127.0.0.1
//!         plain.test    TXT \"v=spf1 -all\"
//!     ")
//!     .start()?;
//! let server = TestServer::builder().config(dns.config()).start()?;
//! ```

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::LazyLock;
use std::{slice, thread};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{ReservedPort, TestResult, output_of, program, wait_until};

const TRUST_ANCHOR: &str = "anchor.keys";
const REGISTRY_DS: &str = "registry.ds";

/// A name that no record mentions does not exist.
pub struct Dns {
    process: Option<Child>,
    port: ReservedPort,
    folder: TempDir,
}

#[derive(Clone, Default)]
#[must_use]
pub struct DnsBuilder {
    records: Vec<String>,
    is_signed: bool,
    registry: Option<String>,
    insecure: Vec<String>,
    bogus: Vec<String>,
    failing: Vec<String>,
}

impl DnsBuilder {
    /// Adds records in zone-file syntax, one a line. Every name is absolute, with or without its
    /// final dot. Indentation is ignored, and the TTL is 300 unless a record gives one.
    pub fn records(mut self, records: impl AsRef<str>) -> Self {
        let lines = records.as_ref().lines().map(str::trim).filter(|line| !line.is_empty());
        self.records.extend(lines.map(str::to_owned));
        self
    }

    /// Signs the root zone, and so every name that is not under an insecure delegation.
    pub fn signed(self) -> Self {
        Self { is_signed: true, ..self }
    }

    /// Makes `zone` a signed zone of its own with NSEC3 and opt-out, as large registries have.
    /// Every insecure zone must then be below it.
    pub fn registry(self, zone: &str) -> Self {
        Self { registry: Some(absolute(zone)), ..self.signed() }
    }

    /// Delegates `zone` without a DS record. The records at and below it are not signed.
    pub fn insecure(mut self, zone: &str) -> Self {
        self.insecure.push(absolute(zone));
        self
    }

    /// Spoils the signatures of the records at `name`.
    pub fn bogus(mut self, name: &str) -> Self {
        self.bogus.push(absolute(name));
        self
    }

    /// Answers SERVFAIL at and below `zone`.
    pub fn failing(mut self, zone: &str) -> Self {
        self.failing.push(absolute(zone));
        self
    }

    pub fn start(self) -> TestResult<Dns> {
        let folder = TempDir::with_prefix("pepsi-dns.")?;
        let mut dns = Dns { process: None, port: ReservedPort::new()?, folder };
        // The reservation is for TCP, so some client may have the UDP port.
        while UdpSocket::bind(dns.address()).is_err() {
            dns.port = ReservedPort::new()?;
        }
        dns.replace(self)?;
        Ok(dns)
    }

    /// Writes the zone files, and returns their clauses for `nsd.conf`.
    fn write_zones(&self, folder: &Path) -> TestResult<String> {
        let mut clauses = String::new();
        for zone in self.children().chain(["."]) {
            let file = format!("{zone}zone");
            fs::write(folder.join(&file), self.zone(zone))?;
            output_of(program("nsd-checkzone")?.args([zone, &file]).current_dir(folder))?;
            if zone == "." && self.is_signed {
                self.sign(folder, &file)?;
            } else if self.registry.as_deref() == Some(zone) {
                self.sign_registry(folder, zone, &file)?;
            }
            clauses += &format!("zone:\n name: \"{zone}\"\n zonefile: \"{file}\"\n");
        }
        // NSD answers SERVFAIL for a zone that it has no data for.
        clauses.extend(self.failing.iter().map(|zone| format!("zone:\n name: \"{zone}\"\n")));
        Ok(clauses)
    }

    fn zone(&self, zone: &str) -> String {
        let mut text = format!(
            "$ORIGIN .\n$TTL 300\n{zone} SOA ns.test. hostmaster.test. 1 300 300 300 300\n\
             {zone} NS ns.test.\n"
        );
        if zone == "." {
            text += &delegations(self.registry.as_ref().map_or(&self.insecure, slice::from_ref));
        }
        let own = self.records.iter().filter(|record| self.zone_of(record) == zone);
        text.extend(own.map(|record| format!("{record}\n")));
        text
    }

    fn zone_of(&self, record: &str) -> &str {
        let owner = format!(".{}", absolute(record.split_whitespace().next().unwrap_or_default()));
        let zone = self.children().find(|zone| owner.ends_with(&format!(".{zone}")));
        zone.unwrap_or(".")
    }

    /// The zones other than the root, each before its parent.
    fn children(&self) -> impl Iterator<Item = &str> {
        self.insecure.iter().chain(&self.registry).map(String::as_str)
    }

    /// Leaves its DS record in a file, for the root.
    fn sign_registry(&self, folder: &Path, zone: &str, file: &str) -> TestResult {
        let run = |name, args: &[&str]| output_of(program(name)?.args(args).current_dir(folder));
        let key = run("ldns-keygen", &["-k", "-a", "ECDSAP256SHA256", zone])?;
        let key = key.trim();
        fs::rename(folder.join(format!("{key}.ds")), folder.join(REGISTRY_DS))?;
        let signed = run("ldns-signzone", &["-n", "-p", "-i", "20200101", "-f", "-", file, key])?;
        // Added only now, so that the NSEC3 chain leaves them out.
        Ok(fs::write(folder.join(file), signed + &delegations(&self.insecure))?)
    }

    fn sign(&self, folder: &Path, file: &str) -> TestResult {
        let run = |name, args: &[&str]| output_of(program(name)?.args(args).current_dir(folder));
        if !folder.join(TRUST_ANCHOR).exists() {
            let key = run("ldns-keygen", &["-k", "-a", "ECDSAP256SHA256", "."])?;
            for extension in ["key", "private"] {
                let made = folder.join(format!("{}.{extension}", key.trim()));
                fs::rename(made, folder.join(format!("root.{extension}")))?;
            }
        }
        if self.registry.is_some() {
            let ds = fs::read_to_string(folder.join(REGISTRY_DS))?;
            fs::write(folder.join(file), self.zone(".") + &ds)?;
        }
        let signed = run("ldns-signzone", &["-i", "20200101", "-f", "-", file, "root"])?;
        let mut lines: Vec<_> = signed.lines().map(str::to_owned).collect();
        for name in &self.bogus {
            let is_signature = |line: &&mut String| {
                line.starts_with(&format!("{name}\t")) && line.contains("\tRRSIG\t")
            };
            let spoilt = lines.iter_mut().filter(is_signature).map(spoil).count();
            ensure!(spoilt > 0, "{name} has no signed record to make bogus");
        }
        let key = lines.iter().find(|line| line.contains("\tDNSKEY\t")).context("no DNSKEY")?;
        let key = key.split(';').next().unwrap_or_default().trim();
        fs::write(folder.join(TRUST_ANCHOR), format!("{key}\n"))?;
        Ok(fs::write(folder.join(file), lines.join("\n") + "\n")?)
    }
}

impl Dns {
    pub fn builder() -> DnsBuilder {
        DnsBuilder::default()
    }

    /// Serves `records` unsigned; see [`DnsBuilder::records`].
    pub fn start(records: impl AsRef<str>) -> TestResult<Self> {
        Self::builder().records(records).start()
    }

    /// The fragment of `pepsi.conf` that makes a server ask here, and trust a signed root.
    pub fn config(&self) -> String {
        let anchor = self.trust_anchor();
        let anchor = anchor.map(|file| format!("TRUST_ANCHOR_FILE = {}\n", file.display()));
        format!("[pepsi-dns]\nSERVERS = {}\n{}", self.address(), anchor.unwrap_or_default())
    }

    /// For both UDP and TCP.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The file with the DNSKEY record of the root, if that is signed.
    pub fn trust_anchor(&self) -> Option<PathBuf> {
        Some(self.folder.path().join(TRUST_ANCHOR)).filter(|file| file.exists())
    }

    /// Serves other data, with the same port and key. Resolvers keep what they have cached.
    pub fn replace(&mut self, data: DnsBuilder) -> TestResult {
        self.stop()?;
        let folder = self.folder.path();
        let (config, log) = (folder.join("nsd.conf"), folder.join("nsd.log"));
        fs::write(&config, self.server_clause() + &data.write_zones(folder)?)?;
        let mut nsd = program("nsd")?;
        let nsd = nsd.arg("-d").arg("-c").arg(config).stderr(File::create(&log)?).spawn()?;
        let nsd = self.process.insert(nsd);
        wait_until("NSD to start", || {
            let log = fs::read_to_string(&log)?;
            if let Some(status) = nsd.try_wait()? {
                bail!("NSD ended with {status}:\n{log}");
            }
            Ok(log.contains("nsd started"))
        })
    }

    fn stop(&mut self) -> TestResult {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        if process.try_wait()?.is_none() {
            kill(Pid::from_raw(process.id().try_into()?), Signal::SIGTERM)?;
            process.wait()?;
        }
        wait_until("NSD to free its port", || Ok(UdpSocket::bind(self.address()).is_ok()))
    }

    fn server_clause(&self) -> String {
        let (folder, port) = (self.folder.path().display(), self.port.port());
        format!(
            r#"server:
 ip-address: 127.0.0.1@{port}
 username: ""
 zonesdir: "{folder}"
 xfrdir: "{folder}"
 zonelistfile: "zone.list"
 database: ""
 pidfile: ""
 xfrdfile: ""
 rrl-ratelimit: 0
 rrl-size: 1
 xfrd-tcp-max: 1
 xfrd-tcp-pipeline: 1
remote-control:
 control-enable: no
"#
        )
    }
}

impl Drop for Dns {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("{error:#}");
        }
    }
}

/// A name server for which no name exists. Tests that start no [`Dns`] share it.
pub fn empty_dns() -> SocketAddr {
    static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("binding to loopback");
        let address = socket.local_addr().expect("a bound socket has an address");
        thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                // RFC 1035 §4.1.1: the query, marked as a recursive server's NXDOMAIN.
                packet[2] |= 0x80;
                packet[3] = 0x83;
                let _ = socket.send_to(&packet[..length], client);
            }
        });
        address
    });
    *ADDRESS
}

fn delegations(zones: &[String]) -> String {
    zones.iter().map(|zone| format!("{zone} NS ns.test.\n")).collect()
}

fn absolute(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.').to_lowercase())
}

/// Changes the first character of the signature, which is the last field of an RRSIG.
fn spoil(record: &mut String) {
    let start = record.rfind(' ').map_or(0, |space| space + 1);
    record.replace_range(start..=start, if record[start..].starts_with('A') { "B" } else { "A" });
}
