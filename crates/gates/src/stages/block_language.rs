//! Stops strangers' mail in languages that its recipient does not want.
//!
//! Reads: `language`, and what exempts mail from every gate. Writes: `spam = true` on junk.
//! Bounces only on request, and only to a sender who is vouched for. Safe to rerun.

use std::sync::Arc;

use pepsi_config::{Invalid, PerAddress, choice, options, value};
use pepsi_directory::settings::{self, Whose};
use pepsi_mail::state::Bounce;
use pepsi_mail::{Notify, State, Status};
use pepsi_pipeline::{
    Conduct, Context, Defer, Fact, Message, Next, Outcome, Pipeline, Properties, Reconsiders,
    Setup, Source, Stage, Stops, Traffic, async_trait, language,
};
use pepsi_store::Store;

use crate::language::Tag;
use crate::{gate, held};

options! {
    pub struct Options {
        settings: PerAddress<Settings>,
        junk: gate::Junk,
    }
}

options! {
    struct Settings {
        /// Whether mail is blocked for its language.
        enabled: bool = "yes",
        /// If it names any, all other languages are unwanted.
        allow: Vec<Tag>,
        /// Unwanted languages, even if `ALLOW` names them.
        deny: Vec<Tag>,
        /// A message is blocked if at least this much of it is in unwanted languages.
        threshold: Percent = "75%",
        /// What becomes of a message whose language is not known.
        on_unknown: OnUnknown = "pass",
        /// What becomes of a blocked message. One that cannot safely be bounced is junk.
        on_block: OnBlock = "junk",
    }
}

choice! {
    enum OnUnknown { Pass = "pass", Block = "block" }
}

choice! {
    enum OnBlock { Junk = "junk", Bounce = "bounce" }
}

struct Percent(u32);

value!(Percent, "percentage", |text| {
    let number = u32::from_text(text.trim_end_matches('%').trim_end()).ok();
    let number = number.filter(|number| (1..=100).contains(number));
    number.map(Self).ok_or_else(|| format!("{text:?} is not a percentage from 1% to 100%"))
});

pub struct BlockLanguage {
    options: Options,
    can_bounce: bool,
}

impl Stage for BlockLanguage {
    const NAME: &str = "block-language";
    const SUMMARY: &str = "Stops mail in languages that its recipient does not want.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let can_bounce = setup.bounce_stage.is_some();
        if !can_bounce && options.settings.with(&[]).is_ok_and(|it| it.on_block == OnBlock::Bounce)
        {
            return Err(Invalid::new("ON_BLOCK", "a bounce needs BOUNCE_STAGE"));
        }
        Ok(Self { options, can_bounce })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        if let Some(reason) = gate::exempt(message, context).await? {
            return Ok(gate::pass(reason, Next::advance(), context));
        }
        let run = async |settings: Arc<Settings>| Ok(self.judge(&settings, message, context));
        let options = (Self::NAME, &self.options.settings);
        settings::apply(options, Whose::Recipient, message, context, run).await
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        let conduct = [Conduct::Needs(Fact::Language), Conduct::Reads(Fact::Whitelisting)];
        mail.if_from(Source::Stranger, &conduct)
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            stops: Some(Stops::Commands),
            prepare: Some(&held::SharedSecret),
            reconsiders: Some(self),
            ..Properties::NONE
        }
    }
}

#[async_trait]
impl Reconsiders for BlockLanguage {
    async fn would_pass(
        &self,
        message: &Message,
        _: &Pipeline,
        store: &Store,
    ) -> Result<bool, Defer> {
        let options = (Self::NAME, &self.options.settings);
        let settings = settings::of(options, gate::recipient(message), store).await?;
        Ok(!settings.blocks(&message.state).0)
    }
}

impl BlockLanguage {
    fn judge(&self, settings: &Settings, message: &Message, context: &Context<'_>) -> Outcome {
        let (is_blocked, reason) = settings.blocks(&message.state);
        if !is_blocked {
            return gate::pass(&reason, Next::advance(), context);
        }
        if let Some(split) = gate::one_mailbox_each(message, context) {
            return split;
        }
        let junk = || self.options.junk.take(&reason, message, context, |next| next);
        match (settings.on_block, gate::vouched_sender(message)) {
            (OnBlock::Junk, _) => junk(),
            (OnBlock::Bounce, Err(why)) => junk().note(format!("no bounce: {why}")),
            _ if !self.can_bounce => junk().note("no bounce: there is no BOUNCE_STAGE"),
            _ => bounce(message).unwrap_or_else(|| junk().note("no bounce: the sender wants none")),
        }
    }
}

/// It names the address that the sender wrote to. Nothing if `NOTIFY` forbids it, since the message
/// would then vanish unseen.
fn bounce(message: &Message) -> Option<Outcome> {
    let mut envelope = message.envelope.clone();
    let recipient = envelope.recipients.first_mut()?;
    recipient.address = gate::public_recipient(message);
    let diagnostic = "The recipient does not accept mail in this language.";
    let bounce = Bounce::permanent(Status::REFUSED_BY_POLICY, diagnostic);
    let is_wanted = Notify::Failure.is_wanted(recipient.notify.as_deref());
    is_wanted.then(|| Outcome::bounce(&envelope, &bounce))
}

impl Settings {
    /// Whether the message is blocked, and why or why not.
    fn blocks(&self, state: &State) -> (bool, String) {
        match self.score(state) {
            _ if !self.enabled => (false, "the recipient accepts every language".into()),
            Some(score) => (
                score >= self.threshold.0,
                format!("{score}% of it is in a language that the recipient does not accept"),
            ),
            None => (self.on_unknown == OnUnknown::Block, "its language is not known".into()),
        }
    }

    /// The percentage in unwanted languages, if any language is known.
    fn score(&self, state: &State) -> Option<u32> {
        let is_unwanted = |tag: &str| {
            let is_in = |list: &[Tag]| Tag::find(tag).is_some_and(|tag| list.contains(&tag));
            is_in(&self.deny) || !(self.allow.is_empty() || is_in(&self.allow))
        };
        let languages = language::weighted(state);
        let unwanted = languages.iter().filter(|(tag, _)| is_unwanted(tag));
        let unwanted: f32 = unwanted.map(|(_, weight)| weight).sum();
        let total: f32 = languages.iter().map(|(_, weight)| weight).sum();
        (total > 0.0).then(|| (unwanted / total * 100.0).round() as u32)
    }
}
