//! Keeps junk from the stages that would send it on or obey it.
//!
//! Each such stage says which junk it [`Stops`], and a [`JunkHolder`] sees its mail first.

use std::collections::HashSet;

use futures_util::future::BoxFuture;
use pepsi_config::StageName;
use pepsi_mail::Address;
use pepsi_mail::state::Junk;
use pepsi_store::Store;

use crate::{
    Conduct, ConfiguredStage, Context, Defer, Interception, Message, Outcome, Pipeline,
    SenderCheck, Site, Source, Traffic, blocking,
};

/// Which junk a stage must not work on. Each includes the first.
#[derive(Debug, Clone, Copy)]
pub enum Stops {
    /// Junk for the addresses that the stage obeys.
    Commands,
    /// Junk for other domains, and a stranger's mail for them that is in our name. It is held
    /// before it is signed or rewritten, so that it leaves like other mail if it is released.
    Leaving,
    /// That, and junk for our own domains, unless the configuration keeps the stage for junk.
    Unfiled,
    All,
}

/// Holds what a stage [`Stops`], and takes the replies that release or delete held mail.
pub trait JunkHolder: Send + Sync {
    /// The outcome in place of the stage's. None if the stage may run.
    fn take<'a>(
        &self,
        stage: &'a ConfiguredStage,
        stops: Stops,
        message: &'a Message,
        context: &'a Context<'a>,
    ) -> BoxFuture<'a, Result<Option<Outcome>, Defer>>;

    /// Claims the address of such a reply for `stage`.
    fn intercept<'a>(
        &self,
        address: &'a Address,
        stage: &'a StageName,
        site: &'a Site,
        store: &'a Store,
    ) -> BoxFuture<'a, Result<Option<Interception>, Defer>>;
}

impl Pipeline {
    pub(crate) fn junk_holder(&self) -> Option<&dyn JunkHolder> {
        self.registry.all::<&dyn JunkHolder>().first().copied()
    }
}

impl ConfiguredStage {
    pub(crate) async fn run(
        &self,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        if let Some(outcome) = blocking::apply(message, context) {
            return Ok(outcome);
        }
        if let Some(reading) = crate::report_reader::take(message, context)
            && let Some(outcome) = reading.await?
        {
            return Ok(outcome);
        }
        if let Some(stops) = self.properties().stops
            && let Some(holder) = context.pipeline.junk_holder()
            && let Some(outcome) = holder.take(self, stops, message, context).await?
        {
            return Ok(outcome);
        }
        for check in context.registry.all::<&dyn SenderCheck>() {
            if let Some(pending) = check.check(self, message, context)
                && let Some(outcome) = pending.await?
            {
                return Ok(outcome);
            }
        }
        self.code.run(message, context).await
    }

    /// Whether it takes mail for `address` as a command, which it does if it claims that at `RCPT`.
    pub async fn obeys(&self, address: &Address, store: &Store) -> Result<bool, Defer> {
        let Some(recipients) = self.properties().recipients else { return Ok(false) };
        Ok(recipients.intercept(address, store).await?.is_some())
    }
}

/// Wanted mail does not reach its mailbox by these options.
const OTHER_EXITS: [&str; 4] = ["BOUNCE_STAGE", "JUNK_STAGE", "REPLY_STAGE", "RETURN_STAGE"];

impl Context<'_> {
    /// Whether the message has come to this stage because it is junk.
    pub fn is_place_for(&self, junk: &Junk) -> bool {
        junk.routed || junk.bypassed.as_deref().is_some_and(|it| !self.is_reached_from(it.into()))
    }

    fn is_reached_from(&self, start: StageName) -> bool {
        self.pipeline.way_from(start).any(|name| name == *self.stage)
    }
}

impl Pipeline {
    /// Whether junk for our domains that goes on from `stage` can end in a Junk folder, and cannot
    /// be discarded.
    pub fn files_junk_after(&self, stage: &ConfiguredStage) -> bool {
        let Some(next) = stage.exits.next.clone() else { return false };
        let way = Vec::from_iter(self.way_from(next).filter_map(|name| self.stage(&name)));
        let mail = Traffic { source: Source::Stranger, is_local: true, is_forwarded: false };
        let files_junk = |stage: &&ConfiguredStage| {
            let conduct = stage.code.conduct(mail);
            (conduct.contains(&Conduct::Stores) || conduct.contains(&Conduct::Relays))
                && !matches!(stage.properties().stops, Some(Stops::Unfiled | Stops::All))
        };
        way.iter().any(files_junk) && way.iter().all(|stage| stage.program.name != "discard")
    }

    /// The stages that wanted mail can come to from `start` on. Mail that starts again at `init`
    /// would meet the same branches, and so is not followed.
    fn way_from(&self, start: StageName) -> impl Iterator<Item = StageName> + use<> {
        let mut seen = HashSet::new();
        let mut open = vec![start];
        while let Some(name) = open.pop() {
            if seen.insert(name.clone())
                && name != StageName::init()
                && let Some(stage) = self.stage(&name)
            {
                let edges = stage.edges.iter().filter(|it| !OTHER_EXITS.contains(&&*it.option));
                open.extend(edges.map(|edge| edge.stage.clone()));
            }
        }
        seen.into_iter()
    }
}
