//! Operations on whitelists. A user has their own, and only an operator sets conditions or sees
//! shared lists.

use pepsi_mail::Domain;
use pepsi_mail::state::{Blocks, Junk, key};
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Part, Question, Route, Sort, output, request,
};
use pepsi_store::{Row, Store, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

use super::{AddedBy, ListName, Sender, StoredEntry, WhitelistEntry};
use crate::block;
use crate::held::{self, Cursor, Whom, rerun};

/// While the caller waits. A dispatcher releases the rest.
const MAX_RELEASED: usize = 200;
const SORT_COLUMNS: &[(&str, &str)] =
    &[("owner", "list"), ("sender", "sender"), ("source", "source"), ("added_at", "added_at")];

request! {
    /// Lists the senders on whitelists.
    pub struct List {
        /// An address, or the name of a shared list. Without it, an operator gets all.
        owner: Option<ListName>,
        /// A part of a sender.
        q: Option<String>,
        /// By `owner`, `sender`, `source` or `added_at`.
        sort: Option<Sort>,
        /// The `next` of the part before.
        after: u32 = "0",
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Senders {
    owner: Option<String>,
    senders: Vec<WhitelistRow>,
    next: Option<usize>,
    total: u64,
}

#[derive(Serialize, ToSchema)]
pub struct WhitelistRow {
    owner: String,
    sender: String,
    dkim_required: bool,
    signature_required: bool,
    sealer_domain: Option<String>,
    envelope_sender: Option<String>,
    trust_from: bool,
    /// What a message must have, in words.
    needs: String,
    source: &'static str,
    added_at: String,
}

impl From<&StoredEntry> for WhitelistRow {
    fn from(StoredEntry { list, entry, added_at }: &StoredEntry) -> Self {
        Self {
            owner: list.to_string(),
            sender: entry.sender.to_string(),
            dkim_required: entry.dkim_required,
            signature_required: entry.signature_required,
            sealer_domain: entry.sealer_domain.as_ref().map(Domain::to_string),
            envelope_sender: entry.envelope_sender.as_ref().map(Sender::to_string),
            trust_from: entry.trust_from,
            needs: entry.demands(),
            source: entry.source.as_str(),
            added_at: output::time(*added_at),
        }
    }
}

impl Operation for List {
    const ROUTE: Route = Route::get("/whitelist").for_users();
    type Response = Senders;

    async fn run(self, call: &Call) -> Result<Senders, Failure> {
        let list = call.owner_or_all(self.owner, ListName::of)?;
        let text = self.q.unwrap_or_default();
        let order = self.sort.map(|sort| sort.order_by(SORT_COLUMNS)).transpose()?;
        let (mut rows, total) = super::search(
            &call.store,
            call.managed(),
            list.as_ref(),
            &text,
            order,
            self.after,
            self.part.to_read(),
        )
        .await?;
        let next = self.part.cut_after(self.after, &mut rows);
        let senders = rows.iter().map(WhitelistRow::from).collect();
        Ok(Senders { owner: list.map(|list| list.to_string()), senders, next, total })
    }
}

request! {
    /// Lets a sender's mail pass, or changes the conditions for it.
    pub struct Add {
        /// An address, or the name of a shared list. An operator must give it.
        pub owner: Option<ListName>,
        /// An address, @domain, or a pattern such as news-*@*.example.org.
        pub sender: Sender,
        pub conditions: Conditions,
    }
}

request! {
    /// Without any, the From must be authenticated in some way.
    pub struct Conditions {
        /// Demand DKIM that is aligned with the From; SPF is not enough.
        pub dkim_required: bool = "no",
        /// Demand a valid OpenPGP or S/MIME signature.
        pub signature_required: bool = "no",
        /// Demand an ARC chain that passes and has this domain's seal.
        pub sealer_domain: Option<Domain>,
        /// Believe the From without proof, although anyone can forge it.
        pub trust_from: bool = "no",
    }
}

impl Conditions {
    pub fn entry(&self, sender: Sender) -> Result<WhitelistEntry, Failure> {
        let entry = WhitelistEntry {
            dkim_required: self.dkim_required,
            signature_required: self.signature_required,
            sealer_domain: self.sealer_domain.clone(),
            trust_from: self.trust_from,
            ..WhitelistEntry::new(sender)
        };
        if entry.trust_from && entry.is_strict() {
            return Err(Failure::invalid("trust_from: this cannot go with a demand for proof")
                .at("trust_from"));
        }
        Ok(entry)
    }
}

impl Operation for Add {
    const ROUTE: Route = Route::post("/whitelist/add").for_users().needs(Needs::NewStore);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { owner, sender, conditions } = self;
        let list = one_list(call, owner)?;
        let entry = conditions.entry(sender.clone())?;
        let now = call.store.now();
        let is_by_from = |entry: &WhitelistEntry| entry.envelope_sender.is_none();
        let mut notice = format!("{sender} is on the whitelist of {list}");
        let writes = if call.managed().has_name(&list.0) {
            super::add(&list, &entry, now)
        } else if entry != WhitelistEntry::new(sender.clone()) {
            return Err(Failure::forbidden("Only an operator can set conditions."));
        } else if entries(call, &list, &sender).await?.iter().any(is_by_from) {
            notice += " already";
            Transaction::default()
        } else {
            // An owner's rows are bounded like learnt ones, and an operator's conditions stay.
            super::learn(&list, &WhitelistEntry { source: AddedBy::Owner, ..entry }, now)
        };
        // Before the commit, after which a dispatcher may release some.
        let held = held_from(&sender, &list, &call.store).await?;
        if !writes.statements().is_empty() {
            call.store.commit(writes).await?;
        }
        let (released, hindrances) = release(held, &sender, &list, &call.store).await?;
        notice += ".";
        if released > 0 {
            notice += &format!(" That releases {}.", held::counted(released));
        }
        for hindrance in &hindrances {
            notice += &format!(" But {hindrance}.");
        }
        Ok(Notice::new(notice).alarming_if(!hindrances.is_empty()))
    }
}

/// What is held from `sender` for the owner of `list`.
async fn held_from(sender: &Sender, list: &ListName, store: &Store) -> Result<Vec<Row>, Failure> {
    let mut rows = Vec::new();
    let Some(owner) = list.owner() else { return Ok(rows) };
    let mut cursor = Cursor::new(Whom::Mailbox(owner.mailbox()));
    while rows.len() < MAX_RELEASED
        && let Some(entry) = cursor.next(store).await?
    {
        if entry.author().is_some_and(|author| sender.covers(&author)) {
            rows.extend(entry.row(store).await?);
        }
    }
    Ok(rows)
}

/// Releases those of `rows` that `list` admits, and counts them. Also says what still stops the
/// sender's mail.
async fn release(
    rows: Vec<Row>,
    sender: &Sender,
    list: &ListName,
    store: &Store,
) -> Result<(usize, Vec<String>), Failure> {
    let (mut released, mut unproven) = (0, 0);
    for row in rows {
        if super::admits(store, std::slice::from_ref(list), &row.message).await? {
            rerun::as_whitelisted(row, store).await?;
            released += 1;
        } else if row.message.state.get(key::JUNK).is_none_or(|it| it.by != Junk::BLOCK_LIST) {
            unproven += 1;
        }
    }
    let mut hindrances = Vec::new();
    if unproven > 0 {
        hindrances.push(format!(
            "that does not release {}, for lack of proof of who sent it, such as SPF or DKIM. \
             Such mail will go on being held, and has to be released by hand",
            held::counted(unproven)
        ));
    }
    let address = Vec::from_iter(sender.as_str().parse().ok());
    let blocks = block::naming(&address, store).await?;
    if let Some((owner, entry)) = list.owner().and_then(|owner| blocks.of(&owner)) {
        hindrances.push(format!("{}, and that comes first", Blocks::reason(owner, entry)));
    }
    Ok((released, hindrances))
}

request! {
    /// Takes a sender off a whitelist.
    pub struct Remove {
        /// An address, or the name of a shared list. An operator must give it.
        pub owner: Option<ListName>,
        pub sender: Sender,
    }
}

/// Adding the sender again would not bring back what was learnt of how their mail is proven.
impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let (list, sender) = (one_list(call, self.owner)?, self.sender);
        if entries(call, &list, &sender).await?.is_empty() {
            return Err(not_listed(&sender, &list));
        }
        let text = format!("It leaves the whitelist of {list}, and counts as a stranger again.");
        Ok(Question::new(format!("Remove {sender}?"), text, "Remove it"))
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/whitelist/remove").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { owner, sender } = self;
        let list = one_list(call, owner)?;
        // The owner could shed an operator's conditions by adding the sender again.
        let has_conditions =
            |entry: &WhitelistEntry| entry.source == AddedBy::Operator && entry.is_strict();
        if !call.managed().has_name(&list.0)
            && entries(call, &list, &sender).await?.iter().any(has_conditions)
        {
            let reason =
                format!("Only an operator can remove {sender}, having set conditions for it.");
            return Err(Failure::forbidden(reason));
        }
        if !super::remove(&call.store, &list, &sender).await? {
            return Err(not_listed(&sender, &list));
        }
        Ok(Notice::new(format!("{sender} is off the whitelist of {list}.")))
    }
}

fn not_listed(sender: &Sender, list: &ListName) -> Failure {
    Failure::not_found(format!("{sender} is not on the whitelist of {list}."))
}

fn one_list(call: &Call, named: Option<ListName>) -> Result<ListName, Failure> {
    call.owner(named, ListName::of)?.ok_or_else(|| Failure::invalid("owner is missing").at("owner"))
}

async fn entries(
    call: &Call,
    list: &ListName,
    sender: &Sender,
) -> Result<Vec<WhitelistEntry>, Failure> {
    let rows = StoredEntry::in_slots(&call.store, &[list.slot(&sender.anchor())]).await?;
    Ok(rows.into_iter().map(|row| row.entry).filter(|entry| entry.sender == *sender).collect())
}
