//! The queue commands that only look.

use std::io::{Write, stdout};

use anyhow::Result;
use pepsi_mail::clean;
use pepsi_mail::state::key;
use pepsi_store::{QueueId, Row, Store, Tally};
use serde_json::{Value, json};

use super::selection::{Selection, find};
use crate::{output, say};

const LISTED_RECIPIENTS: usize = 3;

pub async fn list(store: &Store, selection: &Selection, as_json: bool) -> Result<()> {
    let (now, mut count) = (store.now(), 0);
    let list_page = async |rows: Vec<Row>| {
        for row in rows {
            count += 1;
            if as_json {
                output::json(&to_json(&row))?;
                continue;
            }
            // Fixed widths, since a long queue is printed as it is read.
            if count == 1 {
                say!(
                    "{:<9} {:<8} {:<14} {:>4} {:>9}  ENVELOPE",
                    "ID",
                    "STATUS",
                    "STAGE",
                    "AGE",
                    "SIZE"
                )?;
            }
            let Row { id, stage, message, .. } = &row;
            let (status, age, size) =
                (status(&row), output::age(row.arrived_at, now), message.size());
            let from = message.envelope.mail_from();
            let to = output::some_of(message.envelope.addresses(), LISTED_RECIPIENTS);
            say!("{id:<9} {status:<8} {stage:<14} {age:>4} {size:>9}  <{from}> to {to}")?;
            let state = &message.state;
            if let Some(error) = state.get(key::DISPATCH_ERROR).or(state.get(key::LAST_ERROR)) {
                say!("{:9} {}", "", clean(error))?;
            }
        }
        Ok(())
    };
    selection.for_each_page(store, list_page).await?;
    if count == 0 && !as_json {
        say!("no messages")?;
    }
    Ok(())
}

pub async fn show(store: &Store, id: QueueId, as_json: bool) -> Result<()> {
    let row = find(store, id).await?;
    let shown = to_json(&row);
    if as_json {
        return Ok(output::json(&shown)?);
    }
    say!("{shown:#}\n")?;
    // Cleaned, since a stranger's escape sequences must not reach the terminal.
    for line in String::from_utf8_lossy(row.message.header.as_bytes()).trim_end().lines() {
        say!("{}", clean(line))?;
    }
    Ok(())
}

pub async fn cat(store: &Store, id: QueueId) -> Result<()> {
    let message = find(store, id).await?.message;
    stdout().write_all(message.header.as_bytes())?;
    let mut body = store.read_body(&message.body);
    while let Some(piece) = body.next().await? {
        stdout().write_all(&piece)?;
    }
    Ok(stdout().flush()?)
}

pub async fn stats(store: &Store, as_json: bool) -> Result<()> {
    let mut lines = Vec::new();
    for Tally { stage, status, held, rows, bytes, oldest } in store.tallies().await? {
        if as_json {
            output::json(&json!({
                "stage": *stage, "status": status.as_str(), "held": held, "count": rows,
                "bytes": bytes, "oldest": oldest,
            }))?;
        }
        let (status, age) =
            (if held { HELD } else { status.as_str() }, output::age(oldest, store.now()));
        lines.push([stage.to_string(), status.into(), rows.to_string(), bytes.to_string(), age]);
    }
    match as_json {
        true => Ok(()),
        false if lines.is_empty() => Ok(say!("no messages")?),
        false => Ok(output::table(["STAGE", "STATUS", "COUNT", "BYTES", "OLDEST"], lines)?),
    }
}

pub const HELD: &str = "held";

/// The status as a person would say it: paused without a timeout is held.
pub fn status(row: &Row) -> &'static str {
    if row.is_held() { HELD } else { row.status.as_str() }
}

fn to_json(row: &Row) -> Value {
    let message = &row.message;
    json!({
        "id": row.id,
        "stage": *row.stage,
        "status": row.status.as_str(),
        "held": row.is_held(),
        "timeout": row.timeout,
        "arrived_at": row.arrived_at,
        "hops": row.hops,
        "size": message.size(),
        "message_id": message.header.message_id(),
        "mail_from": message.envelope.mail_from(),
        "rcpt_to": Vec::from_iter(message.envelope.addresses()),
        "state": message.stored_state(),
    })
}
