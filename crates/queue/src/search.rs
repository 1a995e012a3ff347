//! Finds messages in the history. Each is found once, however many of its rows match.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use pepsi_config::value;
use pepsi_mail::{Address, Domain};
use pepsi_operation::parse_typed;
use pepsi_pipeline::job::{Schedule, Service};
use pepsi_pipeline::{Defer, Intake, Registry};
use pepsi_store::history::{Query, Role, Sought, normal_form};
use pepsi_store::{QueueId, Result, Store};

use crate::trace::{MessageRows, Trace};
use crate::visible::VisibleMail;

/// One step asks the index for so many rows.
const STEP: usize = 200;

/// What somebody asks for.
#[derive(Default)]
pub struct Criteria {
    /// A queue id, a Message-ID, an address or a domain.
    pub text: Option<String>,
    pub from: Option<AddressOrDomain>,
    pub to: Option<AddressOrDomain>,
    pub since: Option<CalendarDay>,
    pub until: Option<CalendarDay>,
    /// Of the days, in minutes east of UTC.
    pub utc_offset: i32,
}

/// As the history spells it.
#[derive(Clone)]
pub struct AddressOrDomain(String);

value!(AddressOrDomain, "address or domain", |text| {
    let domain = text.trim_start_matches('@').parse::<Domain>().map(|domain| domain.to_string());
    let address = || text.parse::<Address>().map(|address| address.canonical());
    let found = domain.ok().or_else(|| address().ok()).map(Self);
    found.ok_or_else(|| format!("{text:?} is no address or domain like ada@example.org"))
});

#[derive(Clone, Copy)]
pub struct CalendarDay(Date);

value!(CalendarDay, "date", |text| {
    text.parse().map(Self).map_err(|_| format!("{text:?} is not a date like 2026-03-02"))
});

impl Criteria {
    pub fn is_empty(&self) -> bool {
        let query = self.query();
        query.terms.is_empty() && query.since.is_none() && query.until.is_none()
    }

    pub fn query(&self) -> Query {
        let mut terms = Vec::new();
        terms.extend(self.text.as_deref().map(|text| Sought { text: term(text), role: None }));
        for (party, role) in [(&self.from, Role::Sender), (&self.to, Role::Recipient)] {
            terms.extend(party.clone().map(|party| Sought { text: party.0, role: Some(role) }));
        }
        let end = |day| self.start(day).saturating_add(SignedDuration::from_hours(24));
        Query {
            terms,
            since: self.since.map(|day| self.start(day)),
            until: self.until.and_then(|day| end(day).ok()),
        }
    }

    fn start(&self, day: CalendarDay) -> Timestamp {
        let offset = Offset::from_seconds(self.utc_offset.saturating_mul(60));
        let zone = TimeZone::fixed(offset.unwrap_or(Offset::UTC));
        zone.to_timestamp(day.0.into()).unwrap_or(Timestamp::MAX)
    }

    /// A queue id needs no other condition.
    pub fn id(&self) -> Option<QueueId> {
        self.text.as_ref()?.trim().parse().ok()
    }
}

fn term(text: &str) -> String {
    match parse_typed::<AddressOrDomain>(text) {
        Ok(party) => party.0,
        Err(_) => normal_form(text.trim().trim_start_matches('<').trim_end_matches('>')),
    }
}

/// Gives messages, the one with the newest matching row first.
pub struct Finder<'a> {
    query: Query,
    store: &'a Store,
    /// Rows from here on belong to an earlier part of the listing.
    before: QueueId,
    /// What was asked for by its id.
    named: Option<QueueId>,
    /// The last comes next.
    candidates: Vec<QueueId>,
    next_step: Option<QueueId>,
    /// The rows of the messages that were given.
    seen: BTreeSet<QueueId>,
    began: Instant,
    pub visible: Option<VisibleMail>,
    /// Of each message, no more rows are read.
    pub most_rows: usize,
    pub patience: Duration,
}

impl<'a> Finder<'a> {
    pub fn new(store: &'a Store, query: Query, before: Option<QueueId>) -> Self {
        let before = before.unwrap_or(QueueId(i64::MAX));
        Self {
            query,
            store,
            before,
            named: None,
            candidates: Vec::new(),
            next_step: Some(before),
            seen: BTreeSet::new(),
            began: Instant::now(),
            visible: None,
            most_rows: 20,
            patience: Duration::MAX,
        }
    }

    pub async fn by(
        store: &'a Store,
        criteria: &Criteria,
        before: Option<QueueId>,
    ) -> Result<Self> {
        let mut finder = Self::new(store, criteria.query(), before);
        if let Some(id) = criteria.id()
            && !store.history(id).await?.is_empty()
        {
            finder.named = Some(id);
            finder.candidates = vec![id];
            finder.next_step = None;
        }
        Ok(finder)
    }

    /// None at the end, or when the patience is over.
    pub async fn next(&mut self) -> Result<Option<MessageRows>> {
        while self.began.elapsed() < self.patience {
            if let Some(id) = self.candidates.pop() {
                if let Some(message) = self.check(id).await? {
                    return Ok(Some(message));
                }
                continue;
            }
            let Some(before) = self.next_step else { break };
            (self.candidates, self.next_step) =
                self.store.search_history(&self.query, before, STEP).await?;
            self.candidates.reverse();
        }
        Ok(None)
    }

    /// The `before` to go on with, unless all rows have been looked at.
    pub fn rest(&self) -> Option<QueueId> {
        let unseen = self.candidates.iter().rfind(|id| !self.seen.contains(id));
        unseen.map(|id| QueueId(id.0.saturating_add(1))).or(self.next_step)
    }

    async fn check(&mut self, id: QueueId) -> Result<Option<MessageRows>> {
        if self.seen.contains(&id) {
            return Ok(None);
        }
        let row = Trace::read(self.store, id).await?;
        if !self.is_match(&row) {
            return Ok(None);
        }
        let mut message = MessageRows::up_from(self.store, row).await?;
        if !self.seen.insert(message.first().id) {
            return Ok(None);
        }
        message.complete(self.store, self.most_rows).await?;
        self.seen.extend(message.rows.iter().map(|row| row.id));
        if message.rows.iter().any(|row| row.id >= self.before && self.is_match(row)) {
            return Ok(None);
        }
        Ok(match &self.visible {
            Some(visible) => visible.narrow_message(message),
            None => Some(message),
        })
    }

    /// Only by what the operator sees, lest a search tell who else got a message.
    fn is_match(&self, row: &Trace) -> bool {
        let matches = |row: &Trace| self.named == Some(row.id) || row.matches(&self.query);
        match &self.visible {
            Some(visible) => visible.narrow_trace(row.clone()).is_some_and(|row| matches(&row)),
            None => matches(row),
        }
    }
}

pub fn register(registry: &mut Registry) {
    let schedule = Schedule::Every(Duration::from_secs(2));
    registry.job("history-index", Service::Dispatch, schedule, index);
}

async fn index(intake: Intake) -> Result<(), Defer> {
    Ok(intake.store().index_history().await?)
}
