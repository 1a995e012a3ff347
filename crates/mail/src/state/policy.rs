//! What filters, gates and automatic replies record.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Whose mail a message is held with, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountHold {
    /// It stands for the account, and outlasts a rename.
    pub id: String,
    pub login: String,
    pub reason: String,
}

impl std::fmt::Display for AccountHold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the mail of {} is held: {}", self.login, self.reason)
    }
}

/// What a milter said and did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Milter {
    /// The stage that ran it.
    pub stage: String,
    pub verdict: MilterVerdict,
    /// Of the protocol, if one was agreed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(default)]
    pub elapsed_ms: u64,
    /// Its changes, such as `addheader:X-Spam-Status`.
    #[serde(default)]
    pub actions: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_recipients: Option<u32>,
    /// Why the verdict is `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MilterVerdict {
    Continue,
    Accept,
    Reject,
    Tempfail,
    Discard,
    /// The filter could not be spoken to.
    Failed,
}

/// The challenge that a stranger's message waits on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secretary {
    pub cookie: String,
    pub deadline: Timestamp,
    /// The list that a confirmation adds the sender to.
    pub whitelist: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub confirmed: bool,
    /// The challenge could not be delivered.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub abandoned: bool,
}

/// The GNU Taler order that a stranger's message waits on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    pub order_id: String,
    /// Such as `EUR:0.10`.
    pub amount: String,
    /// The sender has been asked to pay it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub requested: bool,
}

/// The notice that was sent for an absent recipient.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vacation {
    pub notified: bool,
    pub recipient: String,
    /// The days away, as `2026-08-01:2026-08-14`.
    pub range: String,
    pub language: String,
}
