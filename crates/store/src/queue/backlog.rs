//! The mail that is on its way, or late, as against the mail that waits for a person.

use jiff::Timestamp;

use super::claim::lane_of;
use crate::{QueueId, Record, Result, Store, any_of, sql};

/// The rows of one lane that are pending, running, or paused after a failed attempt.
#[derive(Debug, Clone)]
pub struct Backlog {
    pub lane: String,
    pub rows: u64,
    /// When the oldest arrived.
    pub oldest: Timestamp,
    /// When the first came to its stage.
    pub since: Timestamp,
    /// The newest of those that are paused, or else of all.
    pub example: QueueId,
}

impl Store {
    /// The longest first.
    pub(super) async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let select = sql!(
            r#"SELECT CAST(lane AS TEXT), COUNT(*), MIN(arrived_at), MIN(entered_at),
                      COALESCE(MAX(CASE WHEN status = 'paused' THEN id END), MAX(id))
               FROM workqueue
               WHERE status || '' IN ('pending', 'running')
                  OR (status = 'paused' AND timeout + 0 > 0 AND wait_key IS NULL
                      AND (deferrals > 0 OR lane LIKE '%/%'
                           OR CAST(state AS TEXT) LIKE '%"last_error"%'))
               GROUP BY 1 ORDER BY 2 DESC, 1"#
        );
        let read = |mut record: Record| {
            Ok(Backlog {
                lane: lane_of(record.take()?),
                rows: record.take()?,
                oldest: record.take().unwrap_or_default(),
                since: record.take().unwrap_or_default(),
                example: record.take()?,
            })
        };
        self.query(select).await?.into_iter().map(read).collect()
    }

    /// Those of `ids` that a gate or the junk check keeps from their recipient.
    pub async fn kept_from_recipients(&self, ids: &[QueueId]) -> Result<Vec<QueueId>> {
        let select = "SELECT queue_id FROM held_mail JOIN workqueue ON id = queue_id
            WHERE stage = gate AND COALESCE(hold, 'stage') = 'stage' AND queue_id";
        any_of::select(self, select, &[], ids).await?.into_iter().map(|mut it| it.take()).collect()
    }
}
