//! Another program that the configuration names, and a harmless way to see whether it answers.

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub struct Peer<'a> {
    /// One word, such as `milter`.
    pub kind: &'static str,
    pub address: String,
    /// What to do if the probe fails.
    pub remedy: &'static str,
    /// Does nothing until it is awaited, and then sends no mail.
    pub probe: BoxFuture<'a, Result<(), String>>,
}

impl<'a> Peer<'a> {
    /// A probe gives up after this, if its caller has not.
    pub const PATIENCE: Duration = Duration::from_secs(300);

    pub fn new(
        kind: &'static str,
        address: impl Display,
        remedy: &'static str,
        probe: impl Future<Output = Result<(), String>> + Send + 'a,
    ) -> Self {
        Self { kind, address: address.to_string(), remedy, probe: Box::pin(probe) }
    }
}
