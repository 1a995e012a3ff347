//! Wait keys: the one way for a row to wait for something other than the clock.
//!
//! Parking and settling both lock the key's row, so they happen in some order. If parking comes
//! first, settling finds the row; if settling comes first, parking requeues the row at once.

use jiff::Timestamp;

use crate::{QueueId, Result, Store, Transaction, sql};

const WAKE: &str = "UPDATE workqueue
    SET status = 'pending', timeout = NULL, wait_key = NULL, version = version + 1";

impl Transaction {
    /// Must follow the statement that pauses row `id` with this wait key.
    pub fn park(&mut self, id: QueueId, key: &str, now: Timestamp) {
        let lock = "INSERT INTO wait_key (name, settled, touched_at) VALUES ($1, FALSE, $2)
                    ON CONFLICT (name) DO UPDATE SET touched_at = $2";
        self.push(sql!(lock, key, now));
        let requeue =
            format!("{WAKE} WHERE id = $1 AND (SELECT settled FROM wait_key WHERE name = $2)");
        self.push(sql!(requeue, id, key));
        self.wake_dispatchers();
    }

    /// Requeues the rows that wait for `key`, and any that park on it until it is reopened.
    pub fn settle(&mut self, key: &str, now: Timestamp) {
        self.set_settled(key, true, now);
        self.push(sql!(format!("{WAKE} WHERE wait_key = $1"), key));
        self.wake_dispatchers();
    }

    /// Runs `stage` again on a row that it has paused or holds, without releasing it. An operator's
    /// hold stays.
    pub fn run_again(&mut self, id: QueueId, stage: &str) {
        let requeue = format!(
            "{WAKE}, hold = NULL WHERE id = $1 AND stage = $2 AND status = 'paused'
             AND (hold IS NULL OR hold = 'stage')"
        );
        self.push(sql!(requeue, id, stage));
        self.wake_dispatchers();
    }

    /// Requeues a row that an operator has stopped, unless it has left `stage` or is held with
    /// the other mail of its account.
    pub fn resume_stopped(&mut self, id: QueueId, stage: &str) {
        let requeue = format!(
            "{WAKE}, hold = NULL WHERE id = $1 AND stage = $2 AND status = 'paused'
             AND hold = 'operator' AND state -> 'account_hold' IS NULL"
        );
        self.push(sql!(requeue, id, stage));
        self.wake_dispatchers();
    }

    /// Lets rows wait for a settled key again.
    pub fn reopen(&mut self, key: &str, now: Timestamp) {
        self.set_settled(key, false, now);
    }

    fn set_settled(&mut self, key: &str, settled: bool, now: Timestamp) {
        let upsert = "INSERT INTO wait_key (name, settled, touched_at) VALUES ($1, $2, $3)
                      ON CONFLICT (name) DO UPDATE SET settled = $2, touched_at = $3";
        self.push(sql!(upsert, key, settled, now));
    }
}

impl Store {
    /// Forgets the keys untouched since `cutoff`. Rows that still wait for one are not affected.
    pub async fn prune_wait_keys(&self, cutoff: Timestamp) -> Result<()> {
        self.delete_in_slices("wait_key", "name", "touched_at < $1", cutoff).await
    }
}
