//! What comes of a script's actions under the site's rules.
//!
//! A message is never lost by an action that cannot be taken: it is then kept. Only folders are made
//! here. All else goes into the stage's outcome, and so happens once.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use pepsi_directory::Directory;
use pepsi_directory::forward_mark::{self, Marks};
use pepsi_imap::flags::Flags;
use pepsi_mail::compose::Letter;
use pepsi_mail::state::key;
use pepsi_mail::{Address, Expansion, Notify, Recipient, Status};
use pepsi_pipeline::auto_reply::{self, Approved, Reply};
use pepsi_pipeline::delivery::RecipientResult;
use pepsi_pipeline::once::Once;
use pepsi_pipeline::{Context, Defer, Event, Kind, Message, Next, Outcome, compute, provenance};
use pepsi_store::Transaction;

use super::run::{Actions, Filing, Incoming, Vacation, run};
use super::target;
use crate::content::NewContent;
use crate::folder::{self, Folder, SpecialUse};
use crate::messages::{NewEntry, keywords};
use crate::owner::Owner;
use crate::stage::Options;
use crate::{Error, Result};

/// Scripts that each redirect to several others must not multiply a message without end.
const MOST_FORWARDS: usize = 5;
const NOTE_PERIOD: Duration = Duration::from_hours(24);
/// In characters.
const LONGEST_REASON: usize = 500;

/// Those of one script on one message, for one address of its mailbox.
pub struct Effects<'a> {
    owner: Owner,
    recipient: &'a Recipient,
    options: &'a Options,
    message: &'a Message,
    context: &'a Context<'a>,
    pub folders: Vec<(Folder, Flags)>,
    /// The id of INBOX, and the writes that put a note to the owner there.
    pub note: Option<(i64, Transaction)>,
    redirects: Vec<Address>,
    /// The canonical targets of the runs for the mailbox's earlier addresses.
    earlier_redirects: Vec<String>,
    rejection: Option<String>,
    reply: Option<Approved>,
    /// This and the next count those runs too. The same guard twice would fail for ever.
    has_answered: bool,
    has_note: bool,
    guards: Transaction,
    /// For the history.
    remarks: Vec<String>,
    /// The first that the owner must hear of: its kind, and its words.
    fault: Option<(&'static str, String)>,
    /// The script's texts could give away what was encrypted.
    is_confidential: bool,
}

impl<'a> Effects<'a> {
    pub fn new(
        owner: Owner,
        recipient: &'a Recipient,
        options: &'a Options,
        message: &'a Message,
        context: &'a Context<'a>,
    ) -> Self {
        Self {
            owner,
            recipient,
            options,
            message,
            context,
            folders: Vec::new(),
            note: None,
            redirects: Vec::new(),
            earlier_redirects: Vec::new(),
            rejection: None,
            reply: None,
            has_answered: false,
            has_note: false,
            guards: Transaction::default(),
            remarks: Vec::new(),
            fault: None,
            is_confidential: false,
        }
    }

    /// Repeats no redirect, notice or note of the `earlier` runs for the same mailbox.
    pub fn follow(&mut self, earlier: &[Self]) {
        for run in earlier {
            self.earlier_redirects.extend(run.redirects.iter().map(Address::canonical));
            self.has_answered |= run.has_answered;
            self.has_note |= run.note.is_some();
        }
    }

    /// Runs `script` on the message's `bytes`. What it keeps goes to the folder `usual`.
    pub async fn run(&mut self, script: String, bytes: Bytes, usual: &Folder) -> Result<(), Defer> {
        let incoming = Incoming {
            bytes,
            sender: self.message.original_sender(),
            recipient: self.recipient.address.clone(),
            own_addresses: self.own_addresses(),
            spam_status: super::run::spam_status(&self.message.state),
            folders: folder::all(self.context.store, &self.owner).await?,
        };
        let (actions, incoming, script) =
            compute(move || (run(&script, &incoming), incoming, script)).await;
        let actions = actions.unwrap_or_else(|cause| {
            self.complain("failure", format!("the script has failed: {cause}"));
            Actions { filings: vec![Filing::default()], ..Actions::default() }
        });
        self.is_confidential = actions.has_variables && self.message.is_decrypted();
        for filing in actions.filings {
            self.file(filing, &incoming.folders, usual).await?;
        }
        if !self.redirect(actions.redirects).await? && self.folders.is_empty() {
            self.folders.push((usual.clone(), Flags::default()));
        }
        if let Some(reason) = actions.rejection {
            self.reject(&reason).await?;
        }
        if let Some(vacation) = actions.vacation.filter(|_| !self.has_answered) {
            self.answer(vacation).await?;
        }
        Ok(self.write_note(&script).await?)
    }

    pub fn is_for(&self, address: &Address) -> bool {
        self.recipient.address.canonical() == address.canonical()
    }

    pub fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// A report may quote it to the sender, who need not learn what the script has done.
    pub fn result(&self) -> RecipientResult {
        if let Some(reason) = &self.rejection {
            return RecipientResult::undelivered(Status::REFUSED_BY_POLICY, reason);
        }
        // The history's readers go by these words.
        let verb = match (self.folders.is_empty(), self.redirects.is_empty()) {
            _ if self.context.is_rehearsal() => "would give it to",
            (true, true) => "discarded by",
            (true, false) => "redirected by",
            (false, _) => "given to",
        };
        let text = format!("{verb} the mail filter of {}", self.owner.address());
        if self.folders.is_empty() && !self.new_redirects().is_empty() {
            return RecipientResult::passed_on(text);
        }
        RecipientResult::delivered(text)
    }

    /// All but the copies in folders, and the note.
    pub fn add_to(self, mut outcome: Outcome) -> Outcome {
        let texts = self.summary().into_iter().chain(self.remarks.iter().cloned());
        for text in texts {
            outcome = outcome.record(Event::new(Kind::Noted, text).to([&self.recipient.address]));
        }
        if !self.new_redirects().is_empty() {
            outcome = self.forward(outcome);
        }
        if let Some(reply) = self.reply {
            outcome = reply.send_with(outcome);
        }
        outcome.write(self.guards)
    }

    /// The recipient comes first.
    fn own_addresses(&self) -> Vec<Address> {
        let to = &self.recipient.address;
        let mut own = vec![to.clone(), self.message.state.addressed_as(to)];
        own.extend(self.account_address());
        own
    }

    fn account_address(&self) -> Option<Address> {
        self.owner.address().parse().ok()
    }

    fn complain(&mut self, kind: &'static str, text: String) {
        self.remarks.push(text.clone());
        self.fault.get_or_insert((kind, text));
    }

    /// The history and the note are not encrypted.
    fn shown(&self, folder: &str) -> String {
        if self.is_confidential { "a folder".into() } else { format!("{folder:.200}") }
    }

    async fn file(&mut self, filing: Filing, folders: &[Folder], usual: &Folder) -> Result<()> {
        let Filing { folder: name, special_use, creates, mut flags } = filing;
        let store = self.context.store;
        let by_use =
            folders.iter().find(|it| special_use.is_some() && it.special_use == special_use);
        let found = match by_use.or_else(|| folders.iter().find(|it| it.name == name)) {
            Some(folder) => Ok(folder.clone()),
            None if name.is_empty() => Ok(usual.clone()),
            None if creates => self.owner.folder(store, &name, special_use).await,
            None => Err(Error::NoFolder),
        };
        let folder = match found {
            Ok(folder) => folder,
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error) => {
                let text = format!("the script cannot file into {}: {error}", self.shown(&name));
                self.complain("folder", text);
                usual.clone()
            }
        };
        match keywords::require_room(store, folder.id, &flags).await {
            Err(Error::Limit(limit)) => {
                self.complain("keywords", format!("the script cannot set its keywords: {limit}"));
                flags.keywords.clear();
            }
            other => other?,
        }
        self.folders.retain(|(it, _)| it.id != folder.id);
        self.folders.push((folder, flags));
        Ok(())
    }

    /// Whether it is sent to all of them.
    async fn redirect(&mut self, wanted: Vec<Address>) -> Result<bool, Defer> {
        let Context { pipeline, site, store, .. } = *self.context;
        let mut targets = Vec::new();
        for to in &wanted {
            if Owner::at(to, site, store).await?.as_ref() != Some(&self.owner) {
                targets.push(to.clone());
            }
        }
        if targets.is_empty() {
            return Ok(wanted.is_empty());
        }
        let marks = Marks::of(&self.message.header);
        let has_returned = self.account_address().is_none_or(|it| marks.has(&it));
        if self.message.state.is_junk() {
            self.remarks.push("not redirected: it is junk".into());
        } else if self.message.is_decrypted() {
            self.complain("decrypted", "not redirected: it arrived encrypted".into());
        } else if has_returned || marks.count() >= MOST_FORWARDS {
            let text = "not redirected: it has come back, or has been forwarded too often";
            self.complain("loop", text.into());
        } else {
            for to in targets {
                match target::obstacle(&to, Directory::new(pipeline, store)).await? {
                    Some(end) => {
                        self.complain("target", format!("not redirected: {to} leads to {end}"));
                    }
                    None => self.redirects.push(to),
                }
            }
        }
        Ok(self.redirects.len() == wanted.len())
    }

    fn new_redirects(&self) -> Vec<Address> {
        let is_new = |to: &&Address| !self.earlier_redirects.contains(&to.canonical());
        self.redirects.iter().filter(is_new).cloned().collect()
    }

    /// The message was accepted long ago, so a rejection is a bounce (RFC 5429 §2.1.2).
    async fn reject(&mut self, reason: &str) -> Result<()> {
        let message = self.message;
        let hindrance = if message.state.is_junk() {
            "it is junk"
        } else if message.envelope.sender.is_none() || !self.recipient.wants(Notify::Failure) {
            "its sender takes no report"
        } else if !provenance::is_sender_genuine(message) {
            "neither SPF nor DKIM vouches for its sender"
        } else if self.is_confidential {
            "the reason could quote encrypted mail"
        } else {
            let reason = Vec::from_iter(reason.split_whitespace()).join(" ");
            self.rejection = Some(format!("the recipient refuses it: {reason:.LONGEST_REASON$}"));
            return Ok(());
        };
        self.remarks.push(format!("not rejected: {hindrance}"));
        let junk = self.owner.special_folder(self.context.store, SpecialUse::Junk).await?;
        self.folders.push((junk, Flags::default()));
        Ok(())
    }

    async fn answer(&mut self, vacation: Vacation) -> Result<(), Defer> {
        let Vacation { handle, period, from, mut subject, text } = vacation;
        let (message, context, to) = (self.message, self.context, &self.recipient.address);
        let once = Once::new("sieve-vacation", &[self.owner.address(), &handle], period);
        if message.state.get(key::VACATION).is_some_and(|it| it.recipient == to.mailbox()) {
            // That notice counts as ours, or the sender's next message would get a second one.
            if !once.is_done(context.store).await? {
                self.guards.append(once.guard(context.now));
            }
            self.has_answered = true;
            self.remarks.push("no notice: the stage vacation has sent one".into());
            return Ok(());
        }
        if self.is_confidential {
            self.remarks.push("no notice: it could quote encrypted mail".into());
            return Ok(());
        }
        if message.is_decrypted() && subject.starts_with("Auto:") {
            subject = format!("Auto: {}", auto_reply::subject(message));
        }
        // We sign the notice, so it cannot be from whomever the script names.
        let own = self.own_addresses();
        let is_own = |from: &Address| own.iter().any(|it| it.mailbox() == from.mailbox());
        let from = from.filter(|it| is_own(it) && context.site.is_local(it.domain()));
        let from = from.unwrap_or_else(|| to.clone());
        let reply = Reply { from, subject, text, fields: Vec::new(), once: Some(once) };
        match self.options.gate.submit(reply, message, context).await? {
            Ok(reply) => {
                self.remarks.push("the script sends a notice of absence".into());
                self.reply = Some(reply);
                self.has_answered = true;
            }
            Err(declined) => self.remarks.push(format!("no notice: {declined}")),
        }
        Ok(())
    }

    async fn write_note(&mut self, script: &str) -> Result<()> {
        let Context { store, site, now, id, .. } = *self.context;
        let Some((kind, fault)) = &self.fault else { return Ok(()) };
        // Not by its words, which a stranger may choose. A changed script starts afresh.
        let once = Once::new("sieve-note", &[self.owner.address(), kind, script], NOTE_PERIOD);
        if self.has_note || self.context.is_rehearsal() || once.is_done(store).await? {
            return Ok(());
        }
        let text = format!(
            "Your mail filter (your Sieve script) could not do all that it says.\n\n\
             \x20   Sender:  <{}>\n    Subject: {}\n    Id:      {id}\n\n\
             The cause: {fault}.\n\n\
             The message is not lost. It is in {}.\n\
             You are told of this cause at most once a day.\n",
            self.message.envelope.mail_from(),
            auto_reply::subject(self.message),
            self.folder_names(),
        );
        let letter = Letter {
            from: site.postmaster(),
            from_name: None,
            to: self.recipient.address.clone(),
            subject: "Your mail filter has a problem".into(),
            text,
            date: now,
            hostname: site.hostname.clone(),
        };
        let (header, body) = letter.compose();
        let content = NewContent::new(store, header.with_body(&body)).await?;
        let inbox = self.owner.inbox(store).await?.id;
        let entry = NewEntry::new(&content, now).writes(inbox, now);
        let mut writes = content.into_writes();
        writes.append(entry);
        self.note = Some((inbox, writes));
        self.guards.append(once.guard(now));
        Ok(())
    }

    fn folder_names(&self) -> String {
        Vec::from_iter(self.folders.iter().map(|(it, _)| self.shown(&it.name))).join(", ")
    }

    fn summary(&self) -> Vec<String> {
        let would = if self.context.is_rehearsal() { "would be " } else { "" };
        let mut texts = Vec::new();
        if !self.folders.is_empty() {
            let (names, owner) = (self.folder_names(), self.owner.address());
            texts.push(format!("{would}stored in {names} of {owner}"));
        }
        texts.extend(self.redirects.iter().map(|to| format!("{would}redirected to {to}")));
        if texts.is_empty() {
            let verb = if self.rejection.is_some() { "rejected" } else { "discarded" };
            texts.push(format!("{would}{verb} by the script"));
        }
        texts
    }

    /// Every copy is marked, since scripts of this site can form a circle too.
    fn forward(&self, mut outcome: Outcome) -> Outcome {
        let Self { recipient, message, context, .. } = *self;
        let mut targets = self.new_redirects();
        // For reports, a copy here counts as the recipient staying (RFC 3461 §5.2.7.3).
        targets.extend((!self.folders.is_empty()).then(|| recipient.address.clone()));
        let mut expansion =
            Expansion::new(&message.envelope, &message.state, &[(recipient, targets)]);
        expansion.envelope.recipients.retain(|it| it.address != recipient.address);
        let account = self.account_address().unwrap_or_else(|| recipient.address.clone());
        let header = forward_mark::marked(&message.header, &account, context);
        let leaves = |to: &Recipient| forward_mark::is_outside(&to.address, context.site);
        for (is_leaving, mut part) in expansion.split_by(leaves) {
            part.reports = mem::take(&mut expansion.reports);
            let mut next = Next::goto(&self.options.forward_stage).header(header.clone());
            let mut stale = vec![key::ATTEMPTS.name, key::LAST_ERROR.name, key::DELAY_SENT.name];
            // Mail that leaves has no other gates to pass, and must not wait at the same ones again.
            if !is_leaving {
                stale.extend(key::OF_GATES);
            }
            for name in stale {
                next = next.remove(name);
            }
            outcome = outcome.and_expanded(next, part);
        }
        outcome
    }
}
