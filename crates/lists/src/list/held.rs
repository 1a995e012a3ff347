//! Posts that wait for a moderator, and requests to join that wait for an owner.
//!
//! The post stays in the queue, parked on a wait key. A decision, whether by mail, on the web or by
//! a command, is a guarded write that settles the key, so the first one wins. The stage at which it
//! waits then carries it out. The record outlives the post, to tell a late moderator what became of it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_mail::{Address, clean};
use pepsi_pipeline::{Context, Message, Next, auto_reply, compute};
use pepsi_store::{Error, QueueId, Record, Result, Store, Transaction, Value, earlier, later, sql};
use pepsi_web::mail_view::MailView;

use super::{HOUR, List, new_reference};

const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 86_400);
const MAX_EXPLANATION_CHARS: usize = 2000;

const COLUMNS: &str = "id, kind, list, queue_id, stage, author, subject, reason, held_at, due_at, \
                       verdict, decided_by, explanation";
/// An operator may have deleted the row.
const IS_QUEUED: &str = "EXISTS (SELECT 1 FROM workqueue WHERE workqueue.id = queue_id)";

#[derive(Debug, Clone)]
pub struct HeldPost {
    /// What the moderators' token refers to.
    pub id: String,
    pub kind: HeldKind,
    pub list: Address,
    /// Until the decision has been carried out.
    pub queue_id: Option<QueueId>,
    /// Where its row waits.
    pub stage: Option<String>,
    pub author: Address,
    pub subject: String,
    /// Why it is held.
    pub reason: String,
    pub held_at: Timestamp,
    pub due_at: Timestamp,
    pub decision: Option<Moderation>,
}

#[derive(Debug, Clone)]
pub struct Moderation {
    pub disposition: Disposition,
    /// Empty if nobody decided.
    pub by: String,
    /// For the poster. It may be empty, or have several lines.
    pub explanation: String,
}

choice! {
    pub enum HeldKind {
        Post = "post",
        /// A request to join. Its author is the applicant.
        Join = "join",
    }
}

impl HeldKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Post => "post",
            Self::Join => "request",
        }
    }
}

choice! {
    pub enum Disposition {
        Approved = "approved",
        Rejected = "rejected",
        /// Like `Rejected`, but the poster is not told.
        Discarded = "discarded",
        Expired = "expired",
    }
}

impl Disposition {
    /// What a moderator means by `word`.
    pub fn asked_by(word: &str) -> Option<Self> {
        match word.to_lowercase().as_str() {
            "approve" | "approved" | "accept" => Some(Self::Approved),
            "reject" | "rejected" => Some(Self::Rejected),
            "discard" => Some(Self::Discarded),
            _ => None,
        }
    }
}

impl Moderation {
    pub fn new(disposition: Disposition, by: &str, explanation: &str) -> Self {
        let explanation = String::from_iter(explanation.trim().chars().take(MAX_EXPLANATION_CHARS));
        let explanation = Vec::from_iter(explanation.lines().map(clean)).join("\n");
        Self { disposition, by: clean(by), explanation }
    }
}

/// Such as `approved by ann@example.org`.
impl fmt::Display for Moderation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.disposition {
            Disposition::Expired => f.write_str("dropped, as no moderator decided in time"),
            disposition => write!(f, "{disposition} by {}", self.by),
        }
    }
}

impl HeldPost {
    /// The record for the row that a stage runs on. It is not stored yet.
    pub fn new(
        list: &List,
        author: Address,
        reason: &str,
        message: &Message,
        context: &Context<'_>,
    ) -> Self {
        Self {
            id: new_reference(),
            kind: HeldKind::Post,
            list: list.address.clone(),
            queue_id: Some(context.id),
            stage: Some(context.stage.to_string()),
            author,
            subject: clean(auto_reply::subject(message)),
            reason: reason.to_owned(),
            held_at: context.now,
            due_at: later(context.now, list.settings.hold_for),
            decision: None,
        }
    }

    pub fn insert(&self) -> Transaction {
        let insert = format!(
            "INSERT INTO list_held_post ({COLUMNS}, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, '', '', $11)"
        );
        Transaction::from_iter([sql!(
            insert,
            &self.id,
            self.kind.as_str(),
            self.list.as_str(),
            self.queue_id,
            self.stage.clone(),
            self.author.as_str(),
            &self.subject,
            &self.reason,
            self.held_at,
            self.due_at,
            later(self.due_at, REMEMBERED_FOR),
        )])
    }

    /// Parks the post until it is decided or due.
    pub fn wait(&self) -> Next {
        let who = if self.kind == HeldKind::Join { "an owner" } else { "a moderator" };
        Next::wait(self.wait_key(), self.due_at, format!("for {who}: {}", self.reason))
    }

    /// Its guard fails if another decision came first.
    pub fn decide(&self, decision: &Moderation, now: Timestamp) -> Transaction {
        let Moderation { disposition, by, explanation } = decision;
        let update = "UPDATE list_held_post SET verdict = $2, decided_by = $3, explanation = $4
                      WHERE id = $1 AND verdict IS NULL";
        let update = sql!(update, &self.id, disposition.as_str(), by, explanation);
        let mut writes = Transaction::from_iter([update.guarded()]);
        writes.append(self.wake(now));
        writes
    }

    /// Has its stage run again, even if an operator has stopped the row meanwhile.
    pub fn wake(&self, now: Timestamp) -> Transaction {
        let mut writes = Transaction::default();
        writes.settle(&self.wait_key(), now);
        if let (Some(id), Some(stage)) = (self.queue_id, &self.stage) {
            writes.resume_stopped(id, stage);
        }
        writes
    }

    /// The post as a page shows it. None if it has left the queue, or a stage has opened it, to which
    /// an operator sent it on.
    pub async fn view(&self, store: &Store) -> Result<Option<MailView>> {
        let Some(id) = self.queue_id else { return Ok(None) };
        let message = store.row(id).await?.map(|row| row.message);
        let Some(message) = message.filter(|it| !it.is_decrypted()) else { return Ok(None) };
        let body = store.load_body(&message.body).await?;
        Ok(Some(compute(move || MailView::of(&message.header, &body).0).await))
    }

    /// Commits a decision, and says whether it was the first.
    pub async fn decide_now(&self, store: &Store, decision: &Moderation) -> Result<bool> {
        match store.commit(self.decide(decision, store.now())).await {
            Err(Error::Guard) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The decision to carry out, which may be that time is up, and the writes that let go of the
    /// row. There is none while it waits.
    pub fn conclude(&self, now: Timestamp) -> Option<(Moderation, Transaction)> {
        let mut writes = Transaction::default();
        let decision = match self.decision.clone() {
            Some(decision) => decision,
            None if now < self.due_at => return None,
            None => {
                let expiry = Moderation::new(Disposition::Expired, "", "");
                writes = self.decide(&expiry, now);
                expiry
            }
        };
        writes.push(sql!("UPDATE list_held_post SET queue_id = NULL WHERE id = $1", &self.id));
        Some((decision, writes))
    }

    fn wait_key(&self) -> String {
        format!("list-post/{}", self.id)
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            id: record.take()?,
            kind: record.take_parsed()?,
            list: record.take_parsed()?,
            queue_id: record.take()?,
            stage: record.take()?,
            author: record.take_parsed()?,
            subject: record.take()?,
            reason: record.take()?,
            held_at: record.take()?,
            due_at: record.take()?,
            decision: match record.take::<Option<String>>()? {
                None => None,
                Some(word) => Some(Moderation {
                    disposition: pepsi_config::Value::from_text(&word).map_err(Error::Data)?,
                    by: record.take()?,
                    explanation: record.take()?,
                }),
            },
        })
    }
}

/// The post that a moderator's token refers to, if it waits or has been decided.
pub async fn by_id(store: &Store, id: &str) -> Result<Option<HeldPost>> {
    let condition = format!("id = $1 AND (verdict IS NOT NULL OR {IS_QUEUED})");
    Ok(select(store, &condition, vec![id.into()]).await?.pop())
}

/// The record of a row, if `list` holds it.
pub async fn of_row(store: &Store, list: &List, row: QueueId) -> Result<Option<HeldPost>> {
    let values = vec![row.into(), list.address.as_str().into()];
    Ok(select(store, "queue_id = $1 AND list = $2", values).await?.pop())
}

/// The posts that await a decision, the oldest first.
pub async fn waiting(store: &Store, list: &List) -> Result<Vec<HeldPost>> {
    let condition = format!("list = $1 AND verdict IS NULL AND {IS_QUEUED} ORDER BY held_at, id");
    select(store, &condition, vec![list.address.as_str().into()]).await
}

/// Each list where some have waited since before `time`: how many, and since when.
pub async fn overdue(store: &Store, time: Timestamp) -> Result<Vec<(Address, u64, Timestamp)>> {
    let select = format!(
        "SELECT list, COUNT(*), MIN(held_at) FROM list_held_post
         WHERE verdict IS NULL AND held_at < $1 AND {IS_QUEUED} GROUP BY list ORDER BY list"
    );
    let read = |mut record: Record| Ok((record.take_parsed()?, record.take()?, record.take()?));
    store.query(sql!(select, time)).await?.into_iter().map(read).collect()
}

/// Whether a request of `address` to join awaits a decision.
pub async fn awaits_admission(store: &Store, list: &List, address: &Address) -> Result<bool> {
    let condition = format!("list = $1 AND kind = 'join' AND verdict IS NULL AND {IS_QUEUED}");
    let requests = select(store, &condition, vec![list.address.as_str().into()]).await?;
    Ok(requests.iter().any(|request| request.author.canonical() == address.canonical()))
}

/// How many of this `kind` the list has held in the last hour, decided or not.
pub async fn count_recent(store: &Store, list: &List, kind: HeldKind) -> Result<u64> {
    let count =
        "SELECT COUNT(*) FROM list_held_post WHERE list = $1 AND held_at > $2 AND kind = $3";
    let count = sql!(count, list.address.as_str(), earlier(store.now(), HOUR), kind.as_str());
    Ok(store.query_column(count).await?.pop().unwrap_or(0))
}

async fn select(store: &Store, condition: &str, values: Vec<Value>) -> Result<Vec<HeldPost>> {
    let select = format!("SELECT {COLUMNS} FROM list_held_post WHERE {condition}");
    let records = store.query(pepsi_store::Statement::new(select, values)).await?;
    records.into_iter().map(HeldPost::read).collect()
}
