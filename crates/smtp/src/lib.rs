//! SMTP and LMTP as state machines: bytes go in, actions come out. No I/O.

pub mod client;
mod reply;
pub mod server;

pub use reply::Reply;
