//! `pepsi trace`: what became of a message for each recipient, and then its history, with all that
//! was split from it or written for it.

use anyhow::{Result, ensure};
use pepsi_config::Value;
use pepsi_operation::{Installation, Run, output, say};
use pepsi_store::history::{Event, Kind};
use pepsi_store::{ListedRow, Store};

use crate::recipients::{self, Disposal, RecipientOutcome};
use crate::search::{AddressOrDomain, CalendarDay, Criteria, Finder};
use crate::shown_status;
use crate::trace::{MessageRows, RelatedMessages, Trace};

/// The recipients at the top come from no more rows.
const MAX_ROWS: usize = 2000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue id, a Message-ID, an address or a domain
    text: Option<String>,
    /// Only messages whose sender or author is this address, or at this domain
    #[arg(long, value_name = "SENDER", value_parser = AddressOrDomain::from_text)]
    from: Option<AddressOrDomain>,
    /// Only messages for this address or domain
    #[arg(long, value_name = "RECIPIENT", value_parser = AddressOrDomain::from_text)]
    to: Option<AddressOrDomain>,
    /// Only messages of this day in UTC, such as 2026-03-02, or later
    #[arg(long, value_name = "DAY", value_parser = CalendarDay::from_text)]
    since: Option<CalendarDay>,
    /// Only messages of this day or earlier
    #[arg(long, value_name = "DAY", value_parser = CalendarDay::from_text)]
    until: Option<CalendarDay>,
    /// Look at this many of the newest matches
    #[arg(long, default_value_t = 20)]
    limit: usize,
    /// Print an object on each line, for each event
    #[arg(long)]
    json: bool,
}

impl Run for Arguments {
    async fn run(self, installation: &Installation) -> Result<()> {
        let Self { text, from, to, since, until, limit, json } = self;
        let criteria = Criteria { text, from, to, since, until, utc_offset: 0 };
        ensure!(
            !criteria.is_empty(),
            "say what to trace: a text, --from, --to, --since or --until"
        );
        let store = installation.open_store().await?;
        let mut finder = Finder::by(&store, &criteria, None).await?;
        let mut matches = Vec::new();
        while matches.len() < limit
            && let Some(message) = finder.next().await?
        {
            matches.push(message.first().id);
        }
        let sought = criteria.text.map_or("such a message".into(), |text| format!("{text:?}"));
        ensure!(!matches.is_empty(), "the history has nothing on {sought}");
        let mut related = RelatedMessages::of(&store, &matches).await?;
        while let Some((trace, depth)) = related.next(&store).await? {
            if json {
                trace.event_rows().iter().try_for_each(output::json)?;
            } else {
                show(&store, trace, depth).await?;
            }
        }
        if finder.rest().is_some() {
            eprintln!("pepsi: there may be older matches; raise --limit to see them");
        }
        Ok(())
    }
}

async fn show(store: &Store, trace: Trace, depth: usize) -> Result<()> {
    let indent = "  ".repeat(depth);
    let origin = trace.parent.map(|parent| format!(", from {parent}")).unwrap_or_default();
    say!("{indent}message {}{origin}", trace.id)?;
    if depth == 0 {
        let mut message = MessageRows { rows: vec![trace.clone()], is_partial: false };
        message.complete(store, MAX_ROWS).await?;
        show_recipients(&recipients::outcomes(&message))?;
    }
    let are_passes = |a: &Event, b: &Event| a.kind == Kind::Passed && b.kind == Kind::Passed;
    for events in trace.events.chunk_by(are_passes) {
        let further = String::from_iter(events[1..].iter().map(|it| format!(", {}", it.text)));
        say!("{indent}  {}  {}{further}", output::time(events[0].at), describe(&events[0]))?;
    }
    if let Some(ListedRow { row, .. }) = trace.found {
        let status = shown_status(row.status, row.is_held());
        let until = row.timeout.map(|time| format!(" until {}", output::time(time)));
        say!("{indent}  now {status} at {}{}", row.stage, until.unwrap_or_default())?;
    }
    Ok(say!("")?)
}

fn show_recipients(outcomes: &[RecipientOutcome]) -> Result<()> {
    if let Some(subject) = recipients::subject(outcomes) {
        say!("  subject: {subject}")?;
    }
    for RecipientOutcome { address, disposal, reason, .. } in outcomes {
        let is_explained = matches!(
            disposal,
            Disposal::Bounced | Disposal::Deferred | Disposal::Junked | Disposal::Stuck
        );
        if is_explained && !reason.is_empty() {
            say!("  to <{address}>: {disposal}: {reason}")?;
        } else {
            say!("  to <{address}>: {disposal}")?;
        }
    }
    Ok(())
}

fn describe(Event { kind, stage, from, to, text, .. }: &Event) -> String {
    let stage = if stage.is_empty() { String::new() } else { format!("[{stage}] ") };
    let from = from.as_ref().map(|from| format!(" from <{from}>")).unwrap_or_default();
    let to = output::some_of(to.iter().map(|to| format!("<{to}>")), usize::MAX);
    let to = if to.is_empty() { to } else { format!(" for {to}") };
    match kind {
        Kind::Passed => format!("{stage}passed to {text}"),
        Kind::Noted => format!("{stage}{text}{to}"),
        _ if text.is_empty() => format!("{stage}{kind}{from}{to}"),
        _ => format!("{stage}{kind}{from}{to}: {text}"),
    }
}
