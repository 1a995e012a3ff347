//! `pepsi held`: the mail that gates keep from its recipients, as they see it themselves.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use pepsi_directory::settings::Scope;
use pepsi_mail::Address;
use pepsi_operation::{Installation, Needs, Operation, Part, Run, output, say};
use pepsi_store::QueueId;

use crate::held::operations::{self, Decide, List};
use crate::held::{Decision, DecisionResult, digest, page_link};

#[derive(Subcommand)]
pub enum Command {
    /// List what is held, or waits for its sender, the newest first
    List {
        /// Only the mail for this address
        recipient: Option<Address>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Let messages past all gates
    Release {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<QueueId>,
        /// Also put each sender on the recipient's whitelist
        #[arg(long)]
        allow: bool,
    },
    /// Delete messages without a word to their senders
    Delete {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<QueueId>,
    },
    /// Print a link to a recipient's page of held mail
    Link { recipient: Address },
    /// Send now the digests of what has been held since the last ones
    Digest {
        /// Only to this address
        recipient: Option<Address>,
    },
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::List { recipient, json } => list(installation, recipient, json).await,
            Self::Release { ids, allow } => {
                let decision = if allow { Decision::Allow } else { Decision::Release };
                decide(installation, &ids, decision).await
            }
            Self::Delete { ids } => decide(installation, &ids, Decision::Delete).await,
            Self::Link { recipient } => {
                let (pipeline, store) = installation.open_pipeline().await?;
                let base = pipeline.site.public_url.as_ref();
                let base = base.context("a link needs PUBLIC_URL in [pepsi]")?;
                Ok(say!("{}", page_link::make(&store, base, &recipient).await?)?)
            }
            Self::Digest { recipient } => {
                let call = installation.call(Needs::Pipeline).await?;
                let (intake, now) = (call.intake()?, call.store.now());
                let sent = match recipient {
                    Some(to) => digest::send(intake, &to.mailbox(), now).await?.into(),
                    None => digest::send_all(intake, now).await?,
                };
                Ok(say!("queued: {sent} digest{}", if sent == 1 { "" } else { "s" })?)
            }
        }
    }
}

async fn list(installation: &Installation, recipient: Option<Address>, json: bool) -> Result<()> {
    let call = installation.call(Needs::Store).await?;
    let (mut after, mut rows) = (None, Vec::new());
    loop {
        let address = recipient.as_ref().map(Scope::of);
        let page =
            List { address, sort: None, after, part: Part::LONGEST }.run(&call).await?.messages;
        let Some(last) = page.last() else { break };
        after = Some(last.id);
        if json {
            page.iter().try_for_each(output::json)?;
            continue;
        }
        for held in page {
            rows.push([
                held.id.to_string(),
                held.standing.to_string(),
                output::age(held.since, call.store.now()),
                format!("<{}>", held.sender),
                held.recipient.to_string(),
                held.subject.chars().take(40).collect(),
                held.reason,
            ]);
        }
    }
    if !json {
        output::table(["ID", "STANDING", "AGE", "FROM", "TO", "SUBJECT", "WHY"], rows)?;
    }
    Ok(())
}

async fn decide(installation: &Installation, ids: &[QueueId], decision: Decision) -> Result<()> {
    let call = installation.call(Needs::Store).await?;
    let mut refused = 0;
    for &id in ids {
        let result = operations::decide(&call, id, decision, None).await?;
        if !result.has_failed() {
            let summary = format!("{id}: {}", result.explanation());
            call.log_change(Decide::ROUTE.path, &summary).await;
            say!("{summary}")?;
            continue;
        }
        refused += 1;
        if result == DecisionResult::Gone
            && call.store.row(id).await?.is_some_and(|row| row.is_held())
        {
            eprintln!(
                "pepsi: {id}: That message is held for an operator, not for its recipient. \
                 `pepsi trace {id}` says why, and `pepsi queue` acts on it."
            );
        } else {
            eprintln!("pepsi: {id}: {}", result.explanation());
        }
    }
    ensure!(refused == 0, "{refused} left unchanged");
    Ok(())
}
