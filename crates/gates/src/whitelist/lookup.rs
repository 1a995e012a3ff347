//! Finds the rows that admit a message, and reads lists out.

use pepsi_mail::state::key;
use pepsi_operation::ManagedAddresses;
use pepsi_pipeline::Message;
use pepsi_store::{Result, Statement, Store, sql};

use super::proof::AuthorProof;
use super::{COLUMNS, ListName, Sender, StoredEntry};

/// Not so a removed account's list.
const IS_IN_USE: &str = "list NOT LIKE 'removed:%'";
const KEY: &str = "list, sender, envelope_sender, sealer_domain";

/// The rows that name a message's author.
#[derive(Default)]
pub struct Matches {
    pub admitting: Vec<StoredEntry>,
    /// Those whose conditions the message does not meet.
    pub unmet: Vec<StoredEntry>,
}

/// What `lists` say of the message. Their length does not matter.
pub async fn find(store: &Store, lists: &[ListName], message: &Message) -> Result<Matches> {
    let Some(proof) = AuthorProof::of(message) else { return Ok(Matches::default()) };
    if message.state.get(key::JUNK).is_some_and(|junk| !junk.yields_to_whitelist()) {
        return Ok(Matches::default());
    }
    let anchors = Sender::anchors_for(&proof.from);
    let slots = lists.iter().flat_map(|list| anchors.iter().map(|anchor| list.slot(anchor)));
    let rows = StoredEntry::in_slots(store, &Vec::from_iter(slots)).await?;
    let naming = rows.into_iter().filter(|row| row.entry.sender.covers(&proof.from));
    let (admitting, unmet) = naming.partition(|row| proof.meets(&row.entry));
    Ok(Matches { admitting, unmet })
}

pub async fn admits(store: &Store, lists: &[ListName], message: &Message) -> Result<bool> {
    Ok(!find(store, lists, message).await?.admitting.is_empty())
}

/// The next rows of one list, or of all. After the last there are none.
pub async fn page(
    store: &Store,
    list: Option<&ListName>,
    after: Option<&StoredEntry>,
) -> Result<Vec<StoredEntry>> {
    let [sender, envelope_sender, sealer] = after.map(|row| row.entry.key()).unwrap_or_default();
    let from_list = after.map(|row| &row.list).or(list).map_or("", |list| &list.0);
    let select = format!(
        "SELECT {COLUMNS} FROM whitelist WHERE ({KEY}) > ($1, $2, $3, $4) AND {IS_IN_USE}
         ORDER BY {KEY} LIMIT 1000"
    );
    let records = store.query(sql!(select, from_list, sender, envelope_sender, sealer)).await?;
    let mut rows = records.into_iter().map(StoredEntry::read).collect::<Result<Vec<_>>>()?;
    rows.retain(|row| list.is_none_or(|list| row.list == *list));
    Ok(rows)
}

/// A part of the rows of one list, or of all, that have `text` in their sender, and how many
/// there are.
pub async fn search(
    store: &Store,
    managed: &ManagedAddresses,
    list: Option<&ListName>,
    text: &str,
    order: Option<String>,
    offset: u32,
    limit: usize,
) -> Result<(Vec<StoredEntry>, u64)> {
    let mut parameters = vec![pepsi_store::like::containing(&pepsi_mail::fold_name(text)).into()];
    let is_listed = match list {
        Some(list) => {
            parameters.push(list.0.as_str().into());
            "list = $2".into()
        }
        None => managed.condition("list", &mut parameters),
    };
    let rows =
        format!(r"FROM whitelist WHERE {IS_IN_USE} AND sender LIKE $1 ESCAPE '\' AND {is_listed}");
    let count = Statement::new(format!("SELECT COUNT(*) {rows}"), parameters.clone());
    let total: Vec<u64> = store.query_column(count).await?;
    let order = order.map(|order| order + ",").unwrap_or_default();
    let select =
        format!("SELECT {COLUMNS} {rows} ORDER BY {order} {KEY} LIMIT {limit} OFFSET {offset}");
    let records = store.query(Statement::new(select, parameters)).await?;
    let entries = records.into_iter().map(StoredEntry::read).collect::<Result<_>>()?;
    Ok((entries, total.into_iter().sum()))
}
