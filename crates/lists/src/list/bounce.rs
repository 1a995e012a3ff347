//! What a list remembers of the mail that did not reach a member: their score and its probe.
//!
//! Each write has a guard, so that bounces which arrive together count once and probe once.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::compose;
use pepsi_store::day::Day;
use pepsi_store::{QueueId, Record, Result, Store, Transaction, later, sql};

use super::{Delivery, List, MAX_REFERENCE_LENGTH, Member, member};

/// Twice the five days for which servers commonly keep trying (RFC 5321 §4.5.4.1).
const PROBE_LIFETIME: Duration = Duration::from_secs(10 * 24 * 3600);

const SELECT: &str =
    "SELECT points, changed_at, reason, probe, disabled_by, member FROM list_bounce";

/// A member's last bounce that counted, and what came of it.
#[derive(Debug, Clone)]
pub struct BounceRecord {
    points: usize,
    pub changed_at: Timestamp,
    /// In the words of the server that failed.
    pub reason: String,
    /// The reference in the sender of the probe that this bounce set off.
    probe: Option<String>,
    /// The probe's bounce.
    pub disabled_by: Option<QueueId>,
}

/// What one more permanent failure comes to.
#[must_use]
pub struct Counted {
    pub score: usize,
    /// The reference for the sender of a probe, if one is due.
    pub probe: Option<String>,
    pub writes: Transaction,
}

impl BounceRecord {
    /// A point is lost for each `bounce_decay` without a bounce, and all once a probe is over.
    pub fn score(&self, list: &List, now: Timestamp) -> usize {
        if self.probe.is_some() {
            return self.open_probe(now).map_or(0, |_| self.points);
        }
        let quiet = Duration::try_from(now.duration_since(self.changed_at)).unwrap_or_default();
        let lost = quiet.div_duration_f64(list.settings.bounce_decay) as usize;
        self.points.saturating_sub(lost)
    }

    /// The reference of the probe that may still bounce.
    pub fn open_probe(&self, now: Timestamp) -> Option<&str> {
        let is_open = self.disabled_by.is_none() && now < later(self.changed_at, PROBE_LIFETIME);
        self.probe.as_deref().filter(|_| is_open)
    }

    pub fn is_of_today(&self, now: Timestamp) -> bool {
        Day::of(self.changed_at) >= Day::of(now)
    }

    fn read(record: &mut Record) -> Result<Self> {
        Ok(Self {
            points: record.take::<u32>()? as usize,
            changed_at: record.take()?,
            reason: record.take()?,
            probe: record.take()?,
            disabled_by: record.take()?,
        })
    }
}

/// A copy's reference is its member's id, and a probe's goes on after that.
pub fn split_reference(reference: &str) -> (&str, bool) {
    let (id, rest) = reference.split_at_checked(member::ID_LENGTH).unwrap_or((reference, ""));
    (id, !rest.is_empty())
}

pub async fn of_member(store: &Store, member: &Member) -> Result<Option<BounceRecord>> {
    let select = sql!(format!("{SELECT} WHERE member = $1"), &member.id);
    store.query_first(select).await?.as_mut().map(BounceRecord::read).transpose()
}

/// By the ids of the members who have one.
pub async fn of_list(store: &Store, list: &List) -> Result<HashMap<String, BounceRecord>> {
    let select = format!("{SELECT} WHERE member IN (SELECT id FROM list_member WHERE list = $1)");
    let records = store.query(sql!(select, list.address.as_str())).await?;
    let entry = |mut record| {
        let bounces = BounceRecord::read(&mut record)?;
        Ok((record.take()?, bounces))
    };
    records.into_iter().map(entry).collect()
}

/// Adds a point to the score `before`. The guard fails if that has changed, or the member left.
pub fn count(
    list: &List,
    member: &Member,
    before: Option<&BounceRecord>,
    reason: &str,
    now: Timestamp,
) -> Counted {
    let score = before.map_or(0, |bounces| bounces.score(list, now)) + 1;
    let probe = (score >= list.settings.bounce_threshold.get()).then(|| {
        member.id.clone() + &compose::unique_token()[..MAX_REFERENCE_LENGTH - member::ID_LENGTH]
    });
    let upsert = "
        INSERT INTO list_bounce (member, points, changed_at, reason, probe)
        SELECT id, $2, $3, $4, $5 FROM list_member WHERE id = $1
        ON CONFLICT (member) DO UPDATE
        SET points = $2, changed_at = $3, reason = $4, probe = $5, disabled_by = NULL
        WHERE list_bounce.changed_at = $6";
    let known = before.map(|bounces| bounces.changed_at);
    let upsert = sql!(upsert, &member.id, score, now, reason, probe.clone(), known);
    Counted { score, probe, writes: Transaction::from_iter([upsert.guarded()]) }
}

/// Stops a member's mail, because the message `by` says that their probe failed.
pub fn disable(member: &Member, by: QueueId, reason: &str, now: Timestamp) -> Transaction {
    let close = "UPDATE list_bounce SET disabled_by = $2, reason = $3, changed_at = $4
                 WHERE member = $1 AND disabled_by IS NULL";
    let mut writes = member::set_delivery(member, Delivery::Bouncing, now);
    writes.push(sql!(close, &member.id, by, reason, now).guarded());
    writes
}
