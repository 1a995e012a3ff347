//! Scores a message, and calls a stranger's junk for each recipient for whom it scores too high.
//!
//! Reads: `origin`, `auth`, `local_origin`, `spam`, `forwarded`. Writes: `spam_filter`, `junk` with
//! `spam = true`, and the field `X-Pepsi-Spam`; recipients with different verdicts are split. A user's
//! own mail only gets `spam_filter`. A message is scored again if it has since been decrypted or led to
//! other recipients, and that can lift the earlier verdict. Defers if the database is unreadable. Safe
//! to rerun.

use std::collections::HashMap;
use std::sync::Arc;

use pepsi_config::{Invalid, PerAddress, options, value};
use pepsi_directory::settings::{self, Whose};
use pepsi_directory::subjects::Correspondents;
use pepsi_mail::state::{Junk, SpamScore, SpamVerdict, key};
use pepsi_mail::{Address, Envelope, Header};
use pepsi_pipeline::{
    Context, Defer, Event, Kind, Message, Next, Outcome, Setup, Site, Stage, compute_if_large,
    provenance,
};

use crate::judgement::{Evidence, Thresholds};
use crate::lesson::SITE;
use crate::model::{self, Model};
use crate::reading::SEARCHED_BYTES;
use crate::sender::ProvenSender;
use crate::signals::connection;

const FIELD: &str = "X-Pepsi-Spam";

options! {
    pub struct Options {
        settings: PerAddress<Settings>,
    }
}

options! {
    struct Settings {
        /// Whether the recipient's mail is filtered.
        enabled: bool = "yes",
        /// The score from which mail is junk. A higher one lets more through.
        spam_score: Points = "5",
        /// The score from which mail is doubtful, so that the secretary may challenge it.
        doubtful_score: Points = "2",
    }
}

#[derive(Clone, Copy)]
struct Points(f64);

value!(Points, "number", |text| match text.replace(',', ".").parse() {
    Ok(points @ 0.1..=1000.0) => Ok(Points(points)),
    _ => Err(format!("{text:?} is not a number from 0.1 to 1000, such as 5 or 7.5")),
});

/// Those of a section that sets none.
pub const DEFAULT_THRESHOLDS: Thresholds = Thresholds { doubtful: 2.0, spam: 5.0 };

pub struct SpamFilter {
    settings: PerAddress<Settings>,
    site: Arc<Site>,
}

impl Stage for SpamFilter {
    const NAME: &str = "spam-filter";
    const SUMMARY: &str = "Scores mail, and sends spam to Junk.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { settings: options.settings, site: setup.site.clone() })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Message { state, envelope, .. } = message;
        let is_stranger = provenance::is_from_stranger(message);
        let is_changed =
            message.is_decrypted() || !envelope.addresses().all(|to| state.sender_named(to));
        if !state.has(key::ORIGIN)
            || state.get(key::SPAM) == Some(false)
            || (state.has(key::SPAM_FILTER) && !(is_stranger && is_changed))
        {
            return Ok(Outcome::advance());
        }
        if !is_stranger {
            return self.score_submitted(message, context).await;
        }
        // What a user's script sends on has passed that user's filter.
        if envelope
            .addresses()
            .all(|to| !context.site.is_local(to.domain()) && !state.sender_named(to))
        {
            return Ok(Outcome::advance());
        }
        let run = |settings| self.filter(settings, message, context);
        settings::apply((Self::NAME, &self.settings), Whose::Recipient, message, context, run).await
    }
}

impl SpamFilter {
    async fn evidence(
        &self,
        message: &Message,
        has_model: bool,
        context: &Context<'_>,
    ) -> Result<Evidence, Defer> {
        let body = context.store.load_body_start(&message.body, SEARCHED_BYTES).await?;
        let (header, site) = (message.header.clone(), self.site.clone());
        Ok(compute_if_large(message, move || Evidence::of(&header, &body, has_model, &site)).await)
    }

    /// No setting applies, since a thief could change it.
    async fn score_submitted(
        &self,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        let store = context.store;
        let site = Model::of(SITE, &model::stamps(store, &[]).await?, store).await?;
        let evidence = self.evidence(message, site.is_some(), context).await?;
        // The mail may yet be encrypted, and then the history must keep nothing of it.
        let score = DEFAULT_THRESHOLDS.judge(evidence.signals_of_content(site.as_deref()), false);
        let note = (score.verdict != SpamVerdict::Good).then(|| describe(&score));
        let mut outcome = Outcome::from(Next::advance().set(key::SPAM_FILTER, score));
        if let Ok(owner) = provenance::mailbox_owner(message, context.site) {
            outcome =
                outcome.write(evidence.author.remember(&owner, store).await?.into_iter().collect());
        }
        Ok(note.into_iter().fold(outcome, Outcome::note))
    }

    /// None if the filter is off. An alias that lets more through does so for all its targets.
    async fn thresholds(
        &self,
        own: &Settings,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Option<Thresholds>, Defer> {
        let mut thresholds = Thresholds { doubtful: own.doubtful_score.0, spam: own.spam_score.0 };
        if let Some(to) = message.envelope.addresses().find(|to| !message.state.sender_named(to)) {
            let (options, alias) = ((Self::NAME, &self.settings), message.state.addressed_as(to));
            let of_alias = settings::of(options, &alias, context.store).await?;
            if !of_alias.enabled {
                return Ok(None);
            }
            if of_alias.spam_score.0 > self.settings.with(&[])?.spam_score.0 {
                thresholds.spam = thresholds.spam.max(of_alias.spam_score.0);
            }
        }
        Ok(own.enabled.then_some(thresholds))
    }

    async fn filter(
        &self,
        settings: Arc<Settings>,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        let Some(thresholds) = self.thresholds(&settings, message, context).await? else {
            let next =
                Next::advance().remove(key::SPAM_FILTER.name).header(unmarked(&message.header));
            return Ok(without_verdict(next, message).into());
        };
        let Context { store, site, .. } = *context;
        let mailboxes = Vec::from_iter(message.envelope.addresses().map(Address::mailbox));
        let stamps = model::stamps(store, &mailboxes).await?;
        let mut evidence = self.evidence(message, !stamps.is_empty(), context).await?;
        let origin = message.state.get(key::ORIGIN).unwrap_or_default();
        let results = origin.ar_results.as_deref().unwrap_or_default();
        evidence.sender = ProvenSender::of(results, provenance::checked_author(message).as_ref());
        evidence.signals.extend(connection::of(message, &origin, site));
        let domain = message.envelope.addresses().next().map_or("", |to| to.domain());
        evidence.find_imitation(domain, site, store).await?;

        let common = Model::of(SITE, &stamps, store).await?;
        let judge = |own: Option<&Model>| {
            thresholds.judge(evidence.signals_for(common.as_deref(), own), !message.is_decrypted())
        };
        // Those without lessons of their own share a score.
        let own_name = |to: &Address| Some(to.mailbox()).filter(|it| stamps.contains_key(it));
        let mut parts = Vec::new();
        for (name, part) in message.envelope.split_by(|to| own_name(&to.address)) {
            let own = match &name {
                Some(name) => Model::of(name, &stamps, store).await?,
                None => None,
            };
            parts
                .extend(spare_correspondents(judge(own.as_deref()), part, message, context).await?);
        }
        Ok(conclude(parts, message))
    }
}

/// Splits off the recipients who know the author, or expect the message.
async fn spare_correspondents(
    score: SpamScore,
    part: Envelope,
    message: &Message,
    context: &Context<'_>,
) -> Result<Vec<(SpamScore, Envelope)>, Defer> {
    let correspondents = context.registry.all::<&dyn Correspondents>().first();
    let Some(correspondents) = correspondents.filter(|_| score.verdict != SpamVerdict::Good) else {
        return Ok(vec![(score, part)]);
    };
    let wanting = correspondents.who_wants(message, &part, context).await?;
    let mut parts = Vec::new();
    for (reason, part) in part.split_by(|to| wanting.get(&to.address).copied()) {
        let mut score = score.clone();
        if let Some(reason) = reason {
            score.verdict = SpamVerdict::Good;
            score.reasons.insert(0, format!("{reason}, so it is never junk"));
        }
        parts.push((score, part));
    }
    Ok(parts)
}

fn conclude(parts: Vec<(SpamScore, Envelope)>, message: &Message) -> Outcome {
    let is_split = parts.len() > 1;
    let mut outcome = Outcome::finish();
    // Recipients who are told the same stay together.
    let mut merged = Vec::<(String, SpamScore, Envelope)>::new();
    let mut places = HashMap::new();
    for (score, part) in parts {
        let text = describe(&score);
        let place = *places.entry(text.clone()).or_insert(merged.len());
        match merged.get_mut(place) {
            Some((.., envelope)) => envelope.recipients.extend(part.recipients),
            None => merged.push((text, score, part)),
        }
    }
    for (text, score, part) in merged {
        let mut field = text.clone();
        if let Some(junk) = message.state.get(key::JUNK).filter(|_| is_junk_by_another(message)) {
            field = format!("junk; {}; the filter says: {text}", junk.reason);
        }
        let mut next = Next::advance().header(marked(&message.header, &field));
        next = match score.verdict {
            SpamVerdict::Spam if is_junk_by_another(message) => next,
            SpamVerdict::Spam => {
                let reason = format!("it looks like spam: {}", score.reasons.join("; "));
                next.junk(Junk::new(Junk::SPAM_FILTER, reason))
            }
            _ => without_verdict(next, message),
        };
        let mut event = Event::new(Kind::Noted, format!("spam filter: {text}"));
        if is_split {
            event = event.to(part.addresses());
            next = next.envelope(part);
        }
        outcome = outcome.and(next.set(key::SPAM_FILTER, score)).record(event);
    }
    outcome
}

fn is_junk_by_another(message: &Message) -> bool {
    message.state.get(key::JUNK).is_some_and(|junk| junk.by != Junk::SPAM_FILTER)
}

/// Takes back our own earlier verdict. The gates still have their say.
fn without_verdict(next: Next, message: &Message) -> Next {
    if message.state.is_junk() && !is_junk_by_another(message) {
        next.remove(key::JUNK.name).remove(key::SPAM.name)
    } else {
        next
    }
}

/// Such as `spam, score=7.0; an attachment is a program: setup.exe`.
pub fn describe(score: &SpamScore) -> String {
    let reasons = score.reasons.iter().flat_map(|reason| ["; ", reason]);
    // Rounded down, so that good mail never shows the score of spam.
    let points = (score.score * 10.0).floor() / 10.0;
    format!("{}, score={points:.1}{}", score.verdict.as_str(), String::from_iter(reasons))
}

/// A stranger's own such field goes, lest a user's rule believe it.
fn unmarked(header: &Header) -> Header {
    let mut header = header.clone();
    if header.first(FIELD).is_some() {
        header.remove(FIELD);
    }
    header
}

fn marked(header: &Header, text: &str) -> Header {
    let mut header = unmarked(header);
    // In ASCII, so that the message needs SMTPUTF8 no more than it did.
    header.prepend(FIELD, &text.replace(|c: char| !c.is_ascii(), "?").replace("=?", "=_"));
    header
}
