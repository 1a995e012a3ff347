//! The top-level keys that the stock pipeline writes. [`schema`] lists them too.

use super::*;

pub const ORIGIN: Key<Origin> = Key::new("origin");
pub const AUTH: Key<Auth> = Key::new("auth");
/// The delivering session was authenticated.
pub const LOCAL_ORIGIN: Key<bool> = Key::new("local_origin");
/// Found only in stored rows: stages read these parameters from the [`crate::Envelope`].
pub const DSN: Key<Dsn> = Key::new("dsn");
/// `false` lets a message past the gates.
pub const SPAM: Key<bool> = Key::new("spam");
/// Write it with [`State::mark_junk`], which sets `spam` too.
pub const JUNK: Key<Junk> = Key::new("junk");
/// The message is junk for each recipient that it comes to, and for whom one of these lists counts.
pub const BLOCKED_BY: Key<Blocks> = Key::new("sender_blocked_by");
/// It was held as junk or as unproven, and somebody has released it.
pub const JUNK_RELEASED: Key<bool> = Key::new("junk_released");
pub const SPAM_FILTER: Key<SpamScore> = Key::new("spam_filter");
/// It is held with the other mail of an account, or has been released from that singly.
pub const ACCOUNT_HOLD: Key<AccountHold> = Key::new("account_hold");

pub const BOUNCE: Key<Bounce> = Key::new("bounce");
/// On mail that a stage wrote: where our own reports on it start.
pub const REPORT_STAGE: Key<String> = Key::new("report_stage");
/// Delivery attempts so far.
pub const ATTEMPTS: Key<u32> = Key::new("attempts");
/// The most recent passing error.
pub const LAST_ERROR: Key<String> = Key::new("last_error");
/// The one delay report has been sent.
pub const DELAY_SENT: Key<bool> = Key::new("delay_sent");
/// A server has asked us to slow down, in an attempt that did not count.
pub const THROTTLED: Key<bool> = Key::new("provider_throttled");
pub const WAITED: Key<Waited> = Key::new("lane_wait");
/// The relay stage that a transport map chose, for mail that is signed on its way there.
pub const NEXT_HOP: Key<String> = Key::new("next_hop");
pub const SRS: Key<Srs> = Key::new("srs");
/// The message is itself a TLS report, so its delivery is not reported on.
pub const TLSRPT: Key<bool> = Key::new("tlsrpt");
/// The sender demands verified TLS on every hop (RFC 8689).
pub const REQUIRETLS: Key<bool> = Key::new("requiretls");
/// Read it with [`State::addressed_as`] and [`State::sender_named`].
pub const FORWARDED: Key<Forwarded> = Key::new("forwarded");
/// The recipients, in canonical form, who stay although the database's rule for them was applied.
pub const EXPANDED: Key<Vec<String>> = Key::new("expanded_recipients");
/// The logins, in lower case, whose `~/.forward` has seen this message.
pub const DOT_FORWARDERS: Key<Vec<String>> = Key::new("dot-forwarders");
pub const LIST: Key<ListDescriptor> = Key::new("list");
pub const LIST_APPLICATION: Key<ListApplication> = Key::new("list_application");
pub const DOT_FORWARD: Key<DotForward> = Key::new("dot_forward");

/// The languages of the body, written as in `Accept-Language`.
pub const LANGUAGE: Key<String> = Key::new("language");
pub const MILTER: Key<Milter> = Key::new("milter");
pub const SECRETARY: Key<Secretary> = Key::new("secretary");
/// `true` lets a message past the payment gate.
pub const PAID: Key<bool> = Key::new("paid");
pub const PAY_DEADLINE: Key<jiff::Timestamp> = Key::new("pay_deadline");
pub const PAYMENT: Key<Payment> = Key::new("payment");
/// What the gates have found holds for one recipient, and not for a colleague to whom the message
/// is forwarded. `junk_released` stays: it forbids our signature.
pub const OF_GATES: [&str; 5] =
    [SPAM.name, PAID.name, PAYMENT.name, PAY_DEADLINE.name, SECRETARY.name];
pub const VACATION: Key<Vacation> = Key::new("vacation");

pub const DISTRIBUTION: Key<Distribution> = Key::new("distribution");
pub const LIST_COPY: Key<ListCopy> = Key::new("list_copy");

pub const CRYPTO: Key<Crypto> = Key::new("crypto");
/// The message was encrypted by us, or arrived so. Never `false`.
pub const ENCRYPTED: Key<bool> = Key::new("encrypted");
/// Its signature is `valid`. Never `false`.
pub const SIGNATURE_VERIFIED: Key<bool> = Key::new("signature_verified");
pub const KEYDISC: Key<Keydisc> = Key::new("keydisc");
pub const SECURE: Key<Secure> = Key::new("secure_subject");
pub const COPIES: Key<Copies> = Key::new("encrypt_copies");

/// Why the dispatcher made the row `failed` or `timeout`.
pub const DISPATCH_ERROR: Key<String> = Key::new("dispatch_error");
