//! The frame of the public pages and of the console: templates, sessions and the API. It knows no
//! subject, and `pepsi_server` runs its listeners.

mod client;
pub mod console;
pub mod filters;
pub mod mail_view;
mod once;
pub mod page;
mod posted;
mod templates;
mod words;

pub use client::{Client, PathPrefix, host};
pub use templates::Sources;
