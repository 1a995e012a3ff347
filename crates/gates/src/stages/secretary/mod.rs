//! Confirm-to-send: a stranger's mail waits until its sender answers a challenge.
//!
//! Reads: `auth`, `language`, `forwarded`, `secretary`, `spam_filter`, and what all gates read.
//! Writes: `secretary`, `spam`. Mail that is not confirmed is junk, and never dropped. Defers only if the database is
//! unreadable. Safe to rerun: a guard allows one challenge for a sender and a recipient.

mod answer;
mod letter;
mod stranger;

use std::sync::Arc;
use std::time::Duration;

use pepsi_config::{Invalid, Language, PerAddress, PerLanguage, StageName, choice, options, value};
use pepsi_directory::settings::{self, Whose};
use pepsi_mail::state::{SpamVerdict, key};
use pepsi_mail::{Address, Status};
use pepsi_pipeline::{
    Conduct, Context, Defer, Diversion, Fact, Interception, Message, Outcome, Pipeline, Properties,
    Recipients, Reconsiders, Setup, Site, Source, Stage, Stops, Traffic, async_trait, auto_reply,
};
use pepsi_store::Store;

use self::stranger::Run;
use crate::secretary::{Challenge, ChallengeStatus, Cookie, Purpose};
use crate::whitelist::ListName;
use crate::{gate, held};

const EXPIRED: &str =
    "This confirmation address has expired or is not valid; send your message again";

options! {
    pub struct Options {
        settings: PerAddress<Settings>,
        junk: gate::Junk,
        replies: auto_reply::Gate,
    }
}

options! {
    struct Settings {
        /// Whether strangers must confirm their mail to this recipient.
        enabled: bool = "yes",
        /// Which of a stranger's mail is challenged: `all`, or only the `doubtful`, which is all
        /// that `spam-filter` has not found good.
        challenge: Challenged = "all",
        /// How long a challenge can be answered.
        confirm_within: ConfirmPeriod = "7d",
        /// The list that a confirmed sender joins. Without it, the recipient's own.
        whitelist: Option<ListName>,
        /// The challenge, with `{recipient}`, `{subject}`, `{deadline}`, `{address}` and `{link}`.
        /// Without it, a built-in text.
        text: PerLanguage<String>,
        /// Its subject, with the same placeholders. Without it, a built-in one.
        subject: PerLanguage<String>,
        /// The language of the plain text and subject, which is used when no other fits.
        language: Language = "en",
    }
}

choice! {
    enum Challenged { All = "all", Doubtful = "doubtful" }
}

impl Settings {
    /// Why `message` needs no confirmation, whoever sent it.
    fn exemption(&self, message: &Message) -> Option<&'static str> {
        let score = message.state.get(key::SPAM_FILTER);
        let is_good =
            score.is_some_and(|it| it.verdict == SpamVerdict::Good) && !message.state.is(key::SPAM);
        if !self.enabled {
            Some("ENABLED = no")
        } else if self.challenge == Challenged::Doubtful && is_good {
            Some("the spam filter has no doubt about it")
        } else {
            None
        }
    }
}

struct ConfirmPeriod(Duration);

value!(ConfirmPeriod, "duration", |text| match Duration::from_text(text)? {
    period if (1..=365 * 86_400).contains(&period.as_secs()) => Ok(Self(period)),
    _ => Err("it must be between 1s and 365d".into()),
});

pub struct Secretary {
    options: Options,
    name: StageName,
    site: Arc<Site>,
}

impl Stage for Secretary {
    const NAME: &str = "secretary";
    const SUMMARY: &str = "Holds a stranger's mail until its sender confirms it.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { options, name: setup.name.clone(), site: setup.site.clone() })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        // Before the exemptions, since our own users and our own reports answer challenges too.
        let cookie = message.envelope.addresses().find_map(|to| self.cookie_in(to));
        if let Some((cookie, purpose)) = cookie {
            return match gate::one_recipient_each(message, context) {
                Some(split) => Ok(split),
                None => answer::take(cookie, purpose, message, context).await,
            };
        }
        if let Some(reason) = gate::exempt(message, context).await? {
            return Ok(gate::pass(reason, stranger::advance(message), context));
        }
        let options = &self.options;
        let run = async |settings: Arc<Settings>| {
            if let Some(reason) = settings.exemption(message) {
                return Ok(gate::pass(reason, stranger::advance(message), context));
            }
            match gate::one_mailbox_each(message, context) {
                Some(split) => Ok(split),
                None => Run { options, settings: &settings, message, context }.decide().await,
            }
        };
        settings::apply((Self::NAME, &options.settings), Whose::Recipient, message, context, run)
            .await
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        mail.if_from(Source::Stranger, &[Conduct::Reads(Fact::Whitelisting)])
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            stops: Some(Stops::Commands),
            prepare: Some(&held::SharedSecret),
            recipients: Some(self),
            reconsiders: Some(self),
            ..Properties::NONE
        }
    }
}

#[async_trait]
impl Reconsiders for Secretary {
    async fn would_pass(
        &self,
        message: &Message,
        _: &Pipeline,
        store: &Store,
    ) -> Result<bool, Defer> {
        let options = (Self::NAME, &self.options.settings);
        let settings = settings::of(options, gate::recipient(message), store).await?;
        Ok(settings.exemption(message).is_some()
            || gate::is_whitelisted(settings.whitelist.as_ref(), message, store).await?)
    }
}

#[async_trait]
impl Recipients for Secretary {
    async fn intercept(
        &self,
        address: &Address,
        store: &Store,
    ) -> Result<Option<Interception>, Defer> {
        let Some((cookie, _)) = self.cookie_in(address) else { return Ok(None) };
        let status = Challenge::find(store, cookie).await?.map(|it| it.status_at(store.now()));
        // A bounce of a second reply would make the sender doubt the first.
        if !matches!(status, Some(ChallengeStatus::Open | ChallengeStatus::Confirmed)) {
            return Ok(Some(Interception::Refuse(Status::NO_SUCH_MAILBOX, EXPIRED.into())));
        }
        let (stage, address) = (self.name.clone(), address.clone());
        Ok(Some(Interception::Take(Diversion { stage, address, drops_sender: false })))
    }
}

impl Secretary {
    fn cookie_in(&self, address: &Address) -> Option<(Cookie, Purpose)> {
        let is_ours = || self.site.sending_domains().contains(address.domain());
        Cookie::in_address(address).filter(|_| is_ours())
    }
}
