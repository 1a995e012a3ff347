//! Reads the DMARC and TLS reports that others send us, keeps them, and says what follows from them.

pub mod advice;
mod arrival;
mod command;
mod console;
mod import;
mod operations;
pub mod parse;
pub mod report;
mod stored;
mod summary;

use std::time::Duration;

use pepsi_config::{Invalid, options};
use pepsi_mail::Address;
use pepsi_operation::{Command, Operation};
use pepsi_pipeline::{Registry, ReportReader, SubjectSection};

options! {
    struct Options {
        /// Whether the DMARC and TLS reports that arrive are read and kept, and not delivered.
        read: bool = "yes",
        /// Where else your records ask for them, besides `postmaster` at each domain.
        addresses: Vec<Address>,
        /// How long a report is kept after it has come.
        retention: Duration = "90d",
    }
}

impl SubjectSection for Options {
    const NAME: &str = "pepsi-reports";

    fn check(&self) -> Result<(), Invalid> {
        if self.retention < Duration::from_hours(24) {
            return Err(Invalid::new("RETENTION", "it must be at least 1d"));
        }
        Ok(())
    }
}

pub fn register(registry: &mut Registry) {
    registry.section::<Options>();
    registry.add::<&dyn ReportReader>(&arrival::Reader);
    registry.add(Command::group::<command::Command>(
        "reports",
        "See who sends in your name and how TLS goes, as other servers report it",
    ));
    operations::List::register(registry);
    operations::Dmarc::register(registry);
    operations::Tls::register(registry);
    registry.add(console::PAGES);
}
