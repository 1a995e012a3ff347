//! Counts what a login sends, and holds its mail before that leaves.
//!
//! Reads: `origin`, `forwarded`, `spam_filter`, `bounce`, `auth`. Writes `account_hold`; a row that
//! runs with that key has been released singly, and is let through.
//!
//! An event is committed first, and the stage then runs again and compares the counts with the
//! limits. So of parallel messages, the last to pass has seen all the others, on whichever node.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use pepsi_mail::state::{BounceKind, SpamVerdict, key};
use pepsi_mail::{Address, State};
use pepsi_pipeline::{
    ConfiguredStage, Context, Defer, Event, Kind, Message, Next, Outcome, PendingCheck,
    SenderCheck, Site, Stops, provenance,
};
use pepsi_store::{Store, Transaction, sql};

use super::events::{DAY, EventKind, HOUR, Items, item, items};
use super::hold::Hold;
use super::limits::Limits;
use super::sender::Sender;
use super::{notices, returned};

/// None if the stage may run.
type Checked = Result<Option<Outcome>, Defer>;

pub struct Check;

impl SenderCheck for Check {
    fn check<'a>(
        &self,
        stage: &'a ConfiguredStage,
        message: &'a Message,
        context: &'a Context<'a>,
    ) -> Option<PendingCheck<'a>> {
        let Message { envelope, state, .. } = message;
        // Our own mail is never held, so the notice of a hold arrives.
        if !state.has(key::ORIGIN) {
            return None;
        }
        let run = Run { message, context };
        let properties = stage.properties();
        let is_list = matches!(properties.stops, Some(Stops::All));
        let sends = properties.stops.is_some() && properties.acts_outside;
        if is_list || sends || properties.writes_to_recipients {
            let goes_on = |to: &&Address| {
                (is_list || !context.site.is_local(to.domain()))
                    && !is_for_postmaster(to, state, context.site)
            };
            let recipients = Vec::from_iter(envelope.addresses().filter(goes_on));
            if recipients.is_empty() || state.has(key::ACCOUNT_HOLD) {
                return None;
            }
            Some(Box::pin(run.outgoing(recipients, sends)))
        } else if stage.program.name == "bounce" {
            Some(Box::pin(run.failure()))
        } else if envelope.sender.is_none() && &*stage.name == "init" {
            Some(Box::pin(run.report()))
        } else {
            None
        }
    }
}

/// Wherever an alias leads it. `postmaster` at another site is an outsider like any other.
pub fn is_for_postmaster(to: &Address, state: &State, site: &Site) -> bool {
    let is_ours = |address: &Address| {
        (address.is_postmaster() && site.is_local(address.domain()))
            || address.canonical() == site.postmaster().canonical()
    };
    is_ours(to) || is_ours(&state.addressed_as(to))
}

#[derive(Clone, Copy)]
struct Run<'a> {
    message: &'a Message,
    context: &'a Context<'a>,
}

impl Run<'_> {
    /// The submitter answers for all `recipients`, and an account for those that it forwards to.
    async fn outgoing(self, recipients: Vec<&Address>, checks_forwards: bool) -> Checked {
        let Self { message: Message { state, .. }, context } = self;
        if let Some(sender) = self.submitter().await?
            && let Some(outcome) = self.submitted(&sender, &recipients).await?
        {
            return Ok(Some(outcome));
        }
        if !checks_forwards {
            return Ok(None);
        }
        let mut forwards = BTreeMap::<_, Vec<_>>::new();
        for to in recipients.into_iter().filter(|to| !state.sender_named(to)) {
            let address = state.addressed_as(to);
            forwards.entry((address.canonical(), address.mailbox())).or_default().push(to);
        }
        for ((address, mailbox), targets) in forwards {
            let Some(sender) = account_at(context.store, &address, &mailbox).await? else {
                continue;
            };
            // Only new targets count. Strangers decide how much is forwarded, and what.
            // They also choose the `+detail`, which a target may inherit.
            let mailboxes = targets.iter().map(|to| item(&to.mailbox())).collect();
            let outcome = match self.hold_message(&sender, &targets) {
                None => self.count(&sender, EventKind::NewRecipient, mailboxes).await?,
                held => held,
            };
            if outcome.is_some() {
                return Ok(outcome);
            }
        }
        Ok(None)
    }

    async fn submitted(self, sender: &Sender, recipients: &[&Address]) -> Checked {
        let Self { message: Message { state, header, .. }, context } = self;
        if let Some(outcome) = self.hold_message(sender, recipients) {
            return Ok(Some(outcome));
        }
        if state.is(key::LOCAL_ORIGIN) && !self.is_vouched_for(sender) {
            let limit = self.limits(sender)?.recipients_per_day;
            let count = sender.recipients_today(context.now);
            if limit > 0 && count > limit.into() {
                let reason = format!("{count} outside recipients in a day (the limit is {limit})");
                return self.begin_hold(sender, "recipients", reason).await;
            }
            if state.get(key::SPAM_FILTER).is_some_and(|it| it.verdict == SpamVerdict::Spam) {
                // Ours has the queue id, which a sender cannot repeat as he can a Message-ID.
                let received = header.first("Received").map(|it| it.text()).unwrap_or_default();
                let outcome = self.count(sender, EventKind::Spam, [item(&received)].into()).await?;
                if outcome.is_some() {
                    return Ok(outcome);
                }
            }
        }
        let is_chosen =
            |to: &&Address| state.sender_named(to) && !context.site.is_local(to.domain());
        let chosen = items(recipients.iter().copied().filter(is_chosen));
        self.count(sender, EventKind::NewRecipient, chosen).await
    }

    /// A delivery of ours has failed.
    async fn failure(self) -> Checked {
        let Message { envelope, state, .. } = self.message;
        let has_failed = state.get(key::BOUNCE).is_some_and(|it| it.kind == BounceKind::Permanent);
        if !has_failed || !state.is(key::LOCAL_ORIGIN) {
            return Ok(None);
        }
        let Some(sender) = self.submitter().await? else { return Ok(None) };
        self.count_bounces(&sender, items(envelope.addresses())).await
    }

    /// Mail from the null sender has arrived.
    async fn report(self) -> Checked {
        let Self { message, context } = self;
        let [to] = &message.envelope.recipients[..] else { return Ok(None) };
        let failed = returned::failed_recipients(message, context.store).await?;
        if failed.is_empty() {
            return Ok(None);
        }
        match account_at(context.store, &to.address.canonical(), &to.address.mailbox()).await? {
            Some(sender) => self.count_bounces(&sender, items(&failed)).await,
            None => Ok(None),
        }
    }

    /// Only first-time recipients count, so an outage among regular ones holds nobody.
    async fn count_bounces(self, sender: &Sender, mut failed: Items) -> Checked {
        let Context { store, now, .. } = *self.context;
        if sender.hold.is_some() {
            return Ok(None);
        }
        let first_mail = sender.recorded(store, EventKind::NewRecipient, &failed).await?;
        failed.retain(|it| first_mail.get(it).is_some_and(|at| *at > sender.start_of(DAY, now)));
        self.count(sender, EventKind::Bounce, failed).await
    }

    /// Records those of `items` that are unknown, or begins a hold if they are too many.
    async fn count(self, sender: &Sender, kind: EventKind, mut items: Items) -> Checked {
        let Context { store, now, .. } = *self.context;
        let limits = self.limits(sender)?;
        let mut periods: Vec<(u32, Duration)> = match kind {
            EventKind::NewRecipient => {
                vec![(limits.new_recipients_per_hour, HOUR), (limits.new_recipients_per_day, DAY)]
            }
            EventKind::Bounce => vec![(limits.bounces_per_hour, HOUR)],
            EventKind::Spam => vec![(limits.spam_per_hour, HOUR)],
        };
        periods.retain(|(limit, _)| *limit > 0);
        let serves_bounces = kind == EventKind::NewRecipient && limits.bounces_per_hour > 0;
        if periods.is_empty() && !serves_bounces {
            return Ok(None);
        }
        let recorded = sender.recorded(store, kind, &items).await?;
        items.retain(|item| !recorded.contains_key(item));
        let is_vouched_for = self.is_vouched_for(sender);
        for (limit, period) in periods {
            let has_recent = recorded.values().any(|at| *at > sender.start_of(period, now));
            if is_vouched_for || (items.is_empty() && !has_recent) {
                continue;
            }
            let count = sender.count(store, kind, period).await? + items.len() as u64;
            if count > limit.into() {
                let period = if period == HOUR { "an hour" } else { "a day" };
                let reason = format!("{count} {} in {period} (the limit is {limit})", kind.words());
                return self.begin_hold(sender, kind.name(), reason).await;
            }
        }
        if items.is_empty() || self.context.is_rehearsal() {
            return Ok(None);
        }
        let at = if is_vouched_for { sender.released_at } else { now };
        let writes = Transaction::from_iter(items.iter().map(|it| sender.record(kind, it, at)));
        Ok(Some(Outcome::from(Next::again()).write(writes)))
    }

    /// The notices are part of the commit, so they are sent once.
    async fn begin_hold(self, sender: &Sender, cause: &str, reason: String) -> Checked {
        let Self { message, context } = self;
        let text = format!("the outgoing mail of {} is held from now on: {reason}", sender.login);
        if context.is_rehearsal() {
            return Ok(Some(Next::hold(text).into()));
        }
        let hold = Hold { since: context.now, cause: cause.into(), reason };
        let mut outcome = Outcome::from(Next::again()).write(sender.begin_hold(&hold)).note(text);
        let select = sql!("SELECT address FROM account WHERE login = $1", &sender.login);
        let user = match context.store.query_first(select).await? {
            Some(mut record) => Some(record.take_parsed()?),
            None => {
                provenance::checked_author(message).filter(|_| provenance::is_from_bound(message))
            }
        };
        for notice in notices::of_hold(&sender.login, user, &hold, context.site) {
            outcome = outcome.send(context.site.outbound_stage.clone(), notice);
        }
        Ok(Some(outcome))
    }

    /// Holds it for `recipients`, if the mail of `sender` is held. The others go on.
    fn hold_message(self, sender: &Sender, recipients: &[&Address]) -> Option<Outcome> {
        let mark = sender.mark()?;
        let envelope = &self.message.envelope;
        let meant = HashSet::<_>::from_iter(recipients.iter().copied());
        let (held, others) =
            envelope.recipients.iter().cloned().partition(|to| meant.contains(&to.address));
        let event = Event::new(Kind::Held, mark.to_string()).to(recipients.iter().copied());
        let held = Next::hold_for_operator().envelope(envelope.with_recipients(held));
        let outcome = Outcome::from_iter([
            held.set(key::ACCOUNT_HOLD, mark),
            Next::again().envelope(envelope.with_recipients(others)),
        ]);
        Some(outcome.record(event).write(Transaction::from_iter([sender.guard_hold()])))
    }

    /// None for a client without a login, and for a login that is exempt.
    async fn submitter(self) -> Result<Option<Sender>, Defer> {
        let origin = self.message.state.get(key::ORIGIN).unwrap_or_default();
        match origin.account_login() {
            Some(login) => Ok(Sender::find(self.context.store, login).await?),
            None => Ok(None),
        }
    }

    fn limits(self, sender: &Sender) -> Result<Limits, Defer> {
        Ok(sender.own_limits.over(self.context.pipeline.section()?))
    }

    /// It was in the queue when an operator released the mail of `sender`.
    fn is_vouched_for(self, sender: &Sender) -> bool {
        self.context.arrived_at <= sender.released_at
    }
}

/// The account that has this very `address`, or else its `mailbox`.
async fn account_at(store: &Store, address: &str, mailbox: &str) -> Result<Option<Sender>, Defer> {
    let select = "SELECT login FROM account WHERE mailbox IN ($1, $2) ORDER BY mailbox = $1";
    let Some(login) = store.query_column::<String>(sql!(select, address, mailbox)).await?.pop()
    else {
        return Ok(None);
    };
    Ok(Some(Sender::find(store, &login).await?.unwrap_or_else(|| Sender::new(&login))))
}
