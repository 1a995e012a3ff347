//! The commands, one file or folder each.

pub mod block;
pub mod held;
pub mod whitelist;
