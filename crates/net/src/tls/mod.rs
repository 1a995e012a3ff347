//! TLS, by rustls.

pub mod client;
pub mod server;
