//! The one verdict on unwanted mail, whatever found it so.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::{State, key};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Junk {
    /// One of the constants here, or a custom stage's own word.
    pub by: String,
    /// For the history and the recipient.
    pub reason: String,
    /// An option such as `JUNK_STAGE` has chosen where it goes.
    #[serde(skip_serializing_if = "Not::not")]
    pub routed: bool,
    /// The stage to which an `if` would have sent it, were it not junk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypassed: Option<String>,
}

impl Junk {
    pub const DMARC: &str = "dmarc";
    pub const MILTER: &str = "milter";
    pub const GATE: &str = "gate";
    pub const SPAM_FILTER: &str = "spam-filter";
    pub const BLOCK_LIST: &str = "block-list";

    pub fn new(by: &str, reason: impl Into<String>) -> Self {
        Self { by: by.into(), reason: reason.into(), ..Self::default() }
    }

    /// Its `From` proves nothing, so no whitelist can overrule the verdict.
    pub fn is_forgery(&self) -> bool {
        self.by == Self::DMARC
    }

    /// Whether a whitelist can overrule the verdict.
    pub fn yields_to_whitelist(&self) -> bool {
        !self.is_forgery() && self.by != Self::BLOCK_LIST
    }
}

/// What `spam-filter` thinks of a message.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpamScore {
    /// Higher is worse.
    pub score: f64,
    pub verdict: SpamVerdict,
    /// In words for the recipient, the weightiest first.
    pub reasons: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SpamVerdict {
    #[default]
    Good,
    Doubtful,
    Spam,
}

impl SpamVerdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Doubtful => "doubtful",
            Self::Spam => "spam",
        }
    }
}

impl State {
    pub fn is_junk(&self) -> bool {
        self.get(key::JUNK).is_some()
    }

    /// Gives the verdict, and `spam = true` with it. An earlier verdict stands.
    pub fn mark_junk(&mut self, junk: Junk) {
        if !self.is_junk() {
            self.set(key::JUNK, junk);
        }
        self.set(key::SPAM, true);
    }
}
