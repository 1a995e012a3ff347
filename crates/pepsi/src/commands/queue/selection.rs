//! Which rows a queue command means: ids, or filters for bulk work.

use std::time::Duration;

use anyhow::{Context, Result};
use pepsi_config::{StageName, Value};
use pepsi_mail::{Address, Domain};
use pepsi_store::{Filter, QueueId, Row, Status, Store, earlier};

use super::show::HELD;

/// Rows are read, and changed, this many at a time.
const PAGE: usize = 200;

#[derive(clap::Args, Default, PartialEq)]
pub struct Selection {
    #[arg(value_name = "ID")]
    pub ids: Vec<QueueId>,
    /// Every message in the queue
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only messages at this stage
    #[arg(long, value_parser = StageName::from_text)]
    stage: Option<StageName>,
    /// Only messages that are pending, running, paused, held, failed or timeout
    #[arg(long, value_parser = Standing::parse, value_delimiter = ',')]
    status: Vec<Standing>,
    /// Only held messages
    #[arg(long)]
    held: bool,
    /// Only messages from this address, this @domain, or <>
    #[arg(long, value_name = "SENDER", value_parser = Party::parse)]
    from: Option<Party>,
    /// Only messages with a recipient that is this address or at this @domain
    #[arg(long, value_name = "RECIPIENT", value_parser = Party::parse)]
    to: Option<Party>,
    /// Only messages that arrived longer ago than this, such as 4h
    #[arg(long, value_name = "AGE", value_parser = Duration::from_text)]
    older_than: Option<Duration>,
}

/// A word of the STATUS column, which calls some paused rows `held`.
#[derive(Clone, PartialEq)]
struct Standing {
    status: Status,
    only_held: bool,
}

#[derive(Clone, PartialEq)]
enum Party {
    Null,
    Domain(Domain),
    Mailbox(String),
}

impl Selection {
    /// Whether nothing at all was said, not even `--all`.
    pub fn is_unspecified(&self) -> bool {
        *self == Self::default()
    }

    /// Calls `visit` with each page of selected rows. An id that is not in the queue is an error.
    pub async fn for_each_page(
        &self,
        store: &Store,
        mut visit: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let filter = Filter {
            stage: self.stage.clone(),
            statuses: self.status.iter().map(|standing| standing.status).collect(),
            arrived_before: self.older_than.map(|age| earlier(store.now(), age)),
        };
        if !self.ids.is_empty() {
            let mut rows = Vec::new();
            for id in std::collections::BTreeSet::from_iter(&self.ids) {
                rows.push(find(store, *id).await?);
            }
            rows.retain(|row| filter.matches(row) && self.matches(row));
            return visit(rows).await;
        }
        // Rows that come later are left out: among them are the reports that this command causes.
        let (mut after, newest) = (QueueId(0), store.newest_row().await?);
        loop {
            let mut rows = store.rows(&filter, after, PAGE).await?;
            rows.retain(|row| Some(row.id) <= newest);
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.id;
            rows.retain(|row| self.matches(row));
            visit(rows).await?;
        }
    }

    fn matches(&self, row: &Row) -> bool {
        let envelope = &row.message.envelope;
        (!self.held || row.is_held())
            && (self.status.is_empty() || self.status.iter().any(|standing| standing.fits(row)))
            && self.from.as_ref().is_none_or(|party| party.is(envelope.sender.as_ref()))
            && self
                .to
                .as_ref()
                .is_none_or(|party| envelope.addresses().any(|to| party.is(Some(to))))
    }
}

pub async fn find(store: &Store, id: QueueId) -> Result<Row> {
    let row = store.row(id).await?;
    row.with_context(|| format!("message {id} is not in the queue; try `pepsi trace {id}`"))
}

impl Standing {
    fn parse(text: &str) -> Result<Self, String> {
        let only_held = text.eq_ignore_ascii_case(HELD);
        let status = if only_held { Ok(Status::Paused) } else { Status::from_text(text) };
        Ok(Self { status: status.map_err(|error| format!("{error}, {HELD}"))?, only_held })
    }

    fn fits(&self, row: &Row) -> bool {
        row.status == self.status && (!self.only_held || row.is_held())
    }
}

impl Party {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim_start_matches('<').trim_end_matches('>') {
            "" if text == "<>" => Ok(Self::Null),
            text if text.rfind('@').is_none_or(|at| at == 0) => {
                Domain::from_text(text.trim_start_matches('@')).map(Self::Domain)
            }
            text => Address::from_text(text).map(|address| Self::Mailbox(address.canonical())),
        }
    }

    fn is(&self, address: Option<&Address>) -> bool {
        match (self, address) {
            (Self::Null, None) => true,
            (Self::Domain(domain), Some(address)) => address.domain() == domain,
            (Self::Mailbox(mailbox), Some(address)) => address.canonical() == *mailbox,
            _ => false,
        }
    }
}
