//! Has the stage that keeps a row run on it again, with or without a new verdict.
//!
//! Each function says whether it did. It does not if somebody has changed the row meanwhile.

use pepsi_mail::state::{Junk, key};
use pepsi_pipeline::Site;
use pepsi_store::history::{Entry, Event, Kind};
use pepsi_store::{Error, Result, Row, Status, Store, Transaction};

use crate::secretary::Challenge;

/// Later gates still have their say.
pub async fn unchanged(row: Row, reason: &str, store: &Store) -> Result<bool> {
    commit(row, reason, Transaction::default(), store).await
}

pub async fn as_whitelisted(mut row: Row, store: &Store) -> Result<bool> {
    row.message.state.remove(key::JUNK.name);
    row.message.state.set(key::SPAM, false);
    unchanged(row, "its sender is now whitelisted", store).await
}

/// Not so what is junk already, and what would only be held again as junk.
pub fn can_become_junk(row: &Row, site: &Site) -> bool {
    !row.message.state.is_junk()
        && row.message.envelope.addresses().all(|to| site.is_local(to.domain()))
}

/// A gate sends such mail on, and asks its sender for nothing.
pub async fn as_junk(mut row: Row, junk: Junk, store: &Store) -> Result<bool> {
    let writes = Challenge::end_if_unneeded(&row, store.now());
    let reason = format!("junk: {}", junk.reason);
    for name in [key::SECRETARY.name, key::PAYMENT.name, key::PAY_DEADLINE.name] {
        row.message.state.remove(name);
    }
    row.message.state.mark_junk(junk);
    commit(row, &reason, writes, store).await
}

async fn commit(mut row: Row, reason: &str, writes: Transaction, store: &Store) -> Result<bool> {
    row.set_status(Status::Pending);
    row.hold = None;
    row.hops = 0;
    let mut transition = Transaction::default();
    transition.update_row(&mut row);
    let event = Event::new(Kind::Noted, reason).at(store.now());
    let events = vec![Event { stage: row.stage.to_string(), ..event }];
    let entry = Entry { id: row.id, version: row.version, parent: None, events };
    transition.record(&entry, Some(row.message.quotable_header()));
    transition.append(writes);
    transition.wake_dispatchers();
    match store.commit(transition.for_other_rows()).await {
        Err(Error::Guard) => Ok(false),
        committed => committed.map(|_| true),
    }
}
