//! Mailing lists: the stage that recognises their addresses, and the stages that it hands them to.

mod bounce;
mod distribute;
mod entry;

pub use bounce::ListBounce;
pub use distribute::ListDistribute;
pub use entry::List;
