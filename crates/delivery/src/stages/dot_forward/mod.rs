//! Obeys each system user's `~/.forward`: addresses, files and commands.
//!
//! Reads and writes `dot-forwarders`, `dot_forward`, `forwarded` and the state of
//! [`crate::transport`]. The file is read, and its files and commands are served, with the user's
//! rights alone. A retry skips the targets that are done; a rerun after a crash may repeat them.

mod command;
mod target;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pepsi_config::{Invalid, StageName, options, text};
use pepsi_directory::forward_mark::{self, Marks, is_outside};
use pepsi_mail::state::{self, key};
use pepsi_mail::{Address, Expansion, Recipient, Status};
use pepsi_maildir::{Ending, Job, MAIL_SYSTEM_ERROR, Place, Reserve};
use pepsi_pipeline::{
    Conduct, Context, Defer, Destinations, Event, Kind, Message, Next, Outcome, Properties,
    Recipients, Setup, Site, Stage, Traffic, Wiring, async_trait,
};
use pepsi_privilege::Account;
use pepsi_store::Store;
use tokio::time::Instant;

use self::target::Target;
use crate::transport::{RecipientResult, Schedule, limit_details};

/// One file must not turn a message into thousands of processes.
const MAX_TARGETS: usize = 100;

options! {
    pub struct Options {
        /// Where forwarded mail starts again.
        forward_stage: StageName = "init",
        /// Whether users may deliver to files and Maildirs.
        allow_files: bool = "yes",
        /// Whether users may deliver to commands.
        allow_commands: bool = "yes",
        /// How long one command, or the writing of one file, may take.
        time_limit: Duration = "10m",
        /// How many messages may be in the stage at once for each user.
        concurrency: NonZeroUsize = "4",
        schedule: Schedule,
    }
}

pub struct DotForward {
    options: Options,
    site: Arc<Site>,
    reserve: Reserve,
}

/// One message for one system user.
struct Forwarding<'a> {
    stage: &'a DotForward,
    user: Account,
    recipient: &'a Recipient,
    message: &'a Message,
    context: &'a Context<'a>,
}

impl Stage for DotForward {
    const NAME: &str = "dot-forward";
    const SUMMARY: &str = "Obeys the `~/.forward` files of system users.";
    const WIRING: Wiring = Wiring { ends_cycles: true, ..Wiring::NEEDS_NEXT_STAGE };

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        if options.time_limit.is_zero() {
            return Err(Invalid::new("TIME_LIMIT", "it must be longer than 0"));
        }
        let options = Options { schedule: options.schedule.checked()?, ..options };
        Ok(Self { options, site: setup.site.clone(), reserve: Reserve::new(setup) })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        if message.state.is_junk() {
            return Ok(Outcome::advance().note("no ~/.forward is obeyed for junk"));
        }
        let [recipient] = &message.envelope.recipients[..] else {
            return self.split(message, context).await;
        };
        let Some(user) = self.user(&recipient.address).await? else {
            return Ok(Outcome::advance());
        };
        Ok(Forwarding { stage: self, user, recipient, message, context }.run().await)
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        Vec::from_iter(mail.is_local.then_some(Conduct::Forwards("FORWARD_STAGE")))
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            acts_outside: true,
            rehearses: true,
            concurrency: Some(self.options.concurrency.get()),
            destinations: Some(self),
            deadlines: Some(&self.options.schedule),
            recipients: Some(self),
            ..Properties::NONE
        }
    }
}

impl Destinations for DotForward {
    /// One user's slow command must not hold up the others.
    fn destination(&self, message: &Message) -> Option<String> {
        let [recipient] = &message.envelope.recipients[..] else { return None };
        self.site.is_local(recipient.address.domain()).then(|| recipient.address.user())
    }
}

#[async_trait]
impl Recipients for DotForward {
    async fn knows(&self, address: &Address, _: &Store) -> Result<bool, Defer> {
        let Some(user) = self.user(address).await? else { return Ok(false) };
        match read(&user).await {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
            text => Ok(text?.is_some()),
        }
    }
}

impl DotForward {
    async fn user(&self, address: &Address) -> io::Result<Option<Account>> {
        if !self.site.is_local(address.domain()) {
            return Ok(None);
        }
        pepsi_maildir::system_user(address, self.site.min_uid).await
    }

    /// Gives each system user a row, since the state tells of one user's file.
    async fn split(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        if let Some(fewer) = limit_details(message, |to| self.site.is_local(to.domain())) {
            return Ok(fewer);
        }
        let Message { envelope, state, .. } = message;
        let again = || Next::goto(context.stage);
        let mut outcome = Outcome::finish();
        let mut others = Vec::new();
        let login =
            |to: &Recipient| self.site.is_local(to.address.domain()).then(|| to.address.user());
        for (_, part) in envelope.split_by(login) {
            let first = &part.recipients[0].address;
            let Some(user) = self.user(first).await? else {
                others.extend(part.recipients);
                continue;
            };
            if part.recipients.len() == 1 {
                outcome = outcome.and(again().envelope(part));
                continue;
            }
            // The user gets one copy for all these addresses, unless a command could tell them apart.
            let is_command = |entry: &Result<_, _>| matches!(entry, Ok(Target::Command(_)));
            match read(&user).await {
                Ok(None) => others.extend(part.recipients),
                Ok(Some(text))
                    if !target::parse(&text, first, &user.home).iter().any(is_command) =>
                {
                    let targets = part.recipients.iter().map(|to| (to, vec![first.clone()]));
                    let expansion = Expansion::new(&part, state, &Vec::from_iter(targets));
                    let note = Event::new(Kind::Noted, format!("one copy, as for {first}"));
                    outcome = outcome.record(note.to(part.addresses().skip(1)));
                    outcome = outcome.and_expanded(again(), expansion);
                }
                _ => {
                    for recipient in part.recipients {
                        let own = envelope.with_recipients(vec![recipient]);
                        outcome = outcome.and(again().envelope(own));
                    }
                }
            }
        }
        Ok(outcome.and(Next::advance().envelope(envelope.with_recipients(others))))
    }
}

impl Forwarding<'_> {
    async fn run(&self) -> Outcome {
        let Self { user, recipient, message, .. } = self;
        let forwarders = message.state.get(key::DOT_FORWARDERS).unwrap_or_default();
        if forwarders.contains(&user.name.to_lowercase()) {
            return self.end_cycle();
        }
        let entries = match read(user).await {
            Ok(None) if progress(message).done.is_empty() => return Outcome::advance(),
            Ok(text) => target::parse(&text.unwrap_or_default(), &recipient.address, &user.home),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                vec![Err(error.to_string())]
            }
            Err(error) => {
                let reason = format!("cannot read ~/.forward: {error}");
                return self
                    .conclude(vec![RecipientResult::undelivered(MAIL_SYSTEM_ERROR, reason)]);
            }
        };
        self.obey(entries).await
    }

    /// If nobody on the way kept a copy, the sender is told, so that the mail does not just vanish.
    fn end_cycle(&self) -> Outcome {
        if progress(self.message).kept {
            let note = format!("dropped: it has been through ~{}/.forward", self.user.name);
            return Outcome::finish().note(note);
        }
        let reason = "its forwarding leads in a circle";
        self.conclude(vec![RecipientResult::undelivered(Status::ROUTING_LOOP, reason)])
    }

    /// As [`Self::end_cycle`], for a copy that this file sent out of the site and that has come back.
    fn end_loop(&self, targets: &[Target]) -> Option<Outcome> {
        let Self { recipient, message, stage: DotForward { site, .. }, .. } = self;
        let leaves =
            |target: &Target| matches!(target, Target::Address(to) if is_outside(to, site));
        // A retry has passed this test, and still owes a delivery.
        let is_retry = message.state.has(key::ATTEMPTS);
        if is_retry
            || !targets.iter().any(leaves)
            || !Marks::of(&message.header).has(&recipient.address)
        {
            return None;
        }
        if targets.iter().all(leaves) {
            return Some(forward_mark::report(message, recipient).into());
        }
        let event = Event::new(Kind::Discarded, "a loop: this ~/.forward has had it");
        Some(Outcome::finish().record(event.to([&recipient.address])))
    }

    async fn obey(&self, entries: Vec<Result<Target, String>>) -> Outcome {
        let Self { user, recipient, message, context, .. } = self;
        let (mut targets, mut notes) = self.targets(entries);
        if let Some(outcome) = self.end_loop(&targets) {
            return outcome;
        }
        let mut progress = progress(message);
        progress.kept |= targets.iter().any(|target| !matches!(target, Target::Address(_)));
        let has_mailbox = targets.contains(&Target::Mailbox(recipient.address.clone()));
        targets.retain(|target| !progress.done.contains(&target.to_string()));

        let mut results = Vec::new();
        for target in &targets {
            let result = self.deliver(target).await;
            if !result.as_ref().is_some_and(RecipientResult::is_deferred) {
                progress.done.push(target.to_string());
            }
            if let Some(result) = result {
                notes.push(format!("{target}: {}", result.text));
                results.push(result);
            }
        }
        let delivers_here = !results.is_empty();
        let outcome = self.conclude(summarise(results, has_mailbox));
        let mut outcome = outcome.set_in_all(key::DOT_FORWARD, progress.clone());
        progress.done.clear();

        let mut forwarders = message.state.get(key::DOT_FORWARDERS).unwrap_or_default();
        forwarders.push(user.name.to_lowercase());
        for mut next in self.pass_on(&targets, delivers_here) {
            for name in [key::ATTEMPTS.name, key::LAST_ERROR.name, key::DELAY_SENT.name] {
                next = next.remove(name);
            }
            let next = next.set(key::DOT_FORWARDERS, forwarders.clone());
            outcome = outcome.and(next.set(key::DOT_FORWARD, progress.clone()));
        }
        for note in notes {
            let note = pepsi_mail::clean(format!("~{}/.forward: {note}", user.name));
            tracing::info!(id = %context.id, "{}", note.replace(char::is_control, " "));
            outcome = outcome.note(note);
        }
        outcome
    }

    /// The targets, each once, and why others are ignored. The mailbox stands in for those.
    fn targets(&self, mut entries: Vec<Result<Target, String>>) -> (Vec<Target>, Vec<String>) {
        entries.truncate(MAX_TARGETS + 1);
        if let Some(excess @ Ok(_)) = entries.get_mut(MAX_TARGETS) {
            *excess = Err(format!("all after entry {MAX_TARGETS}"));
        }
        let own_mailbox = || Target::Mailbox(self.recipient.address.clone());
        let mut targets = Vec::new();
        let mut notes = Vec::new();
        for entry in entries {
            targets.push(entry.and_then(|target| self.check(target)).unwrap_or_else(|reason| {
                notes.push(format!("ignored: {reason}"));
                own_mailbox()
            }));
        }
        if targets.is_empty() {
            targets.push(own_mailbox());
        }
        let mut seen = HashSet::new();
        targets.retain(|target| seen.insert(target.to_string()));
        (targets, notes)
    }

    /// What an entry means at this site, or why it is not allowed.
    fn check(&self, target: Target) -> Result<Target, String> {
        let DotForward { site, options, .. } = self.stage;
        let own = &self.recipient.address;
        let to = match &target {
            Target::Address(to) | Target::Mailbox(to) => to,
            Target::Command(_) if !options.allow_commands => {
                return Err(format!("{target}: ALLOW_COMMANDS is off"));
            }
            Target::Mbox(_) | Target::Maildir(_) if !options.allow_files => {
                return Err(format!("{target}: ALLOW_FILES is off"));
            }
            _ => return Ok(target),
        };
        let to = to.instead_of_localhost(own.domain(), &site.domains).unwrap_or(to.clone());
        let is_local = site.is_local(to.domain());
        Ok(if is_local && to.user() == self.user.name.to_lowercase() {
            Target::Mailbox(if to.local_part().contains('+') { to } else { own.clone() })
        } else if is_local && matches!(target, Target::Mailbox(_)) {
            Target::Mailbox(to)
        } else {
            Target::Address(to)
        })
    }

    /// `None` for a target that other stages deliver to.
    async fn deliver(&self, target: &Target) -> Option<RecipientResult> {
        let Self { stage, user, recipient: Recipient { address: to, .. }, message, context } = self;
        let place = match target.clone() {
            Target::Address(_) | Target::Mailbox(_) => return None,
            Target::Mbox(path) if path == Path::new("/dev/null") => {
                return Some(RecipientResult::delivered("discarded, as the recipient wishes"));
            }
            Target::Mbox(path) => Place::Mbox(path),
            Target::Maildir(path) => Place::Maildir(path),
            Target::Command(line) => {
                let variables = command::variables(message.envelope.mail_from(), to);
                Place::Command { user: user.clone(), line, variables }
            }
        };
        if context.is_rehearsal() {
            return Some(RecipientResult::delivered(format_args!("would deliver it to {target}")));
        }
        let limit = Instant::now().checked_add(stage.options.time_limit);
        let deadline = limit.map_or(context.deadline, |limit| limit.min(context.deadline));
        let room = match &place {
            Place::Mbox(path) | Place::Maildir(path) => {
                stage.reserve.check(path, message.size()).await
            }
            Place::Command { .. } => Ok(()),
        };
        let ending = match room {
            Ok(()) => pepsi_maildir::deliver((user, to), place, message, context, deadline).await,
            Err(error) => Err(error),
        };
        let result = match target {
            Target::Command(_) => ending.map(command::result),
            _ => ending
                .and_then(Ending::answer)
                .map(|_| RecipientResult::delivered("stored in a file")),
        };
        // A result is quoted to the sender, who need not learn the user's paths.
        Some(result.unwrap_or_else(|error| {
            let reason = format!("cannot deliver to the recipient's file or command: {error}");
            RecipientResult::undelivered(pepsi_maildir::status_of(&error), reason)
        }))
    }

    /// The rows for mailboxes and other addresses, and any `expanded` report.
    fn pass_on(&self, targets: &[Target], delivers_here: bool) -> Vec<Next> {
        let Self { stage: DotForward { site, options, .. }, recipient, message, context, .. } =
            self;
        let mut addresses = Vec::new();
        let mut mailboxes = HashSet::new();
        for target in targets {
            if let Target::Mailbox(to) = target {
                mailboxes.insert(to.canonical());
            }
            if let Target::Address(to) | Target::Mailbox(to) = target {
                addresses.push(to.clone());
            }
        }
        // For reports, a delivery here counts as the recipient staying (RFC 3461 §5.2.7.3).
        let own = recipient.address.canonical();
        let stays_in_name_only =
            (delivers_here || addresses.is_empty()) && !mailboxes.contains(&own);
        addresses.extend(stays_in_name_only.then(|| recipient.address.clone()));
        let Expansion { mut envelope, forwarded, reports } =
            Expansion::new(&message.envelope, &message.state, &[(recipient, addresses)]);
        envelope.recipients.retain(|it| !stays_in_name_only || it.address.canonical() != own);

        let parts = envelope.split_by(|Recipient { address, .. }| {
            (mailboxes.contains(&address.canonical()), is_outside(address, site))
        });
        let rows = parts.into_iter().map(|((is_mailbox, leaves), envelope)| {
            let mut next =
                if is_mailbox { Next::advance() } else { Next::goto(&options.forward_stage) };
            if leaves {
                let header = forward_mark::marked(&message.header, &recipient.address, context);
                next = next.header(header);
            } else if !is_mailbox {
                next = key::OF_GATES.into_iter().fold(next, Next::remove);
            }
            let next = next.envelope(envelope);
            if forwarded.is_empty() { next } else { next.set(key::FORWARDED, forwarded.clone()) }
        });
        let reports =
            reports.into_iter().map(|(to, report)| Next::report(&message.envelope, &to, report));
        rows.chain(reports).collect()
    }

    /// All of `results` are the one recipient's.
    fn conclude(&self, results: Vec<RecipientResult>) -> Outcome {
        let recipients = vec![self.recipient.clone(); results.len()];
        let envelope = self.message.envelope.with_recipients(recipients);
        let message = Message { envelope, ..self.message.clone() };
        self.stage.options.schedule.conclude(Outcome::finish(), &message, self.context, results)
    }
}

fn progress(message: &Message) -> state::DotForward {
    message.state.get(key::DOT_FORWARD).unwrap_or_default()
}

/// Every failure is reported, but there is only one retry, and only one report of success: the
/// mailbox's, if the user keeps one.
fn summarise(results: Vec<RecipientResult>, has_mailbox: bool) -> Vec<RecipientResult> {
    let (delivered, undelivered): (Vec<_>, Vec<_>) =
        results.into_iter().partition(RecipientResult::is_delivered);
    if undelivered.is_empty() && !has_mailbox {
        return delivered.into_iter().take(1).collect();
    }
    let (deferred, failed): (Vec<_>, Vec<_>) =
        undelivered.into_iter().partition(RecipientResult::is_deferred);
    failed.into_iter().chain(deferred.into_iter().take(1)).collect()
}

/// The text of the user's file, if there is one. An unsafe one gives `PermissionDenied`.
async fn read(user: &Account) -> io::Result<Option<String>> {
    let path = user.home.join(".forward");
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    // Most users have none, and seeing that may need no process.
    let bytes = match tokio::fs::symlink_metadata(&path).await {
        Err(error) if is_absent(&error) => Err(error),
        _ => pepsi_maildir::ask(user, Job::ReadForward(user.clone(), path)).await,
    };
    match bytes {
        Err(error) if is_absent(&error) => Ok(None),
        bytes => Ok(Some(text::decode(&bytes?))),
    }
}
