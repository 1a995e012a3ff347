//! Which rows an operator means: ids, or filters for bulk work.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::{StageName, value};
use pepsi_directory::account::Login;
use pepsi_mail::state::key;
use pepsi_mail::{Address, Domain};
use pepsi_store::{Filter, ListedRow, QueueId, Result, Row, Status, Store, earlier};

use crate::describe::HELD;
use crate::visible::VisibleMail;

/// Rows are read, and changed, this many at a time.
const PAGE: usize = 200;
/// One query looks at no more rows, however few of them match.
const STRETCH: usize = 10_000;

/// A row must meet every condition that is set.
#[derive(Default)]
pub struct Selection {
    pub ids: BTreeSet<QueueId>,
    pub stage: Option<StageName>,
    /// Any of these.
    pub statuses: Vec<StatusFilter>,
    pub is_held: Option<bool>,
    pub from: Option<AddressFilter>,
    pub to: Option<AddressFilter>,
    pub login: Option<Login>,
    pub older_than: Option<Duration>,
    /// Only higher ids.
    pub after: Option<QueueId>,
    /// No higher id.
    pub up_to: Option<QueueId>,
    /// For a limited operator.
    pub visible: Option<VisibleMail>,
}

/// A status, or `held` for some of the paused rows.
#[derive(Clone, PartialEq)]
pub struct StatusFilter {
    status: Status,
    only_held: bool,
}

#[derive(Clone, PartialEq)]
pub enum AddressFilter {
    Null,
    Domain(Domain),
    Mailbox(String),
}

/// The selected rows in the order of their ids, a page at a time.
pub struct Pages<'a> {
    /// The last id that was looked at.
    after: QueueId,
    pub up_to: QueueId,
    /// The ids that were named, but are not in the queue.
    pub missing: Vec<QueueId>,
    selection: &'a Selection,
    began: Timestamp,
    /// The last id of the stretch that is being read.
    stretch_end: QueueId,
    store: &'a Store,
    is_finished: bool,
}

impl Selection {
    /// It also gives the rows that are made meanwhile, so a row that makes way for a newer one does
    /// not leave the queue looking empty.
    pub fn pages<'a>(&'a self, store: &'a Store) -> Pages<'a> {
        let after = self.after.unwrap_or(QueueId(0));
        Pages {
            after,
            up_to: self.up_to.unwrap_or(QueueId(i64::MAX)),
            missing: Vec::new(),
            selection: self,
            began: store.now(),
            stretch_end: after,
            store,
            is_finished: false,
        }
    }

    /// The conditions that the database can test.
    fn filter(&self, now: Timestamp) -> Filter {
        Filter {
            stage: self.stage.clone(),
            statuses: self.statuses.iter().map(|it| it.status).collect(),
            arrived_before: self.older_than.map(|age| earlier(now, age)),
            up_to: None,
        }
    }

    /// Whatever its id.
    pub(super) fn matches(&self, row: &Row, now: Timestamp) -> bool {
        let envelope = &row.message.envelope;
        let is_recipient =
            |filter: &AddressFilter| self.recipients(row).any(|to| filter.is(Some(to)));
        self.filter(now).matches(row)
            && self.shows(row)
            && self.is_held.is_none_or(|is_held| is_held == row.is_held())
            && (self.statuses.is_empty() || self.statuses.iter().any(|it| it.fits(row)))
            && self.from.as_ref().is_none_or(|filter| filter.is(envelope.sender.as_ref()))
            && self.to.as_ref().is_none_or(is_recipient)
            && self.login.as_ref().is_none_or(|login| is_of(login.as_str(), row))
    }

    /// Whether an action is for this recipient of a row that matches.
    pub(super) fn means(&self, recipient: &Address) -> bool {
        self.to.as_ref().is_none_or(|filter| filter.is(Some(recipient)))
    }

    fn shows(&self, row: &Row) -> bool {
        self.visible.is_none() || self.recipients(row).next().is_some()
    }

    /// Those that the operator sees.
    fn recipients<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Address> {
        let envelope = &row.message.envelope;
        envelope.addresses().filter(|to| {
            self.visible.as_ref().is_none_or(|it| it.has_recipient(envelope.sender.as_ref(), to))
        })
    }
}

/// Whether `login` submitted or forwarded it, or it is held with that login's mail.
fn is_of(login: &str, row: &Row) -> bool {
    let state = &row.message.state;
    state.get(key::ORIGIN).is_some_and(|origin| origin.account_login() == Some(login))
        || state.get(key::ACCOUNT_HOLD).is_some_and(|hold| hold.login == login)
}

impl Pages<'_> {
    /// A page can be empty without being the last.
    pub async fn next(&mut self) -> Result<Option<Vec<ListedRow>>> {
        if self.is_finished {
            return Ok(None);
        }
        let has_ids = !self.selection.ids.is_empty();
        let mut rows =
            if has_ids { self.read_named().await? } else { self.read_filtered().await? };
        rows.retain(|ListedRow { row, .. }| self.selection.matches(row, self.began));
        Ok(Some(rows))
    }

    /// Where to go on, unless all rows have been seen.
    pub fn rest(&self) -> Option<QueueId> {
        (!self.is_finished).then_some(self.after)
    }

    async fn read_filtered(&mut self) -> Result<Vec<ListedRow>> {
        if self.after == self.stretch_end {
            let ahead = self.store.row_ahead(self.after, STRETCH).await?;
            self.stretch_end = ahead.map_or(self.up_to, |id| id.min(self.up_to));
        }
        let filter = Filter { up_to: Some(self.stretch_end), ..self.selection.filter(self.began) };
        let rows = self.store.rows(&filter, self.after, PAGE).await?;
        self.after = rows.get(PAGE - 1).map_or(self.stretch_end, |last| last.row.id);
        self.is_finished = self.after >= self.up_to;
        Ok(rows)
    }

    async fn read_named(&mut self) -> Result<Vec<ListedRow>> {
        let unseen = self.selection.ids.iter().copied().filter(|id| *id > self.after);
        let ids = Vec::from_iter(unseen.take(PAGE));
        let mut rows = Vec::new();
        self.is_finished = ids.len() < PAGE;
        for id in ids {
            match self.store.find(id).await?.filter(|found| self.selection.shows(&found.row)) {
                Some(found) => rows.push(found),
                None => self.missing.push(id),
            }
            self.after = id;
        }
        Ok(rows)
    }
}

value!(StatusFilter, "status", |text| {
    let only_held = text.eq_ignore_ascii_case(HELD);
    let status = if only_held { Ok(Status::Paused) } else { Status::from_text(text) };
    Ok(Self { status: status.map_err(|error| format!("{error}, {HELD}"))?, only_held })
});

impl StatusFilter {
    fn fits(&self, row: &Row) -> bool {
        row.status == self.status && (!self.only_held || row.is_held())
    }
}

value!(AddressFilter, "address, @domain or <>", |text| {
    match text.trim_start_matches('<').trim_end_matches('>') {
        "" if text == "<>" => Ok(Self::Null),
        text if text.rfind('@').is_none_or(|at| at == 0) => {
            Domain::from_text(text.trim_start_matches('@')).map(Self::Domain)
        }
        text => Address::from_text(text).map(|address| Self::Mailbox(address.canonical())),
    }
});

impl AddressFilter {
    fn is(&self, address: Option<&Address>) -> bool {
        match (self, address) {
            (Self::Null, None) => true,
            (Self::Domain(domain), Some(address)) => address.domain() == domain,
            (Self::Mailbox(mailbox), Some(address)) => address.canonical() == *mailbox,
            _ => false,
        }
    }
}
