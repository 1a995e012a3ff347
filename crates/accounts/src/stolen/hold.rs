//! The beginning and the end of a hold on a login's mail.
//!
//! Holding a message and ending the hold both write the login's row, so they happen in some order.
//! If the message comes first, the search after the end finds it; otherwise its guard fails.

use jiff::Timestamp;
use pepsi_mail::compose::unique_token;
use pepsi_mail::state::AccountHold;
use pepsi_store::{Statement, Transaction, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::sender::Sender;

pub const STOPPED: &str = "stopped";

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = SendingHold)]
pub struct Hold {
    pub since: Timestamp,
    /// `recipients`, `new-recipients`, `bounces`, `spam`, or `stopped` by an operator.
    pub cause: String,
    /// The same for people.
    pub reason: String,
}

impl Sender {
    /// Guarded: nobody else has begun or ended a hold since `self` was read.
    pub fn begin_hold(&self, hold: &Hold) -> Transaction {
        let update = "UPDATE sending_login
            SET held_at = $2, cause = $3, reason = $4, hold_id = COALESCE(hold_id, $5)
            WHERE login = $1 AND held_at IS NULL AND resumed_at = $6";
        let Hold { since, cause, reason } = hold;
        let update =
            sql!(update, &self.login, *since, cause, reason, unique_token(), self.resumed_at);
        Transaction::from_iter([self.insert(), update.guarded()])
    }

    /// `password` is set if this stop disables the account.
    pub fn stop(&self, reason: &str, password: Option<String>, now: Timestamp) -> Transaction {
        let update = "UPDATE sending_login
            SET held_at = COALESCE(held_at, $2), stopped_at = $2, cause = $3, reason = $4,
                hold_id = COALESCE(hold_id, $5), stopped_password = COALESCE($6, stopped_password)
            WHERE login = $1";
        let update = sql!(update, &self.login, now, STOPPED, reason, unique_token(), password);
        Transaction::from_iter([self.insert(), update])
    }

    /// For the state of a message, if its mail is held.
    pub fn mark(&self) -> Option<AccountHold> {
        let reason = self.hold.as_ref()?.reason.clone();
        Some(AccountHold { id: self.hold_id.clone()?, login: self.login.clone(), reason })
    }

    /// For the commit that holds a message.
    pub fn guard_hold(&self) -> Statement {
        let update =
            "UPDATE sending_login SET cause = cause WHERE login = $1 AND held_at IS NOT NULL";
        sql!(update, &self.login).guarded()
    }

    /// Its counts start afresh. Guarded: nobody has stopped it since `self` was read.
    pub fn end_hold(&self, hold: &Hold, releases: bool, now: Timestamp) -> Transaction {
        let update = "UPDATE sending_login
            SET held_at = NULL, cause = NULL, reason = NULL, stopped_password = NULL,
                recipients = 0, resumed_at = $2, released_at = $3
            WHERE login = $1 AND cause = $4";
        let released_at = if releases { now } else { self.released_at };
        Transaction::from_iter([
            sql!("DELETE FROM sending_count WHERE login = $1", &self.login),
            sql!(update, &self.login, now, released_at, &hold.cause).guarded(),
        ])
    }
}
