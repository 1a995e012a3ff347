//! Lets a subject take the DMARC and TLS reports that arrive, whatever the stages are.

use futures_util::future::BoxFuture;

use crate::{Context, Defer, Message, Outcome};

type Reading<'a> = BoxFuture<'a, Result<Option<Outcome>, Defer>>;

/// Sees each message where it enters the pipeline, before the stage there does.
pub trait ReportReader: Send + Sync {
    /// The outcome in place of the stage's. With either None, the stage runs.
    fn take<'a>(&self, message: &'a Message, context: &'a Context<'a>) -> Option<Reading<'a>>;
}

pub(crate) fn take<'a>(message: &'a Message, context: &'a Context<'a>) -> Option<Reading<'a>> {
    if *context.stage != context.site.outbound_stage && &**context.stage != "init" {
        return None;
    }
    context.registry.all::<&dyn ReportReader>().first()?.take(message, context)
}
