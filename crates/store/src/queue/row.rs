//! A queue row, and how it maps to columns.

use std::sync::LazyLock;

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_config::{StageName, choice};
use pepsi_mail::state::key;
use pepsi_mail::{Address, Envelope, Header, State};

use super::claim::{BULK, ISOLATED_LANE, lane_of};
use super::shared_header::{self, SharedHeader};
use crate::{Body, Error, NodeId, QueueId, Record, Result, Value};

/// A message, and its place in the pipeline.
#[derive(Debug, Clone)]
pub struct Row {
    pub id: QueueId,
    /// Checked and raised by every transition.
    pub version: i64,
    pub stage: StageName,
    pub status: Status,
    /// The line it waits in while pending: its stage, or `stage/destination`.
    pub lane: String,
    /// The node that runs it.
    pub owner: Option<NodeId>,
    /// When a paused row becomes pending. Paused without one, it is held.
    pub timeout: Option<Timestamp>,
    /// Settling this key ends the pause early.
    pub wait_key: Option<String>,
    pub hold: Option<Hold>,
    /// Stages passed, including those that its ancestors passed.
    pub hops: u32,
    /// How often in a row its stage has failed to run.
    pub deferrals: u32,
    /// How often in a row a process died while running it.
    pub crashes: u32,
    pub arrived_at: Timestamp,
    /// When it came to its stage, or an operator gave it a new start there.
    pub entered_at: Timestamp,
    pub message: Message,
    /// Only [`crate::Store::place_headers`] may give it one that it was not read with.
    pub shared_header: Option<SharedHeader>,
}

/// What a stage works on.
#[derive(Debug, Clone)]
pub struct Message {
    pub envelope: Envelope,
    pub header: Header,
    pub body: Body,
    /// Without `dsn`, which is part of the envelope.
    pub state: State,
    /// The header as it arrived, if the message has been decrypted here. This marks the content as
    /// confidential; it is not in the state, which any stage can replace.
    pub outer_header: Option<Header>,
}

choice! {
    pub enum Status {
        Pending = "pending",
        Running = "running",
        Paused = "paused",
        Failed = "failed",
        Timeout = "timeout",
    }
}

choice! {
    pub enum Hold {
        /// Its stage holds it.
        Stage = "stage",
        Operator = "operator",
        /// Its stage held it, and is now to let it pass.
        Released = "released",
        /// It was running, and an operator wants what is left of it held.
        HoldRequested = "hold-requested",
        /// It was running, and an operator wants what is left of it deleted.
        DeleteRequested = "delete-requested",
    }
}

const SHORT_SUBJECT_CHARS: usize = 200;

/// Only an edit by hand makes a higher version, and raising that could overflow.
pub(super) const MAX_VERSION: i64 = 1 << 62;

/// Names and PostgreSQL types, in the order of [`Row::values`] and [`Row::read`].
pub(super) const COLUMNS: [(&str, &str); 26] = [
    ("id", "bigint"),
    ("version", "bigint"),
    ("stage", "text"),
    ("status", "text"),
    ("lane", "text"),
    ("owner", "bigint"),
    ("timeout", "bigint"),
    ("wait_key", "text"),
    ("hold", "text"),
    ("hops", "bigint"),
    ("deferrals", "bigint"),
    ("crashes", "bigint"),
    ("arrived_at", "bigint"),
    ("entered_at", "bigint"),
    ("body_id", "bigint"),
    ("body_size", "bigint"),
    ("body_8bit", "boolean"),
    ("body_shared", "boolean"),
    ("mail_from", "text"),
    ("rcpt_to", "jsonb"),
    ("state", "jsonb"),
    ("header", "bytea"),
    ("outer_header", "bytea"),
    ("header_id", "bigint"),
    ("header_pieces", "text"),
    ("header_size", "bigint"),
];

/// Parts the columns of a row from the last three, which refer to its shared header.
pub(super) fn split_off_reference(record: Record) -> (Record, Record) {
    let mut values = record.into_values();
    let reference = values.split_off(values.len().saturating_sub(3));
    (Record::new(values), Record::new(reference))
}

pub(super) static COLUMN_NAMES: LazyLock<String> =
    LazyLock::new(|| COLUMNS.map(|(name, _)| name).join(", "));

impl Row {
    /// A pending row that has not been stored yet.
    pub fn new(id: QueueId, stage: StageName, message: Message, now: Timestamp) -> Self {
        Self {
            id,
            version: 1,
            lane: stage.to_string(),
            stage,
            status: Status::Pending,
            owner: None,
            timeout: None,
            wait_key: None,
            hold: None,
            hops: 0,
            deferrals: 0,
            crashes: 0,
            arrived_at: now,
            entered_at: now,
            message,
            shared_header: None,
        }
    }

    /// Changes the status, and clears what belonged to the one before.
    pub fn set_status(&mut self, status: Status) {
        (self.status, self.owner, self.timeout, self.wait_key) = (status, None, None, None);
    }

    pub fn is_held(&self) -> bool {
        self.status == Status::Paused && self.timeout.is_none()
    }

    /// What an operator wants done once its attempt ends.
    pub fn request(&self) -> Option<Hold> {
        self.hold.filter(|hold| matches!(hold, Hold::HoldRequested | Hold::DeleteRequested))
    }

    pub(super) fn values(&self) -> Vec<Value> {
        let Message { envelope, body, state, .. } = &self.message;
        let [header, outer_header, header_id, header_pieces, header_size] =
            shared_header::values(self);
        let [body_id, body_size, body_8bit, body_shared] = body.values();
        vec![
            self.id.into(),
            self.version.into(),
            (*self.stage).into(),
            self.status.as_str().into(),
            match self.message.is_bulk() && !self.lane.starts_with(ISOLATED_LANE) {
                true => format!("{}{BULK}", self.lane).into(),
                false => self.lane.as_str().into(),
            },
            self.owner.into(),
            self.timeout.into(),
            self.wait_key.as_deref().into(),
            self.hold.map(Hold::as_str).into(),
            self.hops.into(),
            self.deferrals.into(),
            self.crashes.into(),
            self.arrived_at.into(),
            self.entered_at.into(),
            body_id,
            body_size,
            body_8bit,
            body_shared,
            envelope.mail_from().into(),
            Value::json(&Vec::from_iter(envelope.addresses())),
            match envelope.dsn() {
                Some(_) => Value::json(&self.message.stored_state()),
                None => Value::json(state),
            },
            header,
            outer_header,
            header_id,
            header_pieces,
            header_size,
        ]
    }

    /// Reads the columns that follow the id and the version, up to the headers as they are stored.
    pub(super) fn read(id: QueueId, version: i64, mut record: Record) -> Result<Self> {
        Ok(Self {
            id,
            version,
            stage: record.take::<String>()?.as_str().into(),
            status: record.take_parsed()?,
            lane: lane_of(record.take()?),
            owner: record.take()?,
            timeout: record.take()?,
            wait_key: record.take()?,
            hold: record.take_parsed()?,
            hops: record.take()?,
            deferrals: record.take()?,
            crashes: record.take()?,
            arrived_at: record.take()?,
            entered_at: record.take()?,
            message: Message::read(record)?,
            shared_header: None,
        })
    }
}

impl Message {
    /// A message that Pepsi itself has written. It has no `origin`.
    pub fn generated(envelope: Envelope, (header, body): (Header, Bytes)) -> Self {
        Self { envelope, header, body: body.into(), state: State::NULL, outer_header: None }
    }

    /// Whether header and body hold what arrived encrypted.
    pub fn is_decrypted(&self) -> bool {
        self.outer_header.is_some()
    }

    /// Whether it is one of a list's many copies, which let other mail go first.
    pub fn is_bulk(&self) -> bool {
        self.state.has(key::LIST_COPY)
    }

    /// The header that reports, automatic replies and the history may quote.
    pub fn quotable_header(&self) -> &Header {
        self.outer_header.as_ref().unwrap_or(&self.header)
    }

    /// The start of that header's subject.
    pub fn short_subject(&self) -> Option<String> {
        let subject = self.quotable_header().first("Subject")?.decoded();
        Some(pepsi_mail::clean(String::from_iter(subject.chars().take(SHORT_SUBJECT_CHARS))))
    }

    /// The sender before any SRS rewriting, which saves an answer a trip out and back in.
    pub fn original_sender(&self) -> Option<Address> {
        let sender = self.envelope.sender.clone()?;
        let original = self.state.get(key::SRS).and_then(|srs| srs.original.parse().ok());
        Some(original.unwrap_or(sender))
    }

    /// Header and body, in bytes.
    pub fn size(&self) -> u64 {
        self.header.as_bytes().len() as u64 + self.body.size()
    }

    /// The state as the database and custom stages have it: with `dsn`.
    pub fn stored_state(&self) -> State {
        let mut state = self.state.clone();
        if let Some(dsn) = self.envelope.dsn() {
            state.set(key::DSN, dsn);
        }
        state
    }

    fn read(mut record: Record) -> Result<Self> {
        let body = Body::read(&mut record)?;
        let sender = record.take_parsed()?;
        let mut envelope = Envelope::new(sender, record.take_json::<Vec<Address>>()?);
        let mut state: State = record.take_json()?;
        state.check().map_err(Error::Data)?;
        envelope.set_dsn(state.get(key::DSN).unwrap_or_default());
        state.remove(key::DSN.name);
        let header = record.take::<Bytes>()?.into();
        let outer_header = record.take::<Option<Bytes>>()?.map(Header::from);
        Ok(Self { envelope, header, body, state, outer_header })
    }
}
