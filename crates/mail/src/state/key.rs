//! The top-level keys that the stock pipeline writes.

use super::*;

pub const ORIGIN: Key<Origin> = Key::new("origin");
pub const AUTH: Key<Auth> = Key::new("auth");
/// The delivering session was authenticated.
pub const LOCAL_ORIGIN: Key<bool> = Key::new("local_origin");
/// Found only in stored rows: stages read these parameters from the [`crate::Envelope`].
pub const DSN: Key<Dsn> = Key::new("dsn");
/// `false` lets a message past the gates.
pub const SPAM: Key<bool> = Key::new("spam");

pub const BOUNCE: Key<Bounce> = Key::new("bounce");
/// Delivery attempts so far.
pub const ATTEMPTS: Key<u32> = Key::new("attempts");
/// The most recent passing error.
pub const LAST_ERROR: Key<String> = Key::new("last_error");
/// The one delay report has been sent.
pub const DELAY_SENT: Key<bool> = Key::new("delay_sent");
pub const SRS: Key<Srs> = Key::new("srs");

/// Why the dispatcher made the row `failed` or `timeout`.
pub const DISPATCH_ERROR: Key<String> = Key::new("dispatch_error");
