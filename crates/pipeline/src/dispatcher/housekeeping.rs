//! The chores that keep every table bounded. Each is done by one node of a cluster at a time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_store::{Result, earlier, later};

use super::{Runner, summary};
use crate::{Intake, Pipeline};

const ROUND: Duration = Duration::from_secs(30);
const PRUNE_PERIOD: Duration = Duration::from_secs(6 * 3600);
/// A key matters only between a stage's look at the tables and its commit.
const WAIT_KEY_RETENTION: Duration = Duration::from_secs(24 * 3600);

pub(super) async fn run(runner: Arc<Runner>) {
    let mut last_round: Option<Timestamp> = None;
    loop {
        let (pipeline, now) = (runner.pipeline.current(), runner.store.now());
        if last_round.is_none_or(|last| !(last..later(last, ROUND)).contains(&now)) {
            last_round = Some(now);
            if let Err(error) = round(&runner, &pipeline, now).await {
                tracing::warn!("housekeeping is put off: {error}");
            }
        }
        tokio::time::sleep(pipeline.options.poll_interval).await;
    }
}

async fn round(runner: &Arc<Runner>, pipeline: &Pipeline, now: Timestamp) -> Result<()> {
    let store = &runner.store;
    store.sweep_bodies().await?;
    if store.take_turn("prune", later(now, PRUNE_PERIOD)).await? {
        store.prune_history(earlier(now, pipeline.options.history_retention)).await?;
        store.prune_wait_keys(earlier(now, WAIT_KEY_RETENTION)).await?;
        store.prune_expired().await?;
    }
    summary::send_if_due(&Intake::with_runner(runner.clone()), now).await
}
