//! Operations on the reports that have come, for operators.

use pepsi_mail::Domain;
use pepsi_operation::{Call, Failure, Needs, Operation, Part, Route, request};
use pepsi_store::day::Day;
use pepsi_store::sql;
use serde::Serialize;
use utoipa::ToSchema;

use crate::stored::{self, UNVERIFIED};
use crate::summary::Selection;
use crate::summary::dmarc::{self, DmarcSummary};
use crate::summary::tls::TlsSummary;

request! {
    pub struct Period {
        /// Only this domain. Without it, each that has reports.
        pub domain: Option<Domain>,
        /// How many days to look back.
        pub days: u32 = "30",
        /// Also count the reports whose sender is not verified.
        pub unverified: bool = "no",
        /// The most sources or failures to give for a domain.
        pub limit: usize = "50",
    }
}

impl Period {
    fn since(&self, call: &Call) -> Day {
        stored::days_before(call.store.now(), self.days)
    }

    fn of<'a>(&self, domain: &'a str, call: &Call) -> Selection<'a> {
        Selection { domain, since: self.since(call), with_unverified: self.unverified }
    }

    async fn domains(&self, kind: &str, call: &Call) -> Result<Vec<String>, Failure> {
        let select = "SELECT DISTINCT domain FROM received_report
                      WHERE kind = $1 AND day >= $2 AND expires_at > $3 ORDER BY domain";
        let select = sql!(select, kind, self.since(call), call.store.now());
        let mut domains: Vec<String> = call.store.query_column(select).await?;
        if let Some(wanted) = &self.domain {
            domains.retain(|domain| **domain == **wanted);
            let ours = stored::our_domains(&call.site, Some(&*call.pipeline()?));
            if domains.is_empty() && !ours.contains(wanted) {
                return Err(Failure::not_found(format!("{wanted} is not one of our domains.")));
            }
        }
        Ok(domains)
    }
}

request! {
    /// Sums up the DMARC reports: who sends in each domain's name, and what fails.
    pub struct Dmarc {
        pub period: Period,
    }
}

#[derive(Serialize, ToSchema)]
pub struct DmarcSummaries {
    /// The first day that counts.
    pub since: String,
    pub domains: Vec<DmarcSummary>,
}

impl Operation for Dmarc {
    const ROUTE: Route = Route::get("/reports/dmarc").needs(Needs::Pipeline);
    type Response = DmarcSummaries;

    async fn run(self, call: &Call) -> Result<DmarcSummaries, Failure> {
        let (period, pipeline) = (self.period, call.pipeline()?);
        let own = dmarc::own_addresses(&pipeline).await;
        let mut domains = Vec::new();
        for domain in period.domains("dmarc", call).await? {
            let mut summary =
                DmarcSummary::read(&call.store, period.of(&domain, call), &own).await?;
            summary.keep_largest(period.limit);
            dmarc::look_up_names(&mut summary.sources, &pipeline.dns).await;
            domains.push(summary);
        }
        Ok(DmarcSummaries { since: period.since(call).to_string(), domains })
    }
}

request! {
    /// Sums up the TLS reports: how many sessions with each domain's servers failed, and why.
    pub struct Tls {
        pub period: Period,
    }
}

#[derive(Serialize, ToSchema)]
pub struct TlsSummaries {
    /// The first day that counts.
    pub since: String,
    pub domains: Vec<TlsSummary>,
}

impl Operation for Tls {
    const ROUTE: Route = Route::get("/reports/tls").needs(Needs::Pipeline);
    type Response = TlsSummaries;

    async fn run(self, call: &Call) -> Result<TlsSummaries, Failure> {
        let period = self.period;
        let mut domains = Vec::new();
        for domain in period.domains("tls", call).await? {
            let mut summary = TlsSummary::read(&call.store, period.of(&domain, call)).await?;
            summary.keep_largest(period.limit);
            domains.push(summary);
        }
        Ok(TlsSummaries { since: period.since(call).to_string(), domains })
    }
}

request! {
    /// Lists the reports that are kept, the latest day first.
    pub struct List {
        /// Only those on this domain.
        pub domain: Option<Domain>,
        /// The `next` of the part before.
        pub after: u32 = "0",
        pub part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReceivedReports {
    pub reports: Vec<ReceivedReport>,
    pub next: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct ReceivedReport {
    /// On which its period begins, in UTC.
    pub day: String,
    /// `dmarc` or `tls`.
    pub kind: String,
    pub domain: String,
    /// As it names itself.
    pub reporter: String,
    pub id: String,
    /// The domain that is proven to have sent it, `(imported)`, or null if it is not verified.
    pub sender: Option<String>,
    pub passed: u64,
    pub failed: u64,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/reports");
    type Response = ReceivedReports;

    async fn run(self, call: &Call) -> Result<ReceivedReports, Failure> {
        let select = "SELECT day, kind, domain, reporter, report_id, sender, passed, failed
                      FROM received_report WHERE ($1 = '' OR domain = $1) AND expires_at > $2
                      ORDER BY day DESC, domain, kind, reporter, digest, sender LIMIT $3 OFFSET $4";
        let domain = self.domain.as_deref().unwrap_or_default();
        let select = sql!(select, domain, call.store.now(), self.part.to_read(), self.after);
        let mut reports = Vec::new();
        for mut record in call.store.query(select).await? {
            reports.push(ReceivedReport {
                day: record.take()?,
                kind: record.take()?,
                domain: record.take()?,
                reporter: record.take()?,
                id: record.take()?,
                sender: Some(record.take::<String>()?).filter(|it| it != UNVERIFIED),
                passed: record.take()?,
                failed: record.take()?,
            });
        }
        let next = self.part.cut_after(self.after, &mut reports);
        Ok(ReceivedReports { reports, next })
    }
}
