//! Each of a domain's records beside what the DNS shows. It compares texts; `doctor` judges effects.
//!
//! A look-up that is not done in time goes on, so that the resolver has its answer for the next request.

use std::net::IpAddr;
use std::time::Duration;

use pepsi_mail::Domain;
use pepsi_mail::state::Verdict;
use pepsi_net::auth::{Lookups, iprev};
use pepsi_net::dns::{self, Resolver};
use pepsi_operation::{Call, Failure, Needs, Operation, Route, request};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::operations::{DomainRow, List, unknown};
use crate::keys::{self, rotation, tag};
use crate::records::{Presence, Record, wanted};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const USUAL_WAIT: Duration = Duration::from_millis(120);

request! {
    /// Gives a domain's DNS records, each with whether the DNS shows it.
    pub struct Show {
        domain: Domain,
        /// How long to wait for the DNS, up to 10s. Without it, about a tenth of a second.
        wait: Option<Duration>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct DomainRecords {
    #[serde(flatten)]
    domain: DomainRow,
    /// No KEY_TABLE names its keys.
    can_rotate: bool,
    records: Vec<CheckedRecord>,
}

#[derive(Serialize, ToSchema)]
pub struct CheckedRecord {
    #[serde(flatten)]
    record: Record,
    state: RecordState,
    /// What the DNS has in its place.
    found: Vec<String>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecordState {
    Published,
    Missing,
    Different,
    /// The look-up failed.
    Failed,
    /// The DNS has not answered yet.
    Waiting,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/domains/records").for_domains().needs(Needs::Pipeline);
    type Response = DomainRecords;

    async fn run(self, call: &Call) -> Result<DomainRecords, Failure> {
        let name = self.domain;
        call.check_domain(&name)?;
        let mut all = List {}.run(call).await?.domains.into_iter();
        let domain = all.find(|row| row.domain == *name).ok_or_else(|| unknown(&name))?;
        let pipeline = call.pipeline()?;
        let keys = keys::of(&name, &pipeline, &call.store).await?;
        let can_rotate = !rotation::has_key_table(&keys);
        let mut needed = Presence::records_of(&pipeline, &name, keys)?;
        if !domain.receives {
            // Its mail arrives elsewhere, and our MX would take that away.
            let is_for_receiving = |it: &Record| {
                ["_smtp.", "_mta-sts."].iter().any(|label| it.name.starts_with(label))
            };
            needed.retain(|it| it.kind == "TXT" && !is_for_receiving(it));
        }
        let us = Presence::of(&pipeline, Vec::new())?;
        if domain.main && call.is_operator() {
            let is_hosts = |it: &Record| it.name == *us.hostname && name != us.hostname;
            needed.extend(wanted(&us).into_iter().filter(|it| it.kind == "PTR" || is_hosts(it)));
        }

        let deadline = Instant::now() + self.wait.unwrap_or(USUAL_WAIT).min(LONGEST_WAIT);
        let mut lookups = Vec::new();
        for record in &needed {
            let address = us.addresses.iter().find(|it| us.pointer(**it).name == record.name);
            let lookup = look_up(record.clone(), address.copied(), pipeline.dns.clone());
            lookups.push(tokio::spawn(lookup));
        }
        let mut records = Vec::new();
        for (record, lookup) in needed.into_iter().zip(lookups) {
            let (state, found) = match timeout_at(deadline, lookup).await {
                Ok(Ok(Ok((true, _)))) => (RecordState::Published, Vec::new()),
                Ok(Ok(Ok((false, found)))) if found.is_empty() => (RecordState::Missing, found),
                Ok(Ok(Ok((false, found)))) => (RecordState::Different, found),
                Ok(_) => (RecordState::Failed, Vec::new()),
                Err(_) => (RecordState::Waiting, Vec::new()),
            };
            records.push(CheckedRecord { record, state, found });
        }
        Ok(DomainRecords { domain, can_rotate, records })
    }
}

/// Whether the DNS has `record`, and all that it has of that kind. `pointed_at` is a PTR's address.
async fn look_up(
    record: Record,
    pointed_at: Option<IpAddr>,
    dns: Resolver,
) -> Result<(bool, Vec<String>), dns::Error> {
    let Record { name, kind, value, .. } = record;
    let words = Vec::from_iter(value.split(' '));
    let host = words.last().copied().unwrap_or_default().trim_end_matches('.');
    if let Some(address) = pointed_at {
        let found = iprev::check(&Lookups::new(&dns, LONGEST_WAIT), address).await;
        if found.verdict == Verdict::Temperror {
            return Err(dns::Error::Temporary("no answer".into()));
        }
        let names = Vec::from_iter(found.name.map(|name| name.to_string()));
        return Ok((names.iter().any(|it| it == host), names));
    }
    Ok(match kind {
        "TXT" => compare_texts(&name, &value, dns.texts(&name).await?),
        "MX" => {
            let all = dns.validated_mx(&name).await?.records;
            let found = all.iter().map(|mx| format!("{} {}.", mx.preference, mx.host)).collect();
            (all.iter().any(|mx| mx.host == host), found)
        }
        "SRV" => {
            let ports = dns.validated_srv(&name).await?.records;
            let is_there = ports.iter().any(|port| words.get(2) == Some(&&*port.to_string()));
            (is_there, ports.iter().map(|port| format!("port {port}")).collect())
        }
        "CNAME" => {
            let answer = dns.validated_addresses(&name).await?;
            let own = dns.validated_addresses(host).await?.records;
            // Address records of its own do as well.
            let is_there = answer.canonical_name.as_deref() == Some(host)
                || answer.records.iter().any(|it| own.contains(it));
            let addresses = answer.records.iter().map(IpAddr::to_string);
            (is_there, answer.canonical_name.iter().cloned().chain(addresses).collect())
        }
        _ => {
            let all = dns.validated_addresses(&name).await?.records;
            let found = Vec::from_iter(all.iter().map(IpAddr::to_string));
            (found.iter().any(|it| value.is_empty() || *it == value), found)
        }
    })
}

/// Two records of one kind void each other (RFC 7208 §3.2, RFC 7489 §6.6.3).
fn compare_texts(name: &str, wanted: &str, mut found: Vec<String>) -> (bool, Vec<String>) {
    if name.contains("._domainkey.") {
        return (matches!(&found[..], [only] if tag(only, "p") == tag(wanted, "p")), found);
    }
    let version = |text: &str| text.split([' ', ';']).next().map(str::to_ascii_lowercase);
    let bare = |text: &str| text.replace(' ', "").trim_end_matches(';').to_ascii_lowercase();
    found.retain(|text| version(text) == version(wanted));
    (matches!(&found[..], [only] if bare(only) == bare(wanted)), found)
}
