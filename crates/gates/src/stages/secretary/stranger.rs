//! What becomes of one message to one recipient: on arrival, and each time that it is woken.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::state::{self, key};
use pepsi_mail::{Address, Notify, Ret};
use pepsi_pipeline::auto_reply::{self, Declined, Reply};
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome};
use pepsi_store::later;

use super::letter::{ChallengeText, Placeholders};
use super::{Options, Settings};
use crate::gate;
use crate::secretary::{Challenge, ChallengeStatus, Cookie, Purpose};
use crate::whitelist::{self, AddedBy, ListName, WhitelistEntry};

/// The shortest wait of a challenge that `AUTO_REPLY_LIMIT` has kept back.
const RETRY: Duration = Duration::from_secs(3600);
const WAITING: &str = "its sender has yet to confirm it";
const UNCONFIRMED: &str = "its sender did not confirm it in time";

pub struct Run<'a> {
    pub options: &'a Options,
    pub settings: &'a Settings,
    /// It has one recipient.
    pub message: &'a Message,
    pub context: &'a Context<'a>,
}

/// For a message that needs no confirmation, even if it has been waiting for one.
pub fn advance(message: &Message) -> Next {
    let record = message.state.get(key::SECRETARY);
    let was_waiting = record.is_some_and(|it| !it.confirmed && !it.abandoned);
    if was_waiting { Next::advance().remove(key::SECRETARY.name) } else { Next::advance() }
}

impl Run<'_> {
    pub async fn decide(&self) -> Result<Outcome, Defer> {
        let (message, store) = (self.message, self.context.store);
        // Read before the challenge, or a confirmation in between would pass the message unmarked.
        let is_known = self.is_whitelisted().await?;
        // A confirmation is spent on the recipient that it was for.
        let record = message.state.get(key::SECRETARY).filter(|it| !it.confirmed);
        let own = match record.as_ref().and_then(|it| Cookie::parse(&it.cookie)) {
            Some(cookie) => Challenge::find(store, cookie).await?,
            None => None,
        };
        match own {
            Some(own) if own.status == ChallengeStatus::Confirmed => Ok(self.follow(&own)),
            _ if is_known => Ok(self.pass_as_known()),
            Some(own) => Ok(self.follow(&own)),
            None if record.is_some_and(|it| self.has_waited_until(it.deadline)) => {
                Ok(self.time_out())
            }
            // It has had no challenge, or the removal of an account has deleted that.
            None => self.ask_unless_asked().await,
        }
    }

    /// A message enters anew when its account is restored.
    fn has_waited_until(&self, deadline: Timestamp) -> bool {
        (self.context.entered_at..=self.context.now).contains(&deadline)
    }

    /// For a message that has no challenge yet.
    async fn ask_unless_asked(&self) -> Result<Outcome, Defer> {
        let Self { message, context, .. } = *self;
        let sender = match gate::vouched_sender(message) {
            Ok(sender) => sender,
            Err(reason) => return Ok(self.cannot_ask(reason)),
        };
        let recipient = gate::public_recipient(message);
        match Challenge::between(context.store, &sender, &recipient, context.now).await? {
            Some(challenge) => Ok(self.follow(&challenge)),
            // There may be none because it was confirmed just now.
            None if self.is_whitelisted().await? => Ok(self.pass_as_known()),
            None => self.ask(&sender, recipient).await,
        }
    }

    /// Does what the challenge's status calls for.
    fn follow(&self, challenge: &Challenge) -> Outcome {
        let Self { message, context, .. } = *self;
        let list = self.list();
        let record = state::Secretary {
            cookie: challenge.cookie.to_string(),
            deadline: challenge.deadline,
            whitelist: list.to_string(),
            confirmed: challenge.status == ChallengeStatus::Confirmed,
            abandoned: challenge.status == ChallengeStatus::Abandoned,
        };
        let mark = |next: Next| next.set(key::SECRETARY, record);
        match challenge.status_at(context.now) {
            ChallengeStatus::Open => {
                let wait = Next::wait(challenge.cookie.wait_key(), challenge.deadline, WAITING);
                Outcome::from(mark(wait)).write(gate::waiting(WAITING, message, context))
            }
            ChallengeStatus::Confirmed => {
                let next = mark(Next::advance()).set(key::SPAM, false);
                let mut outcome = gate::pass("its sender has confirmed it", next, context);
                // The members of an alias share a challenge, but each has a list.
                if list != challenge.whitelist {
                    outcome = outcome.write(whitelist::learn(&list, &challenge.entry, context.now));
                }
                outcome
            }
            ChallengeStatus::Abandoned => {
                let reason = "the request to confirm it did not reach its sender";
                self.options.junk.take(reason, message, context, mark)
            }
            ChallengeStatus::Expired => self.time_out(),
        }
    }

    async fn ask(&self, sender: &Address, recipient: Address) -> Result<Outcome, Defer> {
        let Self { options, settings, message, context } = *self;
        let site = context.site;
        let cookie = Cookie::random()?;
        // As exact as the database keeps it, so that all its messages have the same.
        let deadline = later(context.now, settings.confirm_within.0).as_millisecond();
        let deadline = Timestamp::from_millisecond(deadline)?;
        let domain = Some(recipient.domain()).filter(|it| site.is_local(it));
        let address = |purpose| cookie.address(purpose, domain.unwrap_or(site.main_domain()));
        let (reply_to, bounces) = (address(Purpose::Confirm)?, address(Purpose::Bounces)?);
        let values = Placeholders {
            recipient: &recipient,
            subject: &auto_reply::subject(message),
            deadline,
            reply_to: &reply_to,
            link: site.public_url.as_ref().map(|url| format!("{url}{}", cookie.path())),
            organisation: site.organisation(),
        };
        let ChallengeText { language, subject, text } =
            ChallengeText::new(settings, &auto_reply::languages(message), &values);
        // Without a clear author, it is the sender who becomes known.
        let source = AddedBy::Confirmed;
        let of_sender = WhitelistEntry { source, ..WhitelistEntry::address(sender) };
        let challenge = Challenge {
            cookie,
            sender: sender.canonical(),
            recipient: recipient.mailbox(),
            status: ChallengeStatus::Open,
            deadline,
            language: language.clone(),
            gate: context.stage.clone(),
            mailbox: gate::recipient(message).mailbox(),
            whitelist: self.list(),
            entry: whitelist::entry_for(message, source).unwrap_or(of_sender),
        };

        let fields = vec![("Reply-To", format!("<{reply_to}>")), ("Content-Language", language)];
        let reply = Reply { from: recipient, subject, text, fields, once: None };
        let mut request = match options.replies.submit(reply, message, context).await? {
            Ok(request) => request,
            Err(Declined::OverLimit) if self.has_time() => return Ok(self.ask_later()),
            Err(declined) => return Ok(self.cannot_ask(declined)),
        };
        // Unlike other automatic replies, this one wants to hear of its failure.
        let Message { envelope, state, .. } = &mut request.mail;
        envelope.sender = Some(bounces);
        envelope.ret = Some(Ret::Hdrs);
        envelope.recipients.iter_mut().for_each(|to| to.notify = Some(vec![Notify::Failure]));
        state.set(key::REPORT_STAGE, context.stage.to_string());

        let outcome = self.follow(&challenge).write(challenge.open(context.now));
        Ok(request.send_with(outcome.note(format!("a challenge goes to {sender}"))))
    }

    fn pass_as_known(&self) -> Outcome {
        let next = advance(self.message).set(key::SPAM, false);
        gate::pass("its sender is whitelisted", next, self.context)
    }

    fn has_time(&self) -> bool {
        self.context.now < later(self.context.entered_at, self.settings.confirm_within.0)
    }

    /// The waits grow with the row's age, so that they stay far below `MAX_HOPS`.
    fn ask_later(&self) -> Outcome {
        let Context { entered_at, now, .. } = *self.context;
        let age = now.duration_since(entered_at).unsigned_abs();
        Outcome::from(Next::pause(later(now, RETRY.max(age / 4))))
            .write(gate::waiting(WAITING, self.message, self.context))
            .note(format!("no challenge yet: {}", Declined::OverLimit))
    }

    fn cannot_ask(&self, reason: impl Display) -> Outcome {
        let reason = format!("its sender cannot be asked to confirm it: {reason}");
        self.options.junk.take(&reason, self.message, self.context, |next| next)
    }

    fn time_out(&self) -> Outcome {
        let forget = |next: Next| next.remove(key::SECRETARY.name);
        self.options.junk.take(UNCONFIRMED, self.message, self.context, forget)
    }

    async fn is_whitelisted(&self) -> Result<bool, Defer> {
        gate::is_whitelisted(self.settings.whitelist.as_ref(), self.message, self.context.store)
            .await
    }

    fn list(&self) -> ListName {
        let own = || ListName::of(gate::recipient(self.message));
        self.settings.whitelist.clone().unwrap_or_else(own)
    }
}
