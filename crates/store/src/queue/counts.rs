//! The queue's counts, for those who ask again and again.
//!
//! Counting reads every row, and an index or a running total would cost every message something.
//! So a count is kept for a multiple of the time that it took: a short queue's is always fresh, and
//! a long one's takes a small share of one reader, however many people watch.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{Backlog, Error, Result, Store, Tally};

const REST_FACTOR: u32 = 50;
/// A count that was slow because the database stalled must not stand for hours.
const MAX_REST: Duration = Duration::from_secs(120);
/// Nobody waits for a count that has been running this long.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct QueueCounts {
    pub at: Timestamp,
    pub tallies: Vec<Tally>,
    pub backlogs: Vec<Backlog>,
}

/// Has the newest count, running or finished.
#[derive(Default)]
pub(crate) struct Counting(Mutex<Option<Count>>);

#[derive(Clone)]
struct Count {
    /// With the time at which it goes stale.
    result: Shared<BoxFuture<'static, Result<(QueueCounts, Instant)>>>,
    began: Instant,
    earlier: Option<QueueCounts>,
}

impl Store {
    /// [`Store::tallies`], as of a little while ago. None while a slow first count is running.
    pub async fn queue_counts(&self) -> Result<Option<QueueCounts>> {
        let store = self.clone();
        let work = async move {
            let at = store.now();
            Ok(QueueCounts {
                at,
                tallies: store.tallies().await?,
                backlogs: store.backlogs().await?,
            })
        };
        self.0.counting.get(Instant::now(), PATIENCE, work.boxed()).await
    }
}

type Work = BoxFuture<'static, Result<QueueCounts>>;

impl Counting {
    async fn get(
        &self,
        now: Instant,
        patience: Duration,
        work: Work,
    ) -> Result<Option<QueueCounts>> {
        let Count { result, began, earlier } = self.renew(now, work);
        match timeout_at(began + patience, result).await {
            Ok(result) => result.map(|(counts, _)| Some(counts)),
            Err(_) => Ok(earlier),
        }
    }

    /// Starts `work`, unless a count is running or fresh.
    fn renew(&self, now: Instant, work: Work) -> Count {
        let mut newest = self.0.lock();
        let mut earlier = None;
        if let Some(count) = &*newest {
            match count.result.clone().now_or_never() {
                Some(Ok((counts, stale_at))) if stale_at <= now => earlier = Some(counts),
                Some(Err(_)) => {}
                _ => return count.clone(),
            }
        }
        let began = Instant::now();
        // In a task of its own, so that a count that outlasts its caller serves the next one.
        let task = tokio::spawn(async move {
            let counts = work.await?;
            Ok((counts, Instant::now() + MAX_REST.min(began.elapsed() * REST_FACTOR)))
        });
        let result =
            task.map(|end| end.unwrap_or_else(|it| Err(Error::Unavailable(it.to_string()))));
        newest.insert(Count { result: result.boxed().shared(), began, earlier }).clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn one_count_runs_at_a_time_and_nobody_has_to_wait_for_it() {
        let (counting, start) = (Counting::default(), Instant::now());
        let (much_later, for_ever) = (start + MAX_REST * 10, MAX_REST);
        let counts = |second| QueueCounts {
            at: Timestamp::constant(second, 0),
            tallies: Vec::new(),
            backlogs: Vec::new(),
        };
        let get = async |now, patience, work| {
            let counts = counting.get(now, patience, work).await;
            counts.map(|counts| counts.map(|it| it.at.as_second()))
        };
        let quick = |second| std::future::ready(Ok(counts(second))).boxed();
        let slow = || {
            let (finish, finished) = oneshot::channel();
            (finish, finished.map(Result::unwrap).boxed())
        };

        let (finish, first) = slow();
        assert_eq!(get(start, Duration::ZERO, first).await, Ok(None));
        assert!(finish.send(Ok(counts(1))).is_ok());
        assert_eq!(get(start, for_ever, quick(0)).await, Ok(Some(1)));
        assert_eq!(get(start, for_ever, quick(0)).await, Ok(Some(1)));

        let (finish, second) = slow();
        assert_eq!(get(much_later, Duration::ZERO, second).await, Ok(Some(1)));
        assert!(finish.send(Err(Error::Stale)).is_ok());
        assert_eq!(get(much_later, for_ever, quick(0)).await, Err(Error::Stale));
        assert_eq!(get(much_later, for_ever, quick(3)).await, Ok(Some(3)));
    }
}
