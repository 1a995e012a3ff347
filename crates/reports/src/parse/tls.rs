//! TLS reports (RFC 8460 §4.4). Any member may be missing or null, and a count may be a string.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::{Unreadable, domain, short};
use crate::report::{PolicyResult, Report, Rows, SessionFailure};

/// Parsed, JSON can take many times its size.
const MAX_SIZE: usize = 2 << 20;
const MAX_POLICIES: usize = 100;
const MAX_FAILURES: usize = 100;

/// A report for each domain that it speaks of, and none if it is other JSON.
pub fn parse(json: &str) -> Result<Vec<Report>, Unreadable> {
    if !json.contains("\"policies\"") {
        return Ok(Vec::new());
    }
    if json.len() > MAX_SIZE {
        return Err(Unreadable::new(format!("its JSON has over {} MiB", MAX_SIZE >> 20)));
    }
    let document: Value = serde_json::from_str(json)
        .map_err(|error| Unreadable::new(format!("its JSON is malformed: {error}")))?;
    let start = text(&document["date-range"]["start-datetime"]);
    let begin = time(&start)
        .ok_or_else(|| Unreadable::new(format!("its start-datetime is not a time: {start}")))?;
    let policies = list(&document["policies"]);
    if !(1..=MAX_POLICIES).contains(&policies.len()) {
        return Err(Unreadable::new(format!("it must have from 1 to {MAX_POLICIES} policies")));
    }
    let mut by_domain = BTreeMap::<String, Vec<PolicyResult>>::new();
    for policy in policies {
        let domain = domain(&text(&policy["policy"]["policy-domain"]));
        if domain.is_empty() {
            return Err(Unreadable::new("one of its policies has no policy-domain"));
        }
        by_domain.entry(domain).or_default().push(result(policy)?);
    }
    let mut reporter = text(&document["organization-name"]);
    if reporter.is_empty() {
        reporter = text(&document["contact-info"]);
    }
    let report = |(domain, results)| Report {
        reporter: reporter.clone(),
        id: text(&document["report-id"]),
        domain,
        begin,
        rows: Rows::Tls(results),
    };
    Ok(by_domain.into_iter().map(report).collect())
}

fn result(policy: &Value) -> Result<PolicyResult, Unreadable> {
    let mut failures = BTreeMap::<SessionFailure, u64>::new();
    for detail in list(&policy["failure-details"]) {
        let mut host = domain(&text(&detail["receiving-mx-hostname"]));
        if host.is_empty() {
            host = text(&detail["receiving-ip"]);
        }
        let result = text(&detail["result-type"]).to_ascii_lowercase();
        let failure = SessionFailure { result, host, reason: text(&detail["failure-reason-code"]) };
        *failures.entry(failure).or_default() +=
            count(detail, "failed-session-count")?.unwrap_or(1);
    }
    let mut failures = Vec::from_iter(failures);
    failures.retain(|(_, sessions)| *sessions > 0);
    failures.sort_by_key(|(_, sessions)| Reverse(*sessions));
    let detailed: u64 = failures.iter().map(|(_, sessions)| sessions).sum();
    failures.truncate(MAX_FAILURES);
    let summary = &policy["summary"];
    Ok(PolicyResult {
        policy: text(&policy["policy"]["policy-type"]).to_ascii_lowercase(),
        successful: count(summary, "total-successful-session-count")?.unwrap_or(0),
        // §4.2.2: one session can fail in several ways, so the details may add up to more.
        failed: count(summary, "total-failure-session-count")?.unwrap_or(detailed),
        failures,
    })
}

/// Microsoft has left out the zone.
fn time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => short(text),
        Value::Null => String::new(),
        other => short(&other.to_string()),
    }
}

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Object(_) => std::slice::from_ref(value),
        _ => &[],
    }
}

fn count(object: &Value, name: &str) -> Result<Option<u64>, Unreadable> {
    let text = text(&object[name]);
    if text.is_empty() { Ok(None) } else { super::count(name, &text).map(Some) }
}
