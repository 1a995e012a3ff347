//! Mailing lists: the stage that recognises their addresses, and the stages that it hands them to.

mod bounce;
mod entry;

pub use bounce::ListBounce;
pub use entry::List;
