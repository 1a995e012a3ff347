//! What the holder of an address manages: the account, its tokens, its settings and its vacation.

mod app_passwords;
mod changes;
mod client_setup;
mod commands;
mod console;
mod invitation;
mod own_account;
mod second_factor;
mod settings;
mod stages;
mod start;
mod stolen;
mod tokens;
mod users;
mod vacation;

use pepsi_operation::{Command, Operation};
use pepsi_pipeline::Registry;
pub use settings::SettingLabel;
pub use users::Add as AddAccount;

pub fn register(registry: &mut Registry) {
    registry.stage::<stages::edit_settings::EditSettings>();
    registry.stage::<stages::vacation::Vacation>();
    registry.add(Command::group::<commands::user::Command>(
        "user",
        "Manage the accounts that may submit mail and use the console",
    ));
    registry.add(Command::group::<commands::token::Command>(
        "token",
        "Manage the tokens with which programs use the API",
    ));
    registry.add(Command::group::<commands::settings::Command>(
        "settings",
        "See and change the settings of addresses and domains",
    ));
    app_passwords::register(registry);
    changes::register(registry);
    client_setup::Show::register(registry);
    start::Show::register(registry);
    invitation::register(registry);
    own_account::register(registry);
    second_factor::register(registry);
    settings::register(registry);
    stolen::register(registry);
    tokens::register(registry);
    users::register(registry);
    vacation::operations::register(registry);
    registry.add(console::PAGES);
    console::add_start_lines(registry);
}
