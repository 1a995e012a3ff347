//! `pepsi queue`. Every command is safe while the server runs.

mod show;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use pepsi_config::{StageName, Value};
use pepsi_directory::account::Login;
use pepsi_operation::progress::Progress;
use pepsi_operation::{Call, Installation, Many, Needs, Operation, Run, part, say};
use pepsi_pipeline::operator::Action;
use pepsi_store::{ListedRow, QueueId, Store};

use crate::change::{ActionReport, Unchanged};
use crate::describe::messages;
use crate::operations::queue::{Act, Acted, Filters, Verb, forecast_in_words, in_words};
use crate::{AddressFilter, Change, StatusFilter};

#[derive(Subcommand)]
pub enum Command {
    /// List messages
    List {
        #[command(flatten)]
        flags: Flags,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Show a message's row, state and header
    Show {
        id: QueueId,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Print a message exactly as it is stored
    Cat { id: QueueId },
    /// Count messages by stage and status, and show the providers that limit delivery
    Stats {
        /// Show only the providers
        #[arg(long)]
        providers: bool,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Run messages through their stage again now
    Retry(ActionFlags),
    /// Keep messages where they are until they are released
    Hold(ActionFlags),
    /// Let held messages go on
    Release(ActionFlags),
    /// Move messages to another stage
    Reroute {
        #[command(flatten)]
        flags: ActionFlags,
        /// The stage that they go to
        #[arg(long, value_name = "STAGE", value_parser = StageName::from_text)]
        to_stage: StageName,
    },
    /// Return messages to their senders
    Bounce {
        #[command(flatten)]
        flags: ActionFlags,
        /// What the senders are told
        #[arg(long, default_value = Action::USUAL_REASON)]
        reason: String,
    },
    /// Remove messages for good, and tell nobody
    Delete(ActionFlags),
}

#[derive(clap::Args)]
pub struct ActionFlags {
    #[command(flatten)]
    flags: Flags,
    /// Only say how many messages and recipients it would concern
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Flags {
    #[arg(value_name = "ID")]
    ids: Vec<QueueId>,
    /// Every message in the queue
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only messages at this stage
    #[arg(long, value_parser = StageName::from_text)]
    stage: Option<StageName>,
    /// Only messages that are pending, running, paused, held, failed or timeout
    #[arg(long, value_parser = StatusFilter::from_text, value_delimiter = ',')]
    status: Vec<StatusFilter>,
    /// Only held messages
    #[arg(long)]
    held: bool,
    /// Only messages from this address, this @domain, or <>
    #[arg(long, value_name = "SENDER", value_parser = AddressFilter::from_text)]
    from: Option<AddressFilter>,
    /// Only this address or @domain. An action leaves a message's other recipients alone
    #[arg(long, value_name = "RECIPIENT", value_parser = AddressFilter::from_text)]
    to: Option<AddressFilter>,
    /// Only messages that this login submitted, or that are held with its mail
    #[arg(long, value_parser = Login::from_text)]
    login: Option<Login>,
    /// Only messages that arrived longer ago than this, such as 4h
    #[arg(long, value_name = "AGE", value_parser = Duration::from_text)]
    older_than: Option<Duration>,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let store = || installation.open_store();
        match self {
            Self::List { flags, json } => {
                let call = installation.call(Needs::Store).await?;
                flags.check_ids(&call.store).await?;
                show::list(&call.store, flags.filters().selection(&call).await?, json).await
            }
            Self::Show { id, json } => show::show(&store().await?, id, json).await,
            Self::Cat { id } => show::cat(&store().await?, id).await,
            Self::Stats { providers: true, json } => show::providers(&store().await?, json).await,
            Self::Stats { providers: false, json } => show::stats(&store().await?, json).await,
            Self::Retry(flags) => flags.act(installation, Verb::Retry, None, None).await,
            Self::Hold(flags) => flags.act(installation, Verb::Hold, None, None).await,
            Self::Release(flags) => flags.act(installation, Verb::Release, None, None).await,
            Self::Reroute { flags, to_stage } => {
                flags.act(installation, Verb::Reroute, Some(to_stage), None).await
            }
            Self::Bounce { flags, reason } => {
                flags.act(installation, Verb::Bounce, None, Some(reason)).await
            }
            Self::Delete(flags) => flags.act(installation, Verb::Delete, None, None).await,
        }
    }
}

impl Flags {
    fn filters(&self) -> Filters {
        Filters {
            id: Many(self.ids.clone()),
            stage: self.stage.clone(),
            status: Many(self.status.clone()),
            held: self.held.then_some(true),
            from: self.from.clone(),
            to: self.to.clone(),
            login: self.login.clone(),
            older_than: self.older_than,
            after: None,
            up_to: None,
        }
    }

    async fn check_ids(&self, store: &Store) -> Result<()> {
        for id in &self.ids {
            find(store, *id).await?;
        }
        Ok(())
    }
}

impl ActionFlags {
    async fn act(
        &self,
        installation: &Installation,
        action: Verb,
        to_stage: Option<StageName>,
        reason: Option<String>,
    ) -> Result<()> {
        let flags = &self.flags;
        ensure!(*flags != Flags::default(), "say what to {action}: ids, filters, or --all");
        let call = installation.call(Needs::Pipeline).await?;
        flags.check_ids(&call.store).await?;
        let request = |filters| Act {
            action,
            filters,
            all: flags.ids.is_empty(),
            // One slice at a time, so that progress and refusals are shown as they come.
            limit: Some(0),
            to_stage: to_stage.clone(),
            reason: reason.clone(),
        };
        if self.dry_run || flags.ids.is_empty() {
            let text = forecast(request(flags.filters()), &call, self.dry_run).await?;
            if self.dry_run {
                return Ok(say!("{text}")?);
            }
            eprintln!("pepsi: {text}");
        }
        let mut progress = Progress::new(action.as_str(), None);
        let mut total = ActionReport::default();
        let mut filters = flags.filters();
        loop {
            let request = request(filters);
            let done = request.action()?;
            let Acted { report, next, up_to, .. } = request.run(&call).await?;
            progress.advance(report.done as usize + report.refusals.len());
            total.done += report.done;
            total.running += report.running;
            total.refused += report.refused;
            for Unchanged { id, reason } in report.refusals {
                progress.clear();
                eprintln!("pepsi: cannot {action} message {id}: {reason}");
            }
            if next.is_none() {
                call.log_change(Act::ROUTE.path, &in_words(&total, &done)).await;
                break;
            }
            filters = Filters { after: next, up_to: Some(up_to), ..flags.filters() };
        }
        drop(progress);
        let ActionReport { done, running, refused, .. } = total;
        say!("{action}: {done} message{}", if done == 1 { "" } else { "s" })?;
        if running > 0 {
            say!("running: {running}; there it takes effect when the attempt ends")?;
        }
        ensure!(refused == 0, "{refused} left unchanged");
        Ok(())
    }
}

/// Before an action, the count of a long queue is cut short.
async fn forecast(request: Act, call: &Call, is_whole: bool) -> Result<String> {
    let action = &request.action()?;
    let selection = &request.filters.selection(call).await?;
    let pipeline = &call.pipeline()?;
    let change = Change { action, selection, who: &call.who, store: &call.store, pipeline };
    let (forecast, _) =
        change.forecast(if is_whole { Duration::MAX } else { part::SCAN_TIME }).await?;
    let at_least = if forecast.is_partial { "at least " } else { "" };
    let count = messages(forecast.messages);
    Ok(format!("{at_least}{count} to {}. {}", action.name(), forecast_in_words(&forecast)))
}

async fn find(store: &Store, id: QueueId) -> Result<ListedRow> {
    let found = store.find(id).await?;
    found.with_context(|| format!("message {id} is not in the queue; try `pepsi trace {id}`"))
}
