//! What a stage decides: the rows that succeed this one, and its effects.

use jiff::Timestamp;
use pepsi_config::StageName;
use pepsi_mail::state::{Bounce, Junk, Key, key};
use pepsi_mail::{Envelope, Expansion, Header, Recipient, State};
use pepsi_store::history::{Event, Kind};
use pepsi_store::{Body, Message, Status, Transaction};
use serde::Serialize;

/// All of it is committed in one transaction, or none of it.
///
/// A single successor converts into an outcome with `.into()`, and several with `.collect()`. The
/// first that is not a report keeps the row's id.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Outcome {
    pub(crate) successors: Vec<Next>,
    pub(crate) mail: Vec<(StageName, Message)>,
    pub(crate) writes: Transaction,
    pub(crate) events: Vec<Event>,
    pub(crate) destination_is_down: bool,
    /// For the history: see [`Event::subject`].
    pub(crate) subject: Option<String>,
}

/// A row that succeeds the one that a stage ran on: where it goes, and how it differs.
#[derive(Debug, Clone)]
#[must_use]
pub struct Next {
    pub(crate) step: Step,
    pub(crate) envelope: Option<Envelope>,
    pub(crate) header: Option<Header>,
    pub(crate) body: Option<Body>,
    pub(crate) outer_header: Option<Option<Header>>,
    pub(crate) commits_first: bool,
    pub(crate) clears_state: bool,
    pub(crate) removed_keys: Vec<String>,
    pub(crate) new_keys: State,
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    Advance,
    Goto(StageName),
    /// To `BOUNCE_STAGE`, with `bounce` among the new keys.
    Report,
    Pause(Timestamp),
    Wait {
        key: String,
        until: Timestamp,
        reason: String,
    },
    Hold(String),
    OperatorHold,
    Fail(Status, String),
    /// The stage could not run; counts towards `DEFER_LIFETIME`.
    Defer(Timestamp),
    /// The stage has not run yet, or has more to do; the row waits in its lane.
    Requeue,
    /// It waits on for whatever it has waited for.
    Stay,
}

impl Outcome {
    /// The row leaves the queue. An event should say why.
    pub fn finish() -> Self {
        Self::default()
    }

    /// On to `NEXT_STAGE`, unchanged.
    pub fn advance() -> Self {
        Next::advance().into()
    }

    /// Fails every recipient permanently.
    pub fn bounce(envelope: &Envelope, bounce: &Bounce) -> Self {
        let report = |recipient| Next::report(envelope, recipient, bounce.clone());
        envelope.recipients.iter().map(report).collect()
    }

    /// A row at `stage` for each part of [`Envelope::split_by`].
    pub fn split<K>(stage: &StageName, parts: impl IntoIterator<Item = (K, Envelope)>) -> Self {
        parts.into_iter().map(|(_, part)| Next::goto(stage).envelope(part)).collect()
    }

    /// Adds `next` for the recipients of an expansion, and the reports that are due.
    pub fn and_expanded(mut self, next: Next, expansion: Expansion) -> Self {
        let Expansion { envelope, forwarded, reports } = expansion;
        let report = |(recipient, bounce)| Next::report(&envelope, &recipient, bounce);
        self.successors.extend(reports.into_iter().map(report));
        let next = match forwarded.is_empty() {
            true => next.remove(key::FORWARDED.name),
            false => next.set(key::FORWARDED, forwarded),
        };
        self.and(next.envelope(envelope))
    }

    /// Adds a successor.
    pub fn and(mut self, next: Next) -> Self {
        self.successors.push(next);
        self
    }

    /// Replaces one top-level key in the state of each successor so far.
    pub fn set_in_all<T: Serialize>(mut self, key: Key<T>, value: T) -> Self {
        let mut keys = State::NULL;
        keys.set(key, value);
        self.successors.iter_mut().for_each(|next| next.new_keys.merge(keys.clone()));
        self
    }

    /// Puts a new message into the pipeline at `stage`.
    pub fn send(mut self, stage: StageName, message: Message) -> Self {
        self.mail.push((stage, message));
        self
    }

    /// Adds table writes, wake-ups and guards. If a guard fails, the outcome is dropped and the
    /// stage runs again, so one that has just delivered the message must use none.
    pub fn write(mut self, writes: Transaction) -> Self {
        self.writes.append(writes);
        self
    }

    /// Adds to the history. Moves, rewritten envelopes, reports, holds and failures are recorded
    /// without this.
    pub fn record(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    /// Records a verdict or a reason.
    pub fn note(self, text: impl AsRef<str>) -> Self {
        self.record(Event::new(Kind::Noted, text))
    }

    /// Says that the destination could not be reached at all, so that its lane backs off.
    pub fn destination_is_down(self) -> Self {
        Self { destination_is_down: true, ..self }
    }
}

impl From<Next> for Outcome {
    fn from(next: Next) -> Self {
        Self::from_iter([next])
    }
}

impl FromIterator<Next> for Outcome {
    fn from_iter<I: IntoIterator<Item = Next>>(successors: I) -> Self {
        Self { successors: successors.into_iter().collect(), ..Self::default() }
    }
}

impl Next {
    /// On to `NEXT_STAGE`.
    pub fn advance() -> Self {
        Step::Advance.into()
    }

    /// On to a stage that one of this stage's options names, or to this stage again.
    pub fn goto(stage: &StageName) -> Self {
        Step::Goto(stage.clone()).into()
    }

    /// To `BOUNCE_STAGE`, for one recipient. Without such a stage, a permanent failure makes the row
    /// `failed`, and other reports are not sent. An outcome's reports of one kind become one row if
    /// that stage is the stock `bounce`.
    pub fn report(envelope: &Envelope, recipient: &Recipient, bounce: Bounce) -> Self {
        Self::from(Step::Report)
            .set(key::BOUNCE, bounce.about(envelope, recipient))
            .envelope(envelope.with_recipients(vec![recipient.clone()]))
    }

    /// Commits, and runs this stage again at once. That is no hop, so each run must make progress.
    pub fn again() -> Self {
        Step::Requeue.into()
    }

    /// Runs this stage again at `until`.
    pub fn pause(until: Timestamp) -> Self {
        Step::Pause(until).into()
    }

    /// Runs this stage again once `key` is settled, and at `until` at the latest.
    pub fn wait(key: impl Into<String>, until: Timestamp, reason: impl Into<String>) -> Self {
        Step::Wait { key: key.into(), until, reason: reason.into() }.into()
    }

    /// Stays here until an operator releases it; the stage then runs with `Context::released`.
    pub fn hold(reason: impl Into<String>) -> Self {
        Step::Hold(reason.into()).into()
    }

    /// The same for a hold that is not the stage's own, which so is not told of the release.
    pub fn hold_for_operator() -> Self {
        Step::OperatorHold.into()
    }

    /// Stays here as `failed`, with `reason` as its `dispatch_error`.
    pub fn fail(reason: impl Into<String>) -> Self {
        Step::Fail(Status::Failed, reason.into()).into()
    }

    /// Stays here as `timeout`, with `reason` as its `dispatch_error`.
    pub fn time_out(reason: impl Into<String>) -> Self {
        Step::Fail(Status::Timeout, reason.into()).into()
    }

    /// A successor without recipients is dropped.
    pub fn envelope(self, envelope: Envelope) -> Self {
        Self { envelope: Some(envelope), ..self }
    }

    pub fn header(self, header: Header) -> Self {
        Self { header: Some(header), ..self }
    }

    pub fn body(self, body: impl Into<Body>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    /// Has the row stored before the next stage runs, so that a large new body leaves memory.
    pub fn commit_first(self) -> Self {
        Self { commits_first: true, ..self }
    }

    /// Marks the row as decrypted mail that arrived with `header`. Its successors inherit the mark.
    /// `None` lifts it, for a stage that has replaced both header and body by what anyone may see.
    pub fn outer_header(self, header: Option<Header>) -> Self {
        Self { outer_header: Some(header), ..self }
    }

    /// Replaces one top-level key of the state.
    pub fn set<T: Serialize>(mut self, key: Key<T>, value: T) -> Self {
        self.new_keys.set(key, value);
        self
    }

    /// Gives the verdict that the message is junk, in place of any other.
    pub fn junk(self, junk: Junk) -> Self {
        self.set(key::JUNK, junk).set(key::SPAM, true)
    }

    /// Lifts any such verdict, and lets the message past the gates.
    pub fn not_junk(self) -> Self {
        self.remove(key::JUNK.name).set(key::SPAM, false)
    }

    /// Replaces the top-level keys that `state` has.
    pub fn merge(mut self, state: State) -> Self {
        self.new_keys.merge(state);
        self
    }

    pub fn remove(mut self, key: &str) -> Self {
        self.removed_keys.push(key.to_owned());
        self
    }

    /// Starts from a `null` state. Only a new message, such as a report, does that.
    pub fn clear_state(self) -> Self {
        Self { clears_state: true, ..self }
    }
}

impl From<Step> for Next {
    fn from(step: Step) -> Self {
        Self {
            step,
            envelope: None,
            header: None,
            body: None,
            outer_header: None,
            commits_first: false,
            clears_state: false,
            removed_keys: Vec::new(),
            new_keys: State::NULL,
        }
    }
}
