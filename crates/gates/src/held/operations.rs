//! Operations on the mail that gates keep from its recipients. To a user, that of others does not exist.

use pepsi_directory::settings::Scope;
use pepsi_operation::{Call, Failure, Many, Notice, Operation, Part, Route, request};
use pepsi_store::QueueId;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Decision, DecisionResult, HeldMessage};

const MAX_IDS: usize = 1000;

request! {
    /// Lists what is held, or waits for its sender, the newest first.
    pub struct List {
        /// Only the mail for this address. Without it, an operator gets all.
        pub address: Option<Scope>,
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
}

impl Operation for List {
    const ROUTE: Route = Route::get("/held").for_users();
    type Response = HeldMail;

    async fn run(self, call: &Call) -> Result<HeldMail, Failure> {
        let address = mailbox(call, self.address)?;
        let limit = self.part.to_read();
        let mut messages = match address.as_deref() {
            None => {
                HeldMessage::list_managed(&call.store, call.managed(), self.after, limit).await?
            }
            mailbox => HeldMessage::list(&call.store, mailbox, self.after, limit).await?,
        };
        let next = self.part.cut(&mut messages).map(|entry| entry.id);
        Ok(HeldMail { address, messages, next })
    }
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

fn mailbox(call: &Call, named: Option<Scope>) -> Result<Option<String>, Failure> {
    match call.owner_or_all(named, Scope::of)?.map(|scope| scope.to_string()) {
        Some(name) if name.starts_with('@') => {
            Err(Failure::invalid("address: give a whole address"))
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
