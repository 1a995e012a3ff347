//! What `pepsi doctor` concludes from the reports. Only verified ones count.
//!
//! Whoever has a domain can send a verified report. So each source is judged by itself, and no
//! count of another source's passes can outweigh its failures.

use pepsi_mail::Domain;
use pepsi_net::auth::dmarc::{Action, Policy};
use pepsi_operation::output::some_of;
use pepsi_pipeline::Pipeline;
use pepsi_store::{Result, Store};

use crate::stored::days_before;
use crate::summary::dmarc::{self, DmarcSummary, MailSource, SourceRole};
use crate::summary::tls::TlsSummary;
use crate::summary::{ReportTotals, Selection, counted};

/// How far back the advice looks.
const DAYS: u32 = 30;
/// Older failures are taken to be mended, and raise no warning.
const RECENT_DAYS: u32 = 7;
/// A stricter policy needs reports on so many days, the first of them [`MIN_AGE`] days ago.
const MIN_DAYS: u64 = 7;
const MIN_AGE: u32 = 14;
/// A forger moves on, while a forgotten machine of ours fails again and again.
const STEADY_DAYS: u64 = 3;
const MOST_NAMED: usize = 3;

pub struct Advice {
    pub message: String,
    /// Only if something is to be done.
    pub remedy: Option<String>,
}

/// `policy` is the one that the DNS shows.
pub async fn dmarc(
    store: &Store,
    pipeline: &Pipeline,
    domain: &Domain,
    policy: impl Future<Output = Option<Policy>>,
) -> Result<Advice> {
    let own = dmarc::own_addresses(pipeline).await;
    let recent = DmarcSummary::read(store, last(RECENT_DAYS, domain, store), &own).await?;
    let ours = recent.roles.iter().find(|it| it.role == SourceRole::ThisServer);
    if let Some(ours) = ours.filter(|it| is_notable(it.failed, it.passed)) {
        let all = counted(ours.passed + ours.failed, "message");
        return Ok(Advice::act(
            format!("{} of {all} from this server failed DMARC in the last week", ours.failed),
            "Mend what the checks spf and dkim find. `pepsi reports dmarc` has the details.",
        ));
    }

    let DmarcSummary { totals, mut sources, .. } =
        DmarcSummary::read(store, last(DAYS, domain, store), &own).await?;
    if totals.reports == 0 {
        return Ok(no_reports(&totals));
    }
    let all = counted(totals.passed + totals.failed, "message");
    let seen = format!("{} of {all} passed DMARC in {DAYS} days", totals.passed);
    let Some(policy) = policy.await else { return Ok(Advice::note(seen)) };
    let next = match policy.enforced_action() {
        Action::None => Action::Quarantine,
        Action::Quarantine => Action::Reject,
        Action::Reject => return Ok(Advice::note(format!("{seen}; the policy is the strictest"))),
    };
    sources.retain(|source| obstacle(source).is_some());
    if !sources.is_empty() {
        let shown = sources.len().min(MOST_NAMED);
        dmarc::look_up_names(&mut sources[..shown], &pipeline.dns).await;
        let obstacles = some_of(sources.iter().filter_map(obstacle), MOST_NAMED);
        return Ok(Advice::note(format!(
            "{seen}. Before p={next}, mend these or make sure that they are not yours: {obstacles}"
        )));
    }
    let days = totals.days.iter().filter(|day| day.passed > 0).count();
    if !is_enough(days as u64, &totals, store) {
        return Ok(Advice::note(format!("{seen}; {}", too_early(&format!("p={next}")))));
    }
    let reporters = some_of(totals.reporters.iter().map(|it| &it.name), MOST_NAMED);
    let trial = if policy.is_on_trial { ", and remove its pct or t" } else { "" };
    let tag = if policy.domain == *domain { "p" } else { "sp" };
    Ok(Advice::act(
        format!(
            "the policy can be tightened: {seen} at {reporters}, and no failure looks like yours"
        ),
        format!("Set {tag}={next} in the record at _dmarc.{}{trial}.", policy.domain),
    ))
}

/// `is_testing` says that our MTA-STS policy has that mode.
pub async fn tls(store: &Store, domain: &Domain, is_testing: bool) -> Result<Advice> {
    let recent = TlsSummary::read(store, last(RECENT_DAYS, domain, store)).await?;
    let ReportTotals { passed, failed, .. } = recent.totals;
    if is_notable(failed, passed) {
        let all = counted(passed + failed, "TLS session");
        return Ok(Advice::act(
            format!("{failed} of {all} failed in the last week{}", causes(&recent)),
            "Mend what the checks certificate and mta-sts find. `pepsi reports tls` has the details.",
        ));
    }

    let summary = TlsSummary::read(store, last(DAYS, domain, store)).await?;
    let totals = &summary.totals;
    if totals.reports == 0 {
        return Ok(no_reports(totals));
    }
    let all = counted(totals.passed + totals.failed, "TLS session");
    let seen = format!("{} of {all} succeeded in {DAYS} days", totals.passed);
    if !is_testing {
        return Ok(Advice::note(seen));
    }
    let lately = TlsSummary::read(store, last(MIN_AGE, domain, store)).await?;
    Ok(if lately.totals.failed > 0 {
        let causes = causes(&lately);
        Advice::note(format!(
            "{seen}; MODE = enforce needs {MIN_AGE} days without a failure{causes}"
        ))
    } else if is_enough(summary.days_with_mta_sts, totals, store) {
        Advice::act(
            format!("MTA-STS can be enforced: {seen}, and none failed in the last {MIN_AGE}"),
            "Set MODE = enforce in [pepsi-mta-sts], reload, and publish the new id that `pepsi dns` prints.",
        )
    } else {
        Advice::note(format!("{seen}; {}", too_early("MODE = enforce")))
    })
}

fn no_reports(totals: &ReportTotals) -> Advice {
    let which = if totals.unverified > 0 { " from a verified sender" } else { "" };
    Advice::note(format!("no report{which} has come in {DAYS} days"))
}

/// Why a stricter policy might cost wanted mail of this source.
fn obstacle(source: &MailSource) -> Option<String> {
    let (who, failed) = (source.label(), source.failed);
    let all = source.passed + failed;
    let fails = format!("{failed} of {all} failed");
    match source.role {
        _ if source.ip.is_none() => None,
        SourceRole::ThisServer | SourceRole::Authorised => {
            if is_notable(failed, source.passed) {
                Some(format!("{who} sends for you but {fails}"))
            } else if source.dkim * 10 < all * 9 {
                Some(format!("{who} passes only by SPF so its mail fails when forwarded"))
            } else {
                None
            }
        }
        SourceRole::OtherDomain => {
            Some(format!("{who} proves only {} and {fails}", source.proven_domains.join(" and ")))
        }
        _ if source.days_failed < STEADY_DAYS => None,
        SourceRole::Forwarder if failed <= source.passed => None,
        SourceRole::Forwarder => Some(format!("{who} forwards your mail but {fails}")),
        SourceRole::Unknown => Some(format!("{who} proved nothing on {} days", source.days_failed)),
    }
}

/// A few fail by chance, as when the receiver's DNS is down.
fn is_notable(failed: u64, passed: u64) -> bool {
    failed > (passed + failed) / 100
}

fn is_enough(days: u64, totals: &ReportTotals, store: &Store) -> bool {
    let latest_start = days_before(store.now(), MIN_AGE).to_string();
    days >= MIN_DAYS && totals.days.first().is_some_and(|first| first.day <= latest_start)
}

fn too_early(step: &str) -> String {
    format!("{step} needs good reports on {MIN_DAYS} days, from {MIN_AGE} days ago on")
}

fn causes(summary: &TlsSummary) -> String {
    let causes = summary.failures.iter().map(|it| match &*it.host {
        "" => it.meaning.clone(),
        host => format!("{} at {host}", it.meaning),
    });
    let causes = some_of(causes, MOST_NAMED);
    if causes.is_empty() { causes } else { format!(": {causes}") }
}

fn last<'a>(days: u32, domain: &'a Domain, store: &Store) -> Selection<'a> {
    Selection { domain, since: days_before(store.now(), days), with_unverified: false }
}

impl Advice {
    fn note(message: String) -> Self {
        Self { message, remedy: None }
    }

    fn act(message: String, remedy: impl Into<String>) -> Self {
        Self { message, remedy: Some(remedy.into()) }
    }
}
