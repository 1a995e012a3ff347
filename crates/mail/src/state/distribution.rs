//! A list's post on its way to the members.

use serde::{Deserialize, Serialize};

use super::Verdict;
use crate::Address;

/// Marks one member's copy of a post or a digest. It is our own mail, and so has no `origin`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListCopy {
    /// The list's address.
    pub list: Address,
    /// Who wrote the post, if that was proven. `From` may have been rewritten since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Address>,
    /// Absent for a digest, and for a post that Pepsi wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
}

/// What our ARC set says of a message as it arrived (RFC 8617 §4.1).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    /// On its chain, if that was validated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arc: Option<Verdict>,
    /// The value of an `Authentication-Results` field with all that we found.
    pub results: String,
}

/// What a row at `list-distribute` does next. A post that has just come has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
pub enum Distribution {
    /// Makes the copies of a post.
    Post(Cursor),
    /// Makes the copies of a digest.
    Digest(Cursor),
    Archive,
    /// Waits until the post with this number has gone into a digest.
    Collected {
        post: i64,
    },
}

/// How far the copies have come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The last member who has been dealt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Address>,
    pub copies: usize,
    /// Of a digest: when its oldest post was collected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<jiff::Timestamp>,
}
