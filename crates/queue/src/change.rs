//! An operator's action on many rows. Each row is its own transition, and a page of them is
//! committed together.

use futures_util::future::join_all;
use pepsi_pipeline::Pipeline;
use pepsi_pipeline::operator::{Action, Effect, Refusal};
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
        self.selection.visible.as_ref()?.obstacle(self.action, row)
    }

    async fn apply_to(&self, ListedRow { mut row, damage }: ListedRow) -> Result<Effect, Refusal> {
        if let Some(damage) = damage {
            return self.apply_to_damaged(row.id, &damage).await;
        }
        let id = row.id;
        let stage = row.stage.clone();
        // At another stage it may be another message, such as its own bounce.
        let is_still_meant = |row: &Row| {
            row.stage == stage
                && self.selection.matches(row, self.store.now())
                && self.concerns(row)
                && self.obstacle(row).is_none()
        };
        for _ in 0..TRIES {
            match self.action.apply(row, self.who, self.store, self.pipeline).await {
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

    async fn apply_to_damaged(&self, id: QueueId, damage: &str) -> Result<Effect, Refusal> {
        if !matches!(self.action, Action::Delete) {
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
