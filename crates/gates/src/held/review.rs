//! Lets held and waiting mail go on once it would pass, because a setting, a whitelist or the
//! configuration has changed.
//!
//! A change in the database leaves a request. All mail is looked at after a start, a reload or a
//! failure, and daily, for a message that came to be held just as the change was made.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use pepsi_directory::{account, held_review};
use pepsi_pipeline::job::{Schedule, Work};
use pepsi_pipeline::{Defer, Intake, Pipeline, Stage, async_trait};
use pepsi_store::Store;
use pepsi_store::day::Day;

use super::{Cursor, HeldMessage, Whom, rerun};
use crate::stages::check_whitelist::CheckWhitelist;
use crate::whitelist::{self, ListName, Sender};

#[derive(Clone, Default)]
pub struct Review {
    /// With which configuration, and when, all mail was last looked at.
    last: Option<(Weak<Pipeline>, Day)>,
}

/// For each set of recipients, the authors whose mail is to be looked at. `None` is everybody.
type Requests = HashMap<Whom, Vec<Option<Sender>>>;

#[async_trait]
impl Work for Review {
    async fn run(&mut self, intake: &Intake) -> Result<(), Defer> {
        let (store, pipeline) = (intake.store(), intake.pipeline());
        let (current, today) = (Arc::downgrade(&pipeline), Schedule::day(store.now()));
        let last = self.last.take();
        let mut requests = requests(store).await?;
        if !last.is_some_and(|(known, day)| known.ptr_eq(&current) && day == today) {
            requests = Requests::from([(Whom::All, vec![None])]);
        }
        for (whom, senders) in requests {
            let mut cursor = Cursor::new(whom);
            while let Some(entry) = cursor.next(store).await? {
                let author = entry.author();
                let may_concern = |sender: &Option<Sender>| match (sender, &author) {
                    (Some(sender), Some(author)) => sender.covers(author),
                    _ => true,
                };
                if senders.iter().any(may_concern) {
                    review(&entry, &pipeline, store).await?;
                }
            }
        }
        self.last = Some((current, today));
        Ok(())
    }
}

async fn requests(store: &Store) -> Result<Requests, Defer> {
    let mut requests = Requests::new();
    for (scope, sender) in held_review::take(store).await? {
        // The whitelist of an alias, and a shared one, count for others.
        let is_own = match scope.parse() {
            _ if sender.is_empty() => true,
            Ok(owner) => account::knows(store, &owner).await?,
            Err(_) => false,
        };
        let whom = if is_own { Whom::of(&scope) } else { Whom::All };
        requests.entry(whom).or_default().push(sender.parse().ok());
    }
    Ok(requests)
}

async fn review(entry: &HeldMessage, pipeline: &Pipeline, store: &Store) -> Result<(), Defer> {
    let Some(row) = entry.row(store).await? else { return Ok(()) };
    let message = &row.message;
    let gate = pipeline.stage(&row.stage).and_then(|stage| stage.properties().reconsiders);
    let mut lists = vec![ListName::of(&entry.recipient)];
    // The spam filter has judged it for the alias, if the target is elsewhere.
    if !pipeline.site.is_local(entry.recipient.domain()) {
        lists.push(ListName::of(&message.state.addressed_as(&entry.recipient)));
    }
    let mut is_whitelisted =
        message.state.is_junk() && whitelist::admits(store, &lists, message).await?;
    for stage in pipeline.receiving().filter(|stage| stage.program.name == CheckWhitelist::NAME) {
        if let Some(check) = gate.and(stage.properties().reconsiders) {
            is_whitelisted |= check.would_pass(message, pipeline, store).await?;
        }
    }
    if is_whitelisted {
        rerun::as_whitelisted(row, store).await?;
    } else if let Some(gate) = gate
        && gate.would_pass(message, pipeline, store).await?
    {
        rerun::unchanged(row, "its gate no longer stops it", store).await?;
    }
    Ok(())
}
