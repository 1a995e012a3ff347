//! SMTP, LMTP and milter as state machines: bytes go in, actions come out. No I/O.

pub mod client;
pub mod milter;
pub mod proxy;
mod reply;
pub mod server;

pub use reply::Reply;
