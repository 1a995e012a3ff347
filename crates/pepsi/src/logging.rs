//! The server's log: one line for each event, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start() {
    // Libraries have their say only when something is wrong.
    let filter = Targets::new().with_default(Level::ERROR).with_target("pepsi", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    // A log that nobody reads any more must not stop the mail.
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
}
