//! Turns outcomes into rows, history and one transaction. The dispatcher and the operator's
//! commands both go through here.

use jiff::Timestamp;
use pepsi_config::StageName;
use pepsi_mail::State;
use pepsi_mail::state::{BounceKind, key};
use pepsi_store::history::{Entry, Event, Kind};
use pepsi_store::{Body, Hold, ISOLATED_LANE, Message, Result, Row, Status, Store, Transaction};

use crate::graph::Exits;
use crate::outcome::Step;
use crate::{Next, Outcome, Pipeline, reports, request};

/// A stored row, and what has happened to it in memory since.
#[derive(Clone)]
pub(crate) struct Progress {
    pub row: Row,
    stored_body: Body,
    events: Vec<Event>,
}

/// What an outcome comes to.
pub(crate) struct Transition {
    pub transaction: Transaction,
    /// As they will be stored.
    pub rows: Vec<Row>,
}

impl Progress {
    pub fn new(row: Row) -> Self {
        Self { stored_body: row.message.body.clone(), row, events: Vec::new() }
    }

    /// Applies an outcome in memory if all it does is move the message on; else gives it back.
    pub fn fold(&mut self, mut outcome: Outcome, exits: &Exits, now: Timestamp) -> Option<Outcome> {
        let only_moves = matches!(&outcome.successors[..], [next] if next.only_moves(exits));
        if !only_moves || !outcome.mail.is_empty() || !outcome.writes.statements().is_empty() {
            return Some(outcome);
        }
        let mut log = Log { events: &mut self.events, stage: self.row.stage.clone(), now };
        outcome.events.into_iter().for_each(|event| log.add(event));
        let next = outcome.successors.pop()?;
        log.rewriting(&self.row.message, &next);
        let owner = self.row.owner;
        apply(next, &mut self.row, exits, &mut log);
        (self.row.status, self.row.owner) = (Status::Running, owner);
        None
    }

    /// Prepares the commit of all that was folded, and of `outcome`. `assign` may claim each row
    /// that would be pending.
    pub async fn conclude(
        &self,
        outcome: &Outcome,
        exits: &Exits,
        (store, pipeline): (&Store, &Pipeline),
        mut assign: impl FnMut(&mut Row),
    ) -> Result<Transition> {
        let (old, now) = (&self.row, store.now());
        let (mut own_events, mut rows) =
            self.successors(outcome, exits, (store, pipeline), now).await?;

        let mut bodies = Transaction::default();
        let mut inherited = old.message.body.clone();
        let sharers = rows.iter().filter(|successor| successor.inherits_body).count();
        if sharers > 0 {
            store.place_body(&mut inherited, sharers > 1, &mut bodies).await?;
        }
        if sharers == 0 || !inherited.is_stored_as(&self.stored_body) {
            bodies.release_body(&self.stored_body);
        }
        // A wait for room does not show that the stage ahead is safe from this row.
        let only_waits = rows.len() == 1
            && matches!(&outcome.successors[..], [Next { step: Step::Requeue, .. }]);
        let crashes = if only_waits { old.crashes } else { 0 };
        for Successor { row, inherits_body, .. } in &mut rows {
            match inherits_body {
                true => row.message.body = inherited.clone(),
                false => {
                    store.place_body(&mut row.message.body, false, &mut bodies).await?;
                    row.message.body.unload();
                }
            }
            // Whatever an operator or the parent does with it, it could still crash the server.
            (row.lane, row.crashes) = match row.id == old.id && old.lane.starts_with(ISOLATED_LANE)
            {
                true => (old.lane.clone(), old.crashes),
                false => (pipeline.lane(&row.stage, &row.message), crashes),
            };
            if row.status == Status::Pending {
                assign(row);
            }
        }

        store.place_headers(rows.iter_mut().map(|it| &mut it.row).collect(), &mut bodies).await?;

        // The version check comes first, so that repeating a commit that did happen is always stale.
        let mut transaction = Transaction::default();
        match rows.first_mut().filter(|first| first.row.id == old.id) {
            Some(first) => transaction.update_row(&mut first.row),
            None => {
                transaction.delete_row(old.id, old.version);
                let mut log = Log { events: &mut own_events, stage: old.stage.clone(), now };
                log.add(Event::new(Kind::Finished, ""));
            }
        }
        if let Some(subject) = &outcome.subject {
            let own = own_events.iter_mut().take(1);
            let reports = rows.iter_mut().filter_map(|it| it.events.get_mut(1));
            for event in own.chain(reports.filter(|event| event.kind == Kind::Bounced)) {
                event.subject = Some(subject.clone());
            }
        }
        let entry =
            Entry { id: old.id, version: old.version + 1, parent: None, events: own_events };
        // A new Message-ID, as a report has, is in the first successor's header.
        let first = rows.first().map(|first| &first.row).filter(|row| row.id == old.id);
        transaction.record(&entry, Some(first.unwrap_or(old).message.quotable_header()));
        for Successor { row, events, .. } in rows.iter_mut().filter(|it| it.row.id != old.id) {
            transaction.insert_row(row);
            let events = std::mem::take(events);
            let entry = Entry { id: row.id, version: row.version, parent: Some(old.id), events };
            transaction.record(&entry, Some(row.message.quotable_header()));
        }
        transaction.append(bodies);
        transaction.append(outcome.writes.clone());
        let rows: Vec<_> = rows.into_iter().map(|successor| successor.row).collect();
        for row in &rows {
            row.wait_key.iter().for_each(|key| transaction.park(row.id, key, now));
        }
        Ok(Transition { transaction, rows })
    }

    /// The events of this row, and the rows that follow it, the one that keeps its id first.
    async fn successors(
        &self,
        outcome: &Outcome,
        exits: &Exits,
        (store, pipeline): (&Store, &Pipeline),
        now: Timestamp,
    ) -> Result<(Vec<Event>, Vec<Successor>)> {
        let old = &self.row;
        let mut own_events = self.events.clone();
        let mut own_log = Log { events: &mut own_events, stage: old.stage.clone(), now };
        outcome.events.iter().for_each(|event| own_log.add(event.clone()));

        let mut nexts: Vec<_> =
            outcome.successors.iter().filter(|it| it.is_needed(exits)).cloned().collect();
        nexts.sort_by_key(|next| matches!(next.step, Step::Report));
        if old.hold == Some(Hold::DeleteRequested) {
            for event in request::deletion(old, &std::mem::take(&mut nexts)) {
                own_log.add(event);
            }
        }
        let reporter = exits.bounce.as_ref().and_then(|name| pipeline.stage(name));
        if reporter.is_some_and(|stage| stage.program.name == reports::PROGRAM) {
            nexts = reports::join(nexts);
        }
        let mut successors = Vec::with_capacity(nexts.len());
        for mut next in nexts {
            let mut events = Vec::new();
            let keeps_id = successors.is_empty();
            let log = if keeps_id { &mut own_events } else { &mut events };
            let log = &mut Log { events: log, stage: old.stage.clone(), now };
            let (id, version) = if keeps_id {
                log.rewriting(&old.message, &next);
                (old.id, old.version)
            } else {
                let envelope = next.envelope.as_ref().unwrap_or(&old.message.envelope);
                log.add(Event::new(Kind::Created, "split").with_envelope(envelope));
                (store.next_id().await?, 1)
            };
            // Not `old.clone()`: copying all recipients for each of them would be quadratic.
            let envelope = next.envelope.take().unwrap_or_else(|| old.message.envelope.clone());
            let message = Message {
                state: old.message.state.for_part(&envelope),
                envelope,
                header: old.message.header.clone(),
                body: old.message.body.clone(),
                outer_header: old.message.outer_header.clone(),
            };
            let (stage, lane) = (old.stage.clone(), String::new());
            let shared_header = old.shared_header.clone();
            let mut row =
                Row { id, version, message, shared_header, stage, lane, wait_key: None, ..*old };
            let inherits_body =
                next.body.as_ref().is_none_or(|body| body.is_stored_as(&old.message.body));
            let is_report = matches!(next.step, Step::Report);
            row.hold = row.hold.filter(|_| old.request().is_none());
            if matches!(next.step, Step::Stay) {
                row.wait_key.clone_from(&old.wait_key);
            }
            apply(next, &mut row, exits, log);
            if old.hold == Some(Hold::HoldRequested)
                && !is_report
                && let Some(event) = request::hold(&mut row)
            {
                log.add(event);
            }
            successors.push(Successor { row, events, inherits_body });
        }

        for (stage, message) in &outcome.mail {
            let mut events = Vec::new();
            let mut log = Log { events: &mut events, stage: old.stage.clone(), now };
            log.add(Event::new(Kind::Created, "new message").with_envelope(&message.envelope));
            let row = Row::new(store.next_id().await?, stage.clone(), message.clone(), now);
            let inherits_body = message.body.is_stored_as(&old.message.body);
            successors.push(Successor {
                row: Row { hops: old.hops + 1, ..row },
                events,
                inherits_body,
            });
        }
        Ok((own_events, successors))
    }
}

struct Successor {
    row: Row,
    /// Empty for the first, whose events are the old row's.
    events: Vec<Event>,
    inherits_body: bool,
}

impl Next {
    fn only_moves(&self, exits: &Exits) -> bool {
        !self.commits_first && self.is_needed(exits) && self.step.target(exits).is_some()
    }

    /// Not so without recipients, or for a report of success or delay that no stage would write.
    fn is_needed(&self, exits: &Exits) -> bool {
        let is_empty =
            self.envelope.as_ref().is_some_and(|envelope| envelope.recipients.is_empty());
        let is_unsent_notice = matches!(self.step, Step::Report)
            && exits.bounce.is_none()
            && self.new_keys.get(key::BOUNCE).is_some_and(|it| it.kind != BounceKind::Permanent);
        !is_empty && !is_unsent_notice
    }
}

impl Step {
    fn target<'a>(&'a self, exits: &'a Exits) -> Option<&'a StageName> {
        match self {
            Self::Advance => exits.next.as_ref(),
            Self::Report => exits.bounce.as_ref(),
            Self::Goto(stage) => Some(stage),
            _ => None,
        }
    }
}

/// Changes the row as `next` says.
fn apply(next: Next, row: &mut Row, exits: &Exits, log: &mut Log<'_>) {
    let Next {
        step,
        envelope,
        header,
        body,
        outer_header,
        commits_first: _,
        clears_state,
        removed_keys,
        mut new_keys,
    } = next;
    let message = &mut row.message;
    envelope.into_iter().for_each(|envelope| message.envelope = envelope);
    header.into_iter().for_each(|header| message.header = header);
    body.into_iter().for_each(|body| message.body = body);
    outer_header.into_iter().for_each(|header| message.outer_header = header);
    if clears_state {
        message.state = State::NULL;
    }
    for name in &removed_keys {
        message.state.remove(name);
    }
    // Only the envelope may say this, or it could stop being parallel to the recipients.
    new_keys.remove(key::DSN.name);
    message.state.merge(new_keys);
    take_step(step, row, exits, log);
}

fn take_step(step: Step, row: &mut Row, exits: &Exits, log: &mut Log<'_>) {
    if matches!(step, Step::Stay) {
        return;
    }
    if !matches!(step, Step::Defer(_) | Step::Requeue) {
        (row.deferrals, row.hold) = (0, None);
    }
    let bounce = matches!(step, Step::Report).then(|| row.message.state.get(key::BOUNCE)).flatten();
    if let Some(bounce) = bounce.as_ref().filter(|bounce| bounce.kind == BounceKind::Permanent) {
        let failures = Vec::from_iter(bounce.by_recipient(&row.message.envelope));
        for alike in failures.chunk_by(|(_, one), (_, other)| one.diagnostic == other.diagnostic) {
            let addresses = alike.iter().map(|(recipient, _)| &recipient.address);
            log.add(Event::new(Kind::Bounced, &alike[0].1.diagnostic).to(addresses));
        }
    }
    if let Some(stage) = step.target(exits) {
        log.add(Event::new(Kind::Passed, &**stage));
        (row.stage, row.entered_at) = (stage.clone(), log.now);
        row.hops = row.hops.saturating_add(1);
        return row.set_status(Status::Pending);
    }
    row.set_status(Status::Paused);
    match step {
        Step::Requeue | Step::Stay => row.status = Status::Pending,
        Step::Pause(until) => row.timeout = Some(until),
        Step::Defer(until) => (row.timeout, row.deferrals) = (Some(until), row.deferrals + 1),
        Step::Wait { key, until, reason } => {
            log.add(Event::new(Kind::Waiting, reason));
            // A hop, because a stage that kept parking on a settled key would never rest.
            row.hops = row.hops.saturating_add(1);
            (row.timeout, row.wait_key) = (Some(until), Some(key));
        }
        Step::Hold(reason) => {
            log.add(Event::new(Kind::Held, reason));
            row.hold = Some(Hold::Stage);
        }
        Step::OperatorHold => row.hold = Some(Hold::Operator),
        Step::Fail(status, reason) => fail(row, status, reason, log),
        Step::Report => {
            let diagnostic = bounce.map(|bounce| bounce.diagnostic).unwrap_or_default();
            let reason =
                format!("[stage-{}] has no BOUNCE_STAGE to report: {diagnostic}", row.stage);
            fail(row, Status::Failed, reason, log);
        }
        Step::Advance | Step::Goto(_) => {
            let reason =
                format!("[stage-{}] has no NEXT_STAGE to pass the message on to", row.stage);
            fail(row, Status::Failed, reason, log);
        }
    }
}

fn fail(row: &mut Row, status: Status, reason: String, log: &mut Log<'_>) {
    log.add(Event::new(Kind::Failed, &reason));
    row.status = status;
    row.message.state.set(key::DISPATCH_ERROR, pepsi_mail::clean(reason));
}

/// Stamps events with their stage and time.
struct Log<'a> {
    events: &'a mut Vec<Event>,
    stage: StageName,
    now: Timestamp,
}

impl Log<'_> {
    fn add(&mut self, event: Event) {
        self.events.push(Event { stage: self.stage.to_string(), ..event.at(self.now) });
    }

    /// Records the new envelope, unless it only has fewer recipients.
    fn rewriting(&mut self, message: &Message, next: &Next) {
        let (old, Some(new)) = (&message.envelope, &next.envelope) else { return };
        let mut remaining = old.addresses();
        if old.sender != new.sender || !new.addresses().all(|kept| remaining.any(|it| it == kept)) {
            self.add(Event::new(Kind::Rewritten, "").with_envelope(new));
        }
    }
}
