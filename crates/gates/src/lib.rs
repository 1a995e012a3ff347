//! Keeps junk and strangers' mail from its recipient: the gates, held mail, whitelists and block
//! lists.

mod belongings;
mod block;
mod commands;
mod console;
mod gate;
mod held;
mod junk;
pub mod language;
mod pages;
mod payment;
mod secretary;
mod stages;
mod whitelist;

use pepsi_directory::belongings::Keeper;
use pepsi_directory::subjects::{BlockLists, Correspondents, Notifier};
use pepsi_operation::{Command, Operation};
use pepsi_pipeline::job::{Schedule, Service};
use pepsi_pipeline::{JunkHolder, Registry};

pub fn register(registry: &mut Registry) {
    registry.stage::<stages::anti_spam::AntiSpam>();
    registry.stage::<stages::auto_whitelist::AutoWhitelist>();
    registry.stage::<stages::block_language::BlockLanguage>();
    registry.stage::<stages::check_whitelist::CheckWhitelist>();
    registry.stage::<stages::detect_language::DetectLanguage>();
    registry.stage::<stages::secretary::Secretary>();
    registry.job("held-digests", Service::Dispatch, Schedule::Daily, held::digest::send_daily);
    registry.job("held-review", Service::Dispatch, Schedule::Polls(1), held::Review::default());
    registry.job("held-expiry", Service::Dispatch, held::expiry::SCHEDULE, held::expiry::run);
    registry.section::<held::expiry::Options>();
    registry.add::<&dyn BlockLists>(&block::Stored);
    registry.add::<&dyn JunkHolder>(&junk::Holder);
    registry.add::<&dyn Notifier>(&junk::Holder);
    registry.add::<&dyn Correspondents>(&whitelist::correspondents::OwnLists);
    registry.add::<&dyn Keeper>(&belongings::Gates);
    registry.add(Command::group::<commands::held::Command>(
        "held",
        "See, release and delete held junk, and the mail that gates hold",
    ));
    registry.add(Command::group::<commands::whitelist::Command>(
        "whitelist",
        "Manage the senders whose mail passes the gates",
    ));
    registry.add(Command::group::<commands::block::Command>(
        "block",
        "Manage the senders whose mail is refused",
    ));
    block::operations::List::register(registry);
    block::operations::Add::register(registry);
    block::operations::Remove::register(registry);
    held::operations::List::register(registry);
    held::operations::Decide::register(registry);
    whitelist::operations::List::register(registry);
    whitelist::operations::Add::register(registry);
    whitelist::operations::Remove::register(registry);
    registry.add(console::PAGES);
    registry.add(held::start_line::START_LINE);
    registry.add(pages::PAGES);
    registry.add(pages::WORDS);
}
