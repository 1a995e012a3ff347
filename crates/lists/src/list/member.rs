//! Who is on a list, and how they get its posts.

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_mail::{Address, clean, compose};
use pepsi_store::{Record, Result, Statement, Store, Transaction, Value, sql};

use super::{List, containing};

/// Hexadecimal digits: 56 random bits.
pub const ID_LENGTH: usize = 14;
const MAX_NAME_LENGTH: usize = 200;
const PAGE: usize = 1000;
/// So many members are written at once, which keeps mail flowing meanwhile.
const SLICE: usize = 500;

pub(super) const COLUMNS: &str = "id, list, address, name, delivery, moderated, joined_at";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// Unique among all lists. Whoever leaves and joins again gets another.
    pub id: String,
    pub list: Address,
    pub address: Address,
    pub name: Option<String>,
    pub delivery: Delivery,
    /// Their posts wait for a moderator.
    pub moderated: bool,
    pub joined_at: Timestamp,
}

choice! {
    pub enum Delivery {
        Each = "each",
        Digest = "digest",
        Paused = "paused",
        /// Stopped by the list, because mail to them does not arrive.
        Bouncing = "bouncing",
    }
}

impl Member {
    /// One who gets each post, and is not stored yet.
    pub fn new(list: &List, address: Address, name: Option<&str>, now: Timestamp) -> Self {
        Self {
            id: compose::unique_token()[..ID_LENGTH].to_owned(),
            list: list.address.clone(),
            address,
            name: name.and_then(tidy_name),
            delivery: Delivery::Each,
            moderated: false,
            joined_at: now,
        }
    }

    pub(super) fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            id: record.take()?,
            list: record.take_parsed()?,
            address: record.take_parsed()?,
            name: record.take()?,
            delivery: record.take_parsed()?,
            moderated: record.take()?,
            joined_at: record.take()?,
        })
    }

    /// Returns a record unless the address is on the list already.
    pub(super) fn insert(&self) -> Statement {
        let insert = format!(
            "INSERT INTO list_member ({COLUMNS}, canonical) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (list, canonical) DO NOTHING RETURNING 1"
        );
        sql!(
            insert,
            &self.id,
            self.list.as_str(),
            self.address.as_str(),
            self.name.clone(),
            self.delivery.as_str(),
            self.moderated,
            self.joined_at,
            self.address.canonical(),
        )
    }
}

/// One short line, or nothing.
pub(super) fn tidy_name(name: &str) -> Option<String> {
    let name = clean(name);
    let name = name[..name.floor_char_boundary(MAX_NAME_LENGTH)].trim();
    (!name.is_empty()).then(|| name.to_owned())
}

/// The member with this address, in any letter case.
pub async fn find(store: &Store, list: &List, address: &Address) -> Result<Option<Member>> {
    let select = format!("SELECT {COLUMNS} FROM list_member WHERE list = $1 AND canonical = $2");
    let select = sql!(select, list.address.as_str(), address.canonical());
    store.query_first(select).await?.map(Member::read).transpose()
}

/// The members whose address differs from this one in its `+detail` at most.
pub(super) async fn at_mailbox(
    store: &Store,
    list: &List,
    address: &Address,
) -> Result<Vec<Member>> {
    let select = format!(
        "SELECT {COLUMNS} FROM list_member WHERE list = $1
         AND (canonical = $2 OR substr(canonical, 1, length(CAST($3 AS TEXT))) = $3)
         ORDER BY canonical"
    );
    let mailbox = address.mailbox();
    let user = mailbox.rsplit_once('@').map_or("", |(user, _)| user);
    let records = store.query(sql!(select, list.address.as_str(), &mailbox, format!("{user}+")));
    let mut members = records.await?.into_iter().map(Member::read).collect::<Result<Vec<_>>>()?;
    members.retain(|member| member.address.mailbox() == mailbox);
    Ok(members)
}

pub async fn by_id(store: &Store, id: &str) -> Result<Option<Member>> {
    let select = sql!(format!("SELECT {COLUMNS} FROM list_member WHERE id = $1"), id);
    store.query_first(select).await?.map(Member::read).transpose()
}

/// Up to `limit` members in the order of their addresses, from the one that follows `after`, who
/// need no longer be a member.
pub async fn page(
    store: &Store,
    list: &List,
    after: Option<&Address>,
    limit: usize,
) -> Result<Vec<Member>> {
    let select = format!(
        "SELECT {COLUMNS} FROM list_member WHERE list = $1 AND canonical > $2
         ORDER BY canonical LIMIT $3"
    );
    let after = after.map(Address::canonical).unwrap_or_default();
    let records = store.query(sql!(select, list.address.as_str(), after, limit)).await?;
    records.into_iter().map(Member::read).collect()
}

/// The members that have one of these addresses.
pub async fn among(store: &Store, list: &List, addresses: &[Address]) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for slice in addresses.chunks(SLICE) {
        let places = Vec::from_iter((2..slice.len() + 2).map(|at| format!("${at}"))).join(", ");
        let select = format!(
            "SELECT {COLUMNS} FROM list_member WHERE list = $1 AND canonical IN ({places})
             ORDER BY canonical"
        );
        let mut values = vec![Value::from(list.address.as_str())];
        values.extend(slice.iter().map(|address| Value::from(address.canonical())));
        for record in store.query(Statement::new(select, values)).await? {
            members.push(Member::read(record)?);
        }
    }
    Ok(members)
}

/// The members with `text` in their address or name.
pub struct MemberSearch<'a> {
    pub list: &'a List,
    pub text: &'a str,
}

impl MemberSearch<'_> {
    pub async fn count(&self, store: &Store) -> Result<u64> {
        Ok(store.query_column(self.select("COUNT(*)", "", vec![])).await?.pop().unwrap_or(0))
    }

    /// `order` is SQL. They follow the address `after`, and then `skipped` others.
    pub async fn page(
        &self,
        store: &Store,
        order: &str,
        (after, skipped): (Option<&Address>, u32),
        limit: usize,
    ) -> Result<Vec<Member>> {
        let rest = format!("AND canonical > $5 ORDER BY {order}, canonical LIMIT $6 OFFSET $7");
        let after = after.map(Address::canonical).unwrap_or_default();
        let select = self.select(COLUMNS, &rest, vec![after.into(), limit.into(), skipped.into()]);
        store.query(select).await?.into_iter().map(Member::read).collect()
    }

    fn select(&self, columns: &str, rest: &str, more: Vec<Value>) -> Statement {
        let select = format!(
            "SELECT {columns} FROM list_member WHERE list = $1
             AND (canonical LIKE $2 ESCAPE '!' OR lower(name) LIKE lower($2) ESCAPE '!'
               OR lower(name) LIKE lower($3) ESCAPE '!' OR lower(name) LIKE lower($4) ESCAPE '!')
             {rest}"
        );
        // SQLite knows the case of ASCII alone, so `özil`, `ÖZIL` and `Özil` are each looked for.
        let (lower, upper) = (self.text.to_lowercase(), self.text.to_uppercase());
        let capitalise = |word: &str| {
            let (first, rest) = word.split_at(word.ceil_char_boundary(1));
            first.to_uppercase() + rest
        };
        let capitalised = String::from_iter(lower.split_inclusive([' ', '-']).map(capitalise));
        let mut values = vec![Value::from(self.list.address.as_str())];
        values.extend([lower, upper, capitalised].map(|text| Value::from(containing(&text))));
        values.extend(more);
        Statement::new(select, values)
    }
}

/// In the order of [`page`], with one page in memory at a time.
pub async fn for_each<E: From<pepsi_store::Error>>(
    store: &Store,
    list: &List,
    mut visit: impl FnMut(&Member) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    let mut after = None;
    loop {
        let mut members = page(store, list, after.as_ref(), PAGE).await?;
        members.iter().try_for_each(&mut visit)?;
        let Some(last) = members.pop() else { return Ok(()) };
        after = Some(last.address);
    }
}

pub async fn total(store: &Store, list: &List) -> Result<u64> {
    Ok(count(store, list).await?.iter().map(|(_, count)| count).sum())
}

/// How many members the list has for each delivery that any has.
pub async fn count(store: &Store, list: &List) -> Result<Vec<(Delivery, u64)>> {
    let select = "SELECT delivery, COUNT(*) FROM list_member WHERE list = $1 GROUP BY 1 ORDER BY 1";
    let records = store.query(sql!(select, list.address.as_str())).await?;
    records.into_iter().map(|mut record| Ok((record.take_parsed()?, record.take()?))).collect()
}

/// Adds those who are not members yet, in several commits, and counts them. The others stay as they
/// are, so an import that was cut short can be repeated.
pub async fn import(store: &Store, members: &[Member]) -> Result<usize> {
    let mut added = 0;
    for slice in members.chunks(SLICE) {
        let inserts = Transaction::from_iter(slice.iter().map(Member::insert));
        added += store.commit(inserts).await?.len();
    }
    Ok(added)
}

/// In several commits. Some may have left meanwhile.
pub async fn remove_many(store: &Store, members: &[Member]) -> Result<()> {
    for slice in members.chunks(SLICE) {
        let delete = |member: &Member| sql!("DELETE FROM list_member WHERE id = $1", &member.id);
        store.commit(Transaction::from_iter(slice.iter().map(delete))).await?;
    }
    Ok(())
}

pub async fn remove_all(store: &Store, list: &List) -> Result<()> {
    let some = "DELETE FROM list_member
                WHERE id IN (SELECT id FROM list_member WHERE list = $1 LIMIT $2) RETURNING 1";
    while !store.execute(sql!(some, list.address.as_str(), SLICE)).await?.is_empty() {}
    Ok(())
}

/// Its guard fails if the address is on the list already.
pub fn add(member: &Member) -> Transaction {
    Transaction::from_iter([member.insert().guarded()])
}

/// Its guard fails if they have left meanwhile, as does that of each change below.
pub fn remove(member: &Member) -> Transaction {
    Transaction::from_iter([sql!("DELETE FROM list_member WHERE id = $1", &member.id).guarded()])
}

/// Who goes from the digest to single posts still gets the digests of what was collected until `now`.
pub fn set_delivery(member: &Member, delivery: Delivery, now: Timestamp) -> Transaction {
    let note = "UPDATE list_member SET digest_until = $2 WHERE id = $1 AND delivery = 'digest'";
    let mut writes = Transaction::from_iter([sql!(note, &member.id, now)]);
    writes.append(update(member, "delivery", delivery.as_str()));
    writes
}

pub fn set_moderated(member: &Member, moderated: bool) -> Transaction {
    update(member, "moderated", moderated)
}

/// An empty name is none.
pub fn set_name(member: &Member, name: &str) -> Transaction {
    update(member, "name", tidy_name(name))
}

fn update(member: &Member, column: &str, value: impl Into<pepsi_store::Value>) -> Transaction {
    let update = format!("UPDATE list_member SET {column} = $1 WHERE id = $2");
    Transaction::from_iter([sql!(update, value.into(), &member.id).guarded()])
}
