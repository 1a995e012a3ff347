//! Operations on the queue and the history.

pub mod message;
pub mod my_mail;
pub mod overview;
pub mod queue;

use pepsi_directory::belongings::Keeper;
use pepsi_operation::{Call, Failure, Operation};
use pepsi_pipeline::Registry;

pub fn register(registry: &mut Registry) {
    overview::Show::register(registry);
    overview::ShowPipeline::register(registry);
    queue::List::register(registry);
    queue::Act::register(registry);
    message::Search::register(registry);
    message::Show::register(registry);
    my_mail::List::register(registry);
    registry.add::<&dyn Keeper>(&my_mail::HistoryStart);
}

fn stage_names(call: &Call) -> Result<Vec<String>, Failure> {
    Ok(call.pipeline()?.stages().map(|stage| stage.name.to_string()).collect())
}
