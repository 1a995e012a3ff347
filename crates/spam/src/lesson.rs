//! Keeps what the filter has been taught: for each owner and message, the latest verdict.
//!
//! A lesson has hashes of the message's words, not its text. Each owner keeps only the newest.

use std::time::Duration;

use bytes::Bytes;
use pepsi_directory::subjects::{Learner, Occasion};
use pepsi_mail::{Address, Header};
use pepsi_pipeline::{async_trait, compute};
use pepsi_store::{Result, Statement, Store, Transaction, later, sql};
use xxhash_rust::xxh3::Xxh3;

use crate::features::Features;
use crate::reading::Reading;
use crate::sender::ProvenSender;
use crate::sketch::Sketch;

/// The owner of what an operator teaches.
pub const SITE: &str = "";
/// A condition on `spam_lesson`: nobody has said so, but it follows from what a user did.
pub const IS_IMPLIED: &str = "(occasion IN ('answered', 'kept'))";
/// Such lessons are many, and none is urgent.
const IMPLIED_DELAY: Duration = Duration::from_hours(6);
const DIGESTED_BYTES: usize = 8 << 10;

/// Of spam, and as many of good mail.
pub fn most_of_each(owner: &str) -> usize {
    if owner == SITE { 3000 } else { 500 }
}

pub struct Lesson {
    pub digest: i64,
    sender: ProvenSender,
    sketch: Sketch,
    features: Features,
}

impl Lesson {
    pub fn of(message: Bytes) -> Self {
        let (header, body) = Header::split(message);
        let reading = Reading::of(&header, &body);
        Self {
            digest: digest(&header, &body),
            sender: stored_sender(&reading.header),
            sketch: Sketch::of(&reading),
            features: Features::of(&reading),
        }
    }

    /// What is only implied does not replace what was said.
    pub fn upsert(
        self,
        owner: &str,
        is_spam: bool,
        occasion: Occasion,
        store: &Store,
    ) -> Statement {
        let upsert = "INSERT INTO spam_lesson AS old (owner, digest, is_spam, occasion, taught_at,
                sender, domain, network, sketch, features)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (owner, digest) DO UPDATE
            SET is_spam = $3, occasion = $4, taught_at = $5 WHERE $4 NOT IN ('answered', 'kept')";
        let Self { digest, sender: ProvenSender { address, domain, network }, .. } = self;
        let (sketch, features) = (self.sketch.0.to_vec(), self.features.to_bytes());
        let (occasion, now) = (occasion.as_str(), store.now());
        sql!(
            upsert, owner, digest, is_spam, occasion, now, address, domain, network, sketch,
            features
        )
    }
}

pub fn stored_sender(header: &Header) -> ProvenSender {
    let results = header.first("Authentication-Results").map(|field| field.text());
    ProvenSender::of(&results.unwrap_or_default(), header.author().as_ref())
}

/// The same for every copy of a message, whatever a mail store or an mbox has done to it.
pub fn digest(header: &Header, body: &[u8]) -> i64 {
    let fields = ["Message-ID", "From", "Date", "Subject"].map(|name| header.first(name));
    let mut hash = Xxh3::new();
    for text in fields.iter().flatten().map(|field| field.raw_value()).chain([body]) {
        let kept = text.iter().copied().filter(|&byte| byte > b' ' && byte != b'>');
        hash.update(&Vec::from_iter(kept.take(DIGESTED_BYTES)));
    }
    hash.digest().cast_signed()
}

/// For the commit that has changed an owner's lessons: drops the oldest, and has the models made anew.
pub fn changed(owner: &str, is_urgent: bool, store: &Store) -> Transaction {
    let due_at = later(store.now(), if is_urgent { Duration::ZERO } else { IMPLIED_DELAY });
    // The site first, so that two commits take their locks in one order.
    let mut writes = Transaction::from_iter([SITE, owner].map(|it| request_training(it, due_at)));
    if owner != SITE {
        writes.push(restamp(owner));
    }
    let trim = format!(
        "DELETE FROM spam_lesson WHERE owner = $1 AND digest IN
             (SELECT digest FROM spam_lesson WHERE owner = $1 AND is_spam = $2
              ORDER BY {IS_IMPLIED}, taught_at DESC LIMIT 1000000 OFFSET $3)"
    );
    for is_spam in [false, true] {
        writes.push(sql!(trim.clone(), owner, is_spam, most_of_each(owner)));
    }
    writes
}

pub fn request_training(owner: &str, at: jiff::Timestamp) -> Statement {
    let upsert = "INSERT INTO spam_owner AS old (owner, stamp, changes, due_at, rests_until)
        VALUES ($1, 0, 1, $2, 0) ON CONFLICT (owner) DO UPDATE
        SET changes = old.changes + 1, due_at = CASE WHEN old.due_at <= $2 THEN old.due_at
            WHEN old.rests_until > $2 THEN old.rests_until ELSE $2 END";
    sql!(upsert, owner, at)
}

/// Makes every node load the owner's model again.
pub fn restamp(owner: &str) -> Statement {
    sql!("UPDATE spam_owner SET stamp = $2 WHERE owner = $1", owner, fastrand::i64(1..))
}

fn was_decrypted(message: &Bytes) -> bool {
    let (header, _) = Header::split(message.clone());
    header.all("X-Pepsi-Crypto").any(|field| field.text().contains("decryption=decrypted"))
}

pub struct Lessons;

#[async_trait]
impl Learner for Lessons {
    async fn learn(
        &self,
        owner: &Address,
        mut messages: Vec<Bytes>,
        is_spam: bool,
        occasion: Occasion,
        store: &Store,
    ) -> Transaction {
        let mut writes = Transaction::default();
        // Only its recipient's word makes us keep anything of what came encrypted.
        messages.retain(|message| !occasion.is_implied() || !was_decrypted(message));
        // The account ada+printer does not speak for Ada.
        if messages.is_empty() || owner.canonical() != owner.mailbox() {
            return writes;
        }
        let owner = owner.mailbox();
        // First, since its lock on the site's row keeps two such commits from waiting for each other.
        writes.push(request_training(SITE, later(store.now(), IMPLIED_DELAY)));
        for lesson in compute(|| Vec::from_iter(messages.into_iter().map(Lesson::of))).await {
            writes.push(lesson.upsert(&owner, is_spam, occasion, store));
        }
        writes.append(changed(&owner, !occasion.is_implied(), store));
        writes
    }

    async fn knows_as_spam(&self, owner: &Address, message: Bytes, store: &Store) -> Result<bool> {
        let (header, body) = Header::split(message);
        let select = "SELECT 1 FROM spam_lesson WHERE owner = $1 AND digest = $2 AND is_spam = 1";
        Ok(store
            .query_first(sql!(select, owner.mailbox(), digest(&header, &body)))
            .await?
            .is_some())
    }
}
