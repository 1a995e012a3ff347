//! Operations on the reports that have come, for operators.

use pepsi_mail::Domain;
use pepsi_operation::{Call, Failure, Needs, Operation, Part, Route, Sort, request};
use pepsi_store::day::Day;
use pepsi_store::{Statement, Value, sql};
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
        /// By any member of those. Without it, the largest come first.
        pub sort: Option<Sort>,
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
        domains.retain(|name| name.parse().is_ok_and(|it| call.managed().has_domain(&it)));
        if let Some(wanted) = &self.domain {
            call.check_domain(wanted)?;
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
        /// Look up the sources' names, which can take seconds. The console does so only if asked.
        pub names: Option<bool>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct DmarcSummaries {
    /// The first day that counts.
    pub since: String,
    pub domains: Vec<DmarcSummary>,
}

impl Operation for Dmarc {
    const ROUTE: Route = Route::get("/reports/dmarc").for_domains().needs(Needs::Pipeline);
    type Response = DmarcSummaries;

    async fn run(self, call: &Call) -> Result<DmarcSummaries, Failure> {
        let (period, pipeline) = (self.period, call.pipeline()?);
        let own = dmarc::own_addresses(&pipeline).await;
        let mut domains = Vec::new();
        for domain in period.domains("dmarc", call).await? {
            let mut summary =
                DmarcSummary::read(&call.store, period.of(&domain, call), &own).await?;
            summary.keep_largest(period.limit);
            if self.names.unwrap_or(call.session.is_none()) {
                dmarc::look_up_names(&mut summary.sources, &pipeline.dns).await;
            }
            if let Some(sort) = &period.sort {
                sort.apply(&mut summary.sources)?;
            }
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
    const ROUTE: Route = Route::get("/reports/tls").for_domains().needs(Needs::Pipeline);
    type Response = TlsSummaries;

    async fn run(self, call: &Call) -> Result<TlsSummaries, Failure> {
        let period = self.period;
        let mut domains = Vec::new();
        for domain in period.domains("tls", call).await? {
            let mut summary = TlsSummary::read(&call.store, period.of(&domain, call)).await?;
            summary.keep_largest(period.limit);
            if let Some(sort) = &period.sort {
                sort.apply(&mut summary.failures)?;
            }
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
    const ROUTE: Route = Route::get("/reports").for_domains();
    type Response = ReceivedReports;

    async fn run(self, call: &Call) -> Result<ReceivedReports, Failure> {
        let domain = self.domain.as_deref().unwrap_or_default();
        let mut parameters: Vec<Value> = vec![
            domain.into(),
            call.store.now().into(),
            self.part.to_read().into(),
            self.after.into(),
        ];
        let is_managed = call.managed().condition("('@' || domain)", &mut parameters);
        let select = format!(
            "SELECT day, kind, domain, reporter, report_id, sender, passed, failed FROM received_report
             WHERE ($1 = '' OR domain = $1) AND expires_at > $2 AND {is_managed}
             ORDER BY day DESC, domain, kind, reporter, digest, sender LIMIT $3 OFFSET $4"
        );
        let select = Statement::new(select, parameters);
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
