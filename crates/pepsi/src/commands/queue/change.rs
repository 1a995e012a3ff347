//! The queue commands that change rows.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use nix::unistd::{Uid, User};
use pepsi_pipeline::Pipeline;
use pepsi_pipeline::operator::{Action, Refusal};
use pepsi_store::{Error, Row, Store};

use super::Selection;
use crate::{configuration, say};

/// How often a row is read again because the server changed it meanwhile.
const TRIES: usize = 5;

pub async fn apply(path: &Path, action: &Action, selection: &Selection) -> Result<()> {
    let name = action.name();
    ensure!(!selection.is_unspecified(), "say what to {name}: ids, filters, or --all");
    let (pipeline, store) = configuration::open_pipeline(path).await?;
    let (who, is_bulk) = (operator(), selection.ids.is_empty());
    let (mut done, mut refused) = (0, 0);
    let change_page = async |mut rows: Vec<Row>| {
        rows.retain(|row| !is_bulk || concerns(action, row));
        let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
        let changes = rows.into_iter().map(|row| change(row, action, &who, &store, &pipeline));
        for (id, result) in ids.into_iter().zip(join_all(changes).await) {
            match result {
                Ok(()) => done += 1,
                Err(error @ Refusal::NoSuchStage(..)) => bail!(error),
                Err(Refusal::Store(error)) if error.is_outage() => bail!(error),
                Err(error) => {
                    eprintln!("pepsi: cannot {name} message {id}: {error}");
                    refused += 1;
                }
            }
        }
        Ok(())
    };
    selection.for_each_page(&store, change_page).await?;
    say!("{name}: {done} message{}", if done == 1 { "" } else { "s" })?;
    ensure!(refused == 0, "{refused} left unchanged");
    Ok(())
}

/// A filter passes over the rows that the action is not meant for. Above all, retrying everything
/// must not undo an operator's holds.
fn concerns(action: &Action, row: &Row) -> bool {
    match action {
        Action::Retry => !row.is_held() && row.status != pepsi_store::Status::Running,
        Action::Hold => !row.is_held(),
        Action::Release => row.is_held(),
        Action::Reroute(_) | Action::Bounce(_) | Action::Delete => true,
    }
}

async fn change(
    mut row: Row,
    action: &Action,
    who: &str,
    store: &Store,
    pipeline: &Pipeline,
) -> Result<(), Refusal> {
    let (id, stage) = (row.id, row.stage.clone());
    for _ in 0..TRIES {
        match action.apply(row, who, store, pipeline).await {
            Err(Refusal::Store(Error::Stale)) => {}
            result => return result,
        }
        // At another stage it may be another message, such as its own bounce.
        match store.row(id).await?.filter(|row| row.stage == stage) {
            Some(newer) => row = newer,
            None => break,
        }
    }
    Err(Error::Stale.into())
}

/// Who runs this command, for the history.
pub fn operator() -> String {
    let uid = Uid::current();
    let login = User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
    std::env::var("SUDO_USER").map(|person| format!("{person} as {login}")).unwrap_or(login)
}
