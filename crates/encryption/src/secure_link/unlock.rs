//! Opening a link: the passcode, the ticket that stands for it afterwards, and reading.

use std::ops::Range;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use jiff::Timestamp;
use pepsi_store::{Error, Result, Store, Transaction, later, sql};

use super::cipher::{CipherError, Key, PIECE};
use super::{Content, Link, Passcode, Token};

/// How long a browser need not give the passcode again.
const TICKET_LIFETIME: Duration = Duration::from_secs(2 * 3600);

/// The key of a sealed message, and where in the plaintext its [`Content`] is.
#[derive(Clone)]
pub(super) struct Access {
    pub key: Key,
    pub content: Range<usize>,
}

/// A guess that has been paid for.
pub struct Attempt {
    link: Link,
    token: Token,
}

/// Proof of the right passcode.
pub struct Unlocked {
    link: Link,
    access: Access,
}

/// A stretch of the plaintext, a piece at a time.
pub struct Reader {
    store: Store,
    body_id: i64,
    key: Key,
    rest: Range<usize>,
}

impl Link {
    /// Spends a guess before it is judged, so that no number of racing requests gets an extra one.
    /// `None` if there is none left.
    pub async fn attempt(&self, store: &Store, token: &Token) -> Result<Option<Attempt>> {
        let spend = "UPDATE secure_link SET guesses_left = guesses_left - 1
                     WHERE id = $1 AND guesses_left > 0 RETURNING guesses_left";
        let Some(mut row) = store.execute(sql!(spend, &self.id)).await?.pop() else {
            return Ok(None);
        };
        let link = Self { guesses_left: row.take()?, ..self.clone() };
        Ok(Some(Attempt { link, token: token.clone() }))
    }

    /// Fails with [`Error::Guard`] if a right passcode has just given a guess back.
    pub fn if_locked(&self) -> Transaction {
        let touch = "UPDATE secure_link SET guesses_left = 0 WHERE id = $1 AND guesses_left = 0";
        Transaction::from_iter([sql!(touch, &self.id).guarded()])
    }

    /// What [`Unlocked::begin`] gave this ticket for, unless the ticket has expired.
    pub fn resume(&self, token: &Token, ticket: &str, now: Timestamp) -> Option<Unlocked> {
        let sealed = BASE64URL_NOPAD.decode(ticket.as_bytes()).ok()?;
        let plain = token.ticket_key(&self.ticket_salt).open(&sealed)?;
        let (until, access) = plain.split_first_chunk()?;
        let access = Access::from_bytes(access)?;
        (now.as_second() < i64::from_be_bytes(*until))
            .then(|| Unlocked { link: self.clone(), access })
    }
}

impl Attempt {
    pub fn guesses_left(&self) -> u32 {
        self.link.guesses_left
    }

    /// `None` for a wrong passcode. This computes for a while.
    pub fn judge(self, passcode: &Passcode) -> Result<Option<Unlocked>> {
        let plain = self.token.key_with(passcode)?.open(&self.link.sealed_key);
        let access = plain.and_then(|plain| Access::from_bytes(&plain));
        Ok(access.map(|access| Unlocked { link: self.link, access }))
    }
}

impl Unlocked {
    /// Gives the guess back, and makes a ticket for the browser to keep.
    pub async fn begin(self, store: &Store, token: &Token) -> Result<String> {
        let refund = "UPDATE secure_link SET guesses_left = guesses_left + 1,
                      opened_at = COALESCE(opened_at, $2) WHERE id = $1";
        store.execute(sql!(refund, &self.link.id, store.now())).await?;
        let until = later(store.now(), TICKET_LIFETIME).as_second().to_be_bytes();
        let plain = [&until[..], &self.access.to_bytes()].concat();
        Ok(BASE64URL_NOPAD.encode(&token.ticket_key(&self.link.ticket_salt).seal(&plain)?))
    }

    pub async fn content(&self, store: &Store) -> Result<Content> {
        let mut download = self.download(store, self.access.content.clone());
        let mut json = Vec::new();
        while let Some(piece) = download.next().await? {
            json.extend(piece);
        }
        Content::read(&json).ok_or_else(|| Error::from(CipherError))
    }

    pub fn download(&self, store: &Store, range: Range<usize>) -> Reader {
        let key = self.access.key.clone();
        Reader { store: store.clone(), body_id: self.link.body_id, key, rest: range }
    }

    /// Makes `transaction` fail with [`Error::Guard`] if no reply is left.
    pub fn spend_reply(&self, transaction: &mut Transaction) {
        let spend = "UPDATE secure_link SET replies_left = replies_left - 1
                     WHERE id = $1 AND replies_left > 0 AND removal IS NULL";
        transaction.push(sql!(spend, &self.link.id).guarded());
    }
}

impl Reader {
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let number = self.rest.start / PIECE;
        let skipped = self.rest.start % PIECE;
        let length = self.rest.len().min(PIECE - skipped);
        let sealed = self.store.read_chunk(self.body_id, number).await?;
        let piece = self.key.open_piece(number, &sealed).ok_or(CipherError)?;
        self.rest.start += length;
        Ok(Some(piece.get(skipped..skipped + length).ok_or(CipherError)?.to_vec()))
    }
}

impl Access {
    pub fn to_bytes(&self) -> Vec<u8> {
        let [start, end] =
            [self.content.start, self.content.end].map(|at| (at as u64).to_be_bytes());
        [&self.key.0[..], &start, &end].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (key, range) = bytes.split_first_chunk()?;
        let ([start, end], []) = range.as_chunks() else { return None };
        let position = |bytes: &[u8; 8]| usize::try_from(u64::from_be_bytes(*bytes)).ok();
        Some(Self { key: Key(*key), content: position(start)?..position(end)? })
    }
}
