//! The way into the queue, for ingress and for services that write mail.
//!
//! With a dispatcher in this process that has room, the row is inserted already claimed and the
//! message is handed over in memory. Otherwise it is inserted pending and a dispatcher is woken.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use pepsi_config::StageName;
use pepsi_mail::Header;
use pepsi_mail::state::key;
use pepsi_store::history::{Entry, Event, Kind};
use pepsi_store::{Hold, Message, QueueId, Result, Row, Status, Store, Transaction};

use crate::dispatcher::Runner;
use crate::{Diversions, Pipeline, SharedPipeline, interception};

/// How long a refusal may delay its reply for the sake of the history.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Intake {
    store: Store,
    pipeline: SharedPipeline,
    runner: Option<Arc<Runner>>,
}

/// A message for the queue.
pub struct Arrival {
    /// From [`Store::next_id`].
    pub id: QueueId,
    pub stage: StageName,
    pub message: Message,
    /// The first event of its history; the time and the envelope are added.
    pub event: Event,
    /// Committed with it.
    pub writes: Transaction,
}

/// What filters have made of an arrival.
#[derive(Debug, Default)]
pub struct Ruling {
    /// For the history.
    pub note: Option<String>,
    pub disposition: Disposition,
}

#[derive(Debug, Default)]
pub enum Disposition {
    #[default]
    Deliver,
    /// It waits at its first stage, for this reason, until an operator releases it.
    Hold(String),
    /// Only its history is kept, with this reason.
    Discard(String),
}

/// Proof of a durable commit: the only thing that permits a `250`.
#[derive(Debug)]
pub struct Accepted(QueueId);

impl Accepted {
    pub fn id(&self) -> QueueId {
        self.0
    }
}

impl Intake {
    /// For a process without a dispatcher; one with it uses [`crate::Dispatcher::intake`].
    pub fn new(store: Store, pipeline: SharedPipeline) -> Self {
        Self { store, pipeline, runner: None }
    }

    pub(crate) fn with_runner(runner: Arc<Runner>) -> Self {
        Self {
            store: runner.store.clone(),
            pipeline: runner.pipeline.clone(),
            runner: Some(runner),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The pipeline in force; [`Pipeline::knows`] resolves recipients.
    pub fn pipeline(&self) -> Arc<Pipeline> {
        self.pipeline.current()
    }

    /// Whether this process has a dispatcher whose lease has run out.
    pub fn lacks_lease(&self) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.lacks_lease())
    }

    /// Commits a message. After an error it may still have been queued, so the sender must be told
    /// to try again.
    pub async fn accept(&self, arrival: Arrival) -> Result<Accepted> {
        self.admit(arrival, &Diversions::new(), Ruling::default()).await
    }

    /// Like [`Intake::accept`], with a row for each stage at which recipients start, all in one
    /// commit. The first has the arrival's id, and is the parent of the others in the history.
    pub async fn admit(
        &self,
        arrival: Arrival,
        diversions: &Diversions,
        Ruling { note, disposition }: Ruling,
    ) -> Result<Accepted> {
        let Arrival { id, stage, message, event, writes: mut transaction } = arrival;
        let Message { envelope, header, mut body, state, outer_header } = message;
        let now = self.store.now();
        let event = Event { submitted: state.is(key::LOCAL_ORIGIN), ..event };
        let mut first_events = vec![
            event
                .with_envelope(&envelope)
                .with_author(outer_header.as_ref().unwrap_or(&header))
                .at(now),
        ];
        first_events.extend(note.map(|note| Event::new(Kind::Noted, note).at(now)));
        if let Some(junk) = state.get(key::JUNK) {
            first_events.push(Event::new(Kind::Noted, format!("junk: {}", junk.reason)).at(now));
        }
        if let Disposition::Discard(reason) = &disposition {
            first_events.push(Event::new(Kind::Discarded, reason).to(envelope.addresses()).at(now));
            first_events.push(Event::new(Kind::Finished, "").at(now));
            let entry = Entry { id, version: 1, parent: None, events: first_events };
            transaction.record(&entry, Some(&header));
            self.store.abandon_body(&body);
            return self.store.commit(transaction).await.map(|_| Accepted(id));
        }
        let mut first_events = Some(first_events);
        let groups = interception::split(envelope, stage, diversions).into_iter();
        self.store.place_body(&mut body, groups.len() > 1, &mut transaction).await?;
        if self.runner.is_none() {
            transaction.wake_dispatchers();
        }

        let mut rows = Vec::new();
        let copies = repeat_n((header, body, state), groups.len());
        for ((header, body, state), (stage, envelope)) in copies.zip(groups) {
            let step = |kind, text| Event::new(kind, text).with_envelope(&envelope).at(now);
            let (own_id, mut events) = match first_events.take() {
                Some(events) if diversions.is_empty() => (id, events),
                Some(events) => (id, [events, vec![step(Kind::Rewritten, "")]].concat()),
                None => (self.store.next_id().await?, vec![step(Kind::Created, "split")]),
            };
            let message =
                Message { envelope, header, body, state, outer_header: outer_header.clone() };
            let mut row = Row::new(own_id, stage, message, now);
            if let Disposition::Hold(reason) = &disposition {
                (row.status, row.hold) = (Status::Paused, Some(Hold::Operator));
                events.push(Event::new(Kind::Held, reason).at(now));
            }
            let runner = self.runner.as_ref().filter(|_| !row.is_held());
            let slot = runner.and_then(|runner| runner.try_claim(&mut row));
            transaction.insert_row(&row);
            let parent = (own_id != id).then_some(id);
            let entry = Entry { id: own_id, version: row.version, parent, events };
            transaction.record(&entry, Some(row.message.quotable_header()));
            rows.push((row, slot));
        }

        self.store.commit(transaction).await?;
        for (row, slot) in rows {
            match (&self.runner, slot) {
                (Some(runner), Some(slot)) => runner.spawn(row, slot, None),
                (Some(runner), None) => runner.capacity.announce(&row.lane),
                (None, _) => {}
            }
        }
        Ok(Accepted(id))
    }

    /// What the dispatcher in this process knows of the providers whose mail does not simply flow.
    pub fn providers(&self) -> Vec<crate::ProviderStatus> {
        self.runner.as_ref().map(|runner| runner.capacity.providers()).unwrap_or_default()
    }

    /// Records mail that was turned away, so that `pepsi trace` finds it by the addresses in `event`
    /// and the Message-ID in `header`. A failure to do so is not worth a different reply.
    pub async fn record_refusal(&self, event: Event, header: Option<&Header>) {
        let record = async {
            let event = match header {
                Some(header) => event.with_author(header),
                None => event,
            };
            let events = vec![event.at(self.store.now())];
            let entry = Entry { id: self.store.next_id().await?, version: 1, parent: None, events };
            let mut transaction = Transaction::default();
            transaction.record(&entry, header);
            self.store.commit(transaction).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(REFUSAL_PATIENCE, record).await {
            tracing::debug!("a refusal is missing from the history: {error}");
        }
    }
}
