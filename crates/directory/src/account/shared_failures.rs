//! Shares a throttle's counts with the other processes, through the table `login_throttle`.
//!
//! No login waits for a write. Counts are saved in the background, in one small commit at a time
//! however fast the guesses come. If the database fails, each process still has its own counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use pepsi_mail::compose::unique_token;
use pepsi_store::{Error, Store, Transaction, sql};
use tokio::time::{sleep, timeout};

/// Well within the time that a failure takes, so the others know of it before its client does.
const SAVE_DELAY: Duration = Duration::from_millis(400);
/// The most rows in one commit. This also bounds the table.
const MAX_UNSAVED: usize = 200;
const READ_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Failures {
    pub count: usize,
    pub until: Timestamp,
}

pub struct SharedFailures {
    process: String,
    /// None unless a task is going to save it.
    unsaved: Mutex<Option<HashMap<String, Failures>>>,
}

impl SharedFailures {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { process: unique_token(), unsaved: Mutex::new(None) })
    }

    /// The sums of the other processes, and of those that ran earlier, for the slots that they have.
    pub async fn read(&self, store: &Store, slots: [&str; 4]) -> HashMap<String, usize> {
        let read = async {
            let select = "SELECT slot, failures FROM login_throttle
                          WHERE slot IN ($1, $2, $3, $4) AND process <> $5 AND expires_at > $6";
            let select =
                sql!(select, slots[0], slots[1], slots[2], slots[3], &self.process, store.now());
            let mut sums = HashMap::new();
            for mut record in store.query(select).await? {
                let sum: &mut usize = sums.entry(record.take::<String>()?).or_default();
                *sum += record.take::<u32>()? as usize;
            }
            Ok::<_, Error>(sums)
        };
        timeout(READ_TIME, read).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub fn save(self: &Arc<Self>, store: &Store, slot: String, failures: Failures) {
        let mut unsaved = self.unsaved.lock();
        let unsaved = unsaved.get_or_insert_with(|| {
            tokio::spawn(self.clone().keep_saving(store.clone()));
            HashMap::new()
        });
        if let Some(known) = unsaved.get_mut(&slot) {
            known.count = known.count.max(failures.count);
            known.until = failures.until;
        } else if unsaved.len() < MAX_UNSAVED {
            unsaved.insert(slot, failures);
        }
    }

    async fn keep_saving(self: Arc<Self>, store: Store) {
        let upsert = "INSERT INTO login_throttle (slot, process, failures, expires_at)
                      VALUES ($1, $2, $3, $4)
                      ON CONFLICT (slot, process) DO UPDATE SET failures = $3, expires_at = $4";
        // Housekeeping comes too seldom for a flood of guesses.
        let prune = "DELETE FROM login_throttle WHERE (slot, process) IN (
            SELECT slot, process FROM login_throttle WHERE expires_at < $1 AND process = $2 LIMIT $3)";
        loop {
            sleep(SAVE_DELAY).await;
            let Some(batch) = self.take_unsaved() else { return };
            let mut writes = Transaction::default();
            writes.push(sql!(prune, store.now(), &self.process, MAX_UNSAVED));
            for (slot, Failures { count, until }) in batch {
                writes.push(sql!(upsert, slot, &self.process, count, until));
            }
            if let Err(error) = store.commit_with_next_batch(writes.into()).await {
                tracing::debug!("cannot share the count of wrong passwords: {error}");
            }
        }
    }

    /// With None, the task must end.
    fn take_unsaved(&self) -> Option<HashMap<String, Failures>> {
        let mut unsaved = self.unsaved.lock();
        let batch = unsaved.take().filter(|batch| !batch.is_empty())?;
        *unsaved = Some(HashMap::new());
        Some(batch)
    }
}
