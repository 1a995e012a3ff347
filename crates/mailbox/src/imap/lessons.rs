//! Tells the spam filter what a user does with their mail. That is no part of the command, which has
//! succeeded already, so an error is only logged.

use std::time::Duration;

use bytes::Bytes;
use pepsi_directory::subjects::{LEARNT_BYTES, Learner, Occasion};
use pepsi_imap::flags::{DELETED, SEEN};
use pepsi_imap::sequence::Numbers;
use pepsi_mail::Address;
use pepsi_store::{Statement, earlier, sql};

use super::Session;
use crate::Result;
use crate::content::Reader;
use crate::folder::{Folder, INBOX, SpecialUse};

/// Of one command's messages, the newest.
const MOST_MESSAGES: usize = 200;
/// So many are in memory at once.
const BATCH: usize = 10;
/// Whoever has read spam has moved or deleted it by then.
const KEPT_AFTER: Duration = Duration::from_hours(24);

/// Clients make folders of their own, if they do not heed the special uses.
const JUNK_NAMES: &[&str] =
    &["junk", "spam", "bulk mail", "courrier indésirable", "correo no deseado"];
const TRASH_NAMES: &[&str] = &[
    "trash",
    "deleted",
    "bin",
    "papierkorb",
    "gelöschte",
    "corbeille",
    "éléments supprimés",
    "papelera",
    "elementos eliminados",
];

fn is_junk(folder: &Folder) -> bool {
    is_used_as(folder, SpecialUse::Junk, JUNK_NAMES)
}

/// Whether it has that use, or a name that begins with one of these words.
fn is_used_as(folder: &Folder, special_use: SpecialUse, names: &[&str]) -> bool {
    let name = folder.name.strip_prefix("INBOX/").unwrap_or(&folder.name).to_lowercase();
    let mut rests = names.iter().filter_map(|start| name.strip_prefix(start));
    folder.special_use == Some(special_use)
        || rests.any(|rest| rest.is_empty() || rest.starts_with([' ', '-']))
}

/// What has been done with some messages.
#[derive(Clone, Copy)]
pub(super) enum Deed<'a> {
    CopiedFrom(&'a Folder),
    /// This is how a program that synchronises folders moves mail.
    Appended,
    Answered,
}

impl Session {
    /// The messages are `uids` in `folder` now.
    pub(super) async fn teach(&self, deed: Deed<'_>, folder: &Folder, uids: &Numbers) {
        let learners = self.connection.service.intake.pipeline().registry.all::<&dyn Learner>();
        let (Some(&learner), Ok(owner)) = (learners.first(), folder.owner.address().parse()) else {
            return;
        };
        let teacher = Teacher { session: self, learner, owner };
        if let Err(error) = Box::pin(teacher.teach(deed, folder, uids)).await {
            tracing::warn!(login = %self.login, "the spam filter has missed a lesson: {error}");
        }
    }
}

struct Teacher<'a> {
    session: &'a Session,
    learner: &'a dyn Learner,
    owner: Address,
}

impl Teacher<'_> {
    async fn teach(&self, deed: Deed<'_>, folder: &Folder, uids: &Numbers) -> Result<()> {
        let is_own = folder.owner == self.session.owner;
        let is_unwanted = is_junk(folder) || is_used_as(folder, SpecialUse::Trash, TRASH_NAMES);
        let moved = if is_own { Occasion::Moved } else { Occasion::Delegate };
        let occasion = match deed {
            Deed::CopiedFrom(from) if is_junk(from) && is_junk(folder) => return Ok(()),
            Deed::CopiedFrom(_) | Deed::Appended if is_junk(folder) => moved,
            Deed::CopiedFrom(from)
                if is_junk(from) && from.owner == folder.owner && !is_unwanted =>
            {
                moved
            }
            Deed::Appended if folder.name == INBOX && self.has_had_junk(folder).await? => moved,
            Deed::Answered if is_own && !is_unwanted => Occasion::Answered,
            _ => return Ok(()),
        };
        let select = "SELECT content_id, (SELECT size FROM content WHERE id = content_id)
                      FROM folder_message WHERE folder_id = $1 AND uid = $2";
        let uids = Vec::from_iter(uids.iter().rev().take(MOST_MESSAGES));
        // First, so that the training which the spam asks for has them too.
        if is_own && is_junk(folder) {
            self.teach_kept(folder, uids.len()).await?;
        }
        for uids in uids.chunks(BATCH) {
            let mut messages = Vec::new();
            for &uid in uids {
                for message in self.read(sql!(select, folder.id, uid)).await? {
                    let is_rescue = matches!(deed, Deed::Appended) && !is_junk(folder);
                    if !is_rescue || self.was_junk(&message).await? {
                        messages.push(message);
                    }
                }
            }
            self.learn(messages, is_junk(folder), occasion).await?;
        }
        Ok(())
    }

    /// Nobody says which mail is good. Answers would show only personal mail, and the filter would take
    /// every invoice for spam. So for each spam it gets two messages that were read and kept, from places
    /// all over the inbox.
    async fn teach_kept(&self, junk: &Folder, spam: usize) -> Result<()> {
        let store = &self.session.store;
        let inbox = junk.owner.inbox(store).await?;
        let select = "SELECT content_id, (SELECT size FROM content WHERE id = content_id) FROM
            (SELECT uid, content_id FROM folder_message
             WHERE folder_id = $1 AND (flags & $2) = $3 AND saved_at < $4 AND uid > $5) AS kept
            ORDER BY (uid * 7919 + $6 * 104729) % 10007 LIMIT $7";
        let (before, oldest) =
            (earlier(store.now(), KEPT_AFTER), inbox.uid_next.saturating_sub(5000));
        for (round, start) in (0..2 * spam).step_by(BATCH).enumerate() {
            let (turn, count) =
                ((u64::from(junk.uid_next) + round as u64) % 10007, BATCH.min(2 * spam - start));
            let kept = self.read(sql!(
                select,
                inbox.id,
                SEEN | DELETED,
                SEEN,
                before,
                oldest,
                turn,
                count
            ));
            self.learn(kept.await?, false, Occasion::Kept).await?;
        }
        Ok(())
    }

    /// Spares the import of a large mailbox a look at each message.
    async fn has_had_junk(&self, inbox: &Folder) -> Result<bool> {
        let select = "SELECT 1 FROM folder WHERE owner = $1 AND special_use = $2 AND uid_next > 1";
        let select = sql!(select, &inbox.owner, SpecialUse::Junk.attribute());
        Ok(self.session.store.query_first(select).await?.is_some())
    }

    async fn was_junk(&self, message: &Bytes) -> Result<bool> {
        let (header, _) = pepsi_mail::Header::split(message.clone());
        Ok(header.first("X-Pepsi-Spam").is_some_and(|field| field.text().starts_with("spam"))
            || self
                .learner
                .knows_as_spam(&self.owner, message.clone(), &self.session.store)
                .await?)
    }

    /// `select` gives contents with their sizes.
    async fn read(&self, select: Statement) -> Result<Vec<Bytes>> {
        let store = &self.session.store;
        let mut messages = Vec::new();
        for mut record in store.query(select).await? {
            let (id, size) = (record.take()?, record.take::<Option<u64>>()?.unwrap_or(0));
            messages
                .push(Reader::new(store, id).read(0..size.min(LEARNT_BYTES as u64)).await?.into());
        }
        Ok(messages)
    }

    async fn learn(&self, messages: Vec<Bytes>, is_spam: bool, occasion: Occasion) -> Result<()> {
        let store = &self.session.store;
        let writes = self.learner.learn(&self.owner, messages, is_spam, occasion, store).await;
        if !writes.statements().is_empty() {
            store.commit(writes).await?;
        }
        Ok(())
    }
}
