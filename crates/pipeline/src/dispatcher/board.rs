//! What this process is running, and where it has room.
//!
//! Every row in memory holds a [`Ticket`]. A row in a slow stage also holds a [`Permit`] of its
//! lane. Rows that get neither in a moment wait in the database, and their lane is marked as having
//! a backlog.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use pepsi_store::{Clock, QueueId, earlier, later};
use tokio::sync::Notify;

/// The most rows claimed from one lane before the next has its turn.
const CLAIM_SIZE: usize = 64;
/// So many rows may wait in memory for a full lane, for so long. That absorbs the burst after each
/// group commit, whose rows would otherwise cost two further commits each.
const WAITING_ROWS: usize = 128;
const WAITING_TIME: Duration = Duration::from_millis(100);
/// A lane whose destination is down rests this long, doubling up to the longest. That is short,
/// because its rows can expire only when they are tried.
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(10);
const FORGET_FAILURES: Duration = Duration::from_secs(3600);

pub(crate) struct Board {
    state: Mutex<State>,
    clock: Clock,
    /// Rung when there may be both a backlog and room for it.
    pub bell: Notify,
}

#[derive(Default)]
struct State {
    /// Counted, as a row can be claimed again before its last journey has let go.
    running: HashMap<QueueId, u32>,
    lanes: HashMap<Arc<str>, Lane>,
    /// The lanes with a backlog, in the order of their turns.
    backlog: VecDeque<Arc<str>>,
    /// The scheduler has left a backlog for want of tickets.
    wants_tickets: bool,
}

#[derive(Default)]
struct Lane {
    permits: usize,
    has_backlog: bool,
    /// Since when it rests, and for how long.
    rest: Option<(Timestamp, Duration)>,
    /// Each row that waits in memory holds a handle to this.
    vacancy: Arc<Notify>,
}

pub(crate) struct Ticket {
    board: Arc<Board>,
    id: QueueId,
}

pub(crate) struct Permit {
    board: Arc<Board>,
    pub lane: Arc<str>,
}

impl Board {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), clock, bell: Notify::new() })
    }

    pub fn try_admit(self: &Arc<Self>, id: QueueId, max_running: usize) -> Option<Ticket> {
        let has_room = self.state().running.len() < max_running;
        has_room.then(|| self.admit(id))
    }

    pub fn admit(self: &Arc<Self>, id: QueueId) -> Ticket {
        *self.state().running.entry(id).or_default() += 1;
        Ticket { board: self.clone(), id }
    }

    pub fn is_running(&self, id: QueueId) -> bool {
        self.state().running.contains_key(&id)
    }

    pub fn try_enter(self: &Arc<Self>, lane: &str, limit: usize) -> Option<Permit> {
        let name: Arc<str> = lane.into();
        let mut state = self.state();
        let lane = state.lanes.entry(name.clone()).or_default();
        (lane.room(limit, &self.clock) > 0).then(|| {
            lane.permits += 1;
            Permit { board: self.clone(), lane: name }
        })
    }

    /// Like [`Board::try_enter`], but waits a moment if the lane is merely full.
    pub async fn enter(self: &Arc<Self>, lane: &str, limit: usize) -> Option<Permit> {
        if let Some(permit) = self.try_enter(lane, limit) {
            return Some(permit);
        }
        let vacancy = self.state().lanes.get(lane)?.wait_in_memory(&self.clock)?;
        let entered = async {
            loop {
                vacancy.notified().await;
                if let Some(permit) = self.try_enter(lane, limit) {
                    return permit;
                }
            }
        };
        tokio::time::timeout(WAITING_TIME, entered).await.ok()
    }

    pub fn has_backlog(&self, lane: &str) -> bool {
        self.state().lanes.get(lane).is_some_and(|lane| lane.has_backlog)
    }

    /// Notes that rows are pending in `lane`.
    pub fn announce(&self, lane: &str) {
        let name: Arc<str> = lane.into();
        let state = &mut *self.state();
        if !std::mem::replace(&mut state.lanes.entry(name.clone()).or_default().has_backlog, true) {
            state.backlog.push_back(name);
            self.bell.notify_one();
        }
    }

    /// Permits for the lanes with a backlog, round-robin, until `max_running` would be reached. A
    /// lane that gets any is taken off the backlog; so is one that has no `limit`.
    pub fn offer(
        self: &Arc<Self>,
        max_running: usize,
        limit: impl Fn(&str) -> Option<usize>,
    ) -> Vec<Vec<Permit>> {
        let state = &mut *self.state();
        let mut tickets = max_running.saturating_sub(state.running.len());
        let mut offers = Vec::new();
        for _ in 0..state.backlog.len() {
            let Some(name) = state.backlog.pop_front_if(|_| tickets > 0) else { break };
            let lane = state.lanes.entry(name.clone()).or_default();
            let room = limit(&name).map(|limit| lane.room(limit, &self.clock));
            if room == Some(0) {
                state.backlog.push_back(name);
                continue;
            }
            let count = room.unwrap_or(0).min(tickets).min(CLAIM_SIZE);
            (lane.has_backlog, lane.permits, tickets) =
                (false, lane.permits + count, tickets - count);
            let permit = || Permit { board: self.clone(), lane: name.clone() };
            offers.push(std::iter::repeat_with(permit).take(count).collect());
        }
        state.wants_tickets = tickets == 0;
        offers
    }

    /// Drops the lanes of which there is nothing left to know.
    pub fn tidy(&self) {
        let cutoff = earlier(self.clock.now(), FORGET_FAILURES);
        self.state().lanes.retain(|_, lane| {
            lane.permits > 0
                || lane.has_backlog
                || lane.rest.is_some_and(|(since, _)| since > cutoff)
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lane {
    fn room(&self, limit: usize, clock: &Clock) -> usize {
        if self.is_resting(clock) { 0 } else { limit.saturating_sub(self.permits) }
    }

    fn wait_in_memory(&self, clock: &Clock) -> Option<Arc<Notify>> {
        let has_seat = Arc::strong_count(&self.vacancy) <= WAITING_ROWS;
        (has_seat && !self.has_backlog && !self.is_resting(clock)).then(|| self.vacancy.clone())
    }

    /// A clock that jumps back ends the rest rather than prolong it.
    fn is_resting(&self, clock: &Clock) -> bool {
        self.rest
            .is_some_and(|(since, length)| (since..later(since, length)).contains(&clock.now()))
    }
}

impl Permit {
    /// Leaves the lane, which backs off for as long as its destination is found down.
    pub fn leave(self, destination_is_down: bool) {
        let clock = &self.board.clock;
        let mut state = self.board.state();
        match state.lanes.get_mut(&self.lane) {
            Some(lane) if !destination_is_down => lane.rest = None,
            Some(lane) if !lane.is_resting(clock) => {
                let length = lane.rest.map_or(FIRST_REST, |(_, last)| LONGEST_REST.min(last * 2));
                lane.rest = Some((clock.now(), length));
            }
            _ => {}
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(lane) = self.board.state().lanes.get_mut(&self.lane) {
            lane.permits -= 1;
            lane.vacancy.notify_one();
            if lane.has_backlog {
                self.board.bell.notify_one();
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.board.state();
        if let Entry::Occupied(mut count) = state.running.entry(self.id) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if state.wants_tickets {
            self.board.bell.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn offered(board: &Arc<Board>, max_running: usize) -> Vec<(String, usize)> {
        let offers = board.offer(max_running, |_| Some(2));
        offers.iter().map(|permits| (permits[0].lane.to_string(), permits.len())).collect()
    }

    #[test]
    fn a_full_lane_keeps_its_backlog_and_holds_up_no_other() {
        let board = Board::new(Clock::default());
        let mut permits = vec![board.try_enter("a", 2), board.try_enter("a", 2)];
        assert!(board.try_enter("a", 2).is_none());
        board.announce("a");
        board.announce("b");
        assert_eq!(offered(&board, 10), [("b".into(), 2)]);
        permits.pop();
        assert_eq!(offered(&board, 10), [("a".into(), 1)]);
    }

    #[tokio::test]
    async fn a_row_waits_for_a_full_lane_unless_that_has_a_backlog() {
        let board = Board::new(Clock::default());
        let first = board.enter("a", 1).await;
        let mut second = Box::pin(board.enter("a", 1));
        assert!(second.as_mut().now_or_never().is_none());
        drop(first);
        let second = second.await;
        assert!(second.is_some());

        board.announce("a");
        assert!(matches!(board.enter("a", 1).now_or_never(), Some(None)));
    }

    #[test]
    fn lanes_take_turns_when_tickets_are_scarce() {
        let board = Board::new(Clock::default());
        for turn in ["a", "b", "a"] {
            board.announce("a");
            board.announce("b");
            assert_eq!(offered(&board, 1), [(turn.into(), 1)]);
        }
    }

    #[test]
    fn a_lane_rests_longer_each_time_its_destination_is_down() {
        let folder = tempfile::tempdir().unwrap();
        let offset = folder.path().join("clock");
        let board = Board::new(Clock::new(Some(offset.clone())));
        for round in 1..=9 {
            std::fs::write(&offset, (round * 100).to_string()).unwrap();
            board.try_enter("a", 1).unwrap().leave(true);
        }
        assert_eq!(board.state().lanes["a"].rest.unwrap().1, LONGEST_REST);
        assert!(board.try_enter("a", 1).is_none());

        std::fs::write(&offset, "1000").unwrap();
        board.try_enter("a", 1).unwrap().leave(false);
        assert!(board.try_enter("a", 1).is_some());
    }
}
