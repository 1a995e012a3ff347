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

use pepsi_operation::ProblemSource;
use pepsi_pipeline::{Registry, SenderCheck};

pub fn register(registry: &mut Registry) {
    registry.section::<limits::Limits>();
    registry.add::<&dyn SenderCheck>(&check::Check);
    operations::register(registry);
    problems::HeldLogins::register_problems(registry);
}
