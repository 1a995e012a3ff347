//! What happened to each message. It is written with the commits that happen anyway, outlives the
//! queue row, and holds nothing of the body.

mod index;
mod term;

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use pepsi_mail::{Address, Envelope, Header, clean};
use serde::{Deserialize, Serialize};

pub use self::index::{Query, Sought};
pub use self::term::{Role, Term, normal_form};
use crate::sql::Bulk;
use crate::{QueueId, Record, Result, Store, Transaction, Value, sql};

const PRUNE_SLICE: usize = 500;
/// One step of pruning looks at so many queue ids.
const STRETCH: i64 = 10_000;
/// How far back a search goes that a stranger's mail can cause.
const RECENT_SUBMISSIONS: usize = 1000;

/// The events that led to one version of a row.
#[derive(Debug, Clone)]
pub struct Entry {
    pub id: QueueId,
    pub version: i64,
    /// In a row's first entry: the row that it was split from or made for.
    pub parent: Option<QueueId>,
    pub events: Vec<Event>,
}

/// All entries of one row.
#[derive(Default)]
pub struct RowHistory {
    pub parent: Option<QueueId>,
    pub events: Vec<Event>,
    /// In their [`normal_form`]. A row that became a report has had two.
    pub message_ids: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub at: Timestamp,
    pub kind: Kind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// The sender, where the event introduces one; empty for the null sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The recipients that it concerns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<Address>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// In a message's first event: it came from an authenticated session.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub submitted: bool,
    /// In a message's first event: the address in its From, if that is not the sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Address>,
    /// At the first attempt to deliver it: the subject as it left, and so after any encryption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// In a delivery: why it went as junk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub junk: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Accepted,
    /// Turned away during SMTP; there never was a row.
    Refused,
    /// Split from another row, or written by Pepsi.
    Created,
    /// Went on to another stage.
    Passed,
    /// Got another sender or other recipients.
    Rewritten,
    Delivered,
    Deferred,
    Bounced,
    Discarded,
    Held,
    Waiting,
    Failed,
    /// Left the queue.
    Finished,
    /// Requeued after its node died.
    Recovered,
    /// An operator's command.
    Operator,
    /// A verdict, or anything else worth knowing.
    #[default]
    Noted,
}

impl Event {
    /// The dispatcher adds the time and the stage.
    pub fn new(kind: Kind, text: impl AsRef<str>) -> Self {
        Self { kind, text: clean(text.as_ref()), ..Self::default() }
    }

    pub fn at(self, at: Timestamp) -> Self {
        Self { at, ..self }
    }

    pub fn to<'a>(self, recipients: impl IntoIterator<Item = &'a Address>) -> Self {
        Self { to: recipients.into_iter().cloned().collect(), ..self }
    }

    /// Names the author, unless that is the sender whom the event names.
    pub fn with_author(self, header: &Header) -> Self {
        let is_other = |author: &Address| self.from.as_deref() != Some(author.as_str());
        Self { author: header.author().filter(is_other), ..self }
    }

    /// Names the sender and all recipients.
    pub fn with_envelope(self, envelope: &Envelope) -> Self {
        Self { from: Some(envelope.mail_from().to_owned()), ..self.to(envelope.addresses()) }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

static INSERT: Bulk = Bulk {
    order: 5,
    text: Cow::Borrowed(
        "INSERT INTO history
         (queue_id, version, parent_id, at, terms, events, submitter, message_id)
         SELECT * FROM unnest(
             $1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::json[],
             $7::text[], $8::text[])",
    ),
};

impl Transaction {
    /// Adds an entry, to be found by the addresses in its events and the Message-ID in `header`.
    pub fn record(&mut self, entry: &Entry, header: Option<&Header>) {
        let Some(last) = entry.events.last() else { return };
        let mut submitter = None;
        for event in &entry.events {
            self.traffic.count(event);
            if let Some(from) = event.from.as_ref().filter(|_| event.submitted) {
                submitter = submitter.or(from.parse::<Address>().ok());
            }
        }
        let message_id = header.and_then(Header::message_id);
        let terms = term::column(&entry.events, message_id.as_deref());
        let (submitter, message_id) = submitter.map(|it| it.mailbox()).zip(message_id).unzip();
        let insert = sql!(
            "INSERT INTO history
             (queue_id, version, parent_id, at, terms, events, submitter, message_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            entry.id,
            entry.version,
            entry.parent,
            last.at,
            terms,
            Value::json(&entry.events),
            submitter,
            message_id,
        );
        self.push(insert.in_bulk(&INSERT));
        self.push(index::add_unindexed(entry));
    }
}

impl Store {
    /// The entries of one row, oldest first.
    pub async fn history(&self, id: QueueId) -> Result<Vec<Entry>> {
        let select =
            "SELECT version, parent_id, events FROM history WHERE queue_id = $1 ORDER BY version";
        let read = |mut record: Record| {
            Ok(Entry {
                id,
                version: record.take()?,
                parent: record.take()?,
                events: record.take_json()?,
            })
        };
        self.query(sql!(select, id)).await?.into_iter().map(read).collect()
    }

    pub async fn row_history(&self, id: QueueId) -> Result<RowHistory> {
        let select =
            "SELECT parent_id, terms, events FROM history WHERE queue_id = $1 ORDER BY version";
        let mut history = RowHistory::default();
        for mut record in self.query(sql!(select, id)).await? {
            history.parent = history.parent.or(record.take()?);
            let column: String = record.take()?;
            let events: Vec<Event> = record.take_json()?;
            for Term { text, role } in Term::of_entry(&events, &column) {
                if role == Role::MessageId && !history.message_ids.contains(&text) {
                    history.message_ids.push(text);
                }
            }
            history.events.extend(events);
        }
        Ok(history)
    }

    /// Whether this row is a submitted message, or was split from one or made for one.
    pub async fn stems_from_submission(&self, id: QueueId) -> Result<bool> {
        let mut next = Some(id);
        while let Some(id) = next {
            let Some(first) = self.history(id).await?.into_iter().next() else { break };
            if first.events.iter().any(|event| event.submitted) {
                return Ok(true);
            }
            next = first.parent;
        }
        Ok(false)
    }

    /// The rows that were split from this one or made for it.
    pub async fn children(&self, id: QueueId) -> Result<Vec<QueueId>> {
        let select = "SELECT queue_id FROM history WHERE parent_id = $1";
        let children = self.query_column(sql!(select, id)).await?;
        Ok(BTreeSet::from_iter(children).into_iter().collect())
    }

    /// Up to `limit` of those.
    pub async fn some_children(&self, id: QueueId, limit: usize) -> Result<Vec<QueueId>> {
        let select = "SELECT queue_id FROM history WHERE parent_id = $1 LIMIT $2";
        self.query_column(sql!(select, id, limit)).await
    }

    /// The Message-IDs that an [`Address::mailbox`] submitted: as `row`, or without one, recently.
    pub async fn submitted_by(&self, mailbox: &str, row: Option<QueueId>) -> Result<Vec<String>> {
        let (which, bound): (_, Value) = match row {
            Some(id) => ("AND queue_id = $2", id.into()),
            None => ("ORDER BY queue_id DESC LIMIT $2", RECENT_SUBMISSIONS.into()),
        };
        let select = format!("SELECT message_id FROM history WHERE submitter = $1 {which}");
        self.query_column(sql!(select, mailbox, bound)).await
    }

    /// Forgets the rows that left the queue before `cutoff`. No query reads more than a stretch of
    /// the history, since SQLite's log grows for as long as one runs.
    pub async fn prune_history(&self, cutoff: Timestamp) -> Result<()> {
        let next = "SELECT queue_id FROM history WHERE queue_id > $1 ORDER BY 1 LIMIT 1";
        let find = "SELECT queue_id FROM (
                        SELECT queue_id FROM history WHERE queue_id BETWEEN $1 AND $2
                        GROUP BY queue_id HAVING MAX(at) < $3) AS old
                    WHERE NOT EXISTS (SELECT 1 FROM workqueue WHERE id = queue_id)";
        let mut last = QueueId(0);
        while let Some(first) = self.query_column::<QueueId>(sql!(next, last)).await?.pop() {
            last = QueueId(first.0.saturating_add(STRETCH - 1));
            let old: Vec<QueueId> = self.query_column(sql!(find, first, last, cutoff)).await?;
            for slice in old.chunks(PRUNE_SLICE) {
                self.unindex(slice).await?;
                let delete = |&id: &QueueId| sql!("DELETE FROM history WHERE queue_id = $1", id);
                self.commit(Transaction::from_iter(slice.iter().map(delete))).await?;
            }
        }
        let empty_hours = "DELETE FROM history_hour
            WHERE last_id < (SELECT MIN(queue_id) FROM history)";
        self.execute(sql!(empty_hours)).await.map(drop)
    }
}
