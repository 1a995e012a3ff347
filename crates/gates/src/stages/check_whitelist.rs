//! Marks mail from a recipient's known correspondents, so that it passes the gates.
//!
//! Reads: the `From` field, `auth`, `origin`, `signature_verified`, `forwarded`. Writes:
//! `spam = false`, for the recipients whose lists admit the message; the others are split off.
//! That lifts a filter's or a gate's verdict of `junk`. No list admits a forgery or a blocked
//! sender.
//! Defers only if the database is unreadable. Safe to rerun: it has no side effects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use pepsi_config::{Invalid, PerAddress, options};
use pepsi_directory::settings::{self, Whose};
use pepsi_directory::{Directory, account};
use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_pipeline::{
    Conduct, Context, Defer, Event, Fact, Kind, Message, Next, Outcome, Pipeline, Properties,
    Reconsiders, Setup, Source, Stage, Traffic, async_trait,
};
use pepsi_store::Store;

use crate::gate;
use crate::whitelist::{self, ListName, StoredEntry};

options! {
    pub struct CheckWhitelist {
        settings: PerAddress<Settings>,
    }
}

options! {
    struct Settings {
        /// Whether any list is consulted.
        enabled: bool = "yes",
        /// The lists that count besides the recipient's own.
        lists: Vec<ListName>,
    }
}

impl Stage for CheckWhitelist {
    const NAME: &str = "check-whitelist";
    const SUMMARY: &str = "Lets mail from known correspondents pass the gates.";

    type Options = Self;

    fn new(options: Self, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(options)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        // Our own mail is never gated.
        let is_wanted = message.state.get(key::SPAM) == Some(false) && !message.state.is_junk();
        if is_wanted || !message.state.has(key::ORIGIN) {
            return Ok(Outcome::advance());
        }
        let run = |settings| check(settings, message, context);
        settings::apply((Self::NAME, &self.settings), Whose::Recipient, message, context, run).await
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        let conduct = [Conduct::Reads(Fact::Decryption), Conduct::Writes(Fact::Whitelisting)];
        mail.if_from(Source::Stranger, &conduct)
    }

    fn properties(&self) -> Properties<'_> {
        Properties { reconsiders: Some(self), ..Properties::NONE }
    }
}

#[async_trait]
impl Reconsiders for CheckWhitelist {
    async fn would_pass(
        &self,
        message: &Message,
        pipeline: &Pipeline,
        store: &Store,
    ) -> Result<bool, Defer> {
        let options = (Self::NAME, &self.settings);
        let settings = settings::of(options, gate::recipient(message), store).await?;
        let rows = best_rows(&settings, message, Directory::new(pipeline, store)).await?;
        Ok(rows.values().any(|(admits, _)| *admits))
    }
}

/// For each recipient whose lists name the author: whether a row admits the message, and that row
/// or else another.
async fn best_rows<'a>(
    settings: &Settings,
    message: &'a Message,
    directory: Directory<'_>,
) -> Result<HashMap<&'a Address, (bool, StoredEntry)>, Defer> {
    let mut best = HashMap::new();
    if !settings.enabled {
        return Ok(best);
    }
    let Message { envelope, state, .. } = message;
    let mut lists = BTreeSet::from_iter(settings.lists.iter().cloned());
    for to in envelope.addresses() {
        lists.extend([ListName::of(to), ListName::of(&state.addressed_as(to))]);
    }
    let found = whitelist::find(directory.store, &Vec::from_iter(lists), message).await?;

    let admitting = found.admitting.iter().map(|row| (true, row));
    let rows = found.unmet.iter().map(|row| (false, row)).chain(admitting);
    // Of a list's rows the last counts, which is an admitting one if there is any.
    let by_list: HashMap<_, _> = rows.map(|(admits, row)| (&row.list, (admits, row))).collect();
    let mut members = HashMap::new();
    for to in envelope.addresses() {
        let mut lists = vec![ListName::of(to)];
        let alias = state.addressed_as(to);
        let of_alias = ListName::of(&alias);
        if of_alias != lists[0] && by_list.contains_key(&of_alias) {
            if !members.contains_key(&alias) {
                members.insert(alias.clone(), members_of(&alias, directory).await?);
            }
            lists.extend(members[&alias].contains(&to.mailbox()).then_some(of_alias));
        }
        let rows = lists.iter().chain(&settings.lists).filter_map(|list| by_list.get(list));
        if let Some(&(admits, row)) = rows.max_by_key(|(admits, _)| *admits) {
            best.insert(to, (admits, row.clone()));
        }
    }
    Ok(best)
}

/// The mailboxes for which the whitelist of `alias` counts. A person's counts for nobody to whom
/// their mail is passed on, be it by an alias, by forwarding or by a script.
async fn members_of(alias: &Address, directory: Directory<'_>) -> Result<HashSet<String>, Defer> {
    let targets = directory.targets(alias).await?;
    let members = HashSet::from_iter(targets.iter().map(Address::mailbox));
    if members.contains(&alias.mailbox()) || account::knows(directory.store, alias).await? {
        return Ok(HashSet::new());
    }
    Ok(members)
}

async fn check(
    settings: Arc<Settings>,
    message: &Message,
    context: &Context<'_>,
) -> Result<Outcome, Defer> {
    let directory = Directory::new(context.pipeline, context.store);
    let rows = best_rows(&settings, message, directory).await?;
    let parts = message.envelope.split_by(|it| matches!(rows.get(&it.address), Some((true, _))));
    let is_split = parts.len() > 1;
    let successors = parts.into_iter().map(|(is_admitted, part)| {
        let next = if is_split { Next::advance().envelope(part) } else { Next::advance() };
        if is_admitted { next.not_junk() } else { next }
    });
    let mut outcome: Outcome = successors.collect();
    for recipient in message.envelope.addresses() {
        let Some((admits, StoredEntry { list, entry, .. })) = rows.get(recipient) else { continue };
        let mut text = format!("{} is on the whitelist of {list}", entry.sender);
        if !admits {
            text += &format!(", but this message lacks {}", entry.demands());
        }
        outcome = outcome.record(Event::new(Kind::Noted, text).to([recipient]));
    }
    Ok(outcome)
}
