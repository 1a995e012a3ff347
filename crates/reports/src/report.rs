//! What is kept of a report. It is stored as JSON, so a new field needs a default.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The most rows that are kept of one report.
pub const MAX_ROWS: usize = 1000;

/// One reporter's word on one domain and one period.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// As it names itself.
    pub reporter: String,
    pub id: String,
    pub domain: String,
    pub begin: Timestamp,
    pub rows: Rows,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rows {
    Dmarc(Vec<(Evaluation, u64)>),
    Tls(Vec<PolicyResult>),
}

/// What a receiver found of some messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Evaluation {
    /// None if the report gives none, and for the sum of the rows beyond [`MAX_ROWS`].
    pub ip: Option<IpAddr>,
    /// It passed, for the domain in `From`.
    pub dkim: bool,
    pub spf: bool,
    /// The receiver quarantined or refused them.
    pub stopped: bool,
    /// The receiver took them for a forwarder's or a list's.
    pub forwarded: bool,
    /// A domain that DKIM or SPF proved, unless SPF passed for the one in `From`.
    pub proven: String,
}

/// The sessions under one kind of TLS policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyResult {
    /// `sts`, `tlsa` or `no-policy-found`.
    pub policy: String,
    pub successful: u64,
    pub failed: u64,
    pub failures: Vec<(SessionFailure, u64)>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionFailure {
    /// Such as `certificate-expired`.
    pub result: String,
    pub host: String,
    pub reason: String,
}

impl Rows {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dmarc(_) => "dmarc",
            Self::Tls(_) => "tls",
        }
    }

    /// How many messages or sessions passed, and how many failed.
    pub fn totals(&self) -> (u64, u64) {
        match self {
            Self::Dmarc(rows) => {
                let sum = |passes| {
                    rows.iter().filter(|(it, _)| it.passes() == passes).map(|row| row.1).sum()
                };
                (sum(true), sum(false))
            }
            Self::Tls(all) => {
                (all.iter().map(|it| it.successful).sum(), all.iter().map(|it| it.failed).sum())
            }
        }
    }
}

impl Evaluation {
    pub fn passes(&self) -> bool {
        self.dkim || self.spf
    }
}
