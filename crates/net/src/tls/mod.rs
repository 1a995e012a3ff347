//! TLS, by rustls.

pub mod certificate;
pub mod client;
mod client_pin;
pub mod dane;
pub mod server;
