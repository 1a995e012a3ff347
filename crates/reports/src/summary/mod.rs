//! Sums up the reports on one domain: in all, by day and by reporter.

pub mod dmarc;
pub mod tls;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pepsi_store::day::Day;
use pepsi_store::{Result, Store};
use serde::Serialize;
use utoipa::ToSchema;

use crate::report::Rows;
use crate::stored;

const MAX_REPORTERS: usize = 100;

/// Which reports count.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub domain: &'a str,
    pub since: Day,
    pub with_unverified: bool,
}

/// The counts are of messages for DMARC, and of sessions for TLS.
#[derive(Default, Serialize, ToSchema)]
pub struct ReportTotals {
    pub domain: String,
    pub reports: u64,
    /// The reports whose sender is not verified, whether or not they are counted.
    pub unverified: u64,
    pub passed: u64,
    pub failed: u64,
    /// The days that have a report, oldest first.
    pub days: Vec<ReportedDay>,
    /// Up to 100, those who saw most first.
    pub reporters: Vec<ReporterTotals>,
}

#[derive(Serialize, ToSchema)]
pub struct ReportedDay {
    /// In UTC, such as `2026-07-25`.
    pub day: String,
    pub passed: u64,
    pub failed: u64,
}

#[derive(Default, Serialize, ToSchema)]
pub struct ReporterTotals {
    pub name: String,
    pub passed: u64,
    pub failed: u64,
}

impl Selection<'_> {
    /// Also hands the rows of each report to `take`, in the order of their days.
    async fn read(
        self,
        store: &Store,
        kind: &str,
        mut take: impl FnMut(&str, Rows),
    ) -> Result<ReportTotals> {
        let mut totals = ReportTotals { domain: self.domain.into(), ..ReportTotals::default() };
        let mut days = BTreeMap::<Day, ReportedDay>::new();
        let mut reporters = BTreeMap::<String, ReporterTotals>::new();
        stored::for_each(store, kind, self.domain, self.since, |report| {
            totals.unverified += u64::from(!report.is_verified);
            if !report.is_verified && !self.with_unverified {
                return;
            }
            let (passed, failed) = report.rows.totals();
            totals.reports += 1;
            totals.passed += passed;
            totals.failed += failed;
            let empty = ReportedDay { day: report.day.to_string(), passed: 0, failed: 0 };
            let day = days.entry(report.day).or_insert(empty);
            day.passed += passed;
            day.failed += failed;
            let reporter = reporters.entry(report.reporter).or_default();
            reporter.passed += passed;
            reporter.failed += failed;
            take(&day.day, report.rows);
        })
        .await?;
        totals.days = days.into_values().collect();
        totals.reporters =
            reporters.into_iter().map(|(name, it)| ReporterTotals { name, ..it }).collect();
        totals.reporters.sort_by_key(|it| Reverse(it.passed + it.failed));
        totals.reporters.truncate(MAX_REPORTERS);
        Ok(totals)
    }
}

/// Such as `1 message` and `2 messages`.
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
