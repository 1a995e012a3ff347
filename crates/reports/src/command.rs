//! `pepsi reports`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use pepsi_config::Value;
use pepsi_mail::Domain;
use pepsi_operation::{Installation, Needs, Operation, Part, Run, output, say};

use crate::import;
use crate::operations::{Dmarc, List, Period, ReceivedReport, Tls};
use crate::summary::dmarc::{DmarcSummary, MailSource};
use crate::summary::tls::TlsSummary;
use crate::summary::{ReportTotals, counted};

const MOST_NAMED: usize = 5;

#[derive(Subcommand)]
pub enum Command {
    /// Show who sends in your domains' name, and what fails DMARC
    Dmarc(Arguments),
    /// Show how TLS went for those who sent you mail
    Tls(Arguments),
    /// List the reports that are kept
    List {
        /// Only those on this domain
        #[arg(long, value_parser = Domain::from_text)]
        domain: Option<Domain>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Read reports from files
    Import {
        /// A report (XML or JSON, also in gzip or zip), a message, an mbox, or a folder such as a Maildir
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Count a message as verified even if this server did not find it so on arrival
        #[arg(long)]
        trust: bool,
    },
}

#[derive(Args)]
pub struct Arguments {
    /// Only this domain
    #[arg(long, value_parser = Domain::from_text)]
    domain: Option<Domain>,
    /// How many days to look back
    #[arg(long, default_value_t = 30)]
    days: u32,
    /// Also count the reports whose sender is not verified
    #[arg(long)]
    unverified: bool,
    /// The most sources or failures to show for a domain
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Print an object for each domain, with the counts of each day
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn period(&self) -> Period {
        let Self { days, unverified, limit, .. } = *self;
        Period { domain: self.domain.clone(), days, unverified, limit, sort: None }
    }

    fn print<T: serde::Serialize>(
        &self,
        since: &str,
        domains: &[T],
        show: fn(&T, &Self) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.json {
            return domains.iter().try_for_each(output::json);
        }
        if domains.is_empty() {
            return say!("There is no report on the days since {since}.");
        }
        say!("Since {since}:")?;
        domains.iter().try_for_each(|domain| show(domain, self))
    }
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::Dmarc(arguments) => {
                let all =
                    installation.run(Dmarc { period: arguments.period(), names: None }).await?;
                arguments.print(&all.since, &all.domains, show_dmarc)?;
            }
            Self::Tls(arguments) => {
                let all = installation.run(Tls { period: arguments.period() }).await?;
                arguments.print(&all.since, &all.domains, show_tls)?;
            }
            Self::List { domain, json } => list(installation, domain, json).await?,
            Self::Import { paths, trust } => import::run(installation, paths, trust).await?,
        }
        Ok(())
    }
}

async fn list(installation: &Installation, domain: Option<Domain>, json: bool) -> Result<()> {
    let call = installation.call(Needs::Store).await?;
    let mut reports = Vec::new();
    loop {
        let after = reports.len().try_into()?;
        let part = List { domain: domain.clone(), after, part: Part::LONGEST }.run(&call).await?;
        reports.extend(part.reports);
        if part.next.is_none() {
            break;
        }
    }
    if json {
        return Ok(reports.iter().try_for_each(output::json)?);
    }
    let row = |it: ReceivedReport| {
        let sender = it.sender.unwrap_or_else(|| "(not verified)".into());
        [
            it.day,
            it.kind,
            it.domain,
            it.passed.to_string(),
            it.failed.to_string(),
            sender,
            it.reporter,
        ]
    };
    let headings = ["DAY", "KIND", "DOMAIN", "PASSED", "FAILED", "SENDER", "REPORTER"];
    Ok(output::table(headings, reports.into_iter().map(row).collect())?)
}

fn show_totals(totals: &ReportTotals, thing: &str, arguments: &Arguments) -> io::Result<()> {
    let ReportTotals { domain, passed, failed, unverified, .. } = totals;
    let (all, reports) = (counted(passed + failed, thing), counted(totals.reports, "report"));
    let reporters = output::some_of(totals.reporters.iter().map(|it| &it.name), MOST_NAMED);
    if totals.reports == 0 {
        say!("\n{domain}: no report from a verified sender.")?;
    } else {
        say!("\n{domain}: {failed} of {all} failed, by {reports} from {reporters}")?;
    }
    if *unverified > 0 && !arguments.unverified {
        let reports = counted(*unverified, "report");
        say!("Left out: {reports} whose sender is not verified. --unverified counts those too.")?;
    }
    Ok(())
}

fn show_dmarc(summary: &DmarcSummary, arguments: &Arguments) -> io::Result<()> {
    show_totals(&summary.totals, "message", arguments)?;
    for role in &summary.roles {
        say!("\n{}. {} passed, {} failed.", role.meaning, role.passed, role.failed)?;
        let sources = summary.sources.iter().filter(|it| it.role == role.role);
        let row = |it: &MailSource| {
            [it.label(), it.passed.to_string(), it.failed.to_string(), remarks(it)]
        };
        let rows = Vec::from_iter(sources.map(row));
        if !rows.is_empty() {
            output::table(["SOURCE", "PASSED", "FAILED", "REMARKS"], rows)?;
        }
    }
    show_rest(summary.more_sources)
}

fn remarks(source: &MailSource) -> String {
    let mut remarks = Vec::new();
    if source.dkim < source.passed {
        remarks.push(format!("{} passed without DKIM", source.passed - source.dkim));
    }
    if source.spf < source.passed {
        remarks.push(format!("{} passed without SPF", source.passed - source.spf));
    }
    if !source.proven_domains.is_empty() {
        remarks.push(format!("proves {}", source.proven_domains.join(", ")));
    }
    if source.stopped > 0 {
        remarks.push(format!("{} junked or refused", source.stopped));
    }
    remarks.extend(source.last_failed.iter().map(|day| format!("last failed on {day}")));
    remarks.join("; ")
}

fn show_tls(summary: &TlsSummary, arguments: &Arguments) -> io::Result<()> {
    show_totals(&summary.totals, "session", arguments)?;
    let mut rows = Vec::new();
    for it in &summary.failures {
        let why = match &*it.reason {
            "" => it.meaning.clone(),
            reason => format!("{} ({reason})", it.meaning),
        };
        rows.push([it.sessions.to_string(), it.last_day.clone(), it.host.clone(), why]);
    }
    if !rows.is_empty() {
        output::table(["SESSIONS", "LAST", "HOST", "WHY"], rows)?;
    }
    show_rest(summary.more_failures)
}

fn show_rest(count: usize) -> io::Result<()> {
    if count == 0 { Ok(()) } else { say!("\nRaise --limit to see {count} more.") }
}
