//! The commands that change the selected folder: `STORE`, `COPY`, `MOVE`, `EXPUNGE` and `CLOSE`.
//!
//! A message that another session has expunged is left out without an error.

use pepsi_imap::command::{self, Fetch, FetchItem, FlagChange};
use pepsi_imap::flags::{ANSWERED, DELETED};
use pepsi_imap::sequence::{Numbers, SequenceSet};
use pepsi_store::sql;

use super::Session;
use super::answer::{Done, Failure, Output};
use super::lessons::Deed;
use super::selected::{self, none};
use crate::folder::Folder;
use crate::messages::{self, Copied, FlagUpdate, SLICE, Span, Which, keywords};
use crate::rights::Rights;
use crate::{Error, quota};

/// About what a copy takes on disk.
const ROW_SIZE: u64 = 200;

impl Session {
    pub(super) async fn store_flags(
        &mut self,
        store: command::Store,
        by_uid: bool,
    ) -> Result<Done, Failure> {
        let command::Store { set, change, flags, is_silent, unchanged_since } = store;
        if unchanged_since.is_some() {
            self.enable_condstore();
        }
        let selected = self.selected.as_mut().ok_or_else(none)?;
        let uids = selected.resolve(&set, by_uid)?;
        let (mask, changes_keywords) = selected.settable();
        // One flag that may be changed is enough (RFC 4314 §4).
        let may_change =
            flags.system & mask != 0 || (changes_keywords && !flags.keywords.is_empty());
        let names_any = flags.names().next().is_some() && change != FlagChange::Replace;
        selected.require_writable(Rights::NONE)?;
        if (names_any && !may_change) || mask == 0 {
            return Err(Error::NoRight.into());
        }
        let folder_id = selected.folder.id;
        if changes_keywords && change != FlagChange::Remove {
            keywords::require_room(&self.store, folder_id, &flags).await?;
        }
        let update = FlagUpdate { change, flags, mask, changes_keywords, unchanged_since };
        let (mut refused, mut answered) = (Vec::new(), Vec::new());
        // Each keyword is a statement of its own.
        let size = (SLICE / update.flags.keywords.len().max(1) as u32).max(1);
        for slice in selected.slices(&uids, size) {
            let changed = messages::change_flags(&self.store, folder_id, &slice, &update).await?;
            if !changed.uids.is_empty() {
                selected.note_own_change(changed.modseq);
            }
            refused.extend(changed.refused.iter());
            if change != FlagChange::Remove && update.flags.system & mask & ANSWERED != 0 {
                answered.extend(changed.uids.last());
            }
            if is_silent && self.enabled.condstore {
                for (uid, number) in
                    changed.uids.iter().filter_map(|uid| Some((uid, selected.view.number_of(uid)?)))
                {
                    let modseq = changed.modseq;
                    self.connection
                        .out
                        .line(format_args!("* {number} FETCH (UID {uid} MODSEQ ({modseq}))"));
                }
                self.connection.flush_if_full().await?;
            }
        }
        if !update.flags.keywords.is_empty() {
            selected.update_keywords(&self.store, &mut self.connection.out).await?;
        }
        let name = |&uid: &u32| if by_uid { Some(uid) } else { selected.view.number_of(uid) };
        let refused = Numbers::from_iter(refused.iter().filter_map(name));
        if !answered.is_empty() {
            let folder = selected.folder.clone();
            self.teach(Deed::Answered, &folder, &Numbers::from_iter(answered)).await;
        }
        if !is_silent {
            let mut items = vec![FetchItem::Flags];
            if self.enabled.condstore {
                items = vec![FetchItem::Uid, FetchItem::Flags, FetchItem::Modseq];
            }
            self.fetch(Fetch { set, items, changed_since: None, vanished: false }, by_uid).await?;
        }
        Ok(if refused.is_empty() {
            Done::PLAIN
        } else {
            Done::with(format_args!("MODIFIED {refused}"))
        })
    }

    pub(super) async fn expunge(&mut self, set: Option<SequenceSet>) -> Result<Done, Failure> {
        let selected = self.selected.as_ref().ok_or_else(none)?;
        selected.require_writable(Rights::EXPUNGE)?;
        let uids =
            set.map_or_else(|| selected.view.uids().clone(), |set| selected.existing(&set, true));
        self.expunge_deleted(&uids).await?;
        self.tell_changes(true).await?;
        // RFC 7162 §3.2.7.
        let selected = self.selected.as_ref().filter(|_| self.enabled.condstore);
        Ok(Done(selected.map(|it| format!("HIGHESTMODSEQ {}", it.expunges_told))))
    }

    pub(super) async fn close(&mut self) -> Result<(), Failure> {
        self.check_shared_rights().await?;
        let selected = self.selected.as_ref().ok_or_else(none)?;
        if selected.require_writable(Rights::EXPUNGE).is_ok() {
            self.expunge_deleted(selected.view.uids()).await?;
        }
        self.selected = None;
        Ok(())
    }

    /// Clients ask for this often, so slices in which there is nothing to do cost no commit.
    async fn expunge_deleted(&self, uids: &Numbers) -> Result<(), Failure> {
        let selected = self.selected.as_ref().ok_or_else(none)?;
        let Some((first, last)) = uids.first().zip(uids.last()) else { return Ok(()) };
        let select = "SELECT uid FROM folder_message
                      WHERE folder_id = $1 AND uid BETWEEN $2 AND $3 AND (flags & $4) <> 0";
        let select = sql!(select, selected.folder.id, first, last, DELETED);
        let deleted = Numbers::from_iter(self.store.query_column(select).await?).intersection(uids);
        for slice in selected.slices(&deleted, SLICE) {
            messages::expunge(&self.store, selected.folder.id, &slice, Which::Deleted).await?;
        }
        Ok(())
    }

    pub(super) async fn copy(
        &mut self,
        set: &SequenceSet,
        by_uid: bool,
        to: &str,
    ) -> Result<Done, Failure> {
        let selected = self.selected.as_ref().ok_or_else(none)?;
        let slices = selected.slices(&selected.resolve(set, by_uid)?, SLICE);
        let (to, rights) = self.find(to, Rights::INSERT).await.map_err(Failure::of_target)?;
        self.require_room_for(&selected.folder, &slices, &to).await?;
        let copied = messages::copy(
            &self.store,
            (selected.folder.id, to.id),
            &slices,
            selected::settable(rights),
        );
        let copied = copied.await.map_err(Failure::of_target)?;
        self.teach(Deed::CopiedFrom(&selected.folder), &to, &copied.to).await;
        Ok(Done(copy_uid(&to, rights, &copied)))
    }

    pub(super) async fn move_to(
        &mut self,
        set: &SequenceSet,
        by_uid: bool,
        to: &str,
    ) -> Result<Done, Failure> {
        let selected = self.selected.as_ref().ok_or_else(none)?;
        let slices = selected.slices(&selected.resolve(set, by_uid)?, SLICE);
        selected.require_writable(Rights::SET_DELETED.with(Rights::EXPUNGE))?;
        let (to, rights) = self.find(to, Rights::INSERT).await.map_err(Failure::of_target)?;
        if to.owner != selected.folder.owner {
            self.require_room_for(&selected.folder, &slices, &to).await?;
        } else {
            // Each leaves a row in `expunged`.
            quota::require_disk(&self.store, 0, self.connection.disk_reserve() / 2)?;
        }
        let moved = messages::move_to(
            &self.store,
            (selected.folder.id, to.id),
            &slices,
            selected::settable(rights),
        );
        let moved = moved.await.map_err(Failure::of_target)?;
        self.teach(Deed::CopiedFrom(&selected.folder), &to, &moved.to).await;
        // It comes before the expunges (RFC 6851 §4.3).
        if let Some(code) = copy_uid(&to, rights, &moved) {
            self.out().line(format_args!("* OK [{code}] Moved"));
        }
        self.tell_changes(true).await?;
        let selected = self.selected.as_ref().filter(|_| self.enabled.qresync);
        Ok(Done(selected.map(|it| format!("HIGHESTMODSEQ {}", it.expunges_told))))
    }

    async fn require_room_for(
        &self,
        from: &Folder,
        slices: &[Vec<Span>],
        to: &Folder,
    ) -> Result<(), Failure> {
        let spans = slices.concat();
        let rows: u64 = spans.iter().map(|span| u64::from(span.count)).sum();
        quota::require_disk(&self.store, rows * ROW_SIZE, self.connection.disk_reserve())?;
        let quotas = self.quotas(&to.owner).await?;
        if quotas.tightest().is_none() || spans.is_empty() {
            return Ok(());
        }
        let sum = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM folder_message
                   WHERE folder_id = $1 AND uid BETWEEN $2 AND $3";
        let mut bytes = 0;
        for span in spans {
            bytes += self
                .store
                .query_column::<u64>(sql!(sum, from.id, span.first, span.last))
                .await?
                .pop()
                .unwrap_or(0);
        }
        Ok(quotas.require_room(bytes)?)
    }
}

/// RFC 4315 §3. Who may not read a folder learns nothing of it.
fn copy_uid(to: &Folder, rights: Rights, copied: &Copied) -> Option<String> {
    let is_told = rights.has(Rights::READ) && !copied.from.is_empty();
    is_told.then(|| format!("COPYUID {} {} {}", to.uid_validity, copied.from, copied.to))
}
