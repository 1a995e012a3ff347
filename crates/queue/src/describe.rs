//! Rows of the queue as an operator is shown them.

use jiff::Timestamp;
use pepsi_mail::state::{BounceKind, key};
use pepsi_store::{Hold, ListedRow, Row, Status, Tally};
use pepsi_web::console::filters::number;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

pub(crate) const HELD: &str = "held";

/// Such as "1,200 messages".
pub(crate) fn messages(count: u64) -> String {
    format!("{} message{}", number(count), if count == 1 { "" } else { "s" })
}

/// The status as a person would say it: paused without a timeout is held.
pub fn shown_status(status: Status, is_held: bool) -> &'static str {
    if is_held { HELD } else { status.as_str() }
}

/// Why a row has not got further.
pub fn delay_reason(ListedRow { row, damage }: &ListedRow) -> Option<String> {
    let state = &row.message.state;
    let failure = state.get(key::BOUNCE).filter(|it| it.kind == BounceKind::Permanent);
    let cause_of_hold = (state.get(key::ACCOUNT_HOLD).map(|it| it.to_string()))
        .or(failure.map(|it| format!("undeliverable: {}", it.diagnostic)))
        .or_else(|| state.get(key::JUNK).map(|it| format!("junk: {}", it.reason)))
        .filter(|_| row.is_held());
    let error = || state.get(key::DISPATCH_ERROR).or(cause_of_hold).or(state.get(key::LAST_ERROR));
    let request =
        || request(row).map(|action| format!("{action} takes effect when its attempt ends"));
    damage.clone().or_else(request).or_else(error).map(pepsi_mail::clean)
}

/// The action that waits for the end of the row's attempt.
fn request(row: &Row) -> Option<&'static str> {
    row.request().map(|hold| if hold == Hold::DeleteRequested { "delete" } else { "hold" })
}

#[derive(Serialize, ToSchema)]
pub struct QueueRow {
    id: i64,
    /// A running row may have got further: this is where a crash would leave it.
    stage: String,
    /// `pending`, `running`, `paused`, `failed` or `timeout`.
    status: &'static str,
    held: bool,
    /// `hold` or `delete`, if that waits for the end of its attempt.
    requested: Option<&'static str>,
    timeout: Option<Timestamp>,
    arrived_at: Timestamp,
    hops: u32,
    size: u64,
    message_id: Option<String>,
    mail_from: String,
    rcpt_to: Vec<String>,
    state: Value,
    /// Why the row cannot be read whole.
    damage: Option<String>,
}

impl From<&ListedRow> for QueueRow {
    fn from(ListedRow { row, damage }: &ListedRow) -> Self {
        let message = &row.message;
        Self {
            id: row.id.0,
            stage: row.stage.to_string(),
            status: row.status.as_str(),
            held: row.is_held(),
            requested: request(row),
            timeout: row.timeout,
            arrived_at: row.arrived_at,
            hops: row.hops,
            size: message.size(),
            message_id: message.quotable_header().message_id(),
            mail_from: message.envelope.mail_from().into(),
            rcpt_to: message.envelope.addresses().map(ToString::to_string).collect(),
            state: json!(message.stored_state()),
            damage: damage.clone(),
        }
    }
}

/// A row with what the console shows beside it. Of decrypted mail, the subject is as it arrived.
#[derive(Serialize, ToSchema)]
pub struct QueuedMessage {
    #[serde(flatten)]
    row: QueueRow,
    subject: Option<String>,
    decrypted: bool,
    /// Why it has not got further.
    error: Option<String>,
    /// A gate or the junk check keeps it from its recipient.
    at_gate: bool,
}

impl QueuedMessage {
    pub fn new(found: &ListedRow, at_gate: bool) -> Self {
        let message = &found.row.message;
        Self {
            row: found.into(),
            subject: message.short_subject(),
            decrypted: message.is_decrypted(),
            error: delay_reason(found),
            at_gate,
        }
    }
}

/// The rows of one status at one stage.
#[derive(Serialize, ToSchema)]
pub struct Count {
    stage: String,
    status: &'static str,
    held: bool,
    count: u64,
    bytes: u64,
    oldest: Timestamp,
}

impl From<&Tally> for Count {
    fn from(tally: &Tally) -> Self {
        let Tally { stage, status, held, rows, bytes, oldest } = tally.clone();
        Self { stage: stage.to_string(), status: status.as_str(), held, count: rows, bytes, oldest }
    }
}
