//! TLS, by rustls.

pub mod client;
mod client_pin;
pub mod dane;
pub mod server;
