//! The index of the history, and the search through it.
//!
//! An index by address would cost every commit several pages. So a commit only appends its entries'
//! keys to `history_unindexed`, and a job indexes them in batches. A search reads both.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::term::{self, Role, Term};
use super::{Entry, Event};
use crate::sql::Bulk;
use crate::{QueueId, Record, Result, Statement, Store, Transaction, any_of, sql};

/// Entries are indexed once there are so many. A search reads fewer in no time.
const BATCH: usize = 500;
/// No commit has more statements, lest mail wait for it.
const SLICE: usize = 4000;
/// To choose the rarer of two terms, each is counted up to here.
const COUNTED: usize = 5000;
const HOUR_MS: i64 = 3_600_000;

static ADD_UNINDEXED: Bulk = Bulk {
    order: 7,
    text: Cow::Borrowed(
        "INSERT INTO history_unindexed (queue_id, version)
         SELECT * FROM unnest($1::bigint[], $2::bigint[]) ON CONFLICT DO NOTHING",
    ),
};
static ADD_TERM: Bulk = Bulk {
    order: 8,
    text: Cow::Borrowed(
        "INSERT INTO history_term (term, queue_id, role)
         SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) ON CONFLICT DO NOTHING",
    ),
};
static DELETE_UNINDEXED: Bulk = Bulk {
    order: 9,
    text: Cow::Borrowed(
        "DELETE FROM history_unindexed WHERE queue_id = ANY ($1::bigint[])
         AND (queue_id, version) IN (SELECT * FROM unnest($1::bigint[], $2::bigint[]))",
    ),
};

/// A row must meet every condition.
#[derive(Default)]
pub struct Query {
    pub terms: Vec<Sought>,
    /// It began then or later.
    pub since: Option<Timestamp>,
    /// It began earlier.
    pub until: Option<Timestamp>,
}

pub struct Sought {
    /// As in a [`Term`].
    pub text: String,
    /// None for any.
    pub role: Option<Role>,
}

impl Sought {
    pub fn is(&self, term: &Term) -> bool {
        self.text == term.text && self.role.is_none_or(|role| role == term.role)
    }

    /// The hash, and the lowest and the highest role.
    fn key(&self) -> (i64, i64, i64) {
        let lowest = self.role.unwrap_or(Role::MessageId);
        let highest = self.role.unwrap_or(Role::Recipient);
        (term::hash(&self.text), lowest as i64, highest as i64)
    }
}

pub(super) fn add_unindexed(entry: &Entry) -> Statement {
    let insert =
        "INSERT INTO history_unindexed (queue_id, version) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sql!(insert, entry.id, entry.version).in_bulk(&ADD_UNINDEXED)
}

impl Store {
    /// Indexes all full batches. Nodes may do so at once, and a crash only has a batch done again.
    pub async fn index_history(&self) -> Result<()> {
        let last = "SELECT queue_id FROM history_unindexed ORDER BY 1 LIMIT 1 OFFSET $1";
        let select = "SELECT u.queue_id, u.version, h.at, h.terms, h.events
            FROM history_unindexed u
            LEFT JOIN history h ON h.queue_id = u.queue_id AND h.version = u.version
            WHERE u.queue_id <= $1";
        while let Some(id) = self.query_column::<QueueId>(sql!(last, BATCH)).await?.pop() {
            let entries = self.query(sql!(select, id)).await?;
            self.commit_in_slices(indexing(entries)?).await?;
        }
        Ok(())
    }

    /// Takes these rows out of the index, before they leave the history.
    pub(super) async fn unindex(&self, ids: &[QueueId]) -> Result<()> {
        let select = "SELECT queue_id, terms, events FROM history WHERE queue_id";
        let mut keys = BTreeSet::new();
        for mut record in any_of::select(self, select, &[], ids).await? {
            let id: QueueId = record.take()?;
            keys.extend(terms_in(record).iter().map(|it| (term::hash(&it.text), id)));
        }
        let delete = "DELETE FROM history_term WHERE term = $1 AND queue_id = $2";
        let deletions = keys.into_iter().map(|(term, id)| sql!(delete, term, id));
        self.commit_in_slices(deletions.collect()).await
    }

    async fn commit_in_slices(&self, statements: Vec<Statement>) -> Result<()> {
        for slice in statements.chunks(SLICE) {
            self.commit(Transaction::from_iter(slice.iter().cloned())).await?;
        }
        Ok(())
    }

    /// One step of a search: rows below `before` that may match, newest first, and the `before` of
    /// the next step, if one remains. No match is left out, but the caller must check each.
    pub async fn search_history(
        &self,
        query: &Query,
        before: QueueId,
        limit: usize,
    ) -> Result<(Vec<QueueId>, Option<QueueId>)> {
        let terms = self.rarest_first(&query.terms).await?;
        let last = QueueId(before.0.saturating_sub(1));
        // In this order, an entry that is indexed meanwhile is not missed.
        let unindexed = self.search_unindexed(terms.first().copied(), query, last, limit).await?;
        let indexed = match self.ids_of_period(query).await? {
            Some((first, end)) => self.search_index(&terms, first, last.min(end), limit).await?,
            None => Vec::new(),
        };
        let lists = [unindexed, indexed];
        let next = lists.iter().filter(|ids| ids.len() >= limit).filter_map(|ids| ids.last()).max();
        let next = next.copied();
        let ids = lists.into_iter().flatten().filter(|id| next.is_none_or(|next| *id >= next));
        Ok((BTreeSet::from_iter(ids).into_iter().rev().collect(), next))
    }

    async fn rarest_first<'a>(&self, terms: &'a [Sought]) -> Result<Vec<&'a Sought>> {
        if terms.len() < 2 {
            return Ok(terms.iter().collect());
        }
        let count = "SELECT COUNT(*) FROM (SELECT 1 FROM history_term WHERE term = $1 LIMIT $2) t";
        let mut counted = Vec::new();
        for sought in terms {
            let select = sql!(count, term::hash(&sought.text), COUNTED);
            counted.push((self.query_column::<u64>(select).await?.pop(), sought));
        }
        counted.sort_by_key(|(count, sought)| (*count, !sought.text.contains('@')));
        Ok(counted.into_iter().map(|(_, sought)| sought).collect())
    }

    async fn search_unindexed(
        &self,
        sought: Option<&Sought>,
        query: &Query,
        last: QueueId,
        limit: usize,
    ) -> Result<Vec<QueueId>> {
        let select = r"SELECT queue_id FROM history_unindexed u WHERE queue_id <= $1
            AND (SELECT terms LIKE $2 ESCAPE '\' AND at >= $3 FROM history h
                 WHERE h.queue_id = u.queue_id AND h.version = u.version)
            ORDER BY queue_id DESC LIMIT $4";
        let pattern = crate::like::containing(sought.map_or("", |sought| &sought.text));
        self.query_column(sql!(select, last, pattern, query.since.unwrap_or_default(), limit)).await
    }

    /// The lowest and the highest id. None if the index has no row of that time.
    async fn ids_of_period(&self, query: &Query) -> Result<Option<(QueueId, QueueId)>> {
        if query.since.is_none() && query.until.is_none() {
            return Ok(Some((QueueId(0), QueueId(i64::MAX))));
        }
        let select =
            "SELECT MIN(first_id), MAX(last_id) FROM history_hour WHERE hour BETWEEN $1 AND $2";
        let first = query.since.map_or(0, |time| time.as_millisecond() / HOUR_MS);
        let last = query.until.map_or(i64::MAX, |time| (time.as_millisecond() - 1) / HOUR_MS);
        let Some(mut record) = self.query_first(sql!(select, first, last)).await? else {
            return Ok(None);
        };
        Ok(record.take::<Option<QueueId>>()?.zip(record.take()?))
    }

    async fn search_index(
        &self,
        terms: &[&Sought],
        first: QueueId,
        last: QueueId,
        limit: usize,
    ) -> Result<Vec<QueueId>> {
        let select = |table: &str, condition: &str| {
            format!(
                "SELECT queue_id FROM {table} a WHERE queue_id BETWEEN $1 AND $2 {condition}
                 ORDER BY queue_id DESC LIMIT $3"
            )
        };
        let has_first = "AND term = $4 AND role BETWEEN $5 AND $6";
        // Scalar queries, which no planner turns into a pass over all rows of the second term.
        let has_second = "AND COALESCE(
            (SELECT 1 FROM history_term b WHERE b.term = $7 AND b.queue_id = a.queue_id
             AND b.role BETWEEN $8 AND $9 LIMIT 1),
            (SELECT 1 FROM history_unindexed u WHERE u.queue_id = a.queue_id LIMIT 1)) = 1";
        let text = match terms {
            [] => select("history", ""),
            [_] => select("history_term", has_first),
            _ => select("history_term", &format!("{has_first} {has_second}")),
        };
        let mut params = vec![first.into(), last.into(), limit.into()];
        for sought in terms.iter().take(2) {
            let (hash, lowest, highest) = sought.key();
            params.extend([hash, lowest, highest].map(crate::Value::from));
        }
        self.query_column(Statement::new(text, params)).await
    }
}

/// Those that take the entries off `history_unindexed` come last.
fn indexing(entries: Vec<Record>) -> Result<Vec<Statement>> {
    let mut keys = BTreeSet::new();
    let mut hours = BTreeMap::new();
    let mut done = Vec::new();
    for mut record in entries {
        let id: QueueId = record.take()?;
        let version: i64 = record.take()?;
        if let Ok(at) = record.take::<i64>()
            && version == 1
        {
            let (first, last) = hours.entry(at / HOUR_MS).or_insert((id, id));
            *first = id.min(*first);
            *last = id.max(*last);
        }
        keys.extend(terms_in(record).iter().map(|it| (term::hash(&it.text), id, it.role as i64)));
        let delete = "DELETE FROM history_unindexed WHERE queue_id = $1 AND version = $2";
        done.push(sql!(delete, id, version).in_bulk(&DELETE_UNINDEXED));
    }
    let add_term = "INSERT INTO history_term (term, queue_id, role) VALUES ($1, $2, $3)
        ON CONFLICT DO NOTHING";
    let add_hour = "INSERT INTO history_hour AS old (hour, first_id, last_id) VALUES ($1, $2, $3)
        ON CONFLICT (hour) DO UPDATE
        SET first_id = CASE WHEN old.first_id < $2 THEN old.first_id ELSE $2 END,
            last_id = CASE WHEN old.last_id > $3 THEN old.last_id ELSE $3 END";
    let terms = keys.into_iter().map(|(term, id, role)| sql!(add_term, term, id, role));
    let hours = hours.into_iter().map(|(hour, (first, last))| sql!(add_hour, hour, first, last));
    Ok(terms.map(|it| it.in_bulk(&ADD_TERM)).chain(hours).chain(done).collect())
}

/// Of the columns `terms` and `events`. A damaged or pruned entry must not stop the others.
fn terms_in(mut record: Record) -> BTreeSet<Term> {
    let column: String = record.take().unwrap_or_default();
    let events: Vec<Event> = record.take_json().unwrap_or_default();
    Term::of_entry(&events, &column)
}
