//! The list, for each recipient, of the mail that gates keep from them.

use pepsi_config::choice;
use pepsi_pipeline::{Context, Message};
use pepsi_store::{QueueId, Statement, Transaction, sql};

/// So much of a stranger's From and Subject is kept.
const MAX_QUOTED_CHARS: usize = 200;

choice! {
    pub enum Standing {
        /// For its sender to confirm or pay.
        Waiting = "waiting",
        /// Until its recipient or an operator decides.
        Held = "held",
    }
}

/// Lists the row that a stage runs on. A rerun does not make it news again.
pub(super) fn enter(
    standing: Standing,
    reason: &str,
    message: &Message,
    context: &Context<'_>,
) -> Transaction {
    let recipient = super::recipient(message);
    let [author, subject] = ["From", "Subject"].map(|name| {
        let text = message.quotable_header().first(name).map(|field| field.decoded());
        pepsi_mail::clean(String::from_iter(
            text.unwrap_or_default().chars().take(MAX_QUOTED_CHARS),
        ))
    });
    let upsert = "INSERT INTO held_mail VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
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
        standing.as_str(),
        context.now,
        pepsi_mail::clean(reason),
        message.original_sender().map(|sender| sender.to_string()).unwrap_or_default(),
        author,
        subject,
        standing == Standing::Held,
    )])
}

pub(super) fn strike(id: QueueId) -> Statement {
    sql!("DELETE FROM held_mail WHERE queue_id = $1", id)
}
