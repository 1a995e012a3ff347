//! Follows an order at the merchant: makes it, asks the sender to pay, and waits for the end.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::state::{Payment, key};
use pepsi_net::taler::{self, Links, Status};
use pepsi_pipeline::auto_reply::Declined;
use pepsi_pipeline::once::Once;
use pepsi_pipeline::{Context, Defer, Event, Kind, Next, Outcome, Stage};
use pepsi_store::{Transaction, later};
use tokio::time::timeout_at;

use super::{AntiSpam, Run, paid, request};
use crate::gate;
use crate::payment::{self, Order};
use crate::whitelist::{self, AddedBy, ListName};

const SHORTEST_WAIT: Duration = Duration::from_secs(15);
/// The longest wait is this part of the whole. Each counts towards `MAX_HOPS`, so they are few.
const LONGEST_WAITS: u32 = 48;
/// A wallet that has claimed the order may be in the middle of paying when the deadline comes.
const GRACE: Duration = Duration::from_secs(10 * 60);
/// How long after the deadline a silent merchant is tried, before an operator has to look.
const OUTAGE_LIMIT: Duration = Duration::from_secs(5 * 86_400);

impl Run<'_> {
    pub(super) async fn follow(&self, order: &Order) -> Result<Outcome, Defer> {
        let now = self.context.now;
        let remembered_for = span(now, order.deadline) + OUTAGE_LIMIT;
        let request = Once::new(AntiSpam::NAME, &[&order.id], remembered_for);
        let is_requested = self.message.state.get(key::PAYMENT).is_some_and(|it| it.requested)
            || request.is_done(self.context.store).await?;
        let is_fresh = !is_requested && order.deadline > self.earliest_fair_deadline();
        let status = match timeout_at(self.context.deadline, self.status(order, is_fresh)).await {
            Ok(Ok(status)) => status,
            Ok(Err(error)) => return Ok(self.outage(order, error.to_string())),
            Err(_) => return Ok(self.outage(order, "the merchant is too slow".into())),
        };
        let last_chance = later(order.deadline, GRACE);
        Ok(match status {
            Status::Paid => self.deliver(order),
            Status::Unpaid(links) if is_fresh => self.ask(order, &links, request).await?,
            Status::Unknown if is_fresh => self.outage(order, "the merchant lost the order".into()),
            Status::Claimed if now < last_chance => {
                self.wait(order, "is claimed, not paid", last_chance)
            }
            // An outage has used up the time, and nobody has been told of this order.
            _ if !is_requested => self.choose_order().await?,
            _ if now >= order.deadline => {
                let reason = format!("{} was not paid by {}", order.amount, order.deadline);
                self.stage.options.junk.take(&reason, self.message, self.context, |next| next)
            }
            Status::Unknown => self.wait(order, "is unknown to the merchant", order.deadline),
            _ => self.wait(order, "is not paid", order.deadline),
        })
    }

    /// It asks first, so that an order which exists is never sent again.
    async fn status(&self, order: &Order, may_create: bool) -> Result<Status, taler::Error> {
        let (merchant, Order { id, amount, deadline }) = (&self.stage.merchant, order);
        match merchant.status(id).await? {
            Status::Unknown if may_create => {
                merchant.create(&taler::Order { id, amount, deadline: *deadline }).await?;
                merchant.status(id).await
            }
            status => Ok(status),
        }
    }

    async fn ask(&self, order: &Order, links: &Links, once: Once) -> Result<Outcome, Defer> {
        let organisation = self.context.site.organisation();
        let reply = request::reply(self.settings, self.message, order, links, once, &organisation);
        let text = reply.text.clone();
        let waiting = self.wait(order, "is not paid", order.deadline);
        match self.stage.options.replies.submit(reply, self.message, self.context).await? {
            Ok(mut approved) => {
                request::add_qr_code(&mut approved.mail, &text, &links.wallet)?;
                Ok(approved.send_with(waiting.note("a payment request goes to the sender")))
            }
            Err(Declined::AlreadyAnswered) => Ok(waiting),
            Err(declined) => Ok(self.cannot_ask(declined)),
        }
    }

    fn deliver(&self, order: &Order) -> Outcome {
        let now = self.context.now;
        let outcome = gate::pass(&format!("order {} is paid", order.id), paid(), self.context);
        let outcome = outcome.write(order.close(now));
        match whitelist::entry_for(self.message, AddedBy::Paid).filter(|_| self.settings.pay_once) {
            Some(entry) => outcome
                .write(whitelist::learn(&ListName::of(gate::recipient(self.message)), &entry, now))
                .note("the sender joins the recipient's whitelist"),
            None => outcome,
        }
    }

    /// Until the webhook or the next poll, and at most until `end`.
    fn wait(&self, order: &Order, condition: &str, end: Timestamp) -> Outcome {
        let wait_key = payment::wait_key(&order.id);
        let reason = format!("order {} {condition}", order.id);
        // A webhook that came too early has settled the key.
        let mut reopen = Transaction::default();
        reopen.reopen(&wait_key, self.context.now);
        let payment =
            Payment { order_id: order.id.clone(), amount: order.amount.clone(), requested: true };
        let next = Next::wait(wait_key, self.next_poll(order).min(end), reason);
        Outcome::from(next.set(key::PAYMENT, payment).remove(key::LAST_ERROR.name)).write(reopen)
    }

    /// Not a [`Defer`], whose lifetime could end before the sender's time to pay does.
    fn outage(&self, order: &Order, error: String) -> Outcome {
        if self.context.now >= later(order.deadline, OUTAGE_LIMIT) {
            let reason = format!("nobody can tell if order {} is paid: {error}", order.id);
            return Next::fail(reason).into();
        }
        tracing::warn!(id = %self.context.id, stage = %self.context.stage, "deferred: {error}");
        let event = Event::new(Kind::Deferred, &error);
        Outcome::from(Next::pause(self.next_poll(order)).set(key::LAST_ERROR, error)).record(event)
    }

    /// The waits grow with the time spent here, since most who pay do so soon.
    fn next_poll(&self, order: &Order) -> Timestamp {
        let Context { entered_at, now, .. } = *self.context;
        // An operator's retry moves `entered_at`, and a setting can change under a waiting row.
        let whole = span(entered_at, order.deadline.max(now)).max(self.settings.pay_within.0);
        later(now, (span(entered_at, now) / 4).min(whole / LONGEST_WAITS).max(SHORTEST_WAIT))
    }
}

/// Zero if `to` comes first.
fn span(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
