//! What is wrong with the queue, for the overview.

use std::time::Duration;

use pepsi_config::{Size, Value};
use pepsi_operation::{Call, Failure, ProblemSource, SiteProblem};
use pepsi_pipeline::Pipeline;
use pepsi_store::{Backlog, Status, Tally, earlier};
use pepsi_web::console::filters::{escape_in_url, number};

use crate::describe::{delay_reason, messages};

const LISTED_BACKLOGS: usize = 8;
/// Mail that has met no error is late after this.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Less than both of these may be greylisting.
const URGENT_WAIT: Duration = Duration::from_secs(3600);
const URGENT_ROWS: u64 = 50;
/// The default of `DISK_RESERVE`.
const USUAL_RESERVE: u64 = 256 << 20;
/// A warning comes when there is less than this beyond the reserve.
const DISK_MARGIN: u64 = 1 << 30;

pub struct QueueProblems;

impl ProblemSource for QueueProblems {
    async fn problems(call: &Call) -> Result<Vec<SiteProblem>, Failure> {
        let pipeline = call.pipeline()?;
        let mut problems = Vec::from_iter(disk(call, &pipeline)?);
        let Some(counts) = call.store.queue_counts().await? else { return Ok(problems) };
        problems.extend(counts.tallies.iter().filter_map(|tally| stuck(tally, &pipeline)));
        let (longest, others) =
            counts.backlogs.split_at(LISTED_BACKLOGS.min(counts.backlogs.len()));
        for backlog in longest {
            problems.extend(late(backlog, call, &pipeline).await?);
        }
        let cutoff = earlier(call.store.now(), PATIENCE);
        let others = Vec::from_iter(others.iter().filter(|backlog| backlog.since < cutoff));
        if let Some(since) = others.iter().map(|backlog| backlog.since).min() {
            let rows = others.iter().map(|backlog| backlog.rows).sum();
            problems.push(SiteProblem {
                is_urgent: false,
                cause: format!("{} for other destinations", waiting(rows)),
                since: Some(since),
                next_step: "Look at their errors in the queue.".into(),
                link: Some("/queue?held=no&older_than=15m".into()),
            });
        }
        Ok(problems)
    }
}

fn waiting(rows: u64) -> String {
    format!("{} {}", messages(rows), if rows == 1 { "waits" } else { "wait" })
}

async fn late(
    backlog: &Backlog,
    call: &Call,
    pipeline: &Pipeline,
) -> Result<Option<SiteProblem>, Failure> {
    let Some(example) = call.store.find(backlog.example).await? else { return Ok(None) };
    let has_waited = |time| backlog.since < earlier(call.store.now(), time);
    let error = delay_reason(&example);
    let stage = &example.row.stage;
    if pipeline.stage(stage).is_none() || (error.is_none() && !has_waited(PATIENCE)) {
        return Ok(None);
    }
    let mut link = format!("/queue?stage={}&held=no", escape_in_url(stage));
    let destination = backlog.lane.split_once('/').map(|(_, destination)| destination);
    let mut domains = example.row.message.envelope.addresses().map(|to| to.domain().to_string());
    let place = match domains.find(|domain| Some(domain.as_str()) == destination) {
        Some(domain) => {
            link += &format!("&to={}", escape_in_url(&format!("@{domain}")));
            format!("for {domain}")
        }
        None => format!("at the stage {stage}"),
    };
    let next_step = match error {
        Some(_) => "Pepsi keeps trying. Once the cause is mended, you can retry at once.",
        None => "See whether a node delivers mail, and what else is in the queue.",
    };
    let error = error.unwrap_or_else(|| "no attempt has ended yet".into());
    Ok(Some(SiteProblem {
        is_urgent: backlog.rows >= URGENT_ROWS || has_waited(URGENT_WAIT),
        cause: format!("{} {place}: {error}", waiting(backlog.rows)),
        since: Some(backlog.since),
        next_step: next_step.into(),
        link: Some(link),
    }))
}

/// Rows that never move unless an operator acts.
fn stuck(tally: &Tally, pipeline: &Pipeline) -> Option<SiteProblem> {
    let Tally { stage, status, .. } = tally;
    let program = pipeline.stage(stage).map(|stage| stage.program.name);
    let (trouble, next_step) = match (status, program) {
        (_, None) => ("which no longer exists", "Reroute the mail to another stage."),
        (Status::Failed, _) => ("which failed", "Read the error, then retry, bounce or delete."),
        (Status::Timeout, _) => ("which took too long", "Retry, bounce or delete the mail."),
        (_, Some("bounce")) if tally.held => {
            ("undeliverable, with no sender to tell", "Reroute or delete the mail.")
        }
        _ => return None,
    };
    let verb = if tally.rows == 1 { "is" } else { "are" };
    Some(SiteProblem {
        is_urgent: program != Some("bounce") || !tally.held,
        cause: format!("{} {verb} stuck at the stage {stage}, {trouble}", messages(tally.rows)),
        since: Some(tally.oldest),
        next_step: next_step.into(),
        link: Some(format!("/queue?stage={}&status={status}", escape_in_url(stage))),
    })
}

fn disk(call: &Call, pipeline: &Pipeline) -> Result<Option<SiteProblem>, Failure> {
    let configured =
        pipeline.file.section("pepsi-ingress").get("DISK_RESERVE").map(Size::from_text);
    let reserve = configured.and_then(Result::ok).map_or(USUAL_RESERVE, |size| size.0);
    let free = call.store.disk_space()?.saturating_add(call.store.unused_space()?);
    if free >= reserve.saturating_add(DISK_MARGIN) {
        return Ok(None);
    }
    let is_urgent = free < reserve;
    let effect = if is_urgent { "New mail is turned away" } else { "New mail will be turned away" };
    Ok(Some(SiteProblem {
        is_urgent,
        cause: format!(
            "{effect} below {} MiB of free disk, and {} MiB are left",
            number(reserve >> 20),
            number(free >> 20)
        ),
        since: None,
        next_step: format!(
            "Free space on the disk of {}.",
            call.store.settings().data_dir.display()
        ),
        link: None,
    }))
}
