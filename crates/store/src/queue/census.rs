//! The queue's counts, for those who ask again and again.
//!
//! Counting reads every row, and an index or a running total would cost every message something.
//! So a count is kept for a multiple of the time that it took: a short queue's is always fresh, and
//! a long one's takes a fixed share of one reader, however many people watch.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::{Result, Store, Tally};

const REST_FACTOR: u32 = 50;
/// After a count that took longer, callers get that one while the next is made.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Census {
    pub at: Timestamp,
    pub tallies: Vec<Tally>,
    began: Instant,
    took: Duration,
}

#[derive(Default)]
pub(crate) struct Counting {
    latest: Mutex<Option<Census>>,
    turn: tokio::sync::Mutex<()>,
}

impl Store {
    /// [`Store::tallies`], as of a little while ago.
    pub async fn census(&self) -> Result<Census> {
        let slow = self.latest_census().clone().filter(|census| census.took > PATIENCE);
        let Some(census) = slow else { return self.count_if_stale().await };
        if !census.is_fresh() && self.0.counting.turn.try_lock().is_ok() {
            let store = self.clone();
            tokio::spawn(async move { store.count_if_stale().await });
        }
        Ok(census)
    }

    async fn count_if_stale(&self) -> Result<Census> {
        let _turn = self.0.counting.turn.lock().await;
        if let Some(census) = self.latest_census().clone().filter(Census::is_fresh) {
            return Ok(census);
        }
        let (began, at) = (Instant::now(), self.now());
        let tallies = self.tallies().await?;
        let census = Census { at, tallies, began, took: began.elapsed() };
        Ok(self.latest_census().insert(census).clone())
    }

    fn latest_census(&self) -> MutexGuard<'_, Option<Census>> {
        self.0.counting.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Census {
    fn is_fresh(&self) -> bool {
        self.began.elapsed() < self.took * REST_FACTOR
    }
}
