//! Sieve (RFC 5228): the scripts of accounts, and what they do with arriving mail.
//!
//! The library sieve-rs runs them. It limits neither time nor memory, and knows commands that we do
//! not offer. So we read each script first, check it, reckon its cost, and write it anew for the library.

mod cost;
pub(crate) mod effects;
mod message;
mod program;
pub(crate) mod rules;
mod run;
pub mod scripts;
mod target;
mod tokens;

/// What a script may `require`.
pub const EXTENSIONS: &[&str] = &[
    "body",
    "comparator-i;ascii-casemap",
    "comparator-i;ascii-numeric",
    "comparator-i;octet",
    "copy",
    "date",
    "envelope",
    "ereject",
    "fileinto",
    "imap4flags",
    "index",
    "mailbox",
    "reject",
    "relational",
    "spamtest",
    "special-use",
    "subaddress",
    "vacation",
    "variables",
];

/// Of one message by one script.
pub const MOST_REDIRECTS: usize = 4;
