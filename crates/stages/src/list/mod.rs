//! Mailing lists: the stage that recognises their addresses, and the stages that it hands them to.

mod entry;

pub use entry::List;
