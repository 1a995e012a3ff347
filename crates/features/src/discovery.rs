//! Requests for a correspondent's key, and the rows that wait for them.
//!
//! An address has one row in `key_request` however many messages want its key, so it is looked up
//! once. Parking and settling both lock that row first, and then the address's wait key.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::state::{Keydisc, key};
use pepsi_mail::{Address, State};
use pepsi_pipeline::{Next, Outcome};
use pepsi_store::{Record, Result, Statement, Store, Transaction, later, sql};

use crate::keys::{self, Keyring, PEER_COLUMNS, PeerKey};

/// No look-up of one address takes longer.
pub const DEADLINE: Duration = Duration::from_secs(30);
/// When a parked row runs again although nobody has answered: the safety net.
pub const PARK_TIMEOUT: Duration = Duration::from_secs(120);
/// Anybody can send a signature, so one cuts short what is known of an address only this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);
/// How long an address that nobody writes to is remembered.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// What a key is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Served first, so that strangers' mail cannot hold up our users'.
    Encrypt,
    Verify,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Freshness {
    /// Looked up lately: its keys, if it has any, are stored.
    Known {
        /// A request to [`Need::Verify`] would be granted all the same.
        may_recheck: bool,
    },
    /// Tried lately, without a clear answer.
    Failed { error: String, retry_at: Timestamp },
    /// Looked up too long ago.
    Stale,
    /// Never looked up.
    Unknown,
}

impl Freshness {
    /// Takes all three of its columns.
    fn read(record: &mut Record, now: Timestamp) -> Result<Self> {
        let (fresh_until, recheck_at): (Option<Timestamp>, Option<Timestamp>) =
            (record.take()?, record.take()?);
        Ok(match (fresh_until, record.take()?) {
            (None, _) => Self::Unknown,
            (Some(until), _) if until <= now => Self::Stale,
            (Some(retry_at), Some(error)) => Self::Failed { error, retry_at },
            (Some(_), None) => Self::Known { may_recheck: recheck_at <= Some(now) },
        })
    }
}

/// The [`Keyring::peer_keys`] of `address`, and how the last look-up went.
///
/// One statement reads both. A look-up that ended between two reads could seem to have found no key,
/// and mail would leave in the clear or get too weak a verdict.
pub async fn known_keys(
    keyring: &Keyring,
    store: &Store,
    address: &Address,
) -> keys::Result<(Vec<PeerKey>, Freshness)> {
    let select = format!(
        "SELECT fresh_until, recheck_at, error, {PEER_COLUMNS} FROM (SELECT 1) AS one
         LEFT JOIN key_request ON key_request.address = $1
         LEFT JOIN peer_key ON peer_key.address = $1"
    );
    let mut records = store.query(sql!(select, address.canonical())).await?;
    let mut freshness = Freshness::Unknown;
    for record in &mut records {
        freshness = Freshness::read(record, store.now())?;
    }
    Ok((keyring.rank(store, records).await?, freshness))
}

/// Asks for a look-up without waiting for it.
pub fn request(transaction: &mut Transaction, address: &Address, need: Need, now: Timestamp) {
    transaction.push(request_unless_fresh(address, need, now));
}

/// Asks for a look-up, and pauses the row until that has ended, or for `timeout`. If one has ended
/// since [`known_keys`] was asked, a guard makes the stage run again instead.
pub fn park(address: &Address, need: Need, now: Timestamp, timeout: Duration) -> Outcome {
    let mut writes = Transaction::from_iter([request_unless_fresh(address, need, now).guarded()]);
    writes.reopen(&wait_key(address), now);
    let until = later(now, timeout.max(PARK_TIMEOUT));
    let wait = Next::wait(wait_key(address), until, format!("for the key of {address}"));
    let keydisc = Keydisc { address: address.canonical(), since: now.as_second() };
    Outcome::from(wait.set(key::KEYDISC, keydisc)).write(writes)
}

/// When the row was last parked for `address`, in Unix seconds.
pub fn parked_at(state: &State, address: &Address) -> Option<i64> {
    state.get(key::KEYDISC).filter(|it| it.address == address.canonical()).map(|it| it.since)
}

/// Takes up to `limit` requests. Any that this node does not settle in time becomes due again.
pub async fn claim(store: &Store, limit: usize) -> Result<Vec<Address>> {
    let now = store.now();
    let due = "SELECT address FROM key_request WHERE due_at <= $1
               ORDER BY is_outbound DESC, due_at LIMIT $2";
    // Asked first, so that an idle server writes nothing.
    if limit == 0 || store.query_first(sql!(due, now, 1_i64)).await?.is_none() {
        return Ok(Vec::new());
    }
    let take = format!(
        "UPDATE key_request SET due_at = $3 WHERE due_at <= $1 AND address IN ({due}) RETURNING address"
    );
    let taken = store.execute(sql!(take, now, limit, later(now, 2 * DEADLINE))).await?;
    // A canonical address has lost its quotes.
    let parse =
        |text: String| text.rsplit_once('@').and_then(|(user, at)| Address::new(user, at).ok());
    taken.into_iter().filter_map(|mut record| record.take().map(parse).transpose()).collect()
}

/// Ends a request, and releases the rows that wait for it.
pub fn settle(
    transaction: &mut Transaction,
    address: &Address,
    error: Option<&str>,
    (now, fresh_until): (Timestamp, Timestamp),
) {
    let update =
        "UPDATE key_request SET due_at = NULL, is_outbound = 0, fresh_until = $2, error = $3
         WHERE address = $1";
    transaction.push(sql!(update, address.canonical(), fresh_until, error));
    transaction.settle(&wait_key(address), now);
}

fn request_unless_fresh(address: &Address, need: Need, now: Timestamp) -> Statement {
    let (address, expires_at) = (address.canonical(), later(now, RETENTION));
    let renew = "ON CONFLICT (address) DO UPDATE
        SET due_at = COALESCE(key_request.due_at, $2), expires_at = $3";
    let is_stale = "key_request.fresh_until IS NULL OR key_request.fresh_until <= $2";
    match need {
        Need::Encrypt => {
            let upsert = format!(
                "INSERT INTO key_request (address, due_at, expires_at, is_outbound)
                 VALUES ($1, $2, $3, 1) {renew}, is_outbound = 1 WHERE {is_stale}"
            );
            sql!(upsert, address, now, expires_at)
        }
        Need::Verify => {
            let upsert = format!(
                "INSERT INTO key_request (address, due_at, expires_at, recheck_at)
                 VALUES ($1, $2, $3, $4) {renew}, recheck_at = $4,
                     fresh_until = CASE WHEN key_request.fresh_until IS NOT NULL THEN $2 END
                 WHERE {is_stale} OR key_request.recheck_at <= $2"
            );
            sql!(upsert, address, now, expires_at, later(now, RECHECK_INTERVAL))
        }
    }
}

/// What the rows that wait for the key of `address` are parked on.
pub fn wait_key(address: &Address) -> String {
    format!("keydisc:{}", address.canonical())
}
