//! TLS, by rustls.

pub mod client;
