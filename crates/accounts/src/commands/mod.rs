//! The commands, one file or folder each.

mod app_password;
mod second_factor;
pub mod settings;
pub mod stolen;
pub mod token;
pub mod user;
