//! Delivers into Maildirs, a file for each recipient.
//!
//! Reads and writes the state of [`crate::delivery`]. A disk error defers its recipient; only a name
//! that cannot be a folder's bounces. A rerun after a crash may deliver a second copy.

mod draft;
mod pattern;

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use pepsi_config::{Invalid, options};
use pepsi_mail::{Address, Status};
use pepsi_pipeline::{Context, Defer, Message, NextStage, Outcome, Setup, Stage};
use pepsi_store::Store;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use self::draft::Draft;
use self::pattern::Pattern;
use crate::delivery::{Fate, Schedule};

const MAIL_SYSTEM_ERROR: Status = Status::new(4, 3, 0);

options! {
    pub struct RelayToMaildir {
        /// Where a recipient's Maildir is, with the placeholders `{domain}` and `{user}`.
        maildir: Pattern,
        /// How many messages may be written at once.
        concurrency: NonZeroUsize = "32",
        schedule: Schedule,
    }
}

impl Stage for RelayToMaildir {
    const NAME: &str = "relay-to-maildir";
    const SUMMARY: &str = "Delivers into a Maildir for each recipient.";
    const NEXT_STAGE: NextStage = NextStage::Never;
    const ACTS_OUTSIDE: bool = true;

    type Options = Self;

    fn new(options: Self, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { schedule: options.schedule.checked()?, ..options })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let mut fates = Vec::new();
        for address in message.envelope.addresses() {
            fates.push(self.deliver(address, message, context).await);
        }
        Ok(self.schedule.conclude(message, context, fates))
    }

    fn concurrency(&self) -> Option<usize> {
        Some(self.concurrency.get())
    }

    async fn knows(&self, address: &Address, _: &Store) -> Result<bool, Defer> {
        let Some(maildir) = self.maildir.path(address) else { return Ok(false) };
        match tokio::fs::metadata(&maildir).await {
            Ok(metadata) => Ok(metadata.is_dir()),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(false),
                _ => Err(Defer::new(format_args!("{}: {error}", maildir.display()))),
            },
        }
    }
}

impl RelayToMaildir {
    async fn deliver(&self, to: &Address, message: &Message, context: &Context<'_>) -> Fate {
        let Some(maildir) = self.maildir.path(to) else {
            return Fate::undelivered(Status::NO_SUCH_MAILBOX, "no mailbox can have this name");
        };
        if Instant::now() >= context.deadline {
            return Fate::undelivered(MAIL_SYSTEM_ERROR, "the time for this attempt ran out");
        }
        // A fate is quoted to the sender, who need not learn our paths; the log has them.
        let (id, path) = (context.id, maildir.display());
        match write(maildir.clone(), to, message, context).await {
            Ok(file) => Fate::delivered(format_args!("stored in the Maildir as {file}")),
            Err(error) => {
                tracing::warn!(%id, %path, "cannot write to the Maildir: {error}");
                let status = match error.kind() {
                    ErrorKind::QuotaExceeded => Status::new(4, 2, 2),
                    ErrorKind::StorageFull => Status::new(4, 3, 1),
                    _ => MAIL_SYSTEM_ERROR,
                };
                Fate::undelivered(status, format_args!("cannot write to the Maildir: {error}"))
            }
        }
    }
}

/// Gives the file's name. A thread is taken only while there is a piece to write.
async fn write(
    maildir: PathBuf,
    to: &Address,
    message: &Message,
    context: &Context<'_>,
) -> io::Result<String> {
    // RFC 5321 §4.4 and RFC 9228.
    let trace = format!("Return-Path: <{}>\nDelivered-To: {to}\n", message.envelope.mail_from());
    let (now, hostname) = (context.now, context.site.hostname.clone());
    let header = message.header.as_bytes().clone();
    let start =
        move || Draft::create(maildir, now, &hostname)?.write(trace.as_bytes())?.write(&header);
    let mut draft = spawn_blocking(start).await??;
    let mut body = context.store.read_body(&message.body);
    while let Some(piece) = body.next().await.map_err(io::Error::other)? {
        draft = spawn_blocking(move || draft.write(&piece)).await??;
    }
    spawn_blocking(move || draft.deliver()).await?
}
