//! Mailing lists: their members, posts, moderation, bounces and digests.

mod command;
mod console;
mod directory;
pub mod list;
mod operations;
mod pages;
mod stages;
mod words;

use pepsi_directory::belongings::Keeper;
use pepsi_directory::subjects::{Lists, Notifier};
use pepsi_operation::Command;
use pepsi_pipeline::Registry;

pub fn register(registry: &mut Registry) {
    registry.stage::<stages::list::ListStage>();
    registry.stage::<stages::bounce::ListBounce>();
    registry.stage::<stages::command::ListCommand>();
    registry.stage::<stages::distribute::ListDistribute>();
    registry.stage::<stages::policy::ListPolicy>();
    registry.add::<&dyn Lists>(&directory::StoredLists);
    registry.add::<&dyn Notifier>(&directory::StoredLists);
    registry.add::<&dyn Keeper>(&list::belongings::Roles);
    registry
        .add(Command::group::<command::Command>("list", "Manage mailing lists and their members"));
    operations::register(registry);
    registry.add(console::PAGES);
    registry.add(pages::PAGES);
    registry.add(words::WORDS);
}
