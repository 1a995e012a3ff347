//! The database, and what can be told only with it: the queue, the secrets and the postmaster.

use pepsi_admission::policy::free_space;
use pepsi_directory::Directory;
use pepsi_pipeline::Pipeline;
use pepsi_store::{Status, Store, Tally, secret};
use tokio::time::Instant;

use super::check::{self, Check, Fault, Finding, Verdict};
use crate::configuration::Configuration;

const MIB: u64 = 1 << 20;

pub async fn findings(
    all: &Configuration,
    opened: Result<Store, Fault>,
    deadline: Instant,
) -> Vec<Finding> {
    let Configuration { pipeline, services, .. } = all;
    let site = &pipeline.site;
    let name = site.database.as_ref().map_or("SQLite".into(), |url| format!("{url:?}"));
    let store = match opened {
        Ok(store) => store,
        Err(fault) => return vec![Finding::of("database", name, Err(fault))],
    };
    let folder = site.data_dir.display();
    let directory = Directory::new(pipeline, &store);
    let mut checks = vec![
        Check::new("database", &name, async { Ok("it answers, and its schema is current".into()) }),
        Check::new("queue", &name, queue(pipeline, &store)),
        Check::new("disk", &folder, async { disk(&store, services.ingress.disk_reserve()) }),
        Check::new("secrets", &folder, secrets(&store)),
        Check::new("postmaster", site.postmaster(), postmaster(directory)),
    ];
    if directory.alias_maps().next().is_some() {
        checks.push(Check::new("aliases", site.main_domain(), aliases(directory)));
    }
    check::run_all(checks, deadline).await
}

async fn queue(pipeline: &Pipeline, store: &Store) -> Verdict {
    let tallies = store.tallies().await?;
    let count = |wanted: &dyn Fn(&Tally) -> bool| -> u64 {
        tallies.iter().filter(|tally| wanted(tally)).map(|tally| tally.rows).sum()
    };
    if let Some(Tally { stage, .. }) = tallies.iter().find(|it| pipeline.stage(&it.stage).is_none())
    {
        let rows = count(&|it| it.stage == *stage);
        return Err(Fault::failure(
            format!("{rows} message(s) wait at {stage}, which is no longer a stage"),
            format!("Restore it, or run `pepsi queue reroute --stage {stage} --to-stage STAGE`."),
        ));
    }
    let failed = count(&|it| matches!(it.status, Status::Failed | Status::Timeout));
    if failed > 0 {
        return Err(Fault::failure(
            format!("{failed} message(s) have failed, and wait for you"),
            "`pepsi queue list` and `pepsi trace ID` say why; then retry, bounce or delete them.",
        ));
    }
    Ok(format!("{} message(s), {} held, none failed", count(&|_| true), count(&|it| it.held)))
}

async fn postmaster(directory: Directory<'_>) -> Verdict {
    let postmaster = directory.site().postmaster();
    let unsure = |why| Fault::warning(why, "Mend that first.");
    if directory.site().is_local(postmaster.domain())
        && !directory.accepts(&postmaster).await.map_err(unsure)?
    {
        let remedy = "Make it one with `pepsi user add` or an alias, or set POSTMASTER.";
        return Err(Fault::warning("it is no known recipient", remedy));
    }
    Ok("it gets the postmaster's mail".into())
}

async fn aliases(directory: Directory<'_>) -> Verdict {
    let faults = directory.faults().await.map_err(|why| Fault::warning(why, "Mend that first."))?;
    if faults.is_empty() {
        return Ok("their targets exist, and they take nobody else's mail".into());
    }
    Err(Fault::warning(faults.join("; "), "Mend them in their file, or with `pepsi alias`."))
}

fn disk(store: &Store, reserve: u64) -> Verdict {
    let free = free_space(store).map_err(|error| Fault::failure(error, "Check DATA_DIR."))?;
    let message = format!("{} MiB are free, and DISK_RESERVE is {} MiB", free / MIB, reserve / MIB);
    if free < reserve {
        Err(Fault::failure(message, "Make room: no mail is accepted until then."))
    } else if free / 2 < reserve {
        Err(Fault::warning(message, "Make room before mail is deferred."))
    } else {
        Ok(message)
    }
}

async fn secrets(store: &Store) -> Verdict {
    let remedy = "Restore it from a backup or another node, with mode 0600 and the server's user.";
    let fault = |error| Fault::failure(error, remedy);
    let generations = secret::list(store).await.map_err(fault)?;
    generations.iter().try_for_each(|generation| generation.check(store)).map_err(fault)?;
    Ok(format!("all {} are usable and private", generations.len()))
}
