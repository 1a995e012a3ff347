//! Sends the mail that a gate has held for too long to its recipient's Junk folder, if there is one.

use std::time::Duration;

use pepsi_config::options;
use pepsi_mail::state::Junk;
use pepsi_pipeline::job::Schedule;
use pepsi_pipeline::{Defer, Intake, SubjectSection};
use pepsi_store::earlier;

use super::{Cursor, HoldKind, Whom, rerun};

pub const SCHEDULE: Schedule = Schedule::Every(Duration::from_hours(1));

options! {
    pub struct Options {
        /// How long a gate holds mail before it goes to its recipient's Junk folder. Where there is
        /// no such folder, and with `0`, it stays held.
        lifetime: Duration = "30d",
    }
}

impl SubjectSection for Options {
    const NAME: &str = "pepsi-held";
}

pub async fn run(intake: Intake) -> Result<(), Defer> {
    let (store, pipeline) = (intake.store(), intake.pipeline());
    let lifetime = pipeline.section::<Options>()?.lifetime;
    let gates = pipeline.stages().filter(|stage| stage.properties().reconsiders.is_some());
    let gates = Vec::from_iter(gates.filter(|gate| pipeline.files_junk_after(gate)));
    if lifetime.is_zero() || gates.is_empty() {
        return Ok(());
    }
    let cutoff = earlier(store.now(), lifetime);
    let mut cursor = Cursor::new(Whom::All);
    while let Some(entry) = cursor.next(store).await? {
        if entry.standing == HoldKind::Held
            && entry.since <= cutoff
            && gates.iter().any(|gate| *gate.name == *entry.stage)
            && let Some(row) = entry.row(store).await?
            && rerun::can_become_junk(&row, &pipeline.site)
        {
            let reason =
                format!("nobody released it in time; it was held because {}", entry.reason);
            rerun::as_junk(row, Junk::new(Junk::GATE, reason), store).await?;
        }
    }
    Ok(())
}
