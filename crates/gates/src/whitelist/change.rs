//! Adds and removes rows. What stages learn is bounded, and gives way to what the operator says.

use jiff::Timestamp;
use pepsi_directory::held_review;
use pepsi_store::{Result, Statement, Store, Transaction, sql};

use super::{AddedBy, COLUMNS, ListName, Sender, StoredEntry, WhitelistEntry};

/// A list keeps so many rows from each source but the operator, so strangers cannot push out friends.
const MAX_LEARNT: u32 = 10_000;
/// PostgreSQL indexes no key of much more.
const MAX_KEY_LENGTH: usize = 2000;
/// So many rows are committed at once, which keeps mail flowing during an import.
const IMPORT_SLICE: usize = 500;

const ON_CONFLICT: &str = "ON CONFLICT (list, sender, envelope_sender, sealer_domain)";

/// The write that adds `entry` for a stage.
///
/// It never changes an operator's row, nor opens a way round its conditions or round any
/// `signature_required`. A learnt row gains `signature_required` and loses `dkim_required`.
pub fn learn(list: &ListName, entry: &WhitelistEntry, now: Timestamp) -> Transaction {
    learning(list, &[entry], now)
}

/// [`learn`] for those of `entries` that would change something, which are given too. They are of
/// one source. With none, the transaction is empty.
pub async fn learn_new<'a>(
    store: &Store,
    list: &ListName,
    entries: &'a [WhitelistEntry],
    now: Timestamp,
) -> Result<(Vec<&'a WhitelistEntry>, Transaction)> {
    let slots = Vec::from_iter(entries.iter().map(|entry| list.slot(&entry.sender.anchor())));
    let rows = StoredEntry::in_slots(store, &slots).await?;
    let mut new = Vec::from_iter(entries);
    new.retain(|entry| !rows.iter().any(|row| makes_needless(&row.entry, entry)));
    let writes = learning(list, &new, now);
    Ok((new, writes))
}

/// Whether the statement in [`learning`] would do nothing for `new` because of `old`.
fn makes_needless(old: &WhitelistEntry, new: &WhitelistEntry) -> bool {
    let is_operators = old.source == AddedBy::Operator;
    if old.key() != new.key() {
        let is_strict = old.dkim_required || old.sealer_domain.is_some();
        return old.sender == new.sender && (old.signature_required || (is_operators && is_strict));
    }
    let gains = new.signature_required && !old.signature_required;
    let loses = old.dkim_required && !new.dkim_required;
    is_operators || !(gains || loses)
}

fn learning(list: &ListName, entries: &[&WhitelistEntry], now: Timestamp) -> Transaction {
    let upsert = format!(
        "WHERE NOT EXISTS (
             SELECT 1 FROM whitelist
             WHERE list = $1 AND sender = $2 AND (envelope_sender <> $3 OR sealer_domain <> $4)
             AND (signature_required = 1
                  OR source = 'operator' AND (dkim_required = 1 OR sealer_domain <> '')))
         {ON_CONFLICT} DO UPDATE SET
             dkim_required = whitelist.dkim_required & excluded.dkim_required,
             signature_required = whitelist.signature_required | excluded.signature_required
         WHERE whitelist.source <> 'operator'"
    );
    let learnt = "FROM whitelist WHERE source = $1 AND list = $2 AND source <> 'operator'";
    let forget_oldest = format!(
        "DELETE {learnt}
         AND added_at < (SELECT added_at {learnt} ORDER BY added_at DESC LIMIT 1 OFFSET $3)"
    );
    let fitting =
        entries.iter().filter(|it| list.0.len() + it.key().concat().len() <= MAX_KEY_LENGTH);
    let inserts =
        fitting.flat_map(|entry| [insert(list, entry, now, &upsert), review(list, entry)]);
    let source = entries.first().map(|entry| entry.source);
    let bound = source.map(|source| sql!(forget_oldest, source.as_str(), &list.0, MAX_LEARNT - 1));
    inserts.chain(bound).collect()
}

/// The write that makes `entry` all that `list` says of its sender. Only rows for different
/// sealers stand side by side.
pub fn add(list: &ListName, entry: &WhitelistEntry, now: Timestamp) -> Transaction {
    let [sender, _, sealer] = entry.key();
    let delete = "DELETE FROM whitelist WHERE list = $1 AND sender = $2
                  AND ($3 = '' OR sealer_domain IN ('', $3))";
    let delete = sql!(delete, &list.0, sender, sealer);
    Transaction::from_iter([delete, insert(list, entry, now, ""), review(list, entry)])
}

/// Adds the entries that are not there yet, in several commits, and counts them.
pub async fn import(store: &Store, list: &ListName, entries: &[WhitelistEntry]) -> Result<usize> {
    let if_new = format!(
        "WHERE NOT EXISTS (
             SELECT 1 FROM whitelist WHERE list = $1 AND sender = $2 AND envelope_sender = '')
         {ON_CONFLICT} DO NOTHING RETURNING 1"
    );
    let mut added = 0;
    for slice in entries.chunks(IMPORT_SLICE) {
        let now = store.now();
        let inserts = slice.iter().map(|entry| insert(list, entry, now, &if_new));
        let review = held_review::request(&list.0, "*");
        added += store.commit(Transaction::from_iter(inserts.chain([review]))).await?.len();
    }
    Ok(added)
}

/// Removes every row for `sender`, and says whether there was one.
pub async fn remove(store: &Store, list: &ListName, sender: &Sender) -> Result<bool> {
    let delete = "DELETE FROM whitelist WHERE list = $1 AND sender = $2 RETURNING 1";
    Ok(!store.execute(sql!(delete, &list.0, &sender.0)).await?.is_empty())
}

/// Has the mail that is held from that sender looked at again.
fn review(list: &ListName, entry: &WhitelistEntry) -> Statement {
    held_review::request(&list.0, entry.sender.as_str())
}

/// `clauses` may use the values: `$1` to `$4` are the primary key.
fn insert(list: &ListName, entry: &WhitelistEntry, now: Timestamp, clauses: &str) -> Statement {
    let [sender, envelope_sender, sealer] = entry.key();
    sql!(
        format!(
            "INSERT INTO whitelist ({COLUMNS}, slot)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10 {clauses}"
        ),
        &list.0,
        sender,
        envelope_sender,
        sealer,
        entry.dkim_required,
        entry.signature_required,
        entry.trust_from,
        entry.source.as_str(),
        now,
        list.slot(&entry.sender.anchor()),
    )
}
