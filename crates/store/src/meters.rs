//! What a process measures for its metrics. A measurement costs two atomic additions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Store;

/// The buckets' upper bounds, in seconds: from a commit to a delivery that was long deferred.
const BOUNDS: [f64; 14] = [
    0.001,
    0.005,
    0.025,
    0.1,
    0.25,
    1.0,
    5.0,
    15.0,
    60.0,
    300.0,
    1800.0,
    7200.0,
    86400.0,
    f64::INFINITY,
];

#[derive(Debug, Default)]
pub struct Meters {
    /// Of each group commit.
    pub commits: Histogram,
    /// From a message's arrival to each delivery.
    pub deliveries: Histogram,
    /// Rows that became `failed` or `timeout`.
    pub failures: AtomicU64,
}

#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len()],
    microseconds: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let bucket = BOUNDS.partition_point(|bound| *bound < time.as_secs_f64());
        self.counts[bucket].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(time.as_micros() as u64, Relaxed);
    }

    /// Each bound in seconds, with the number of times that were no longer. The last is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(&self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count.load(Relaxed);
            Some((bound, *so_far))
        })
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.microseconds.load(Relaxed))
    }
}

impl Store {
    pub fn meters(&self) -> &Meters {
        &self.0.meters
    }
}
