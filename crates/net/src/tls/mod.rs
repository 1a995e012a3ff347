//! TLS, by rustls.

pub mod client;
pub mod dane;
pub mod server;
