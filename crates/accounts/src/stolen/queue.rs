//! Holds, releases and deletes a login's mail in the queue. Each row is a commit of its own, so
//! after a crash the command is simply given again.

use futures_util::future::join_all;
use pepsi_mail::state::{AccountHold, Origin, key};
use pepsi_pipeline::Pipeline;
use pepsi_pipeline::operator::{Action, Refusal};
use pepsi_store::{Error, Filter, ListedRow, QueueId, Row, Status, Store, Transaction};

use super::check::is_for_postmaster;
use super::sender::Sender;

const PAGE: usize = 200;
/// How often a row is read again because the server changed it meanwhile.
const TRIES: usize = 5;

pub struct QueuedMail<'a> {
    pub sender: &'a Sender,
    /// The operator, for the history.
    pub who: &'a str,
    pub store: &'a Store,
    pub pipeline: &'a Pipeline,
}

impl QueuedMail<'_> {
    /// Holds what it has submitted. A running row is left to the check before its next attempt.
    pub async fn hold(&self) -> Result<u64, Refusal> {
        let Some(mark) = self.sender.mark() else { return Ok(0) };
        let prepare = |mut row: Row| {
            let state = &row.message.state;
            let mut recipients = row.message.envelope.addresses();
            let is_meant = matches!(row.status, Status::Pending | Status::Paused)
                && !row.is_held()
                && self.is_submitter(&row)
                && !recipients.all(|to| is_for_postmaster(to, state, &self.pipeline.site));
            drop(recipients);
            row.message.state.set(key::ACCOUNT_HOLD, mark.clone());
            is_meant.then_some(row)
        };
        self.apply(Action::Hold, prepare).await
    }

    pub async fn release(&self) -> Result<u64, Refusal> {
        let prepare = |mut row: Row| {
            let is_meant = self.is_held(&row);
            row.message.state.remove(key::ACCOUNT_HOLD.name);
            is_meant.then_some(row)
        };
        self.apply(Action::Release, prepare).await
    }

    /// Spares what others wrote and it only forwards, as that may be the only copy.
    pub async fn delete(&self) -> Result<u64, Refusal> {
        let is_own = |row: &Row| {
            let state = &row.message.state;
            let is_through_forward = |to| !state.sender_named(to);
            let is_written_here = state.is(key::LOCAL_ORIGIN);
            // A row that was running during a rename has the old login.
            is_written_here
                && (self.is_submitter(row)
                    || !row.message.envelope.addresses().any(is_through_forward))
        };
        self.apply(Action::Delete, |row| (self.is_held(&row) && is_own(&row)).then_some(row)).await
    }

    /// How many of its messages are held.
    pub async fn count(&self) -> Result<u64, Error> {
        let mut count = 0;
        let mut after = QueueId(0);
        while let Some(rows) = page(self.store, &mut after).await? {
            count += rows.iter().filter(|row| self.is_held(row)).count() as u64;
        }
        Ok(count)
    }

    fn is_submitter(&self, row: &Row) -> bool {
        let origin = row.message.state.get(key::ORIGIN).unwrap_or_default();
        origin.account_login() == Some(self.sender.login.as_str())
    }

    fn is_held(&self, row: &Row) -> bool {
        let mark = row.message.state.get(key::ACCOUNT_HOLD);
        row.is_held() && mark.is_some_and(|mark| Some(mark.id) == self.sender.hold_id)
    }

    /// `prepare` gives the row to act on, if it is meant. Returns how many were.
    async fn apply(
        &self,
        action: Action,
        prepare: impl Fn(Row) -> Option<Row> + Sync,
    ) -> Result<u64, Refusal> {
        let mut done = 0;
        let mut after = QueueId(0);
        while let Some(rows) = page(self.store, &mut after).await? {
            let changes =
                Vec::from_iter(rows.into_iter().map(|it| self.apply_to(it, &action, &prepare)));
            for result in join_all(changes).await {
                done += u64::from(result?);
            }
        }
        Ok(done)
    }

    async fn apply_to(
        &self,
        mut row: Row,
        action: &Action,
        prepare: &(impl Fn(Row) -> Option<Row> + Sync),
    ) -> Result<bool, Refusal> {
        let id = row.id;
        for _ in 0..TRIES {
            let Some(prepared) = prepare(row) else { return Ok(false) };
            match action.apply(prepared, self.who, self.store, self.pipeline).await {
                Ok(_) => return Ok(true),
                Err(Refusal::BeingDeleted) => return Ok(false),
                Err(Refusal::Store(Error::Stale)) => {}
                Err(refusal) => return Err(refusal),
            }
            let Some(newer) = self.store.row(id).await? else { return Ok(false) };
            row = newer;
        }
        Err(Error::Stale.into())
    }
}

/// Gives the waiting mail of a renamed account its new login. A row that changes meanwhile is left.
pub async fn follow_rename(old: &str, new: &str, store: &Store) -> Result<(), Error> {
    let mut after = QueueId(0);
    while let Some(rows) = page(store, &mut after).await? {
        let mut commits = Vec::new();
        for mut row in rows {
            let state = &mut row.message.state;
            let origin = state.get(key::ORIGIN).filter(|it| it.account_login() == Some(old));
            let mark = state.get(key::ACCOUNT_HOLD).filter(|it| it.login == old);
            if origin.is_none() && mark.is_none() {
                continue;
            }
            if let Some(origin) = origin {
                state.set(key::ORIGIN, Origin { login: Some(new.into()), ..origin });
            }
            if let Some(mark) = mark {
                state.set(key::ACCOUNT_HOLD, AccountHold { login: new.into(), ..mark });
            }
            let mut writes = Transaction::default();
            writes.update_row(&mut row);
            commits.push(store.commit(writes));
        }
        let mut errors = join_all(commits).await.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| !matches!(error, Error::Stale)) {
            return Err(error);
        }
    }
    Ok(())
}

/// The next rows that wait, without damaged ones.
async fn page(store: &Store, after: &mut QueueId) -> Result<Option<Vec<Row>>, Error> {
    let filter = Filter { statuses: vec![Status::Pending, Status::Paused], ..Filter::default() };
    let found = store.rows(&filter, *after, PAGE).await?;
    let Some(last) = found.last() else { return Ok(None) };
    *after = last.row.id;
    let whole = |ListedRow { row, damage }| damage.is_none().then_some(row);
    Ok(Some(found.into_iter().filter_map(whole).collect()))
}
