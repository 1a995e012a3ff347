//! The figures behind the console's charts: one row a minute for the whole cluster.
//!
//! Every process adds its own traffic to the row, since the console may run on another node; an
//! idle one writes nothing. Only a process with a console counts the queue, and the row keeps the
//! highest figures that any saw. A crash or an outage loses one period.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pepsi_pipeline::job::{Job, Process, Schedule, Work};
use pepsi_pipeline::{Defer, Intake, Registry, async_trait};
use pepsi_store::{QueueCounts, Result, Statement, Store, Traffic, later, sql};
use serde::Serialize;
use utoipa::ToSchema;

const RETENTION: Duration = Duration::from_secs(8 * 24 * 3600);
const MINUTE_MS: i64 = 60_000;
/// In seconds. It divides a minute, so that no period lies in two.
const PERIOD: i64 = 10;

/// One step of a chart.
#[derive(Default, Serialize, ToSchema)]
pub struct Sample {
    pub at: Timestamp,
    pub accepted: u64,
    pub refused: u64,
    pub delivered: u64,
    pub deferred: u64,
    pub bounced: u64,
    /// The most rows at once. Absent if no console was running to look.
    pub queued: Option<u64>,
    /// The highest [`oldest_age`].
    pub oldest_age: Option<u64>,
}

pub fn register(registry: &mut Registry) {
    registry.job_in_every_process(|process| {
        let sampler = Sampler { process: process.clone(), began: None };
        Job::new("sample", Schedule::Every(Duration::from_secs(1)), sampler)
    });
    registry.job_in_every_process(|_| Job::new("last-sample", Schedule::AtExit, add_last_traffic));
}

struct Sampler {
    process: Process,
    /// A time in the period that is under way.
    began: Option<Timestamp>,
}

#[async_trait]
impl Work for Sampler {
    async fn run(&mut self, intake: &Intake) -> Result<(), Defer> {
        let store = intake.store();
        let now = store.now();
        let began = *self.began.get_or_insert(now);
        if now.as_second() / PERIOD == began.as_second() / PERIOD {
            return Ok(());
        }
        self.began = Some(now);
        add_traffic(store, began).await?;
        if self.process.has_console()
            && let Some(counts) = store.queue_counts().await?
        {
            store.execute(add_counts(now, &counts)).await?;
        }
        Ok(())
    }
}

async fn add_last_traffic(intake: Intake) -> Result<(), Defer> {
    add_traffic(intake.store(), intake.store().now()).await
}

async fn add_traffic(store: &Store, at: Timestamp) -> Result<(), Defer> {
    let traffic = store.take_traffic();
    if traffic == Traffic::default() {
        return Ok(());
    }
    let Traffic { accepted, refused, delivered, deferred, bounced } = traffic;
    let upsert = "INSERT INTO queue_sample AS old
                  (minute, expires_at, accepted, refused, delivered, deferred, bounced, queued, oldest_age)
                  VALUES ($1, $2, $3, $4, $5, $6, $7, NULL, NULL)
        ON CONFLICT (minute) DO UPDATE
        SET accepted = old.accepted + $3, refused = old.refused + $4,
            delivered = old.delivered + $5, deferred = old.deferred + $6, bounced = old.bounced + $7";
    let until = later(at, RETENTION);
    let write = sql!(upsert, minute(at), until, accepted, refused, delivered, deferred, bounced);
    Ok(store.execute(write).await.map(drop)?)
}

fn add_counts(at: Timestamp, counts: &QueueCounts) -> Statement {
    let upsert = "INSERT INTO queue_sample AS old
                  (minute, expires_at, accepted, refused, delivered, deferred, bounced, queued, oldest_age)
                  VALUES ($1, $2, 0, 0, 0, 0, 0, $3, $4)
        ON CONFLICT (minute) DO UPDATE
        SET queued = CASE WHEN old.queued > $3 THEN old.queued ELSE $3 END,
            oldest_age = CASE WHEN old.oldest_age > $4 THEN old.oldest_age ELSE $4 END";
    let queued: u64 = counts.tallies.iter().map(|tally| tally.rows).sum();
    sql!(upsert, minute(at), later(at, RETENTION), queued, oldest_age(counts))
}

/// In seconds, of the oldest message that does not wait for a person.
pub fn oldest_age(counts: &QueueCounts) -> u64 {
    let oldest = counts.backlogs.iter().map(|backlog| backlog.oldest).min();
    let age = oldest.map(|oldest| counts.at.duration_since(oldest).as_secs());
    age.and_then(|age| age.try_into().ok()).unwrap_or(0)
}

/// `count` steps of `minutes` each, oldest first. The last is still under way.
pub async fn series(store: &Store, count: i64, minutes: i64) -> Result<Vec<Sample>> {
    let first = (minute(store.now()) / minutes + 1 - count) * minutes;
    let start = |step| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(first + step * minutes);
    let blank = |step| Sample { at: start(step), ..Sample::default() };
    let mut samples: Vec<_> = (0..count).map(blank).collect();
    let sums = ["accepted", "refused", "delivered", "deferred", "bounced"]
        .map(|column| format!("CAST(SUM({column}) AS BIGINT)"));
    let select = format!(
        "SELECT (minute - $1) / $2, {}, MAX(queued), MAX(oldest_age) FROM queue_sample
         WHERE minute >= $1 GROUP BY 1",
        sums.join(", ")
    );
    for mut record in store.query(sql!(select, first, minutes)).await? {
        // Another node's clock may be ahead.
        let Some(sample) = samples.get_mut(record.take::<u32>()? as usize) else { continue };
        *sample = Sample {
            at: sample.at,
            accepted: record.take()?,
            refused: record.take()?,
            delivered: record.take()?,
            deferred: record.take()?,
            bounced: record.take()?,
            queued: record.take()?,
            oldest_age: record.take()?,
        };
    }
    Ok(samples)
}

fn minute(time: Timestamp) -> i64 {
    time.as_millisecond() / MINUTE_MS
}
