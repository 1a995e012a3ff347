//! The list of targets.

mod address;
mod client;
mod condition;
mod config;
mod header;
mod imap;
mod milter;
mod mime;
mod proxy;
mod relay;
mod report;
mod session;
mod spf;
mod srs;
mod text;

pub const TARGETS: &[crate::Target] = &[
    address::TARGET,
    client::TARGET,
    condition::TARGET,
    config::TARGET,
    header::TARGET,
    imap::TARGET,
    milter::TARGET,
    mime::TARGET,
    proxy::TARGET,
    relay::TARGET,
    report::TARGET,
    session::TARGET,
    spf::TARGET,
    srs::TARGET,
    text::TARGET,
];
