//! Operations on the mail that gates keep from its recipients. To a user, that of others does not exist.

use pepsi_directory::settings::Scope;
use pepsi_operation::{Call, Failure, Many, Notice, Operation, Part, Route, Sort, request};
use pepsi_store::QueueId;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Decision, DecisionResult, HeldMessage, Listed};

pub const MAX_IDS: usize = 1000;
pub const NONE_TICKED: &str = "Tick at least one message.";
const SORT_COLUMNS: &[(&str, &str)] = &[
    ("subject", "lower(subject)"),
    ("from", "lower(author)"),
    ("recipient", "mailbox"),
    ("since", "since"),
];

request! {
    /// Lists what is held, or waits for its sender, the newest first.
    pub struct List {
        /// Only the mail for this address. Without it, an operator gets all.
        pub address: Option<Scope>,
        /// By `subject`, `from`, `recipient` or `since`.
        pub sort: Option<Sort>,
        /// The `next` of the part before.
        pub after: Option<QueueId>,
        pub part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct HeldMail {
    address: Option<String>,
    pub messages: Vec<HeldMessage>,
    #[schema(value_type = Option<i64>)]
    pub next: Option<QueueId>,
    total: u64,
    /// The ids of those `messages` that are for the caller.
    own: Vec<i64>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/held").for_users();
    type Response = HeldMail;

    async fn run(self, call: &Call) -> Result<HeldMail, Failure> {
        let address = mailbox(call, self.address)?;
        let limit = self.part.to_read();
        let listed = address.as_deref().map_or(Listed::Managed(call.managed()), Listed::For);
        let mut messages;
        let next;
        if let Some(sort) = self.sort {
            // Here `after` counts the entries so far.
            let offset = self.after.map_or(0, |after| u32::try_from(after.0).unwrap_or(u32::MAX));
            let order = sort.order_by(SORT_COLUMNS)?;
            messages = HeldMessage::sorted_page(&call.store, listed, &order, offset, limit).await?;
            let count = self.part.cut_after(offset, &mut messages);
            next = count.and_then(|count| i64::try_from(count).ok()).map(QueueId);
        } else {
            messages = HeldMessage::page(&call.store, listed, self.after, limit).await?;
            next = self.part.cut(&mut messages).map(|entry| entry.id);
        }
        let total = HeldMessage::count(&call.store, listed).await?;
        let own = messages.iter().filter(|it| is_recipient(call, it)).map(|it| it.id.0).collect();
        Ok(HeldMail { address, messages, next, total, own })
    }
}

/// The account ada+printer is not the account ada.
pub fn is_recipient(call: &Call, entry: &HeldMessage) -> bool {
    call.user().is_ok_and(|user| user.address.canonical() == entry.recipient.mailbox())
}

request! {
    /// Releases or deletes held mail.
    pub struct Decide {
        /// `allow` releases a message, and whitelists its sender.
        pub action: Decision,
        /// Only if they are held for this address.
        pub address: Option<Scope>,
        /// From 1 to 1,000 messages.
        pub id: Many<QueueId>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Decided {
    pub results: Vec<HeldResult>,
    #[serde(flatten)]
    notice: Notice,
}

#[derive(Serialize, ToSchema)]
pub struct HeldResult {
    #[schema(value_type = i64)]
    pub id: QueueId,
    /// `released`, `allowed`, `unproven`, `deleted`, `busy` or `gone`.
    #[schema(value_type = String)]
    pub verdict: DecisionResult,
}

impl Operation for Decide {
    const ROUTE: Route = Route::post("/held/{action}").for_users();
    type Response = Decided;

    async fn run(self, call: &Call) -> Result<Decided, Failure> {
        let mailbox = mailbox(call, self.address)?;
        if self.id.0.is_empty() && call.session.is_some() {
            return Err(Failure::invalid(NONE_TICKED));
        }
        if !(1..=MAX_IDS).contains(&self.id.0.len()) {
            let advice = format!("Choose from 1 to {MAX_IDS} messages by their id.");
            return Err(Failure::invalid(advice));
        }
        let mut results = Vec::new();
        for id in self.id.0 {
            let verdict = decide(call, id, self.action, mailbox.as_deref()).await?;
            results.push(HeldResult { id, verdict });
        }
        let verdicts = Vec::from_iter(results.iter().map(|result| result.verdict));
        let is_alarming = verdicts.iter().any(|it| it.has_failed());
        Ok(Decided { results, notice: Notice::new(notice(verdicts)).alarming_if(is_alarming) })
    }
}

/// Without a `mailbox`, on mail for any address that the caller manages.
pub async fn decide(
    call: &Call,
    id: QueueId,
    decision: Decision,
    mailbox: Option<&str>,
) -> Result<DecisionResult, Failure> {
    if mailbox.is_none() {
        match HeldMessage::find(&call.store, id).await? {
            Some(held) if call.managed().has(&held.recipient) => call.set_object(&held.recipient),
            _ => return Ok(DecisionResult::Gone),
        }
    }
    Ok(super::decide(&call.store, call.registry, id, decision, mailbox, &call.who).await?)
}

pub fn mailbox(call: &Call, named: Option<Scope>) -> Result<Option<String>, Failure> {
    match call.owner_or_all(named, Scope::of)?.map(|scope| scope.to_string()) {
        Some(name) if name.starts_with('@') => {
            Err(Failure::invalid("address: give a whole address").at("address"))
        }
        mailbox => Ok(mailbox),
    }
}

fn notice(mut verdicts: Vec<DecisionResult>) -> String {
    if let [only] = verdicts[..] {
        return only.explanation().into();
    }
    verdicts.sort_by_key(|verdict| verdict.as_str());
    let counts = verdicts.chunk_by(PartialEq::eq).map(|alike| {
        let result = match alike[0] {
            DecisionResult::Released => "released",
            DecisionResult::Allowed => "released and whitelisted",
            DecisionResult::Unproven => {
                "released but not whitelisted, since nothing proves the sender"
            }
            DecisionResult::Deleted => "deleted",
            DecisionResult::Gone => "not held",
            DecisionResult::Busy => "being worked on, so try again",
        };
        format!("{} {result}.", alike.len())
    });
    Vec::from_iter(counts).join(" ")
}
