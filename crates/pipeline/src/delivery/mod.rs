//! What all delivery stages share: a [`RecipientResult`] for each recipient, and the [`Schedule`]
//! that turns them into an outcome.
//!
//! Reads and writes `attempts`, `last_error`, `delay_sent` and `lane_wait`, and reads
//! `provider_throttled`.
//! Writes `bounce` on the rows that it sends to `BOUNCE_STAGE`, one for each report.

mod result;

use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::{Invalid, options};
use pepsi_mail::state::{Waited, key};
use pepsi_mail::{Envelope, Notify, Recipient, Status};
use pepsi_store::later;
use result::ResultKind;
pub use result::{LACKS_REQUIRETLS, LACKS_VERIFIED_TLS, RecipientResult};

use crate::{Context, Deadlines, Event, Kind, Message, Next, Outcome};

/// "Mail system congestion" (RFC 3463 §3.5).
const CONGESTION: Status = Status::new(4, 4, 5);
/// The tenths of its lifetime that a message must be known to have waited before it expires.
const PROVEN_TENTHS: u32 = 5;

options! {
    /// When to try again, and when to give up. Times count from the arrival at the stage.
    #[derive(Debug)]
    pub struct Schedule {
        /// The waits between attempts; the last one repeats.
        retry: Vec<Duration> = "1m 5m 15m 30m 1h",
        /// How long to keep trying before a recipient bounces.
        pub max_lifetime: Duration = "5d",
        /// How long mail may wait before its sender is told, once. With 0, never.
        delay_warning: Duration = "4h",
    }
}

impl Schedule {
    /// For [`crate::Stage::new`].
    pub fn checked(self) -> Result<Self, Invalid> {
        if self.retry.is_empty() || self.retry.contains(&Duration::ZERO) {
            return Err(Invalid::new("RETRY", "name at least one wait, each longer than 0"));
        }
        Ok(self)
    }

    /// Logs an attempt and adds what follows from it to `outcome`. `results` runs parallel to the
    /// recipients.
    pub fn conclude(
        &self,
        outcome: Outcome,
        message: &Message,
        context: &Context<'_>,
        mut results: Vec<RecipientResult>,
    ) -> Outcome {
        let envelope = &message.envelope;
        // A recipient without a result would vanish. A panic keeps the row instead.
        assert_eq!(results.len(), envelope.recipients.len(), "each recipient needs a result");
        let now = context.store.now();
        let attempts = message.state.get(key::ATTEMPTS).unwrap_or(0).saturating_add(1);
        let expiry = self.expiry(context, attempts, waited(message, context).tenths, now);
        if now >= expiry {
            results.iter_mut().for_each(|result| result.expire(attempts));
        }
        let is_delay_due = self.is_delay_due(message, context.entered_at, now);

        let by_recipient: Vec<_> = envelope.recipients.iter().zip(&results).collect();
        let mut outcome = record(outcome, &by_recipient, message, context, now);
        // What we write ourselves may quote a sealed subject.
        let is_ours = !message.state.has(key::ORIGIN) && !message.state.has(key::LIST_COPY);
        if attempts == 1 && !is_ours && crate::secure_tag::demand(message, context.site).is_none() {
            outcome.subject = message.short_subject();
        }
        let outcome = report(outcome, envelope, &by_recipient, is_delay_due);

        let mut deferred =
            by_recipient.iter().filter(|(_, result)| result.is_deferred()).peekable();
        let Some((_, first)) = deferred.peek() else { return outcome };
        let pause = Next::pause(later(now, self.wait_after(attempts)).min(expiry))
            .set(key::ATTEMPTS, attempts)
            .set(key::LAST_ERROR, first.text.clone());
        let pause = if is_delay_due { pause.set(key::DELAY_SENT, true) } else { pause };
        let remaining = deferred.map(|&(recipient, _)| recipient.clone()).collect();
        outcome.and(pause.envelope(envelope.with_recipients(remaining)))
    }

    fn is_delay_due(&self, message: &Message, entered_at: Timestamp, now: Timestamp) -> bool {
        !self.delay_warning.is_zero()
            && now >= later(entered_at, self.delay_warning)
            && !message.state.is(key::DELAY_SENT)
    }

    /// A clock that has jumped ahead must not bounce mail that has hardly been tried. So there is no
    /// end until the waits before this attempt, and for its turn, add up to half of the lifetime.
    fn expiry(
        &self,
        context: &Context<'_>,
        attempts: u32,
        tenths: u32,
        now: Timestamp,
    ) -> Timestamp {
        let expiry = later(context.entered_at, self.max_lifetime);
        let for_turn = self.tenth().saturating_mul(tenths);
        let waits = (1..attempts).map(|attempt| self.wait_after(attempt));
        let waited = || waits.fold(for_turn, Duration::saturating_add);
        let is_too_soon = now >= expiry && waited() < self.tenth() * PROVEN_TENTHS;
        if is_too_soon { Timestamp::MAX } else { expiry }
    }

    fn tenth(&self) -> Duration {
        self.max_lifetime / 10
    }

    /// None if nothing has changed.
    fn count_wait(&self, Waited { tenths, counted_at }: Waited, now: Timestamp) -> Option<Waited> {
        if tenths >= PROVEN_TENTHS {
            None
        } else if now < counted_at {
            Some(Waited { tenths, counted_at: now })
        } else {
            let is_due = now >= later(counted_at, self.tenth());
            is_due.then_some(Waited { tenths: tenths + 1, counted_at: now })
        }
    }

    fn wait_after(&self, attempts: u32) -> Duration {
        self.retry.get(attempts as usize - 1).or(self.retry.last()).copied().unwrap_or_default()
    }
}

impl Deadlines for Schedule {
    fn earliest(&self) -> Duration {
        if self.delay_warning.is_zero() {
            self.tenth()
        } else {
            self.tenth().min(self.delay_warning)
        }
    }

    fn review(&self, message: &Message, context: &Context<'_>) -> Option<Outcome> {
        let Message { envelope, state, .. } = message;
        let Context { entered_at, now, .. } = *context;
        let attempts = state.get(key::ATTEMPTS).unwrap_or(0);
        let was_tried = attempts > 0 || state.is(key::THROTTLED);
        let waited = waited(message, context);
        let counted = self.count_wait(waited, now);
        let tenths = counted.unwrap_or(waited).tenths;
        let has_expired =
            was_tried && now >= self.expiry(context, attempts.saturating_add(1), tenths, now);
        let is_delay_due = self.is_delay_due(message, entered_at, now);

        let mut next = Next::again();
        if let Some(counted) = counted {
            next = next.set(key::WAITED, counted);
        }
        if !has_expired && !is_delay_due {
            return counted.map(|_| next.into());
        }
        let reason = match state.get(key::LAST_ERROR).filter(|_| was_tried) {
            Some(error) => format!("{error}; since then it has waited behind other mail"),
            None => "it waits behind other mail".into(),
        };
        let mut result = RecipientResult::undelivered(CONGESTION, reason);
        let outcome = if has_expired {
            result.expire(attempts.max(1));
            Outcome::finish()
        } else {
            next.set(key::DELAY_SENT, true).into()
        };
        let by_recipient = Vec::from_iter(envelope.recipients.iter().map(|to| (to, &result)));
        Some(report(
            record(outcome, &by_recipient, message, context, now),
            envelope,
            &by_recipient,
            is_delay_due,
        ))
    }
}

/// What was counted at an earlier stage, or before an operator gave it a new start, is void.
fn waited(message: &Message, context: &Context<'_>) -> Waited {
    let counted = message.state.get(key::WAITED).filter(|it| it.counted_at >= context.entered_at);
    counted.unwrap_or(Waited { tenths: 0, counted_at: context.entered_at })
}

/// Adds the reports that are due to `outcome`.
fn report(
    mut outcome: Outcome,
    envelope: &Envelope,
    results: &[(&Recipient, &RecipientResult)],
    is_delay_due: bool,
) -> Outcome {
    for &(recipient, result) in results {
        // Nobody would get a notice to the null sender. Its failures must still be seen.
        let wants = |notice| envelope.sender.is_some() && recipient.wants(notice);
        let is_reported = match result.kind {
            ResultKind::Delivered => wants(Notify::Success),
            ResultKind::HandedOver => false,
            ResultKind::Deferred => is_delay_due && wants(Notify::Delay),
            ResultKind::Failed => true,
        };
        if is_reported {
            outcome = outcome.and(Next::report(envelope, recipient, result.report()));
        }
    }
    outcome
}

/// Logs each recipient, and adds the history of the attempt to `outcome`.
fn record(
    mut outcome: Outcome,
    results: &[(&Recipient, &RecipientResult)],
    message: &Message,
    context: &Context<'_>,
    now: Timestamp,
) -> Outcome {
    let Context { id, stage, .. } = context;
    let delay_ms = now.as_millisecond() - context.arrived_at.as_millisecond();
    for alike in results.chunk_by(|(_, one), (_, other)| one == other) {
        let RecipientResult { kind, text, .. } = alike[0].1;
        let event = match kind {
            ResultKind::Delivered | ResultKind::HandedOver => Kind::Delivered,
            ResultKind::Deferred => Kind::Deferred,
            ResultKind::Failed => Kind::Bounced,
        };
        let addresses = alike.iter().map(|(recipient, _)| &recipient.address);
        for to in addresses.clone() {
            tracing::info!(%id, %stage, %to, delay_ms, "{event}: {text}");
        }
        // The dispatcher records a bounce along with its report.
        if event != Kind::Bounced {
            let junk = message.state.get(key::JUNK).filter(|_| event == Kind::Delivered);
            let junk = junk.map(|junk| pepsi_mail::clean(junk.reason));
            outcome = outcome.record(Event { junk, ..Event::new(event, text).to(addresses) });
        }
    }
    outcome
}
