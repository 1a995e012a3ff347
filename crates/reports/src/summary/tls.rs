//! How TLS went for those who sent mail to a domain.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pepsi_store::{Result, Store};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ReportTotals, Selection};
use crate::report::Rows;

const MAX_KINDS: usize = 10_000;

#[derive(Serialize, ToSchema)]
pub struct TlsSummary {
    #[serde(flatten)]
    pub totals: ReportTotals,
    /// On how many days a session succeeded under an MTA-STS policy.
    pub days_with_mta_sts: u64,
    /// The most frequent first.
    pub failures: Vec<ReportedTlsFailure>,
    /// How many are left out of `failures`.
    pub more_failures: usize,
}

#[derive(Default, Serialize, ToSchema)]
pub struct ReportedTlsFailure {
    /// As RFC 8460 names it, such as `certificate-expired`.
    pub result: String,
    /// The same for people.
    pub meaning: String,
    /// Our host that the sender tried. It may be empty.
    pub host: String,
    /// The words of the latest reporter who gave any.
    pub reason: String,
    pub sessions: u64,
    pub last_day: String,
}

impl TlsSummary {
    pub async fn read(store: &Store, selection: Selection<'_>) -> Result<Self> {
        let mut failures = BTreeMap::<(String, String), ReportedTlsFailure>::new();
        let mut sts_days = Vec::new();
        let totals = selection.read(store, "tls", |day, rows| {
            let Rows::Tls(results) = rows else { return };
            if results.iter().any(|it| it.policy == "sts" && it.successful > 0) {
                sts_days.push(day.to_owned());
            }
            for (failure, sessions) in results.into_iter().flat_map(|it| it.failures) {
                let key = (failure.result, failure.host);
                if failures.len() == MAX_KINDS && !failures.contains_key(&key) {
                    continue;
                }
                let sum = failures.entry(key).or_default();
                sum.sessions += sessions;
                sum.last_day = day.into();
                if !failure.reason.is_empty() {
                    sum.reason = failure.reason;
                }
            }
        });
        let totals = totals.await?;
        sts_days.dedup();
        let mut failures = Vec::from_iter(failures.into_iter().map(|((result, host), sum)| {
            ReportedTlsFailure { meaning: meaning(&result).into(), result, host, ..sum }
        }));
        failures.sort_by_key(|it| Reverse(it.sessions));
        Ok(Self { totals, days_with_mta_sts: sts_days.len() as u64, failures, more_failures: 0 })
    }

    pub fn keep_largest(&mut self, count: usize) {
        self.more_failures = self.failures.len().saturating_sub(count);
        self.failures.truncate(count);
    }
}

/// RFC 8460 §4.3.
fn meaning(result: &str) -> &str {
    match result {
        "starttls-not-supported" => "STARTTLS was not offered",
        "certificate-host-mismatch" => "the certificate is for another name",
        "certificate-expired" => "the certificate has expired",
        "certificate-not-trusted" | "sts-webpki-invalid" => "the certificate is not trusted",
        "validation-failure" | "" => "TLS could not be set up",
        "tlsa-invalid" => "no TLSA record matches the certificate",
        "dnssec-invalid" => "the DNSSEC signatures are not valid",
        "dane-required" => "the sender demands DANE",
        "sts-policy-fetch-error" => "the MTA-STS policy could not be fetched",
        "sts-policy-invalid" => "the MTA-STS policy is not valid",
        other => other,
    }
}
