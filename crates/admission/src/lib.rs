//! Whether a message is taken, and what it starts with.
//!
//! Admission is a function from a [`Client`], an envelope and the message's bytes to a queue id or
//! a refusal, under the [`Rules`] of the place where the mail comes in. It knows neither sockets nor
//! the order of SMTP's commands, but it words each refusal as an SMTP reply: 5xx is final, and 4xx
//! means "try later". Any trouble on our side gives 4xx.
//!
//! **For a whole message**, call [`admit`]:
//!
//! ```ignore
//! let mut client = Client::default();
//! client.log_in(identity);
//! let mail = Mail { envelope, content };
//! let Decision { id, refusals } = admit(client, &mail, OnDeferral::DeferAll, rules, intake).await;
//! ```
//!
//! **For a client that waits for an answer at each step**, keep an [`Admission`] while it is
//! connected:
//!
//! | Step | What has a say, in this order |
//! |---|---|
//! | [`Admission::connect`], [`Admission::hello`] | milters |
//! | [`Admission::mail`] | the login's rights and limit, room in the store, milters |
//! | [`Admission::recipient`], for each | rate limits, DNS lists, relay control, whether it exists, block lists, greylisting, milters |
//! | [`Admission::header`] | a relay's conditions, the rules for submissions and forwards, loops |
//! | [`Admission::body`], for each piece | the limits on MIME, room on the disk |
//! | [`Admission::finish`] | SPF, DKIM and DMARC, milters, the sending limit |
//!
//! Seeds: `origin`, `auth`, `local_origin`, `dsn`, `milter`, `junk`, `sender_blocked_by`, `requiretls`,
//! and `spam` for mail solely to the postmaster. There is a queue id only after a durable commit. A crash before
//! it leaves at most part of a body, which the store sweeps away.

mod blocking;
mod client;
pub mod dmarc_result;
mod draft;
pub mod greylist;
pub mod milter;
pub mod milters;
pub mod policy;
mod received;
mod rules;
mod screen;
mod sender;
mod steps;
mod submission;
mod trouble;
mod trusted_relay;
mod whole;

pub use client::{Client, Identity};
pub use rules::{Options, Rules};
pub use screen::RateLimiter;
pub use sender::StatedResults;
pub use steps::Admission;
pub use trouble::trouble;
pub use trusted_relay::RelayOptions;
pub use whole::{Decision, Mail, OnDeferral, Refusal, admit};
