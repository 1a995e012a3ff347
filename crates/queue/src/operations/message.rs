//! Single messages: the search of the history, and one message's history, state and header.
//!
//! Nothing here reads a body, and of decrypted mail only the header as it arrived.

use jiff::Timestamp;
use pepsi_mail::clean;
use pepsi_operation::{Call, Failure, Needs, Operation, Part, Route, part, request};
use pepsi_store::QueueId;
use serde::Serialize;
use utoipa::ToSchema;

use super::stage_names;
use crate::describe::QueuedMessage;
use crate::recipients::{self, Disposal, RecipientRow};
use crate::search::{AddressOrDomain, CalendarDay, Criteria, Finder};
use crate::trace::{EventRow, MessageRows, RelatedMessages, Trace};
use crate::visible::{self, VisibleMail};

const MAX_RELATIVES: usize = 50;
/// A message's page reads so many of its rows.
const MAX_ROWS: usize = 200;

request! {
    /// Finds messages in the history, the newest first. A part can be empty without being the last.
    pub struct Search {
        /// A queue id, a Message-ID, an address or a domain.
        q: Option<String>,
        /// The sender or the author, or their domain.
        from: Option<AddressOrDomain>,
        /// A recipient, or their domain.
        to: Option<AddressOrDomain>,
        /// The first day.
        since: Option<CalendarDay>,
        /// The last day.
        until: Option<CalendarDay>,
        /// The zone of those days, in minutes east of UTC.
        utc_offset: Option<String>,
        /// The `next` of the part before.
        after: Option<QueueId>,
        part: Part,
    }
}

#[derive(Default, Serialize, ToSchema)]
pub struct Matches {
    messages: Vec<MessageSummary>,
    #[schema(value_type = Option<i64>)]
    next: Option<QueueId>,
}

#[derive(Serialize, ToSchema)]
struct MessageSummary {
    id: i64,
    /// The message that it was split from or written for.
    parent: Option<i64>,
    /// Its beginning.
    at: Option<Timestamp>,
    from: Option<String>,
    /// The address in its From, if that is another.
    author: Option<String>,
    to: Vec<String>,
    subject: Option<String>,
    /// In lower case.
    message_id: Option<String>,
    /// So far, any of `refused`, `delivered`, `bounced`, `discarded` and `deleted`.
    outcomes: Vec<&'static str>,
    recipients: Vec<RecipientRow>,
    /// It has more rows than were read, and so perhaps more recipients.
    partial: bool,
    /// Null once it has left the queue.
    row: Option<QueuedMessage>,
}

impl Operation for Search {
    const ROUTE: Route = Route::get("/search").for_domains();
    type Response = Matches;

    async fn run(self, call: &Call) -> Result<Matches, Failure> {
        let Self { q: text, from, to, since, until, utc_offset, after, part } = self;
        let Ok(utc_offset) = utc_offset.map_or(Ok(0), |minutes| minutes.parse()) else {
            return Err(Failure::invalid("utc_offset: give a number of minutes").at("utc_offset"));
        };
        let criteria = Criteria { text, from, to, since, until, utc_offset };
        if criteria.is_empty() {
            return Ok(Matches::default());
        }
        let _turn = part::SCANS.acquire().await?;
        let mut finder = Finder::by(&call.store, &criteria, after).await?;
        finder.visible = VisibleMail::of(call);
        finder.patience = part::SCAN_TIME;
        let mut messages = Vec::new();
        while messages.len() + 1 < part.to_read()
            && let Some(message) = finder.next().await?
        {
            messages.push(summarise(message.first(), &message));
        }
        Ok(Matches { messages, next: finder.rest() })
    }
}

request! {
    /// Shows what happened to a message.
    pub struct Show {
        id: QueueId,
    }
}

#[derive(Serialize, ToSchema)]
pub struct History {
    #[serde(flatten)]
    summary: MessageSummary,
    events: Vec<EventRow>,
    /// With the events of the rows that it shares its message with, by time.
    all_events: Vec<EventRow>,
    /// Null once it has left the queue.
    header: Option<String>,
    /// Up to 50.
    relatives: Vec<MessageSummary>,
    more_relatives: bool,
    /// The names of all stages.
    stages: Vec<String>,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/messages/{id}").for_domains().needs(Needs::Pipeline);
    type Response = History;

    async fn run(self, call: &Call) -> Result<History, Failure> {
        let Self { id } = self;
        let unknown = || Failure::not_found(format!("The history has nothing on message {id}."));
        let whole = Trace::read(&call.store, id).await?;
        let trace =
            visible::trace(call, whole.clone()).filter(Trace::is_known).ok_or_else(unknown)?;
        let mut message = MessageRows::up_from(&call.store, whole).await?;
        message.complete(&call.store, MAX_ROWS).await?;
        if let Some(visible) = VisibleMail::of(call) {
            message = visible.narrow_message(message).ok_or_else(unknown)?;
        }
        let mut all_events = Vec::from_iter(message.rows.iter().flat_map(Trace::event_rows));
        all_events.sort_by_key(|event| event.at);

        let mut related = RelatedMessages::of(&call.store, &[id]).await?;
        let mut relatives = Vec::new();
        while relatives.len() < MAX_RELATIVES
            && let Some((member, _)) = related.next(&call.store).await?
        {
            if let Some(member) = visible::trace(call, member).filter(|it| it.id != id) {
                let alone = MessageRows { rows: vec![member], is_partial: false };
                relatives.push(summarise(alone.first(), &alone));
            }
        }
        let header = trace.found.as_ref().map(|found| {
            let text = String::from_utf8_lossy(found.row.message.quotable_header().as_bytes());
            Vec::from_iter(text.trim_end().lines().map(clean)).join("\n")
        });
        Ok(History {
            summary: summarise(&trace, &message),
            events: trace.event_rows(),
            all_events,
            header,
            relatives,
            more_relatives: related.has_more(),
            stages: stage_names(call)?,
        })
    }
}

/// `row` is one of the message's.
fn summarise(row: &Trace, message: &MessageRows) -> MessageSummary {
    let recipients = recipients::outcomes(message);
    let mut outcomes = Vec::new();
    for recipient in &recipients {
        let word = match recipient.disposal {
            Disposal::Delivered | Disposal::Junked => Disposal::Delivered.as_str(),
            end @ (Disposal::Refused
            | Disposal::Bounced
            | Disposal::Discarded
            | Disposal::Deleted) => end.as_str(),
            _ => continue,
        };
        if !outcomes.contains(&word) {
            outcomes.push(word);
        }
    }
    let first = row.events.first();
    let author = message.first().events.first().and_then(|event| event.author.as_ref());
    MessageSummary {
        id: row.id.0,
        parent: row.parent.map(|id| id.0),
        at: first.map(|event| event.at),
        from: first.and_then(|event| event.from.clone()),
        author: author.map(ToString::to_string),
        to: first.iter().flat_map(|event| &event.to).map(ToString::to_string).collect(),
        subject: recipients::subject(&recipients),
        message_id: row.message_ids.first().filter(|_| !is_decrypted(row)).cloned(),
        outcomes,
        recipients: recipients.iter().map(RecipientRow::from).collect(),
        partial: message.is_partial,
        row: row.found.as_ref().map(|found| QueuedMessage::new(found, row.is_at_gate)),
    }
}

/// Of such a row only its outer header is shown.
fn is_decrypted(row: &Trace) -> bool {
    row.found.as_ref().is_some_and(|found| found.row.message.is_decrypted())
}
