//! The list, for each recipient, of the mail that gates keep from them, and what they can do with it.
//!
//! An entry counts only while its row is at the gate, and neither released nor held by an operator.
//! So whatever else is done to the row, the list stays true, and other mail never touches it.

mod cursor;
mod decision;
pub mod digest;
pub mod expiry;
pub mod operations;
pub mod page_link;
pub mod reply;
pub mod rerun;
mod review;
pub mod start_line;

pub use cursor::{Cursor, Whom};
pub use decision::{Decision, DecisionResult, decide};
use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_mail::{Address, clean};
use pepsi_operation::ManagedAddresses;
use pepsi_pipeline::{Context, Defer, Message, Prepare, async_trait};
use pepsi_store::secret::Secret;
use pepsi_store::{
    Hold, QueueId, Record, Result, Row, Statement, Status, Store, Transaction, Value, sql,
};
pub use review::Review;
use serde::Serialize;
use utoipa::ToSchema;

/// So much of a stranger's From and Subject is kept.
const MAX_QUOTED_CHARS: usize = 200;
const SWEEP_SLICE: usize = 500;

const SELECT: &str = "SELECT queue_id, recipient, gate, standing, since, reason, sender, author,
                      subject FROM held_mail";
const IS_AT_GATE: &str = "EXISTS (SELECT 1 FROM workqueue
                      WHERE id = queue_id AND stage = gate AND COALESCE(hold, 'stage') = 'stage')";

/// One message that a gate keeps from one recipient.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct HeldMessage {
    #[schema(value_type = i64)]
    pub id: QueueId,
    #[schema(value_type = String)]
    pub recipient: Address,
    pub stage: String,
    /// `waiting` or `held`.
    #[schema(value_type = String)]
    pub standing: HoldKind,
    pub since: Timestamp,
    pub reason: String,
    /// Of the envelope; empty for the null sender.
    pub sender: String,
    /// The `From` field, which anyone can write.
    pub from: String,
    pub subject: String,
}

choice! {
    #[derive(Serialize)]
    #[serde(rename_all = "lowercase")]
    pub enum HoldKind {
        /// For its sender to confirm or pay.
        Waiting = "waiting",
        /// Until its recipient or an operator decides.
        Held = "held",
    }
}

/// Whose entries a listing has.
#[derive(Clone, Copy)]
pub enum Listed<'a> {
    /// One [`Address::mailbox`].
    For(&'a str),
    Managed(&'a ManagedAddresses),
}

impl Listed<'_> {
    fn condition(self, parameters: &mut Vec<Value>) -> String {
        let is_theirs = match self {
            Self::For(mailbox) => {
                parameters.push(mailbox.into());
                format!("mailbox = ${}", parameters.len())
            }
            Self::Managed(managed) => managed.condition("mailbox", parameters),
        };
        format!("{is_theirs} AND {IS_AT_GATE}")
    }
}

impl HeldMessage {
    pub async fn find(store: &Store, id: QueueId) -> Result<Option<Self>> {
        let select = format!("{SELECT} WHERE queue_id = $1 AND {IS_AT_GATE}");
        Ok(Self::load(store, sql!(select, id)).await?.pop())
    }

    /// A page of the entries of one [`Address::mailbox`], or of all, from the newest back.
    pub async fn list(
        store: &Store,
        mailbox: Option<&str>,
        before: Option<QueueId>,
        limit: usize,
    ) -> Result<Vec<Self>> {
        let all = ManagedAddresses::ALL;
        Self::page(store, mailbox.map_or(Listed::Managed(&all), Listed::For), before, limit).await
    }

    pub async fn page(
        store: &Store,
        listed: Listed<'_>,
        before: Option<QueueId>,
        limit: usize,
    ) -> Result<Vec<Self>> {
        let mut parameters = vec![before.unwrap_or(QueueId(i64::MAX)).into(), limit.into()];
        let filter = listed.condition(&mut parameters);
        let select =
            format!("{SELECT} WHERE queue_id < $1 AND {filter} ORDER BY queue_id DESC LIMIT $2");
        Self::load(store, Statement::new(select, parameters)).await
    }

    /// A page in another `order`, which follows `ORDER BY`.
    pub async fn sorted_page(
        store: &Store,
        listed: Listed<'_>,
        order: &str,
        offset: u32,
        limit: usize,
    ) -> Result<Vec<Self>> {
        let mut parameters = vec![limit.into(), offset.into()];
        let filter = listed.condition(&mut parameters);
        let select =
            format!("{SELECT} WHERE {filter} ORDER BY {order}, queue_id DESC LIMIT $1 OFFSET $2");
        Self::load(store, Statement::new(select, parameters)).await
    }

    pub async fn count(store: &Store, listed: Listed<'_>) -> Result<u64> {
        let mut parameters = Vec::new();
        let filter = listed.condition(&mut parameters);
        let select = format!("SELECT COUNT(*) FROM held_mail WHERE {filter}");
        let counts: Vec<u64> = store.query_column(Statement::new(select, parameters)).await?;
        Ok(counts.into_iter().sum())
    }

    /// The address in `from`, unless that is cut short or malformed.
    pub fn author(&self) -> Option<Address> {
        if self.from.chars().count() >= MAX_QUOTED_CHARS {
            return None;
        }
        // Decoding has left the name without the quotes that it may need.
        let bracketed = self.from.rsplit_once('<').and_then(|(_, rest)| rest.split_once('>'));
        let bare = || self.from.split_whitespace().next();
        bracketed.map(|(address, _)| address).or_else(bare)?.parse().ok()
    }

    /// Its row, if that still rests at the gate.
    pub async fn row(&self, store: &Store) -> Result<Option<Row>> {
        let rests = |row: &Row| {
            row.status == Status::Paused
                && *row.stage == *self.stage
                && matches!(row.hold, None | Some(Hold::Stage))
        };
        Ok(store.row(self.id).await?.filter(rests))
    }

    async fn load(store: &Store, select: Statement) -> Result<Vec<Self>> {
        let read = |mut record: Record| {
            Ok(Self {
                id: record.take()?,
                recipient: record.take_parsed()?,
                stage: record.take()?,
                standing: record.take_parsed()?,
                since: record.take()?,
                reason: record.take()?,
                sender: record.take()?,
                from: record.take()?,
                subject: record.take()?,
            })
        };
        store.query(select).await?.into_iter().map(read).collect()
    }
}

/// Such as `2 held messages`.
pub fn counted(count: usize) -> String {
    format!("{count} held message{}", if count == 1 { "" } else { "s" })
}

/// The secret behind links and reply addresses. Without a gate, the first digest or link makes it.
fn secret() -> Secret {
    Secret::named("held")
}

/// Provides [`secret`] for a gate.
pub struct SharedSecret;

#[async_trait]
impl Prepare for SharedSecret {
    async fn prepare(&self, store: &Store) -> Result<(), Defer> {
        secret().prepare(store).await
    }
}

/// Deletes the entries whose rows have left their gate.
async fn sweep(store: &Store) -> Result<()> {
    let is_gone = "NOT EXISTS (SELECT 1 FROM workqueue WHERE id = queue_id AND stage = gate)";
    let find = format!(
        "SELECT queue_id FROM held_mail WHERE queue_id > $1 AND {is_gone} ORDER BY 1 LIMIT $2"
    );
    let delete = format!("DELETE FROM held_mail WHERE queue_id BETWEEN $1 AND $2 AND {is_gone}");
    let mut after = QueueId(0);
    loop {
        let gone: Vec<QueueId> = store.query_column(sql!(find.clone(), after, SWEEP_SLICE)).await?;
        let (Some(&first), Some(&last)) = (gone.first(), gone.last()) else { return Ok(()) };
        store.execute(sql!(delete.clone(), first, last)).await?;
        after = last;
    }
}

/// Lists the row that a stage runs on. A rerun does not make it news again.
pub fn enter(
    kind: HoldKind,
    reason: &str,
    recipient: &Address,
    message: &Message,
    context: &Context<'_>,
) -> Transaction {
    let [author, subject] = ["From", "Subject"].map(|name| {
        let text = message.quotable_header().first(name).map(|field| field.decoded());
        clean(String::from_iter(text.unwrap_or_default().chars().take(MAX_QUOTED_CHARS)))
    });
    let upsert = "INSERT INTO held_mail (queue_id, mailbox, recipient, gate, standing, since,
            reason, sender, author, subject, is_news)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
        ON CONFLICT (queue_id) DO UPDATE
        SET mailbox = $2, recipient = $3, gate = $4, standing = $5, since = $6, reason = $7,
            is_news = $11
        WHERE held_mail.recipient <> $3 OR held_mail.gate <> $4 OR held_mail.standing <> $5";
    Transaction::from_iter([sql!(
        upsert,
        context.id,
        recipient.mailbox(),
        recipient.as_str(),
        &**context.stage,
        kind.as_str(),
        context.now,
        clean(reason),
        message.original_sender().map(|sender| sender.to_string()).unwrap_or_default(),
        author,
        subject,
        kind == HoldKind::Held,
    )])
}
