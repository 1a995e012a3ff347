//! An operator's action on many rows. Each row is its own transition, and a page of them is
//! committed together.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pepsi_pipeline::Pipeline;
use pepsi_pipeline::operator::{self, Action, Effect, Refusal};
use pepsi_store::{Error, Hold, ListedRow, QueueId, Row, Status, Store};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Pages, Selection};

/// How often a row is read again because the server changed it meanwhile.
const TRIES: usize = 5;

pub struct Change<'a> {
    pub action: &'a Action,
    pub selection: &'a Selection,
    /// The operator, for the history.
    pub who: &'a str,
    pub store: &'a Store,
    pub pipeline: &'a Pipeline,
}

#[derive(Default, Serialize, ToSchema)]
pub struct ActionReport {
    pub done: u64,
    /// Those of `done` for which it takes effect when their attempt ends.
    pub running: u64,
    pub refused: u64,
    /// The first 100.
    pub refusals: Vec<Unchanged>,
}

#[derive(Serialize, ToSchema)]
pub struct Unchanged {
    pub id: i64,
    pub reason: String,
}

/// What a change would do now.
#[derive(Default)]
pub struct Forecast {
    pub messages: u64,
    pub recipients: u64,
    /// The other recipients of those messages, whom the filter does not name.
    pub spared_recipients: u64,
    /// The messages that match, but would stay as they are.
    pub unchanged: u64,
    /// Why, for the first.
    pub obstacle: Option<&'static str>,
    /// The count has stopped before the end of the queue.
    pub is_partial: bool,
}

impl ActionReport {
    pub(crate) fn refuse(&mut self, id: QueueId, reason: impl ToString) {
        self.refused += 1;
        self.refusals.push(Unchanged { id: id.0, reason: reason.to_string() });
    }
}

impl<'a> Change<'a> {
    /// Without `up_to`, they end at the row that is newest now, and so leave out the reports that the
    /// change itself causes.
    pub async fn pages(&self) -> Result<Pages<'a>, Error> {
        let mut pages = self.selection.pages(self.store);
        if self.selection.up_to.is_none() {
            pages.up_to = self.store.newest_row().await?;
        }
        Ok(pages)
    }

    /// Changes nothing. Also gives the highest id that it covers.
    pub async fn forecast(&self, patience: Duration) -> Result<(Forecast, QueueId), Error> {
        let start = Instant::now();
        let mut pages = self.pages().await?;
        let mut forecast = Forecast::default();
        while start.elapsed() < patience
            && let Some(rows) = pages.next().await?
        {
            for row in rows.iter().map(|found| &found.row).filter(|row| self.concerns(row)) {
                if let Some(obstacle) = self.obstacle(row) {
                    forecast.unchanged += 1;
                    forecast.obstacle.get_or_insert(obstacle);
                    continue;
                }
                let spared = self.spared(row);
                forecast.messages += 1;
                forecast.recipients += (row.message.envelope.recipients.len() - spared) as u64;
                forecast.spared_recipients += spared as u64;
            }
        }
        forecast.is_partial = pages.rest().is_some();
        Ok((forecast, pages.up_to))
    }

    /// After an error, further pages would fare no better.
    pub async fn apply(
        &self,
        mut rows: Vec<ListedRow>,
        report: &mut ActionReport,
    ) -> Result<(), Refusal> {
        rows.retain(|found| self.concerns(&found.row));
        rows.retain(|found| {
            let obstacle = self.obstacle(&found.row);
            obstacle.inspect(|reason| report.refuse(found.row.id, reason)).is_none()
        });
        let ids: Vec<_> = rows.iter().map(|found| found.row.id).collect();
        let changes: Vec<_> = rows.into_iter().map(|found| self.apply_to(found)).collect();
        for (id, result) in ids.into_iter().zip(join_all(changes).await) {
            match result {
                Ok(effect) => {
                    report.done += 1;
                    report.running += u64::from(effect == Effect::AfterAttempt);
                }
                Err(error @ Refusal::NoSuchStage(..)) => return Err(error),
                Err(Refusal::Store(error)) if error.is_outage() => return Err(error.into()),
                Err(error) => report.refuse(id, error),
            }
        }
        Ok(())
    }

    /// A filter passes over the rows that the action is not meant for. Above all, retrying everything
    /// must not undo an operator's holds.
    fn concerns(&self, row: &Row) -> bool {
        let is_kept = row.is_held() || row.request().is_some();
        match self.action {
            _ if !self.selection.ids.is_empty() => true,
            Action::Retry => !is_kept && row.status != Status::Running,
            Action::Hold => !is_kept,
            Action::Release => row.is_held() || row.hold == Some(Hold::HoldRequested),
            Action::Reroute(_) | Action::Bounce(_) | Action::Delete => true,
        }
    }

    fn obstacle(&self, row: &Row) -> Option<&'static str> {
        let visible = self.selection.visible.as_ref();
        if let Some(obstacle) = visible.and_then(|it| it.obstacle(self.action, row)) {
            return Some(obstacle);
        }
        let is_stopped = row.hold == Some(Hold::HoldRequested)
            || (row.is_held() && row.hold != Some(Hold::Stage));
        let is_busy = row.status == Status::Running || row.request().is_some();
        match self.action {
            // A stage that holds a row itself decides anew, so a retry gets nothing past it.
            Action::Retry if is_stopped => {
                Some("it has been stopped, and only a release sends it on")
            }
            Action::Hold if row.is_held() && row.request().is_none() => Some("it is held already"),
            Action::Release if !row.is_held() && !is_busy => Some("it is not held"),
            _ if is_busy && self.spared(row) > 0 => {
                Some("it is running, and has other recipients too; try again when its attempt ends")
            }
            _ => None,
        }
    }

    /// How many of its recipients the filter does not name.
    fn spared(&self, row: &Row) -> usize {
        row.message.envelope.addresses().filter(|to| !self.selection.means(to)).count()
    }

    async fn apply_to(&self, ListedRow { mut row, damage }: ListedRow) -> Result<Effect, Refusal> {
        if let Some(damage) = damage {
            return self.apply_to_damaged(&row, &damage).await;
        }
        let mut id = row.id;
        let stage = row.stage.clone();
        // At another stage it may be another message, such as its own bounce.
        let is_still_meant = |row: &Row| {
            row.stage == stage
                && self.selection.matches(row, self.store.now())
                && self.concerns(row)
                && self.obstacle(row).is_none()
        };
        for _ in 0..TRIES {
            let attempt = async {
                let row = self.meant_part(row).await?;
                id = row.id;
                self.action.apply(row, self.who, self.store, self.pipeline).await
            };
            match attempt.await {
                Err(Refusal::Store(Error::Stale)) => {}
                result => return result,
            }
            match self.store.row(id).await?.filter(is_still_meant) {
                Some(newer) => row = newer,
                None => break,
            }
        }
        Err(Error::Stale.into())
    }

    /// The row, or a new one with those of its recipients that the filter names.
    async fn meant_part(&self, row: Row) -> Result<Row, Error> {
        if self.spared(&row) == 0 {
            return Ok(row);
        }
        operator::split_off(row, |to| self.selection.means(to), self.store, self.pipeline).await
    }

    async fn apply_to_damaged(&self, row: &Row, damage: &str) -> Result<Effect, Refusal> {
        let id = row.id;
        if !matches!(self.action, Action::Delete) || self.spared(row) > 0 {
            return Err(Error::Data(format!("{damage}; mend the row, or delete it")).into());
        }
        self.store.mend_version(id).await?;
        let ListedRow { row, .. } = self.store.find(id).await?.ok_or(Error::Stale)?;
        // A request would write the blanks back.
        if row.status == Status::Running {
            return Err(Refusal::Running);
        }
        self.action.apply(row, self.who, self.store, self.pipeline).await
    }
}
