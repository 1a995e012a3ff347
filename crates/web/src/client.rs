//! Where a request comes from, and whom it is for.

use std::net::IpAddr;

use axum::http::HeaderMap;

/// An extension of every request.
#[derive(Clone, Copy)]
pub struct Client {
    pub address: Option<IpAddr>,
    /// Whether its own connection, to us or to our proxy, is under TLS.
    pub is_https: bool,
    /// Whether it comes through a proxy, of ours or one that says so.
    pub is_proxied: bool,
}

/// An extension of every request: the path that browsers see before ours. Empty, or like `/mail`.
#[derive(Clone, Default)]
pub struct PathPrefix(pub String);

/// The name that a request is for.
pub fn host(fields: &HeaderMap) -> Option<&str> {
    fields.get("host")?.to_str().ok()?.split(':').next()
}
