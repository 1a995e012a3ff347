//! The queue's counts, for those who ask again and again.
//!
//! Counting reads every row, and an index or a running total would cost every message something.
//! So a count is kept for a multiple of the time that it took: a short queue's is always fresh, and
//! a long one's takes a fixed share of one reader, however many people watch.

use std::time::Instant;

use jiff::Timestamp;

use crate::{Result, Store, Tally};

const REST_FACTOR: u32 = 50;

#[derive(Clone)]
pub struct Census {
    pub at: Timestamp,
    pub tallies: Vec<Tally>,
    stale_at: Instant,
}

impl Store {
    /// [`Store::tallies`], as of a little while ago.
    pub async fn census(&self) -> Result<Census> {
        let mut latest = self.0.census.lock().await;
        let start = Instant::now();
        if let Some(census) = latest.as_ref().filter(|census| start < census.stale_at) {
            return Ok(census.clone());
        }
        let (at, tallies) = (self.now(), self.tallies().await?);
        let stale_at = start + start.elapsed() * REST_FACTOR;
        Ok(latest.insert(Census { at, tallies, stale_at }).clone())
    }
}
