//! Notices a stolen account by what it sends, holds its mail, and lets an operator stop and resume it.

mod check;
mod events;
mod hold;
pub mod limits;
mod notices;
pub mod operations;
mod problems;
mod queue;
mod returned;
mod sender;

use pepsi_directory::account::Login;
use pepsi_operation::ProblemSource;
use pepsi_pipeline::{Registry, SenderCheck};
use pepsi_store::{Result, Store};
pub use queue::follow_rename;

pub fn register(registry: &mut Registry) {
    registry.section::<limits::Limits>();
    registry.add::<&dyn SenderCheck>(&check::Check);
    operations::register(registry);
    problems::HeldLogins::register_problems(registry);
}

/// Whether a stop has disabled the account.
pub async fn is_stopped(login: &Login, store: &Store) -> Result<bool> {
    let sender = sender::Sender::find(store, login.as_str()).await?;
    Ok(sender.is_some_and(|it| it.stopped_password.is_some()))
}
