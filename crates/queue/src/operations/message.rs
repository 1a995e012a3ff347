//! Single messages: the search of the history, and one message's history, state and header.
//!
//! Nothing here reads a body, and of decrypted mail only the header as it arrived.

use jiff::Timestamp;
use pepsi_mail::clean;
use pepsi_operation::{Call, Failure, Needs, Operation, Part, Route, part, request};
use pepsi_store::QueueId;
use pepsi_store::history::{Event, Kind};
use serde::Serialize;
use utoipa::ToSchema;

use super::stage_names;
use crate::describe::QueuedMessage;
use crate::trace::{self, EventRow, RelatedMessages, Trace};
use crate::visible;

const MAX_RELATIVES: usize = 50;

request! {
    /// Finds messages in the history, the newest first. A part can be empty without being the last.
    pub struct Search {
        /// A queue id, a Message-ID, an address or an @domain.
        q: Option<String>,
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
    to: Vec<String>,
    /// So far, any of `refused`, `delivered`, `bounced`, `discarded` and `deleted`.
    outcomes: Vec<String>,
    /// Null once it has left the queue.
    row: Option<QueuedMessage>,
}

impl Operation for Search {
    const ROUTE: Route = Route::get("/search").for_domains();
    type Response = Matches;

    async fn run(self, call: &Call) -> Result<Matches, Failure> {
        let Some(text) = &self.q else { return Ok(Matches::default()) };
        let _turn = part::SCANS.acquire().await?;
        let limit = self.part.to_read();
        let search = trace::Search { text, before: self.after, limit, patience: part::SCAN_TIME };
        let (mut ids, rest) = search.run(&call.store).await?;
        let next = self.part.cut(&mut ids).copied().or(rest);
        let mut messages = Vec::new();
        for id in ids {
            let trace = visible::trace(call, Trace::read(&call.store, id).await?, text);
            messages.extend(trace.as_ref().map(summarise));
        }
        Ok(Matches { messages, next })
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
        let trace = visible::trace(call, Trace::read(&call.store, id).await?, "");
        let Some(trace) = trace.filter(|it| !it.events.is_empty() || it.found.is_some()) else {
            return Err(Failure::not_found(format!("The history has nothing on message {id}.")));
        };
        let mut related = RelatedMessages::of(&call.store, &[id]).await?;
        let mut relatives = Vec::new();
        while relatives.len() < MAX_RELATIVES
            && let Some((member, _)) = related.next(&call.store).await?
        {
            let member = visible::trace(call, member, "").filter(|it| it.id != id);
            relatives.extend(member.as_ref().map(summarise));
        }
        let header = trace.found.as_ref().map(|found| {
            let text = String::from_utf8_lossy(found.row.message.quotable_header().as_bytes());
            Vec::from_iter(text.trim_end().lines().map(clean)).join("\n")
        });
        Ok(History {
            summary: summarise(&trace),
            events: trace.event_rows(),
            header,
            relatives,
            more_relatives: related.has_more(),
            stages: stage_names(call)?,
        })
    }
}

fn summarise(Trace { id, parent, events, found }: &Trace) -> MessageSummary {
    let outcome = |event: &Event| match event.kind {
        Kind::Refused | Kind::Delivered | Kind::Bounced | Kind::Discarded => {
            Some(event.kind.to_string())
        }
        Kind::Operator if event.text.starts_with("delete ") => Some("deleted".into()),
        _ => None,
    };
    // A bounced row goes on as its own report, whose delivery is not the message's.
    let own = events.split_inclusive(|event| event.kind == Kind::Bounced).next();
    let mut outcomes: Vec<_> = own.into_iter().flatten().filter_map(outcome).collect();
    outcomes.dedup();
    let first = events.first();
    MessageSummary {
        id: id.0,
        parent: parent.map(|id| id.0),
        at: first.map(|event| event.at),
        from: first.and_then(|event| event.from.clone()),
        to: first.iter().flat_map(|event| &event.to).map(ToString::to_string).collect(),
        outcomes,
        row: found.as_ref().map(QueuedMessage::from),
    }
}
