//! Who sends in a domain's name, and what each of them seems to be.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use pepsi_mail::state::Verdict;
use pepsi_net::auth::{Lookups, iprev};
use pepsi_net::dns::Resolver;
use pepsi_pipeline::Pipeline;
use pepsi_store::{Result, Store};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ReportTotals, Selection};
use crate::report::{Evaluation, Rows};

/// Further addresses are summed up as one source without an address.
const MAX_SOURCES: usize = 50_000;
const MAX_PROVEN: usize = 3;
const MAX_NAMED: usize = 50;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, ToSchema)]
pub struct DmarcSummary {
    #[serde(flatten)]
    pub totals: ReportTotals,
    /// The sums of all sources, for each role that has any.
    pub roles: Vec<RoleTotals>,
    /// Those with most messages first.
    pub sources: Vec<MailSource>,
    /// How many are left out of `sources`.
    pub more_sources: usize,
}

#[derive(Serialize, ToSchema)]
pub struct RoleTotals {
    pub role: SourceRole,
    /// What the role means, for people.
    pub meaning: &'static str,
    pub sources: u64,
    pub passed: u64,
    pub failed: u64,
}

/// One address that sent mail in the domain's name.
#[derive(Default, Serialize, ToSchema)]
pub struct MailSource {
    /// Null for the sum of those that are not known singly.
    #[schema(value_type = Option<String>)]
    pub ip: Option<IpAddr>,
    /// Its reverse name, if that leads back to it. Only the first 50 are looked up.
    pub name: Option<String>,
    pub role: SourceRole,
    pub passed: u64,
    pub failed: u64,
    /// The messages that passed by DKIM.
    pub dkim: u64,
    /// The messages that passed by SPF.
    pub spf: u64,
    /// The messages that were quarantined or refused.
    pub stopped: u64,
    /// Up to three other domains for which it passed DKIM or SPF.
    pub proven_domains: Vec<String>,
    /// On how many days some of its mail failed.
    pub days_failed: u64,
    pub last_failed: Option<String>,
}

/// A source has the first that fits any of its mail.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SourceRole {
    ThisServer,
    Authorised,
    Forwarder,
    OtherDomain,
    #[default]
    Unknown,
}

impl SourceRole {
    fn of(evaluation: &Evaluation, own: &[IpAddr]) -> Self {
        if evaluation.ip.is_some_and(|ip| own.contains(&ip)) {
            Self::ThisServer
        } else if evaluation.spf {
            Self::Authorised
        } else if evaluation.dkim || evaluation.forwarded {
            Self::Forwarder
        } else if !evaluation.proven.is_empty() {
            Self::OtherDomain
        } else {
            Self::Unknown
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::ThisServer => "This server",
            Self::Authorised => "Other hosts in your SPF record",
            Self::Forwarder => "Forwarders, lists, and services that sign with a key of yours",
            Self::OtherDomain => {
                "Hosts that prove only another domain: a service that you use, a list, or a forger"
            }
            Self::Unknown => "Hosts that prove nothing: forgers, or a machine of yours",
        }
    }
}

/// `PUBLIC_ADDRESSES`, or else those of `HOSTNAME`.
pub async fn own_addresses(pipeline: &Pipeline) -> Vec<IpAddr> {
    match &pipeline.site.public_addresses[..] {
        [] => pipeline.dns.addresses(&pipeline.site.hostname).await.unwrap_or_default(),
        named => named.to_vec(),
    }
}

impl DmarcSummary {
    pub async fn read(store: &Store, selection: Selection<'_>, own: &[IpAddr]) -> Result<Self> {
        let mut sources = BTreeMap::<Option<IpAddr>, MailSource>::new();
        let totals = selection.read(store, "dmarc", |day, rows| {
            let Rows::Dmarc(rows) = rows else { return };
            for (evaluation, count) in rows {
                let role = SourceRole::of(&evaluation, own);
                let has_room = sources.len() < MAX_SOURCES || role == SourceRole::ThisServer;
                let ip = evaluation.ip.filter(|_| has_room || sources.contains_key(&evaluation.ip));
                let source = sources.entry(ip).or_default();
                if ip.is_some() {
                    source.ip = ip;
                    source.role = source.role.min(role);
                }
                source.add(day, evaluation, count);
            }
        });
        let totals = totals.await?;
        let mut sources = Vec::from_iter(sources.into_values());
        sources.sort_by_key(|it| Reverse(it.passed + it.failed));
        let mut roles = BTreeMap::new();
        for &MailSource { role, passed, failed, .. } in &sources {
            let meaning = role.meaning();
            let empty = RoleTotals { role, meaning, sources: 0, passed: 0, failed: 0 };
            let sum = roles.entry(role).or_insert(empty);
            sum.sources += 1;
            sum.passed += passed;
            sum.failed += failed;
        }
        Ok(Self { totals, roles: roles.into_values().collect(), sources, more_sources: 0 })
    }

    pub fn keep_largest(&mut self, count: usize) {
        self.more_sources = self.sources.len().saturating_sub(count);
        self.sources.truncate(count);
    }
}

impl MailSource {
    fn add(&mut self, day: &str, evaluation: Evaluation, count: u64) {
        if evaluation.passes() {
            self.passed += count;
        } else {
            self.failed += count;
            if self.last_failed.as_deref() != Some(day) {
                self.days_failed += 1;
                self.last_failed = Some(day.into());
            }
        }
        let Evaluation { dkim, spf, stopped, proven, .. } = evaluation;
        self.dkim += count * u64::from(dkim);
        self.spf += count * u64::from(spf);
        self.stopped += count * u64::from(stopped);
        let known = &mut self.proven_domains;
        if !proven.is_empty() && known.len() < MAX_PROVEN && !known.contains(&proven) {
            known.push(proven);
        }
    }

    /// Its address, and its name if that is known.
    pub fn label(&self) -> String {
        match (self.ip, &self.name) {
            (Some(ip), Some(name)) => format!("{ip} ({name})"),
            (Some(ip), None) => ip.to_string(),
            (None, _) => "further addresses".into(),
        }
    }
}

pub async fn look_up_names(sources: &mut [MailSource], dns: &Resolver) {
    join_all(sources.iter_mut().take(MAX_NAMED).map(|source| async move {
        let Some(ip) = source.ip else { return };
        let found = iprev::check(&Lookups::new(dns, LOOKUP_PATIENCE), ip).await;
        let name = found.name.filter(|_| found.verdict == Verdict::Pass);
        source.name = name.map(|name| name.to_string());
    }))
    .await;
}
