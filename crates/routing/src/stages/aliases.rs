//! Replaces recipients by the targets of their aliases, in a file or the database, and of users'
//! forwarding.
//!
//! Reads and writes `dsn` (RFC 3461 §5.2.7), `forwarded` and `expanded_recipients`.
//! Reads `junk` and `sender_blocked_by`, by which no
//! forwarding applies. An alias that leads nowhere bounces, and one with too many targets is `failed`;
//! the other recipients go on. Copies that leave the site get their alias's [`forward_mark`], and go
//! no further if they come back. Safe to rerun: it has no side effects.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use pepsi_config::{ConfigFile, Invalid, Problems, Value, ValueContext, options};
use pepsi_directory::Directory;
use pepsi_directory::alias::{self, AliasFile, AliasMap, Resolution, Resolver};
use pepsi_directory::forward_mark::{self, Marks, is_outside};
use pepsi_mail::state::{Bounce, key};
use pepsi_mail::{Address, Expansion, Recipient, Status};
use pepsi_pipeline::{
    Conduct, Context, Defer, Event, Kind, Message, Next, Outcome, Properties, Setup, Site, Stage,
    Traffic,
};

options! {
    pub struct Options {
        /// Aliases, written as in `/etc/aliases` or in Postfix's virtual table. Those in the
        /// database apply with or without it.
        file: Option<PathBuf>,
        /// The most addresses that one recipient may expand to.
        max_targets: NonZeroUsize = "10000",
    }
}

pub struct Aliases(AliasMap);

impl Stage for Aliases {
    const NAME: &str = "aliases";
    const SUMMARY: &str = "Replaces recipients by the targets of their aliases.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let file = options.file.map(|path| AliasFile::open(&path, setup.site.sending_domains()));
        let file = file.transpose().map_err(|problems| Invalid::new("FILE", problems))?;
        let max_targets = options.max_targets.get();
        Ok(Self(AliasMap { file, max_targets, unaliased: Default::default() }))
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Message { envelope, state, .. } = message;
        let is_settled = |to| state.sender_named(to) && self.0.unaliased.has(to);
        if state.has(key::ORIGIN) && envelope.addresses().all(is_settled) {
            return Ok(Outcome::advance());
        }
        let mut repeating = state.get(key::EXPANDED).unwrap_or_default();
        let directory = Directory::new(context.pipeline, context.store);
        let resolver = Resolver::new(directory, &self.0).await?;
        let resolver = resolver.blocked_by(state.get(key::BLOCKED_BY).unwrap_or_default());
        let mut resolver = resolver.for_delivery(&repeating, state.has(key::JUNK));
        let addresses = Vec::from_iter(envelope.addresses().cloned());
        let resolutions = resolver.resolve_all(&addresses).await?;
        if resolutions.iter().all(|resolution| *resolution == Resolution::NoAlias) {
            return Ok(Outcome::advance());
        }
        let (mut outcome, mut expanded, mut failed) = (Outcome::finish(), Vec::new(), Vec::new());
        let marks = Marks::of(&message.header);
        for (recipient, resolution) in envelope.recipients.iter().zip(resolutions) {
            let address = &recipient.address;
            let bounce = |status, reason: &str| {
                Next::report(envelope, recipient, Bounce::permanent(status, reason))
            };
            match resolution {
                Resolution::NoAlias => expanded.push((recipient, vec![address.clone()])),
                Resolution::Targets(targets)
                    if marks.has(address)
                        && targets.iter().any(|target| is_outside(target, context.site)) =>
                {
                    // The first pass has served the targets here. Without any, nobody may have it.
                    if targets.iter().all(|target| is_outside(target, context.site)) {
                        failed.push(forward_mark::report(message, recipient));
                    } else {
                        let event = Event::new(Kind::Discarded, "a loop: this alias has had it");
                        outcome = outcome.record(event.to([address]));
                    }
                }
                Resolution::Targets(targets) => expanded.push((recipient, targets)),
                Resolution::Discarded => {
                    let event = Event::new(Kind::Discarded, "an alias for /dev/null");
                    outcome = outcome.record(event.to([address]));
                    expanded.push((recipient, Vec::new()));
                }
                Resolution::Empty => {
                    failed.push(bounce(Status::NO_SUCH_MAILBOX, "this alias stands for nobody"));
                }
                Resolution::Loop => {
                    failed.push(bounce(Status::ROUTING_LOOP, "this alias leads only to itself"));
                }
                Resolution::TooMany => {
                    let reason = format!("{address} has more targets than MAX_TARGETS allows");
                    let own = envelope.with_recipients(vec![recipient.clone()]);
                    failed.push(Next::fail(reason).envelope(own));
                }
            }
        }
        outcome = pass_on(outcome, &expanded, message, context);
        let targets = expanded.iter().flat_map(|(_, targets)| targets);
        repeating.extend(targets.filter(|it| resolver.would_repeat(it)).map(Address::canonical));
        if !repeating.is_empty() {
            outcome = outcome.set_in_all(key::EXPANDED, repeating);
        }
        Ok(failed.into_iter().fold(outcome, Outcome::and))
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        Vec::from_iter(mail.is_local.then_some(Conduct::Forwards("NEXT_STAGE")))
    }

    fn properties(&self) -> Properties<'_> {
        Properties { aliases: Some(&self.0), ..Properties::NONE }
    }
}

/// Adds a marked row for the outside targets of each alias, and one for all other recipients.
fn pass_on(
    mut outcome: Outcome,
    expanded: &[(&Recipient, Vec<Address>)],
    message: &Message,
    context: &Context<'_>,
) -> Outcome {
    let mut alias_of = HashMap::new();
    for (Recipient { address, .. }, targets) in expanded {
        for target in targets.iter().filter(|target| is_outside(target, context.site)) {
            let target = target.canonical();
            if target == address.canonical() {
                alias_of.insert(target, None);
            } else {
                alias_of.entry(target).or_insert(Some(address));
            }
        }
    }
    // `encrypt` must see together all to whom a user writes, to tell her of a clear copy among them.
    // What comes back of such mail is marked on its second pass.
    if message.state.is(key::LOCAL_ORIGIN) && HashSet::<_>::from_iter(alias_of.values()).len() > 1 {
        alias_of.clear();
    }
    let expansion = Expansion::new(&message.envelope, &message.state, expanded);
    let alias = |to: &Recipient| alias_of.get(&to.address.canonical()).copied().flatten();
    for (alias, part) in expansion.split_by(alias) {
        let mut next = Next::advance();
        if let Some(alias) = alias {
            next = next.header(forward_mark::marked(&message.header, alias, context));
        }
        outcome = outcome.and_expanded(next, part);
    }
    for (recipient, report) in expansion.reports {
        outcome = outcome.and(Next::report(&message.envelope, &recipient, report));
    }
    outcome
}

/// Checks the file of every `aliases` stage, and gives each with the number of its aliases. It reads
/// no other stage's options, so it needs no right to their keys.
pub fn check_alias_files(config: &ConfigFile) -> Result<Vec<(PathBuf, usize)>, Problems> {
    let site: Site = config.section(Site::SECTION).read()?;
    let mut context = ValueContext::new(config.path().parent().unwrap_or(Path::new("")));
    let (mut files, mut problems) = (Vec::new(), Problems::default());
    for (_, section) in config.sections("stage-") {
        let option = |name| section.options().find(|it| it.0.eq_ignore_ascii_case(name));
        let program = option("PROGRAM").map(|(_, it)| it.trim_start_matches("pepsi-stage-"));
        if !program.is_some_and(|program| program.eq_ignore_ascii_case(Aliases::NAME)) {
            continue;
        }
        let Some((_, path)) = option("FILE").filter(|(_, path)| !path.is_empty()) else { continue };
        let path = PathBuf::parse(path, &mut context);
        let path = path.map_err(|reason| section.locate(Invalid::new("FILE", reason)));
        if let Some(path) = problems.absorb(path) {
            let count = problems.absorb(alias::check(&path, site.sending_domains()));
            files.extend(count.map(|count| (path, count)));
        }
    }
    problems.or(files)
}
