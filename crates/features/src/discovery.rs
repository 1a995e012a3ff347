//! Requests for a correspondent's key, and the rows that wait for them.
//!
//! An address has one row in `key_request` however many messages want its key, so it is looked up
//! once. Parking and settling both lock that row first, and then the address's wait key.

use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::state::{Keydisc, key};
use pepsi_mail::{Address, State};
use pepsi_pipeline::{Next, Outcome};
use pepsi_store::{Result, Statement, Store, Transaction, later, sql};

/// No look-up of one address takes longer.
pub const DEADLINE: Duration = Duration::from_secs(30);
/// When a parked row goes on although nobody has answered: the safety net.
const PARK_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an address that nobody writes to is remembered.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Freshness {
    /// Looked up lately: its keys, if it has any, are stored.
    Known,
    /// Tried lately, without a clear answer.
    Failed(String),
    /// Looked up too long ago.
    Stale,
    /// Never looked up.
    Unknown,
}

pub async fn freshness(store: &Store, address: &Address) -> Result<Freshness> {
    let select = "SELECT fresh_until, error FROM key_request WHERE address = $1";
    let Some(mut record) = store.query_first(sql!(select, address.canonical())).await? else {
        return Ok(Freshness::Unknown);
    };
    Ok(match (record.take::<Option<Timestamp>>()?, record.take()?) {
        (None, _) => Freshness::Unknown,
        (Some(until), _) if until <= store.now() => Freshness::Stale,
        (Some(_), Some(error)) => Freshness::Failed(error),
        (Some(_), None) => Freshness::Known,
    })
}

/// Asks for a look-up without waiting for it.
pub fn request(transaction: &mut Transaction, address: &Address, now: Timestamp) {
    transaction.push(request_unless_fresh(address, now));
}

/// Asks for a look-up, and pauses the row, as `change` leaves it, until that has ended. If one has
/// ended since [`freshness`] was asked, a guard makes the stage run again instead.
pub fn park(change: impl FnOnce(Next) -> Next, address: &Address, now: Timestamp) -> Outcome {
    let mut writes = Transaction::from_iter([request_unless_fresh(address, now).guarded()]);
    writes.reopen(&wait_key(address), now);
    let wait = Next::wait(
        wait_key(address),
        later(now, PARK_TIMEOUT),
        format!("for the key of {address}"),
    );
    let keydisc = Keydisc { address: address.canonical(), since: now.as_second() };
    Outcome::from(change(wait.set(key::KEYDISC, keydisc))).write(writes)
}

/// Whether the row has been parked for `address`, and so must not wait for it again.
pub fn has_waited_for(state: &State, address: &Address) -> bool {
    state.get(key::KEYDISC).is_some_and(|keydisc| keydisc.address == address.canonical())
}

/// Takes up to `limit` requests. Any that this node does not settle in time becomes due again.
pub async fn claim(store: &Store, limit: usize) -> Result<Vec<Address>> {
    let now = store.now();
    let due = "SELECT address FROM key_request WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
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
        "UPDATE key_request SET due_at = NULL, fresh_until = $2, error = $3 WHERE address = $1";
    transaction.push(sql!(update, address.canonical(), fresh_until, error));
    transaction.settle(&wait_key(address), now);
}

fn request_unless_fresh(address: &Address, now: Timestamp) -> Statement {
    let upsert = "INSERT INTO key_request VALUES ($1, $2, NULL, NULL, $3)
        ON CONFLICT (address) DO UPDATE SET due_at = COALESCE(key_request.due_at, $2), expires_at = $3
        WHERE key_request.fresh_until IS NULL OR key_request.fresh_until <= $2";
    sql!(upsert, address.canonical(), now, later(now, RETENTION))
}

fn wait_key(address: &Address) -> String {
    format!("keydisc:{}", address.canonical())
}
