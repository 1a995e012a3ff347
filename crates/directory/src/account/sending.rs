//! Admission's part in noticing a stolen account. The subject `accounts` has the rest.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_store::{Result, Statement, Store, later, sql};

use super::Login;

pub const DAY: Duration = Duration::from_hours(24);

/// What an operator has decided about one login.
#[derive(Default)]
pub struct SendingTerms {
    /// In place of `SENDING_LIMIT`.
    pub sending_limit: Option<u32>,
    /// A session from before then may be the thief's, even once the account is resumed.
    pub stopped_at: Timestamp,
}

impl SendingTerms {
    pub async fn of(store: &Store, login: &Login) -> Result<Self> {
        let select = "SELECT sending_limit, stopped_at FROM sending_login WHERE login = $1";
        let Some(mut record) = store.query_first(sql!(select, login.as_str())).await? else {
            return Ok(Self::default());
        };
        Ok(Self { sending_limit: record.take()?, stopped_at: record.take()? })
    }
}

/// Counts outside recipients towards the login's day, in the transaction that queues their message.
/// So whoever checks that message later finds it counted, however many others race with it.
pub fn count(login: &Login, recipients: usize, now: Timestamp) -> Statement {
    let count = "INSERT INTO sending_login AS old (login, recipients, day_ends_at)
                 VALUES ($1, $2, $3)
        ON CONFLICT (login) DO UPDATE SET
            recipients = CASE WHEN old.day_ends_at > $4 THEN old.recipients + $2 ELSE $2 END,
            day_ends_at = CASE WHEN old.day_ends_at > $4 AND old.day_ends_at < $3
                THEN old.day_ends_at ELSE $3 END";
    sql!(count, login.as_str(), recipients, later(now, DAY), now)
}
