//! The DMARC and TLS reports that others send to the site that `init` writes.

mod advice;
mod arrival;
mod import;

use std::io::{Cursor, Write};
use std::time::Duration;

use data_encoding::BASE64_MIME;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use pepsi_store::day::Day;
use serde_json::{Value, json};

use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const POSTMASTER: &str = "postmaster@example.org";
/// SPF vouches for it.
const REPORTER: &str = "reports@far.test";
const FORGER: &str = "reports@example.net";
const SUBJECT: &str = "Report Domain: example.org Submitter: far.test Report-ID: <1>";
const HERE: &str = "127.0.0.1";
const DAY: Duration = Duration::from_hours(24);

/// A day that is counted back from when the tests began, so that midnight changes no report.
fn days_ago(days: u32) -> Day {
    static START: std::sync::LazyLock<Timestamp> = std::sync::LazyLock::new(Timestamp::now);
    Day::of(pepsi_store::earlier(*START, DAY * days))
}

/// `spf_domain` passed SPF, unless it is empty.
pub fn record(ip: &str, count: u32, dkim: &str, spf_domain: &str) -> String {
    let aligned = if spf_domain == "example.org" { "pass" } else { "fail" };
    let spf = if spf_domain.is_empty() { "none" } else { "pass" };
    format!(
        "<record><row><source_ip>{ip}</source_ip><count>{count}</count><policy_evaluated>
         <disposition>none</disposition><dkim>{dkim}</dkim><spf>{aligned}</spf></policy_evaluated>
         </row><identifiers><header_from>example.org</header_from></identifiers><auth_results>
         <spf><domain>{spf_domain}</domain><result>{spf}</result></spf></auth_results></record>\n"
    )
}

pub fn ours(count: u32) -> String {
    record(HERE, count, "pass", "example.org")
}

pub fn dmarc(id: &str, age: u32, records: &str) -> String {
    let begin = days_ago(age).start().as_second();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<feedback><report_metadata>
         <org_name>Far &amp; Wide</org_name><report_id>{id}</report_id>
         <date_range><begin>{begin}</begin><end>{}</end></date_range></report_metadata>
         <policy_published><domain>example.org</domain><p>none</p></policy_published>
         {records}</feedback>\n",
        begin + 86_399
    )
}

pub fn tls(id: &str, age: u32, successful: u32, failed: u32) -> String {
    let report = json!({
        "organization-name": "Far",
        "date-range": { "start-datetime": days_ago(age).start() },
        "report-id": id,
        "policies": [{
            "policy": { "policy-type": "sts", "policy-domain": "example.org" },
            "summary": {
                "total-successful-session-count": successful,
                "total-failure-session-count": failed,
            },
            "failure-details": [{
                "result-type": "certificate-expired",
                "receiving-mx-hostname": "mx.example.org",
                "failed-session-count": failed,
            }],
        }],
    });
    report.to_string()
}

fn gzip(content: impl AsRef<[u8]>) -> TestResult<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref())?;
    Ok(encoder.finish()?)
}

fn zip(files: &[(&str, &str)]) -> TestResult<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default())?;
        archive.write_all(content.as_bytes())?;
    }
    Ok(archive.finish()?.into_inner())
}

fn part(media_type: &str, file: impl AsRef<[u8]>) -> String {
    let file = BASE64_MIME.encode(file.as_ref()).replace('\r', "");
    format!("Content-Type: {media_type}\nContent-Transfer-Encoding: base64\n\n{file}")
}

fn with_note(parts: &[String]) -> String {
    let parts = parts.join("--b\n");
    format!("Content-Type: multipart/mixed; boundary=b\n\n--b\n\nHere it is.\n--b\n{parts}--b--\n")
}

fn message(from: &str, subject: &str, content: &str) -> String {
    format!("From: {from}\nTo: {POSTMASTER}\nSubject: {subject}\nMIME-Version: 1.0\n{content}")
}

fn send_message(new: &Newcomer, from: &str, subject: &str, content: &str) -> TestResult<String> {
    let id =
        new.connect("mx", STRANGER)?.send(from, &[POSTMASTER], message(from, subject, content));
    new.server.wait_for_empty_queue()?;
    id
}

fn send(new: &Newcomer, from: &str, report: &str) -> TestResult<String> {
    send_message(new, from, SUBJECT, &part("application/gzip", gzip(report)?))
}

/// Each as `KIND ID SENDER PASSED FAILED`, sorted.
fn kept(server: &TestServer) -> TestResult<Vec<String>> {
    let line = |it: &Value| {
        let fields = ["kind", "id", "sender", "passed", "failed"].map(|name| it[name].to_string());
        fields.join(" ").replace('"', "")
    };
    let mut lines =
        Vec::from_iter(server.run_json(&["reports", "list", "--json"])?.iter().map(line));
    lines.sort();
    Ok(lines)
}

/// Writes each report to a folder, and imports that.
pub fn import_all(server: &TestServer, reports: impl IntoIterator<Item = String>) -> TestResult {
    let folder = tempfile::tempdir()?;
    for (number, report) in reports.into_iter().enumerate() {
        std::fs::write(folder.path().join(number.to_string()), report)?;
    }
    server.run(&["reports", "import", &folder.path().to_string_lossy()]).map(drop)
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
