//! The console, and its API.

mod access;
mod browser;
mod forms;
mod frame;
mod gates;
mod history;
mod keys;
mod limited;
mod lists;
mod macros;
mod mailbox;
mod operators;
mod overview;
mod queue;
mod scans;
mod second_factor;
mod site;
mod user_pages;
