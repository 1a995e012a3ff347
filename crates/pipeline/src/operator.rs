//! What an operator can do to a queued row. Each action is an ordinary transition: it checks and
//! raises the row's version, and is recorded in the history.

use pepsi_config::{StageName, did_you_mean};
use pepsi_mail::Address;
use pepsi_mail::state::{Bounce, key};
use pepsi_store::history::{Event, Kind};
use pepsi_store::{Hold, QueueId, Row, Status, Store, Transaction};

use crate::graph::Exits;
use crate::outcome::Step;
use crate::transition::Progress;
use crate::{Next, Outcome, Pipeline, request};

#[derive(Debug, Clone)]
pub enum Action {
    /// Runs its stage again now.
    Retry,
    Hold,
    Release,
    Reroute(StageName),
    /// Returns it to its sender with this reason.
    Bounce(String),
    Delete,
}

/// When an action takes effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Now,
    AfterAttempt,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Changing it now could deliver it twice.
    #[error("it is running; try again when its stage has finished")]
    Running,
    #[error("it is to be deleted when its attempt ends")]
    BeingDeleted,
    #[error("it is not held")]
    NotHeld,
    #[error("it is held already")]
    AlreadyHeld,
    #[error("there is no [stage-{0}]{1}")]
    NoSuchStage(StageName, String),
    #[error("its stage has no BOUNCE_STAGE, and no stage has PROGRAM = bounce")]
    NoBounceStage,
    #[error(transparent)]
    Store(#[from] pepsi_store::Error),
}

impl Action {
    /// For a bounce, unless the operator gives another.
    pub const USUAL_REASON: &str = "returned by the postmaster";

    /// Does it to `row`, as it was last read, on behalf of the operator `who`.
    pub async fn apply(
        &self,
        mut row: Row,
        who: &str,
        store: &Store,
        pipeline: &Pipeline,
    ) -> Result<Effect, Refusal> {
        if row.hold == Some(Hold::DeleteRequested) && !matches!(self, Self::Delete) {
            return Err(Refusal::BeingDeleted);
        }
        if row.status == Status::Running {
            return self.request(row, who, store).await;
        }
        // A request that has outlived its attempt gives way to this action.
        let had_request = row.request().is_some();
        if had_request {
            row.hold = None;
        }
        let mut exits = Exits::default();
        let outcome = match self {
            Self::Retry => restart(&mut row, None, store).into(),
            Self::Hold if row.is_held() => return Err(Refusal::AlreadyHeld),
            Self::Hold => Next::from(Step::OperatorHold).into(),
            Self::Release if !row.is_held() && !had_request => return Err(Refusal::NotHeld),
            Self::Release => {
                let hold = (row.hold == Some(Hold::Stage)).then_some(Hold::Released);
                restart(&mut row, hold, store).into()
            }
            Self::Reroute(stage) if pipeline.stage(stage).is_none() => {
                let hint = did_you_mean(stage, pipeline.stages().map(|stage| &*stage.name));
                return Err(Refusal::NoSuchStage(stage.clone(), hint));
            }
            Self::Reroute(stage) => {
                let next = restart(&mut row, None, store).remove(key::NEXT_HOP.name);
                Next { step: Step::Goto(stage.clone()), ..next }.into()
            }
            Self::Bounce(reason) => {
                exits.bounce = Some(bounce_stage(&row, pipeline).ok_or(Refusal::NoBounceStage)?);
                row.hops = 0;
                let bounce =
                    Bounce::permanent(pepsi_mail::Status::FAILED, pepsi_mail::clean(reason));
                Outcome::bounce(&row.message.envelope, &bounce)
            }
            Self::Delete => Outcome::finish(),
        };
        let outcome =
            outcome.record(Event::new(Kind::Operator, format!("{} by {who}", self.name())));
        commit(row, &outcome, &exits, store, pipeline).await?;
        Ok(Effect::Now)
    }

    async fn request(&self, row: Row, who: &str, store: &Store) -> Result<Effect, Refusal> {
        let hold = match self {
            Self::Hold => Hold::HoldRequested,
            Self::Delete => Hold::DeleteRequested,
            Self::Release if row.hold == Some(Hold::HoldRequested) => {
                request::make(row, None, format!("release by {who}"), store).await?;
                return Ok(Effect::Now);
            }
            _ => return Err(Refusal::Running),
        };
        if row.hold != Some(hold) {
            let account = format!("{who} asks to {} it when its attempt ends", self.name());
            request::make(row, Some(hold), account, store).await?;
        }
        Ok(Effect::AfterAttempt)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Hold => "hold",
            Self::Release => "release",
            Self::Reroute(_) => "reroute",
            Self::Bounce(_) => "bounce",
            Self::Delete => "delete",
        }
    }
}

/// Holds `row`, which is not running, for some of its recipients. They keep its id, and the others
/// go on in a new row. `writes` join the commit.
pub async fn hold_for(
    row: Row,
    is_meant: impl Fn(&Address) -> bool,
    (reason, writes): (&str, Transaction),
    store: &Store,
    pipeline: &Pipeline,
) -> pepsi_store::Result<()> {
    let envelope = &row.message.envelope;
    let (meant, others) = envelope.recipients.iter().cloned().partition(|to| is_meant(&to.address));
    let step = if row.hold == Some(Hold::Operator) { Step::OperatorHold } else { Step::Requeue };
    let outcome = Outcome::from_iter([
        Next::from(Step::OperatorHold).envelope(envelope.with_recipients(meant)),
        Next::from(step).envelope(envelope.with_recipients(others)),
    ]);
    let outcome = outcome.record(Event::new(Kind::Held, reason)).write(writes);
    commit(row, &outcome, &Exits::default(), store, pipeline).await.map(drop)
}

/// Gives some recipients of `row`, but not all, a row of their own, and returns that. Both wait on
/// as before. The row is not running, and has no request.
pub async fn split_off(
    row: Row,
    is_meant: impl Fn(&Address) -> bool,
    store: &Store,
    pipeline: &Pipeline,
) -> pepsi_store::Result<Row> {
    let envelope = &row.message.envelope;
    let (meant, others) = envelope.recipients.iter().cloned().partition(|to| is_meant(&to.address));
    let stay = |recipients| Next::from(Step::Stay).envelope(envelope.with_recipients(recipients));
    let outcome = Outcome::from_iter([stay(others), stay(meant)]);
    // Every version of a row has an entry in the history.
    let outcome = outcome.note("split for an operator's action");
    let ids = commit(row, &outcome, &Exits::default(), store, pipeline).await?;
    let id = *ids.get(1).ok_or(pepsi_store::Error::Stale)?;
    store.row(id).await?.ok_or(pepsi_store::Error::Stale)
}

/// Gives the ids of the rows that follow.
async fn commit(
    row: Row,
    outcome: &Outcome,
    exits: &Exits,
    store: &Store,
    pipeline: &Pipeline,
) -> pepsi_store::Result<Vec<QueueId>> {
    let progress = Progress::new(row);
    let transition = progress.conclude(outcome, exits, (store, pipeline), |_| ()).await?;
    let mut transaction = transition.transaction;
    transaction.wake_dispatchers();
    store.commit(transaction).await?;
    Ok(transition.rows.iter().map(|row| row.id).collect())
}

/// Requeues the row. One that had come to rest gets its full lifetime and hops again.
fn restart(row: &mut Row, hold: Option<Hold>, store: &Store) -> Next {
    if row.is_held() || matches!(row.status, Status::Failed | Status::Timeout) {
        (row.hops, row.deferrals, row.entered_at, row.hold) = (0, 0, store.now(), hold);
    }
    Next::from(Step::Requeue).remove(key::DISPATCH_ERROR.name)
}

fn bounce_stage(row: &Row, pipeline: &Pipeline) -> Option<StageName> {
    let own = pipeline.stage(&row.stage).and_then(|stage| stage.exits.bounce.clone());
    let any = pipeline.stages().find(|stage| stage.program.name == "bounce");
    own.or_else(|| any.map(|stage| stage.name.clone()))
}
