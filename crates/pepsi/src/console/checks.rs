//! `doctor` for the console. A run takes seconds, so its findings are kept, and pages read those.
//!
//! The first run is an operator's. From then on a job repeats it, so that no old finding lingers.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::Domain;
use pepsi_operation::{
    Call, Failure, Needs, Notice, Operation, ProblemSource, Route, SiteProblem, request,
};
use pepsi_pipeline::{Defer, Intake};
use pepsi_store::{Store, Value, later, sql};
use pepsi_web::filters::escape_in_url;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use utoipa::ToSchema;

use crate::configuration::Configuration;
use crate::doctor::{self, Finding, Level};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_AGE: Duration = Duration::from_hours(6);
const MOST_PROBLEMS: usize = 3;

/// Each check's title and page. Those at `/domains` and `/reports` are about one domain.
const CHECKS: &[(&str, &str, Option<&str>)] = &[
    ("address", "The host’s address", None),
    ("aliases", "Aliases", Some("/aliases")),
    ("certificate", "Certificate", Some("/certificates")),
    ("clients", "Settings for mail programs", Some("/domains/records")),
    ("config", "Configuration", None),
    ("database", "Database", None),
    ("disk", "Disk", None),
    ("dkim", "Signing key (DKIM)", Some("/domains/records")),
    ("dmarc", "Forgeries (DMARC)", Some("/domains/records")),
    ("listener", "Listener", None),
    ("mta-sts", "TLS policy (MTA-STS)", Some("/domains/records")),
    ("mx", "Incoming mail (MX)", Some("/domains/records")),
    ("permissions", "File permissions", None),
    ("postmaster", "Postmaster", Some("/accounts")),
    ("ptr", "Reverse name (PTR)", None),
    ("queue", "Queue", Some("/queue")),
    ("secrets", "Secrets", None),
    ("senders", "DMARC reports", Some("/reports/dmarc")),
    ("spf", "Who may send (SPF)", Some("/domains/records")),
    ("tls", "TLS reports", Some("/reports/tls")),
    ("tlsrpt", "Asking for TLS reports", Some("/domains/records")),
    ("wkd", "Key directory (WKD)", Some("/domains/records")),
];

request! {
    /// Gives what the last run of the checks found, the failures first.
    pub struct Show {}
}

#[derive(Default, Serialize, ToSchema)]
pub struct CheckResults {
    /// Null before the first run.
    checked_at: Option<Timestamp>,
    findings: Vec<CheckResult>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    /// `ok`, `warning` or `failure`.
    #[schema(value_type = String)]
    level: Level,
    /// As `pepsi doctor` names it.
    check: String,
    /// The same for people.
    title: String,
    subject: String,
    /// Set if it is about one of the site's domains alone.
    domain: Option<String>,
    message: String,
    remedy: Option<String>,
    /// The console's page for the remedy.
    link: Option<String>,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/doctor").for_domains();
    type Response = CheckResults;

    async fn run(self, call: &Call) -> Result<CheckResults, Failure> {
        let mut results = read(&call.store).await?;
        let is_managed =
            |name: &String| name.parse().is_ok_and(|it| call.managed().has_domain(&it));
        results
            .findings
            .retain(|it| call.is_operator() || it.domain.as_ref().is_some_and(is_managed));
        Ok(results)
    }
}

impl ProblemSource for Show {
    async fn problems(call: &Call) -> Result<Vec<SiteProblem>, Failure> {
        let CheckResults { checked_at, mut findings } = Self {}.run(call).await?;
        // The overview has these two as they are now.
        findings.retain(|it| {
            it.level == Level::Failure && !["queue", "certificate"].contains(&&*it.check)
        });
        let problem = |cause, next_step| SiteProblem {
            is_urgent: false,
            cause,
            since: checked_at,
            next_step,
            link: Some("/doctor".into()),
        };
        let mut problems = Vec::new();
        for CheckResult { title, subject, message, .. } in findings.iter().take(MOST_PROBLEMS) {
            let cause = format!("A check failed. {title}, {subject}: {message}");
            problems.push(problem(cause, "Mend it as the checks say, and run them again.".into()));
        }
        if findings.len() > MOST_PROBLEMS {
            let cause = format!("{} checks failed in all", findings.len());
            problems.push(problem(cause, "Look at the others.".into()));
        }
        Ok(problems)
    }
}

request! {
    /// Runs the checks of `pepsi doctor`, for up to 10 seconds, and keeps what they find.
    pub struct Run {}
}

impl Operation for Run {
    const ROUTE: Route = Route::post("/doctor/run").for_domains().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        examine(call.intake()?).await?;
        let findings = Show {}.run(call).await?.findings;
        let count = |level| findings.iter().filter(|it| it.level == level).count();
        let [passed, warned, failed] = [Level::Ok, Level::Warning, Level::Failure].map(count);
        let text = format!("Ran the checks: {failed} failed, {warned} warned, {passed} passed.");
        Ok(Notice::new(text).alarming_if(failed > 0))
    }
}

pub async fn refresh(intake: Intake) -> Result<(), Defer> {
    let store = intake.store();
    if read(store).await?.checked_at.is_some_and(|time| later(time, MAX_AGE) <= store.now()) {
        examine(&intake).await.map_err(|failure| Defer::new(failure.text))?;
    }
    Ok(())
}

async fn read(store: &Store) -> pepsi_store::Result<CheckResults> {
    match store.query_first(sql!("SELECT checked_at, findings FROM doctor_result")).await? {
        Some(mut record) => {
            Ok(CheckResults { checked_at: record.take()?, findings: record.take_json()? })
        }
        None => Ok(CheckResults::default()),
    }
}

async fn examine(intake: &Intake) -> Result<(), Failure> {
    static RUNNING: Mutex<()> = Mutex::const_new(());
    let Ok(_running) = RUNNING.try_lock() else {
        return Err(Failure::invalid("The checks are running. Look again in a few seconds."));
    };
    let pipeline = intake.pipeline();
    let store = intake.store().clone();
    // The checks read files, and their futures are not `Send`.
    let work = tokio::task::spawn_blocking(move || {
        // This also gives a resolver that remembers no missing record.
        let findings = match Configuration::of(&pipeline.file, &pipeline.site.stored) {
            Ok(all) => Handle::current().block_on(doctor::examine_running(&all, store, TIMEOUT))?,
            Err(problems) => {
                doctor::of_configuration(pipeline.file.path(), &problems, Level::Failure)
            }
        };
        let domains = pipeline.site.sending_domains();
        anyhow::Ok(Vec::from_iter(findings.into_iter().map(|it| for_browser(it, domains))))
    });
    let mut findings = work.await?.map_err(Failure::internal)?;
    findings.sort_by_key(|it| std::cmp::Reverse(it.level));
    let insert = "INSERT INTO doctor_result (id, checked_at, findings) VALUES (1, $1, $2)
        ON CONFLICT (id) DO UPDATE SET checked_at = excluded.checked_at, findings = excluded.findings";
    let store = intake.store();
    store.execute(sql!(insert, store.now(), Value::json(&findings))).await?;
    Ok(())
}

fn for_browser(finding: Finding, domains: &[Domain]) -> CheckResult {
    let Finding { level, check, subject, message, remedy } = finding;
    let known = CHECKS.iter().find(|(name, ..)| *name == check);
    let (title, page) = known.map_or((check, None), |&(_, title, page)| (title, page));
    let mut link = page.map(str::to_owned);
    let mut domain = None;
    if let Some(page) = page.filter(|it| it.starts_with("/domains") || it.starts_with("/reports")) {
        let name = subject.rsplit("._domainkey.").next().unwrap_or_default();
        domain = domains.iter().map(Domain::to_string).find(|it| it == name);
        link = domain.as_ref().map(|name| format!("{page}?domain={}", escape_in_url(name)));
    }
    let remedy = remedy.map(|remedy| without_commands(check, &remedy));
    CheckResult {
        level,
        check: check.into(),
        title: title.into(),
        subject,
        domain,
        message,
        remedy,
        link,
    }
}

fn without_commands(check: &str, remedy: &str) -> String {
    let remedy = remedy.replace(", or raise --timeout", "");
    let remedy = remedy.replace("`pepsi dns` prints", "the domain’s page shows");
    if !remedy.contains("`pepsi ") {
        return remedy;
    }
    match check {
        "aliases" => "Change them under Aliases, or in their file.",
        "certificate" => "Make sure that this name leads here on port 443 or 80, and renew it.",
        "dkim" => "Make a key on the domain’s page.",
        "postmaster" => "Add an account or an alias with this address.",
        "queue" => "The queue says why. Retry, reroute, bounce or delete them there.",
        // The command is in the last sentence.
        _ => remedy.split_once(" `pepsi ").map_or(&*remedy, |(before, _)| before),
    }
    .into()
}
