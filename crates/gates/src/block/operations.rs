//! Operations on block lists. A user has their own, and an operator all that they manage.

use jiff::Timestamp;
use pepsi_mail::Domain;
use pepsi_mail::state::{Blocks, Junk};
use pepsi_operation::{Call, Failure, Needs, Notice, Operation, Part, Route, Sort, request};
use pepsi_store::{Statement, like, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::{BlockedSender, IS_IN_USE, ListOwner};
use crate::held::{self, Cursor, Whom, rerun};

/// How long users can make their own lists.
const MAX_LENGTH: u64 = 10_000;
const SORT_COLUMNS: &[(&str, &str)] =
    &[("owner", "owner"), ("sender", "sender"), ("added_at", "added_at")];

request! {
    /// Lists the senders on block lists.
    pub struct List {
        /// An address, an @domain, or `site`. Without it, an operator gets all.
        pub owner: Option<ListOwner>,
        /// A part of a sender.
        pub q: Option<String>,
        /// By `owner`, `sender` or `added_at`.
        pub sort: Option<Sort>,
        /// The `next` of the part before.
        pub after: u32 = "0",
        pub part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct BlockedSenders {
    owner: Option<String>,
    pub senders: Vec<BlockRow>,
    pub next: Option<usize>,
    total: u64,
    /// For an operator: the site and the domains that they manage, and `owner`.
    choices: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct BlockRow {
    /// An address, an @domain, or `site`.
    pub owner: String,
    pub sender: String,
    pub added_by: String,
    pub added_at: Timestamp,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/blocks").for_users();
    type Response = BlockedSenders;

    async fn run(self, call: &Call) -> Result<BlockedSenders, Failure> {
        let owner = call.owner_or_all(self.owner, ListOwner::of)?.map(|owner| owner.to_string());
        let pattern = like::containing(&pepsi_mail::fold_name(&self.q.unwrap_or_default()));
        let mut parameters = vec![pattern.into()];
        let is_listed = match &owner {
            Some(owner) => {
                parameters.push(owner.as_str().into());
                "owner = $2".into()
            }
            None => {
                format!("{IS_IN_USE} AND {}", call.managed().condition("owner", &mut parameters))
            }
        };
        let rows = format!(r"FROM blocked_sender WHERE sender LIKE $1 ESCAPE '\' AND {is_listed}");
        let count = Statement::new(format!("SELECT COUNT(*) {rows}"), parameters.clone());
        let total: Vec<u64> = call.store.query_column(count).await?;
        let order = self.sort.map(|sort| sort.order_by(SORT_COLUMNS)).transpose()?;
        let select = format!(
            "SELECT owner, sender, added_by, added_at {rows}
             ORDER BY {} owner, sender LIMIT {} OFFSET {}",
            order.map(|order| order + ",").unwrap_or_default(),
            self.part.to_read(),
            self.after,
        );
        let select = Statement::new(select, parameters);
        let mut senders = Vec::new();
        for mut record in call.store.query(select).await? {
            senders.push(BlockRow {
                owner: record.take()?,
                sender: record.take()?,
                added_by: record.take()?,
                added_at: record.take()?,
            });
        }
        let next = self.part.cut_after(self.after, &mut senders);
        let choices = choices(call, owner.as_ref());
        Ok(BlockedSenders { owner, senders, next, total: total.into_iter().sum(), choices })
    }
}

fn choices(call: &Call, owner: Option<&String>) -> Vec<String> {
    let mut choices = vec![Blocks::SITE.to_owned()];
    choices.extend(call.site.domains.iter().map(|domain| format!("@{domain}")));
    choices.retain(|name| call.managed().has_name(name));
    if call.is_any_operator() {
        let own = call.user().ok().map(|user| user.address.mailbox());
        choices.extend(owner.cloned().or(own).filter(|name| !choices.contains(name)));
    }
    choices
}

request! {
    /// Lists the senders on the caller's own block list, even for an operator.
    pub struct OwnList {
        list: List,
    }
}

impl Operation for OwnList {
    const ROUTE: Route = Route::get("/blocks/own").for_users();
    type Response = BlockedSenders;

    async fn run(self, call: &Call) -> Result<BlockedSenders, Failure> {
        let owner = Some(ListOwner::of(&call.user()?.address));
        let listing = List { owner, ..self.list }.run(call).await?;
        Ok(BlockedSenders { choices: Vec::new(), ..listing })
    }
}

request! {
    /// Refuses a sender's mail, or makes it junk.
    pub struct Add {
        /// An address, an @domain, or `site`. Without it, a user's own list or, for an operator, the site's.
        pub owner: Option<ListOwner>,
        /// An address, or a domain, which covers its subdomains.
        pub sender: BlockedSender,
    }
}

impl Operation for Add {
    const ROUTE: Route = Route::post("/blocks/add").for_users().needs(Needs::NewStore);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let (owner, sender) = (one_list(call, self.owner)?, self.sender);
        check(call, &owner, &sender).await.map_err(|failure| failure.at("sender"))?;
        let insert = "INSERT INTO blocked_sender (owner, sender, added_by, added_at)
                      VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING 1";
        let insert = sql!(insert, owner.as_str(), sender.as_str(), &call.who, call.store.now());
        let already = if call.store.execute(insert).await?.is_empty() { " already" } else { "" };
        let reason = Blocks::reason(owner.as_str(), sender.as_str());
        let mut notice = format!("{reason}{already}.");
        if let count @ 1.. = junk_held_mail(call, &owner, &sender, &reason).await? {
            notice += &format!(" That makes junk of {}.", held::counted(count));
        }
        Ok(Notice::new(notice))
    }
}

async fn check(call: &Call, owner: &ListOwner, sender: &BlockedSender) -> Result<(), Failure> {
    let is_owners = |domain: &&Domain| owner.domain().is_none_or(|it| *it == ***domain);
    let domains = Vec::from_iter(call.site.domains.iter().filter(is_owners));
    if let Some(domain) = owner.domain().filter(|_| domains.is_empty()) {
        return Err(Failure::invalid(format!("{domain} is not one of this site's domains.")));
    }
    if owner.as_str().starts_with("postmaster@") {
        return Err(Failure::invalid("Mail for the postmaster cannot be blocked."));
    }
    if let Some(own) = domains.iter().find(|it| !owner.is_mailbox() && sender.covers_all_of(it)) {
        let reason = format!("{sender} would stop the mail between the users of {own}.");
        return Err(Failure::invalid(reason));
    }
    let others = "SELECT COUNT(*) FROM blocked_sender WHERE owner = $1 AND sender <> $2";
    let others = call.store.query_column(sql!(others, owner.as_str(), sender.as_str())).await?;
    if !call.is_operator() && others.first().is_some_and(|count: &u64| *count >= MAX_LENGTH) {
        let reason = format!("A block list holds {MAX_LENGTH} senders. Remove some first.");
        return Err(Failure::invalid(reason));
    }
    Ok(())
}

/// Or the sender could still get what waits delivered, by confirming it.
async fn junk_held_mail(
    call: &Call,
    owner: &ListOwner,
    sender: &BlockedSender,
    reason: &str,
) -> Result<usize, Failure> {
    let whom = if owner.domain().is_some() { Whom::of(owner.as_str()) } else { Whom::All };
    let (mut cursor, mut count) = (Cursor::new(whom), 0);
    while let Some(entry) = cursor.next(&call.store).await? {
        let mut senders = entry.author().into_iter().chain(entry.sender.parse().ok());
        if senders.any(|it| sender.covers(&it))
            && let Some(row) = entry.row(&call.store).await?
            && rerun::can_become_junk(&row, &call.site)
        {
            let junk = Junk::new(Junk::BLOCK_LIST, reason);
            count += usize::from(rerun::as_junk(row, junk, &call.store).await?);
        }
    }
    Ok(count)
}

request! {
    /// Takes a sender off a block list.
    pub struct Remove {
        /// An address, an @domain, or `site`. Without it, a user's own list or, for an operator, the site's.
        pub owner: Option<ListOwner>,
        pub sender: BlockedSender,
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/blocks/remove").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let (owner, sender) = (one_list(call, self.owner)?, self.sender);
        let delete = "DELETE FROM blocked_sender WHERE owner = $1 AND sender = $2 RETURNING 1";
        let deleted = call.store.execute(sql!(delete, owner.as_str(), sender.as_str())).await?;
        let list = format!("the block list of {}", owner.in_words());
        if deleted.is_empty() {
            return Err(Failure::not_found(format!("{sender} is not on {list}.")));
        }
        let mut notice = format!("{sender} is off {list}.");
        let address = Vec::from_iter(sender.as_str().parse().ok());
        let mut blocks = super::naming(&address, &call.store).await?;
        let remaining = match owner.as_str().parse() {
            Ok(mailbox) => blocks.of(&mailbox).map(|(list, entry)| (list.clone(), entry.clone())),
            Err(_) => blocks.0.remove_entry(owner.as_str()),
        };
        if let Some((list, entry)) = &remaining {
            notice += &format!(" But {}.", Blocks::reason(list, entry));
        }
        let entry = [("owner", owner.as_str()), ("sender", sender.as_str())];
        Ok(Notice::new(notice).alarming_if(remaining.is_some()).undone_by::<Add>(&entry))
    }
}

fn one_list(call: &Call, named: Option<ListOwner>) -> Result<ListOwner, Failure> {
    Ok(call.owner(named, ListOwner::of)?.unwrap_or_else(ListOwner::site))
}
