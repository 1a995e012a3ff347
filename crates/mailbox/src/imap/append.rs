//! `APPEND`, of one message or several, which are stored together or not at all (RFC 3502).
//!
//! A message goes to the database as it arrives, like the body of one in the queue. It is then loaded
//! within `BODY_MEMORY`, to be taken apart.

use pepsi_imap::flags::Flags;
use pepsi_imap::read::Append;
use pepsi_imap::sequence::Numbers;
use pepsi_store::{BodyWriter, Transaction};

use super::Session;
use super::answer::{Done, Failure, Output};
use super::lessons::Deed;
use super::selected::settable;
use crate::content::{BATCH, MEMORY_FACTOR, NewContent};
use crate::error::on_guard;
use crate::folder::Folder;
use crate::messages::{NewEntry, SLICE, keywords};
use crate::quota::{self, Quotas};
use crate::rights::Rights;
use crate::{Error, Result};

pub struct Upload {
    tag: String,
    folder: Folder,
    rights: Rights,
    quotas: Quotas,
    /// Of all its messages so far.
    bytes: u64,
    keywords: Flags,
    complete: Vec<(NewContent, NewEntry)>,
    /// What the complete ones hold in memory.
    weight: usize,
    arriving: Option<Arriving>,
}

struct Arriving {
    append: Append,
    missing: u64,
    body: BodyWriter,
}

impl Session {
    pub(super) async fn begin_message(&mut self, append: Append) -> Result<(), Failure> {
        let (tag, waits) = (append.tag.clone(), append.waits);
        match self.admit(append).await {
            Ok(()) if waits => self.out().line("+ Go on"),
            Ok(()) => {}
            Err(failure) => self.refuse(&tag, failure)?,
        }
        Ok(())
    }

    pub(super) async fn continue_message(&mut self, piece: &[u8]) -> Result<(), Failure> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        if let Err(error) = upload.receive(piece, &self.store).await {
            let tag = upload.tag.clone();
            self.refuse(&tag, error.into())?;
        }
        Ok(())
    }

    pub(super) async fn end_append(&mut self) -> Result<(), Failure> {
        let Some(upload) = self.upload.take() else { return Ok(()) };
        let tag = upload.tag.clone();
        let result = upload.commit(self).await.map_err(Failure::of_target);
        self.conclude(&tag, result, true).await
    }

    fn refuse(&mut self, tag: &str, failure: Failure) -> Result<(), Failure> {
        self.upload = None;
        self.reader.refuse_append();
        failure.answer(self.out(), tag)
    }

    async fn admit(&mut self, mut append: Append) -> Result<(), Failure> {
        let mut upload = match self.upload.take() {
            Some(upload) => upload,
            None => {
                let found = self.find(&append.folder, Rights::INSERT).await;
                let (folder, rights) = found.map_err(Failure::of_target)?;
                Box::new(Upload {
                    tag: append.tag.clone(),
                    quotas: self.quotas(&folder.owner).await?,
                    folder,
                    rights,
                    bytes: 0,
                    keywords: Flags::default(),
                    complete: Vec::new(),
                    weight: 0,
                    arriving: None,
                })
            }
        };
        let limit = self.option(|options| options.max_append_size.0)?;
        if append.size > limit {
            return Err(Failure::no(format_args!("[TOOBIG] A message may have {limit} bytes")));
        }
        if append.size == 0 {
            return Err(Failure::no("An empty message cancels the APPEND"));
        }
        if upload.complete.len() >= SLICE as usize {
            return Err(Error::Limit(format!("one APPEND may have {SLICE} messages")).into());
        }
        upload.bytes += append.size;
        upload.quotas.require_room(upload.bytes)?;
        quota::require_disk(&self.store, 2 * append.size, self.connection.disk_reserve())?;

        let (mask, sets_keywords) = settable(upload.rights);
        append.flags.system &= mask;
        append.flags.keywords.retain(|_| sets_keywords);
        if append.flags.keywords.iter().any(|keyword| !upload.keywords.has_keyword(keyword)) {
            for keyword in &append.flags.keywords {
                upload.keywords.add(keyword).map_err(Failure::bad)?;
            }
            keywords::require_room(&self.store, upload.folder.id, &upload.keywords).await?;
        }
        upload.arriving =
            Some(Arriving { missing: append.size, append, body: self.store.write_body() });
        self.upload = Some(upload);
        Ok(())
    }
}

impl Upload {
    async fn receive(&mut self, piece: &[u8], store: &pepsi_store::Store) -> Result<()> {
        let Some(arriving) = &mut self.arriving else { return Ok(()) };
        arriving.body.write(piece).await?;
        arriving.missing = arriving.missing.saturating_sub(piece.len() as u64);
        let Some(Arriving { append, body, .. }) = self.arriving.take_if(|it| it.missing == 0)
        else {
            return Ok(());
        };
        let body = body.finish().await?;
        let loaded = store.load_body_with_room(&body, append.size * MEMORY_FACTOR).await;
        store.abandon_body(&body);
        drop(body);
        let (bytes, _room) = loaded?;
        let mut content = if append.is_binary {
            NewContent::new(store, bytes).await?
        } else {
            NewContent::from_file(store, bytes).await?
        };
        // A slow client must not keep much in memory, however many messages it brings.
        if self.weight + content.weight() > BATCH {
            content.upload(store).await?;
        }
        self.weight += content.weight();
        let mut entry = NewEntry::new(&content, append.date.unwrap_or_else(|| store.now()));
        entry.flags = append.flags;
        self.complete.push((content, entry));
        Ok(())
    }

    async fn commit(self: Box<Self>, session: &Session) -> Result<Done> {
        let store = &session.store;
        let mut writes = Transaction::default();
        for (content, entry) in self.complete {
            writes.append(content.into_writes());
            writes.append(entry.writes(self.folder.id, store.now()));
        }
        let records = store.commit(writes).await.map_err(on_guard(Error::NoFolder))?;
        let uids = records.into_iter().map(|mut record| record.take::<u32>());
        let uids = uids.collect::<Result<Numbers, _>>()?;
        session.teach(Deed::Appended, &self.folder, &uids).await;
        // RFC 4315 §3.
        let is_told = self.rights.has(Rights::READ);
        Ok(Done(is_told.then(|| format!("APPENDUID {} {uids}", self.folder.uid_validity))))
    }
}
