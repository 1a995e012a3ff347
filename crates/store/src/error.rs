//! Failures, told apart by what the caller may conclude.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was written, because a queue row no longer has the expected version.
    #[error("the row was changed by someone else")]
    Stale,
    /// Nothing was written, because a statement's guard did not hold.
    #[error("a condition of the transaction no longer holds")]
    Guard,
    /// Nothing was written, and trying the same again will not help.
    #[error("{0}")]
    Data(String),
    /// Nothing was written; trying again later may help.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The commit may or may not have happened.
    #[error("the database did not confirm the commit: {0}")]
    Unconfirmed(String),
}

impl Error {
    /// Whether the fault lies with the database rather than with what was asked of it.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Unconfirmed(_))
    }

    pub(crate) fn file(path: &Path, error: impl Display) -> Self {
        Self::Unavailable(format!("{}: {error}", path.display()))
    }
}
