//! The table `received_report`: which reports are taken, and reading them back.
//!
//! A report's id is easy to guess. So one that came first hides a later one with the same id only
//! if it came from the same sender, says the same, or is verified while the later is not.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::{Domain, is_within};
use pepsi_pipeline::{Pipeline, Site};
use pepsi_store::day::Day;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Result, Store, Transaction, later, sql};

use crate::report::{Report, Rows};

/// The bytes that mail may add for one domain in a day. Verified reports and others each have so many.
const DAILY_SIZE: u64 = 1 << 20;
/// Of those, from one sender. All that are not verified count as one.
const DAILY_SIZE_OF_SENDER: u64 = 384 << 10;
/// What a report counts for besides its rows.
const OVERHEAD: u64 = 1024;
const CLOCK_SKEW: Duration = Duration::from_hours(24);
const PAGE: usize = 200;

/// The `sender` of a report that nothing vouches for.
pub const UNVERIFIED: &str = "";
/// That of one which an operator has vouched for.
pub const OPERATOR: &str = "(imported)";

/// Prepares the writes for the reports of one message or file.
pub struct Batch<'a> {
    store: &'a Store,
    domains: &'a [Domain],
    /// The domain that is proven to have sent them.
    sender: &'a str,
    retention: Duration,
    /// The bytes so far, if the daily limits apply.
    added: Option<u64>,
    pub writes: Transaction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admitted {
    New,
    Repeated,
    OtherDomain,
    InFuture,
    OverLimit,
}

/// A report as it is read back.
pub struct StoredReport {
    pub day: Day,
    pub reporter: String,
    pub is_verified: bool,
    pub rows: Rows,
}

/// Those that we have mail for or sign for.
pub fn our_domains(site: &Site, pipeline: Option<&Pipeline>) -> Vec<Domain> {
    let signed = pipeline.into_iter().flat_map(Pipeline::signers).map(|signer| signer.domain);
    let mut domains = Vec::new();
    for domain in site.sending_domains().iter().chain(&site.stored.added).cloned().chain(signed) {
        if !domains.contains(&domain) {
            domains.push(domain);
        }
    }
    domains
}

impl<'a> Batch<'a> {
    pub fn new(
        store: &'a Store,
        domains: &'a [Domain],
        sender: &'a str,
        retention: Duration,
    ) -> Self {
        Self { store, domains, sender, retention, added: None, writes: Transaction::default() }
    }

    /// For what strangers send. If others use up the room first, a guard fails.
    pub fn limited(self) -> Self {
        Self { added: Some(0), ..self }
    }

    pub async fn add(&mut self, report: &Report) -> Result<Admitted> {
        let Report { reporter, id, begin, rows, .. } = report;
        let (sender, now, kind) = (self.sender, self.store.now(), rows.kind());
        let above = self.domains.iter().filter(|ours| is_within(&report.domain, ours));
        let Some(domain) = above.max_by_key(|ours| ours.len()) else {
            return Ok(Admitted::OtherDomain);
        };
        if *begin > later(now, CLOCK_SKEW) {
            return Ok(Admitted::InFuture);
        }
        let domain = domain.to_string();
        let digest = hex_digest(&format!("{kind}\n{}\n{reporter}\n{id}\n{begin}", report.domain));
        let json = serde_json::to_string(rows).unwrap_or_default();
        let repeated = "SELECT 1 FROM received_report WHERE digest = $1
                        AND ($2 = '' OR sender = $2 OR (sender <> '' AND details = $3))";
        if self.store.query_first(sql!(repeated, &digest, sender, &json)).await?.is_some() {
            return Ok(Admitted::Repeated);
        }

        let (size, today) = (json.len() as u64 + OVERHEAD, Day::of(now));
        let mut limit = u64::MAX;
        if let Some(added) = self.added {
            let (of_all, of_sender) = self.used(&domain, today).await?;
            if of_all + added + size > DAILY_SIZE || of_sender + added + size > DAILY_SIZE_OF_SENDER
            {
                return Ok(Admitted::OverLimit);
            }
            limit = DAILY_SIZE;
            self.added = Some(added + size);
        }
        let (passed, failed) = rows.totals();
        let insert = sql!(
            "INSERT INTO received_report (digest, sender, domain, received_on, kind, day, reporter,
                                          report_id, details, passed, failed, size, expires_at)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, CAST($10 AS BIGINT), CAST($11 AS BIGINT),
                    CAST($12 AS BIGINT), CAST($13 AS BIGINT)
             WHERE (SELECT COALESCE(SUM(size), 0) FROM received_report WHERE domain = $3
                    AND received_on = $4 AND (sender = '') = ($2 = '')) < CAST($14 AS BIGINT)
             ON CONFLICT (digest, sender) DO UPDATE SET size = received_report.size",
            &digest,
            sender,
            domain,
            today,
            kind,
            Day::of(*begin),
            reporter,
            id,
            json,
            passed,
            failed,
            // An import must not use up the day's room.
            if self.added.is_some() { size } else { 0 },
            later(now, self.retention),
            limit,
        );
        self.writes.push(insert.guarded());
        let superseded = "DELETE FROM received_report WHERE digest = $1 AND sender = ''
                          AND EXISTS (SELECT 1 FROM received_report WHERE digest = $1 AND sender <> '')";
        self.writes.push(sql!(superseded, digest));
        Ok(Admitted::New)
    }

    async fn used(&self, domain: &str, today: Day) -> Result<(u64, u64)> {
        let select = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT),
                             CAST(COALESCE(SUM(CASE WHEN sender = $3 THEN size END), 0) AS BIGINT)
                      FROM received_report
                      WHERE domain = $1 AND received_on = $2 AND (sender = '') = ($3 = '')";
        match self.store.query_first(sql!(select, domain, today, self.sender)).await? {
            Some(mut record) => Ok((record.take()?, record.take()?)),
            None => Ok((0, 0)),
        }
    }
}

impl Admitted {
    /// Why the report is not kept, if it is not.
    pub fn refusal(self, report: &Report) -> Option<String> {
        let Report { domain, begin, .. } = report;
        match self {
            Self::New | Self::Repeated => None,
            Self::OtherDomain => {
                Some(format!("it is on {domain}, which is not one of our domains"))
            }
            Self::InFuture => Some(format!("it is on {}, which is yet to come", Day::of(*begin))),
            Self::OverLimit => Some(format!("too many reports on {domain} have come today")),
        }
    }
}

/// The day that lies `days` before `now`.
pub fn days_before(now: Timestamp, days: u32) -> Day {
    let time = pepsi_store::earlier(now, Duration::from_hours(24) * days);
    Day::of(time.max(Timestamp::UNIX_EPOCH))
}

/// Hands over the reports on `domain` from `since` on, in the order of their days.
pub async fn for_each(
    store: &Store,
    kind: &str,
    domain: &str,
    since: Day,
    mut take: impl FnMut(StoredReport),
) -> Result<()> {
    let select = "SELECT day, digest, sender, reporter, details FROM received_report
                  WHERE domain = $1 AND kind = $2 AND expires_at > $3
                    AND (day, digest, sender) > ($4, $5, $6)
                  ORDER BY day, digest, sender LIMIT $7";
    let (mut day, mut digest, mut sender) = (since, String::new(), String::new());
    loop {
        let page = sql!(select, domain, kind, store.now(), day, &digest, &sender, PAGE);
        let records = store.query(page).await?;
        let is_last = records.len() < PAGE;
        for mut record in records {
            day = record.take()?;
            digest = record.take()?;
            sender = record.take()?;
            let is_verified = sender != UNVERIFIED;
            let reporter = record.take()?;
            take(StoredReport { day, reporter, is_verified, rows: record.take_json()? });
        }
        if is_last {
            return Ok(());
        }
    }
}
