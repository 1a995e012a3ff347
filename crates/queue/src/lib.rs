//! The operator's work on the queue: seeing, tracing and changing messages.

mod change;
mod commands;
mod console;
mod describe;
mod operations;
mod problems;
mod recipients;
mod sample;
mod search;
mod selection;
mod trace;
mod visible;

pub use change::{ActionReport, Change};
pub use describe::{delay_reason, shown_status};
use pepsi_operation::{Command, ProblemSource};
use pepsi_pipeline::Registry;
pub use selection::{AddressFilter, Pages, Selection, StatusFilter};

pub fn register(registry: &mut Registry) {
    sample::register(registry);
    search::register(registry);
    problems::QueueProblems::register_problems(registry);
    let about = "See and change the messages in the queue";
    registry.add(Command::group::<commands::queue::Command>("queue", about));
    let about = "Show what happened to a message";
    registry.add(Command::single::<commands::trace::Arguments>("trace", about));
    operations::register(registry);
    registry.add(console::PAGES);
}
