//! The built-in mailboxes. They are in the queue's database, so that a delivery is part of the
//! commit that ends its row, and happens exactly once.

pub mod access;
mod belongings;
mod commands;
mod console;
pub mod content;
mod error;
pub mod folder;
mod housekeeping;
pub mod imap;
pub mod managesieve;
pub mod messages;
mod options;
pub mod owner;
pub mod quota;
mod quota_warning;
pub mod rights;
mod sharing;
pub mod sieve;
mod stage;
mod storage;
mod transfer;
mod usage;

pub use error::{Error, Result};
pub use options::MailboxOptions;
use pepsi_directory::belongings::Keeper;
use pepsi_directory::subjects::Delegations;
use pepsi_operation::Command;
use pepsi_pipeline::Registry;
use pepsi_pipeline::job::{Schedule, Service};

pub fn register(registry: &mut Registry) {
    registry.stage::<stage::RelayToMailbox>();
    registry.section::<MailboxOptions>();
    registry.add::<&dyn Keeper>(&belongings::Mailboxes);
    let schedule = Schedule::OnceInCluster(housekeeping::PERIOD);
    registry.job("mailbox-housekeeping", Service::Dispatch, schedule, housekeeping::run);
    let schedule = Schedule::OnceInCluster(quota_warning::PERIOD);
    registry.job("quota-warnings", Service::Dispatch, schedule, quota_warning::run);
    registry.add::<&dyn Delegations>(&rights::PostingRight);
    registry.add(Command::group::<commands::Command>("mailbox", "Manage the built-in mailboxes"));
    console::register(registry);
    sharing::register(registry);
    usage::register(registry);
}
