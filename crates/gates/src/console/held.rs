//! What only the console does with held mail: it shows a message, and asks before it deletes or blocks.

use std::collections::BTreeSet;

use pepsi_directory::settings::Scope;
use pepsi_operation::{
    Call, Confirm, Failure, Many, Notice, Operation, Question, Route, output, request,
};
use pepsi_pipeline::compute;
use pepsi_store::QueueId;
use pepsi_web::mail_view::MailView;
use serde::Serialize;
use utoipa::ToSchema;

use crate::block::operations::Add;
use crate::block::{BlockedSender, ListOwner};
use crate::held::operations::{Decide, Decided, MAX_IDS, NONE_TICKED, is_recipient, mailbox};
use crate::held::{self, Decision, DecisionResult, HeldMessage};

/// How many a question or a notice names.
const NAMED: usize = 3;

request! {
    /// Shows a held message to its recipient. The API lacks this, since an operator can make a
    /// token for anybody.
    pub struct Read {
        id: QueueId,
    }
}

#[derive(Serialize, ToSchema)]
pub struct HeldContent {
    message: HeldMessage,
    /// None if it came encrypted: its recipient may want it readable with their own key alone.
    view: Option<MailView>,
}

impl Operation for Read {
    const ROUTE: Route = Route::get("/held/read").for_users();
    type Response = HeldContent;

    async fn run(self, call: &Call) -> Result<HeldContent, Failure> {
        let message = HeldMessage::find(&call.store, self.id).await?;
        let message = message.filter(|it| is_recipient(call, it)).ok_or_else(gone)?;
        let row = call.store.row(self.id).await?.ok_or_else(gone)?;
        if row.message.is_decrypted() {
            return Ok(HeldContent { message, view: None });
        }
        let body = call.store.load_body(&row.message.body).await?;
        let header = row.message.header;
        let view = compute(move || MailView::of(&header, &body).0).await;
        Ok(HeldContent { message, view: Some(view) })
    }
}

request! {
    /// The messages that are ticked.
    pub struct Ticked {
        /// Only if they are held for this address.
        address: Option<Scope>,
        id: Many<QueueId>,
    }
}

impl Ticked {
    /// Those that are still held, and that the caller may decide on. There is at least one.
    async fn entries(self, call: &Call) -> Result<Vec<HeldMessage>, Failure> {
        let mailbox = mailbox(call, self.address)?;
        if self.id.0.is_empty() {
            return Err(Failure::invalid(NONE_TICKED));
        }
        let is_allowed = |entry: &HeldMessage| match &mailbox {
            Some(mailbox) => entry.recipient.mailbox() == *mailbox,
            None => call.managed().has(&entry.recipient),
        };
        let mut entries = Vec::new();
        for id in self.id.0.into_iter().take(MAX_IDS) {
            entries.extend(HeldMessage::find(&call.store, id).await?.filter(is_allowed));
        }
        if entries.is_empty() { Err(gone()) } else { Ok(entries) }
    }
}

request! {
    /// Deletes held mail.
    pub struct Delete {
        ticked: Ticked,
    }
}

impl Confirm for Delete {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let entries = self.ticked.entries(call).await?;
        let named = entries.iter().map(|it| format!("“{}” from {}", it.subject, it.from));
        let text = format!("Gone for good, and nobody is told: {}.", output::some_of(named, NAMED));
        let title = format!("Delete {}?", held::counted(entries.len()));
        Ok(Question::new(title, text, "Delete for good"))
    }
}

impl Operation for Delete {
    const ROUTE: Route = Route::post("/held/delete").for_users();
    type Response = Decided;

    async fn run(self, call: &Call) -> Result<Decided, Failure> {
        let Ticked { address, id } = self.ticked;
        Decide { action: Decision::Delete, address, id }.run(call).await
    }
}

request! {
    /// Puts the senders of held mail on their recipients' block lists.
    pub struct Block {
        ticked: Ticked,
    }
}

impl Block {
    /// Each sender with a recipient. The author goes first, as an envelope sender may be one of many.
    async fn pairs(self, call: &Call) -> Result<BTreeSet<(String, String)>, Failure> {
        let mut pairs = BTreeSet::new();
        for entry in self.ticked.entries(call).await? {
            let sender = entry.author().or_else(|| entry.sender.parse().ok());
            // A From such as *@example.net must not block its whole domain.
            let sender = sender.map(|it| it.canonical()).filter(|it| !it.contains('*'));
            pairs.extend(sender.map(|sender| (sender, entry.recipient.mailbox())));
        }
        if pairs.is_empty() {
            return Err(Failure::invalid("That mail names no sender who could be blocked."));
        }
        Ok(pairs)
    }
}

impl Confirm for Block {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let pairs = self.pairs(call).await?;
        let senders = BTreeSet::from_iter(pairs.iter().map(|(sender, _)| sender));
        let owners = BTreeSet::from_iter(pairs.iter().map(|(_, owner)| owner));
        let text = format!(
            "Their mail to {} is then refused or is junk, and so is what is held now. Anyone can \
             write any address as From: if this one is forged, you block its real owner.",
            output::some_of(owners, NAMED)
        );
        Ok(Question::new(format!("Block {}?", output::some_of(senders, NAMED)), text, "Block"))
    }
}

impl Operation for Block {
    const ROUTE: Route = Route::post("/held/block").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let mut adds = Vec::new();
        for (sender, owner) in self.pairs(call).await? {
            let sender: BlockedSender = sender.parse().map_err(Failure::invalid)?;
            let owner: ListOwner = owner.parse().map_err(Failure::invalid)?;
            adds.push(Add { owner: Some(owner), sender });
        }
        let mut notices = Vec::new();
        for add in adds {
            notices.push(add.run(call).await?);
        }
        if notices.len() == 1 {
            return Ok(notices.remove(0));
        }
        Ok(Notice::new(format!("Blocked {} senders.", notices.len())))
    }
}

fn gone() -> Failure {
    Failure::not_found(DecisionResult::Gone.explanation())
}
