//! The history of a row, and of all that was split from it or written for it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pepsi_store::history::{Event, Kind, Query, Role, RowHistory, Term};
use pepsi_store::{ListedRow, QueueId, Result, Status, Store};
use serde::Serialize;
use utoipa::ToSchema;

/// The text of the first event of a row that has some of another's recipients.
pub const SPLIT: &str = "split";

/// What is known of one queue id.
#[derive(Clone)]
pub struct Trace {
    pub id: QueueId,
    pub parent: Option<QueueId>,
    pub events: Vec<Event>,
    pub message_ids: Vec<String>,
    /// Unless it has left the queue.
    pub found: Option<ListedRow>,
    /// A gate or the junk check keeps it from its recipient.
    pub is_at_gate: bool,
}

/// A message as it arrived or was written, and the rows that it was split into.
pub struct MessageRows {
    /// By id, but the first is the one that the others were split from.
    pub rows: Vec<Trace>,
    /// There are more.
    pub is_partial: bool,
}

/// Messages with all that they were split from, and all that was split from them or written for
/// them. Each parent comes before its children.
pub struct RelatedMessages {
    /// With their depths; the last comes next.
    open: Vec<(QueueId, usize)>,
}

impl Trace {
    pub async fn read(store: &Store, id: QueueId) -> Result<Self> {
        let RowHistory { parent, events, message_ids } = store.row_history(id).await?;
        let has_left =
            events.last().is_some_and(|it| matches!(it.kind, Kind::Finished | Kind::Refused));
        let found = if has_left { None } else { store.find(id).await? };
        let is_at_gate = found.as_ref().is_some_and(|it| it.row.status == Status::Paused)
            && !store.kept_from_recipients(&[id]).await?.is_empty();
        Ok(Self { id, parent, events, message_ids, found, is_at_gate })
    }

    pub fn is_known(&self) -> bool {
        !self.events.is_empty() || self.found.is_some()
    }

    pub fn matches(&self, query: &Query) -> bool {
        let Some(first) = self.events.first() else { return false };
        let mut terms = Term::of_events(&self.events);
        let message_ids = self.message_ids.iter().cloned();
        terms.extend(message_ids.map(|text| Term { text, role: Role::MessageId }));
        query.since.is_none_or(|since| first.at >= since)
            && query.until.is_none_or(|until| first.at < until)
            && query.terms.iter().all(|sought| terms.iter().any(|term| sought.is(term)))
    }

    pub fn split_from(&self) -> Option<QueueId> {
        self.parent.filter(|_| self.events.first().is_some_and(|event| event.text == SPLIT))
    }

    pub fn event_rows(&self) -> Vec<EventRow> {
        let row = |event: &Event| EventRow {
            id: self.id.0,
            parent: self.parent.map(|id| id.0),
            at: event.at,
            stage: event.stage.clone(),
            kind: event.kind.to_string(),
            from: event.from.clone(),
            to: event.to.iter().map(ToString::to_string).collect(),
            text: event.text.clone(),
        };
        self.events.iter().map(row).collect()
    }
}

#[derive(Serialize, ToSchema)]
pub struct EventRow {
    id: i64,
    parent: Option<i64>,
    pub at: Timestamp,
    stage: String,
    kind: String,
    from: Option<String>,
    to: Vec<String>,
    text: String,
}

impl MessageRows {
    /// `member` and the rows that it was split from, as far as the history has them.
    pub async fn up_from(store: &Store, member: Trace) -> Result<Self> {
        let mut rows = vec![member];
        while let Some(id) = rows[0].split_from() {
            let parent = Trace::read(store, id).await?;
            if !parent.is_known() {
                break;
            }
            rows.insert(0, parent);
        }
        Ok(Self { rows, is_partial: false })
    }

    /// Adds the other rows, while there are no more than `most`. So a list's copies are not read.
    pub async fn complete(&mut self, store: &Store, most: usize) -> Result<()> {
        let mut next = 0;
        while let Some(id) = self.rows.get(next).map(|row| row.id) {
            next += 1;
            let mut children = store.some_children(id, most + 1).await?;
            children.retain(|child| self.rows.iter().all(|row| row.id != *child));
            if !children.is_empty() && self.rows.len() + children.len() > most {
                self.is_partial = true;
                continue;
            }
            for child in children {
                let child = Trace::read(store, child).await?;
                if child.split_from().is_some() {
                    self.rows.push(child);
                }
            }
        }
        self.rows[1..].sort_by_key(|row| row.id);
        Ok(())
    }

    pub fn first(&self) -> &Trace {
        &self.rows[0]
    }
}

impl RelatedMessages {
    pub async fn of(store: &Store, members: &[QueueId]) -> Result<Self> {
        let mut roots = BTreeSet::new();
        for id in members {
            roots.insert(root(store, *id).await?);
        }
        Ok(Self { open: roots.into_iter().rev().map(|id| (id, 0)).collect() })
    }

    /// With the number of its ancestors.
    pub async fn next(&mut self, store: &Store) -> Result<Option<(Trace, usize)>> {
        let Some((id, depth)) = self.open.pop() else { return Ok(None) };
        let children = store.children(id).await?;
        self.open.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
        Ok(Some((Trace::read(store, id).await?, depth)))
    }

    pub fn has_more(&self) -> bool {
        !self.open.is_empty()
    }
}

/// The oldest ancestor that the history still has.
async fn root(store: &Store, id: QueueId) -> Result<QueueId> {
    let mut root = id;
    let mut next = Some(id);
    while let Some(id) = next
        && let Some(first) = store.history(id).await?.first()
    {
        root = id;
        next = first.parent;
    }
    Ok(root)
}
