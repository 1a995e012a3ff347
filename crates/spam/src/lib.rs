//! The spam filter, and what it learns.
//!
//! A [`reading`] of a message gives its [`signals`], which need no training, and its [`features`]. Each
//! verdict of a user or an operator is kept as a [`lesson`]. [`training`] makes a [`model`] from them,
//! for each user and, where users agree, for the site. [`judgement`] adds it all up.

mod agreement;
mod classifier;
mod command;
mod console;
mod features;
mod html;
mod judgement;
mod lesson;
mod model;
mod operations;
mod reading;
mod sender;
mod signals;
mod sketch;
mod stage;
mod training;
mod words;

use pepsi_directory::belongings::{Column, Keeper, Transfer};
use pepsi_directory::subjects::Learner;
use pepsi_operation::{Command, Operation};
use pepsi_pipeline::job::Service;
use pepsi_pipeline::{Registry, Site, async_trait};
use pepsi_store::{Result, Store, Transaction};

pub fn register(registry: &mut Registry) {
    registry.stage::<stage::SpamFilter>();
    registry.queue::<training::Training>(Service::Dispatch);
    registry.add::<&dyn Learner>(&lesson::Lessons);
    registry.add::<&dyn Keeper>(&lesson::Lessons);
    registry.add(Command::group::<command::Command>("spam", "Teach the spam filter, and try it"));
    console::register(registry);
    operations::Status::register(registry);
    operations::Forget::register(registry);
}

const COLUMNS: &[Column] = &[
    Column::mailbox("spam_lesson", "owner").unique_with(&["digest"]),
    Column::mailbox("spam_owner", "owner").unique_with(&[]),
    Column::mailbox("spam_model", "owner").unique_with(&[]),
    Column::mailbox("sender_name", "owner").unique_with(&[]),
];

#[async_trait]
impl Keeper for lesson::Lessons {
    fn columns(&self) -> &'static [Column] {
        COLUMNS
    }

    /// A removed user's verdicts no longer count for the site.
    async fn writes(&self, _: &Transfer, _: &Site, store: &Store) -> Result<Transaction> {
        let due = "UPDATE spam_owner SET due_at = $1, changes = changes + 1 WHERE owner = ''";
        Ok(Transaction::from_iter([pepsi_store::sql!(due, store.now())]))
    }
}
