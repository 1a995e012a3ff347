//! Lets a subject see mail before any stage does, so that it can hold what a stolen account sends
//! whatever the configuration looks like.

use futures_util::future::BoxFuture;

use crate::{ConfiguredStage, Context, Defer, Message, Outcome};

/// The outcome in place of the stage's. None if the stage may run.
pub type PendingCheck<'a> = BoxFuture<'a, Result<Option<Outcome>, Defer>>;

pub trait SenderCheck: Send + Sync {
    /// None if there is nothing to check. It is asked at every stage, and so must be cheap.
    fn check<'a>(
        &self,
        stage: &'a ConfiguredStage,
        message: &'a Message,
        context: &'a Context<'a>,
    ) -> Option<PendingCheck<'a>>;
}
