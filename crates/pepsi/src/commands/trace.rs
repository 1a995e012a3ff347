//! `pepsi trace`: the history of a message, with all that was split from it or written for it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use pepsi_store::history::{Event, Kind};
use pepsi_store::{QueueId, Row, Store};
use serde_json::json;

use crate::{configuration, output, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue id, a Message-ID, an address or @domain
    text: String,
    /// Look at this many of the newest matches
    #[arg(long, default_value_t = 20)]
    limit: usize,
    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub async fn run(self, path: &Path) -> Result<()> {
        let store = configuration::open_store(path).await?;
        let matches = match self.text.trim().parse() {
            Ok(id) if !store.history(id).await?.is_empty() => vec![id],
            _ => store.search_history(&self.text, self.limit).await?,
        };
        ensure!(!matches.is_empty(), "the history has nothing on {:?}", self.text);
        let mut roots = BTreeSet::new();
        for id in &matches {
            roots.insert(root(&store, *id).await?);
        }

        let mut open: Vec<_> = roots.into_iter().rev().map(|id| (id, 0)).collect();
        while let Some((id, depth)) = open.pop() {
            self.show(&store, id, depth).await?;
            open.extend(
                store.children(id).await?.into_iter().rev().map(|child| (child, depth + 1)),
            );
        }
        if matches.len() == self.limit {
            eprintln!("pepsi: there may be older matches; raise --limit to see them");
        }
        Ok(())
    }

    async fn show(&self, store: &Store, id: QueueId, depth: usize) -> Result<()> {
        let entries = store.history(id).await?;
        let parent = entries.first().and_then(|entry| entry.parent);
        let events = entries.into_iter().flat_map(|entry| entry.events);
        if self.json {
            for Event { at, kind, stage, from, to, text, .. } in events {
                output::json(&json!({
                    "id": id, "parent": parent, "at": at, "stage": stage, "kind": kind,
                    "from": from, "to": to, "text": text,
                }))?;
            }
            return Ok(());
        }
        let indent = "  ".repeat(depth);
        let origin = parent.map(|parent| format!(", from {parent}")).unwrap_or_default();
        say!("{indent}message {id}{origin}")?;
        for event in events {
            say!("{indent}  {}  {}", output::time(event.at), describe(&event))?;
        }
        if let Some(row) = store.row(id).await? {
            say!("{indent}  now {}", whereabouts(&row))?;
        }
        Ok(say!("")?)
    }
}

/// The oldest ancestor that the history still has.
async fn root(store: &Store, id: QueueId) -> Result<QueueId> {
    let (mut root, mut next) = (id, Some(id));
    while let Some(id) = next.take() {
        if let Some(first) = store.history(id).await?.first() {
            (root, next) = (id, first.parent);
        }
    }
    Ok(root)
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

fn whereabouts(row: &Row) -> String {
    let until =
        row.timeout.map(|time| format!(" until {}", output::time(time))).unwrap_or_default();
    format!("{} at {}{until}", super::queue::status(row), row.stage)
}
