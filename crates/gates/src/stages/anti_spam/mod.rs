//! Pay-to-send: a stranger's mail waits until a GNU Taler order is paid, or its deadline passes.
//!
//! Reads: `spam`, `paid`, `language`. Writes: `payment`, `pay_deadline`; once paid, `paid` and
//! `spam = false`. Mail goes on or to junk only on the merchant's word, so an outage only delays.
//! Safe to rerun: the order is committed before the merchant hears of it, and a guard allows one
//! payment request for it.

mod qr;
mod request;
mod waiting;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::{Invalid, Language, PerAddress, PerLanguage, options, value};
use pepsi_directory::settings::{self, Whose};
use pepsi_mail::compose::unique_token;
use pepsi_mail::state::{Payment, key};
use pepsi_net::taler::{self, Amount, Merchant};
use pepsi_pipeline::{
    Conduct, Context, Defer, Destinations, Fact, Message, Next, Outcome, Peer, Peers, Pipeline,
    Properties, Reconsiders, Setup, Source, Stage, StandIn, Stops, Traffic, async_trait,
    auto_reply,
};
use pepsi_store::{Store, later};

use crate::payment::{Order, SharedOrder};
use crate::{gate, held};

options! {
    pub struct Options {
        merchant: taler::Options,
        /// How many messages may be asking the merchant at once.
        concurrency: NonZeroUsize = "16",
        settings: PerAddress<Settings>,
        replies: auto_reply::Gate,
        junk: gate::Junk,
    }
}

options! {
    struct Settings {
        /// Whether strangers must pay.
        enabled: bool = "yes",
        /// What they pay, such as `EUR:0.10`.
        price: Amount,
        /// How long they have.
        pay_within: PaymentPeriod = "3d",
        /// Whether one payment covers all of a sender's mail, and whitelists them. Otherwise each
        /// message is paid for.
        pay_once: bool = "yes",
        /// The payment request, with `{recipient}`, `{price}` and `{deadline}`; the links follow
        /// it. Without it, a built-in text.
        text: PerLanguage<String>,
        /// The language of the plain text, which is used when no other fits.
        language: Language = "en",
    }
}

struct PaymentPeriod(Duration);

value!(PaymentPeriod, "duration", |text| match Duration::from_text(text)? {
    period if period < Duration::from_secs(60) => Err("it must be at least 1m".into()),
    period => Ok(Self(period)),
});

pub struct AntiSpam {
    options: Options,
    merchant: Merchant,
}

impl Stage for AntiSpam {
    const NAME: &str = "anti-spam";
    const SUMMARY: &str = "Holds a stranger's mail until they have paid with GNU Taler.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { merchant: Merchant::new(&options.merchant, setup.http)?, options })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        if message.state.is(key::PAID) {
            return Ok(pass("it is paid for", context));
        }
        if let Some(reason) = gate::exempt(message, context).await? {
            return Ok(pass(reason, context));
        }
        let run = |settings| self.run_with(settings, message, context);
        let options = (Self::NAME, &self.options.settings);
        settings::apply(options, Whose::Recipient, message, context, run).await
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        mail.if_from(Source::Stranger, &[Conduct::Reads(Fact::Whitelisting)])
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            acts_outside: true,
            stand_in: Some(self),
            stops: Some(Stops::Commands),
            concurrency: Some(self.options.concurrency.get()),
            destinations: Some(self),
            prepare: Some(&held::SharedSecret),
            peers: Some(self),
            reconsiders: Some(self),
            ..Properties::NONE
        }
    }
}

#[async_trait]
impl Reconsiders for AntiSpam {
    async fn would_pass(
        &self,
        message: &Message,
        _: &Pipeline,
        store: &Store,
    ) -> Result<bool, Defer> {
        let options = (Self::NAME, &self.options.settings);
        let settings = settings::of(options, gate::recipient(message), store).await?;
        Ok(!settings.enabled || gate::is_whitelisted(None, message, store).await?)
    }
}

impl StandIn for AntiSpam {
    /// The merchant is asked only once the row has an order.
    fn stand_in(&self, message: &Message) -> Option<Outcome> {
        let note = "would ask the sender to pay, and wait for the merchant's word; taken as paid";
        let must_pay = message.state.has(key::PAYMENT) && !message.state.is(key::PAID);
        must_pay.then(|| Outcome::from(paid()).note(note))
    }
}

impl Peers for AntiSpam {
    fn peers(&self) -> Vec<Peer<'_>> {
        let remedy = "Check that the backend runs, and MERCHANT_URL and the token in TOKEN_FILE.";
        let probe = async { self.merchant.probe().await.map_err(|error| error.to_string()) };
        vec![Peer::new("merchant", self.merchant.url(), remedy, probe)]
    }
}

impl Destinations for AntiSpam {
    /// A slow merchant must not hold up the mail that need not pay.
    fn destination(&self, message: &Message) -> Option<String> {
        message.state.has(key::PAYMENT).then(|| "merchant".into())
    }
}

impl AntiSpam {
    async fn run_with(
        &self,
        settings: Arc<Settings>,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        if !settings.enabled {
            return Ok(pass("the recipient asks for no payment", context));
        }
        if let Some(split) = gate::one_mailbox_each(message, context) {
            return Ok(split);
        }
        if gate::is_whitelisted(None, message, context.store).await? {
            let next = without_order(Next::advance()).set(key::SPAM, false);
            return Ok(gate::pass("the sender is whitelisted", next, context));
        }
        let run = Run { stage: self, settings: &settings, message, context };
        match Order::of(&message.state) {
            Some(order) => run.follow(&order).await,
            None => run.choose_order().await,
        }
    }
}

/// One run on a stranger's message to one recipient.
struct Run<'a> {
    stage: &'a AntiSpam,
    settings: &'a Settings,
    message: &'a Message,
    context: &'a Context<'a>,
}

impl Run<'_> {
    /// Commits an order for the row, and comes back to make it.
    async fn choose_order(&self) -> Result<Outcome, Defer> {
        let Self { settings, message, context, .. } = *self;
        let sender = match gate::vouched_sender(message) {
            Ok(sender) => sender,
            Err(reason) => return Ok(self.cannot_ask(reason)),
        };
        let sharing =
            SharedOrder::new(&sender, gate::recipient(message), self.earliest_fair_deadline());
        let sharing = settings.pay_once.then_some(&sharing);
        if let Some(sharing) = sharing
            && let Some(order) = sharing.find(context.store).await?
        {
            return Ok(self.adopt(&order).note(format!("it shares order {}", order.id)));
        }
        // The merchant counts in seconds.
        let deadline =
            Timestamp::from_second(later(context.now, settings.pay_within.0).as_second())?;
        let order = Order { id: unique_token(), amount: settings.price.to_string(), deadline };
        let note = format!("order {} is for {}, due {deadline}", order.id, order.amount);
        Ok(self.adopt(&order).write(order.open(sharing)).note(note))
    }

    fn adopt(&self, Order { id, amount, deadline }: &Order) -> Outcome {
        let payment = Payment { order_id: id.clone(), amount: amount.clone(), requested: false };
        let again = Next::goto(self.context.stage);
        let outcome =
            Outcome::from(again.set(key::PAYMENT, payment).set(key::PAY_DEADLINE, *deadline));
        outcome.write(gate::waiting("it is not paid for yet", self.message, self.context))
    }

    /// Every message gets at least half of `PAY_WITHIN`, however late it joins or is asked for.
    fn earliest_fair_deadline(&self) -> Timestamp {
        later(self.context.now, self.settings.pay_within.0 / 2)
    }

    fn cannot_ask(&self, reason: impl std::fmt::Display) -> Outcome {
        let reason = format!("no payment can be asked for: {reason}");
        self.stage.options.junk.take(&reason, self.message, self.context, without_order)
    }
}

fn pass(reason: &str, context: &Context<'_>) -> Outcome {
    gate::pass(reason, without_order(Next::advance()), context)
}

fn paid() -> Next {
    Next::advance().set(key::PAID, true).set(key::SPAM, false)
}

/// So that no later run, as after a forward, takes the order for its own.
fn without_order(next: Next) -> Next {
    next.remove(key::PAYMENT.name).remove(key::PAY_DEADLINE.name)
}
