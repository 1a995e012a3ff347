//! What a login has done lately, in `sending_event`. An event counts once, however often it is seen.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
pub use pepsi_directory::account::sending::DAY;
use pepsi_mail::Address;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Result, Statement, Store, any_of, earlier, later, sql};

use super::sender::Sender;

pub const HOUR: Duration = Duration::from_hours(1);
/// After this time, an address counts as new once more.
const RECIPIENT_MEMORY: Duration = Duration::from_hours(365 * 24);
const ITEM_LENGTH: usize = 24;

/// In order, so that two nodes which record the same ones do not deadlock.
pub type Items = BTreeSet<String>;

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    NewRecipient,
    Bounce,
    Spam,
}

impl EventKind {
    /// Also the cause of a hold.
    pub fn name(self) -> &'static str {
        match self {
            Self::NewRecipient => "new-recipients",
            Self::Bounce => "bounces",
            Self::Spam => "spam",
        }
    }

    /// What follows a number.
    pub fn words(self) -> &'static str {
        match self {
            Self::NewRecipient => "first-time recipients",
            Self::Bounce => "bounces from first-time recipients",
            Self::Spam => "messages that look like spam",
        }
    }
}

pub fn item(text: &str) -> String {
    hex_digest(text)[..ITEM_LENGTH].into()
}

pub fn items<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Items {
    addresses.into_iter().map(|address| item(&address.canonical())).collect()
}

impl Sender {
    /// Events count if they are later than this.
    pub fn start_of(&self, period: Duration, now: Timestamp) -> Timestamp {
        earlier(now, period).max(self.resumed_at)
    }

    /// Those of `items` that are recorded, with their times.
    pub async fn recorded(
        &self,
        store: &Store,
        kind: EventKind,
        items: &Items,
    ) -> Result<HashMap<String, Timestamp>> {
        let select = "SELECT item, at FROM sending_event WHERE login = $1 AND kind = $2 AND item";
        let items = Vec::from_iter(items.iter().map(String::as_str));
        let mut times = HashMap::new();
        for mut record in any_of::select(store, select, &[&self.login, kind.name()], &items).await?
        {
            times.insert(record.take()?, record.take()?);
        }
        Ok(times)
    }

    pub async fn count(&self, store: &Store, kind: EventKind, period: Duration) -> Result<u64> {
        let select =
            "SELECT COUNT(*) FROM sending_event WHERE login = $1 AND kind = $2 AND at > $3";
        let select = sql!(select, &self.login, kind.name(), self.start_of(period, store.now()));
        Ok(store.query_column(select).await?.pop().unwrap_or(0))
    }

    pub fn record(&self, kind: EventKind, item: &str, at: Timestamp) -> Statement {
        let insert = "INSERT INTO sending_event (login, kind, item, at, expires_at)
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let memory = if kind == EventKind::NewRecipient { RECIPIENT_MEMORY } else { DAY };
        sql!(insert, &self.login, kind.name(), item, at, later(at, memory))
    }

    /// So that a thief's recipients are new again if he returns.
    pub fn forget_since(&self, time: Timestamp) -> Statement {
        sql!("DELETE FROM sending_event WHERE login = $1 AND at > $2", &self.login, time)
    }
}
