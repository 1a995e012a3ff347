//! What a user sees of her quota.

use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Needs, Operation, Route, Sort, request};
use serde::Serialize;
use utoipa::ToSchema;

use crate::console::{has_mailboxes, owner};
use crate::quota::Quotas;
use crate::usage::FolderRow;
use crate::{MailboxOptions, folder};

request! {
    /// Tells how much a mailbox holds, by folder, and how much it may.
    pub struct Show {
        /// Without it, the caller's.
        pub address: Option<Address>,
        /// By `name`, `messages` or `bytes`. Without it, the largest comes first.
        pub sort: Option<Sort>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct MailboxStorage {
    address: String,
    /// Whether this server delivers to the built-in mailboxes.
    pub available: bool,
    pub bytes: u64,
    messages: u64,
    /// In bytes, if there is a limit.
    pub quota: Option<u64>,
    /// The bytes that still fit, also under the domain's quota.
    pub room: Option<u64>,
    /// The domain's quota leaves less room than the mailbox's.
    bound_by_domain: bool,
    folders: Vec<FolderRow>,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/storage").for_users().needs(Needs::Pipeline);
    type Response = MailboxStorage;

    async fn run(self, call: &Call) -> Result<MailboxStorage, Failure> {
        let owner = owner(call, self.address).await?;
        let pipeline = call.pipeline()?;
        let options = pipeline.section::<MailboxOptions>().map_err(Failure::internal)?;
        let quotas = Quotas::of(&owner, options, &call.store).await?;
        let row =
            |folder::Folder { name, messages, bytes, .. }| FolderRow { name, messages, bytes };
        let mut folders =
            Vec::from_iter(folder::all(&call.store, &owner).await?.into_iter().map(row));
        folders.sort_by(|a, b| (b.bytes, &a.name).cmp(&(a.bytes, &b.name)));
        if let Some(sort) = self.sort {
            sort.apply(&mut folders)?;
        }
        Ok(MailboxStorage {
            address: owner.address().into(),
            available: has_mailboxes(call)?,
            bytes: folders.iter().map(|it| it.bytes).sum(),
            messages: folders.iter().map(|it| u64::from(it.messages)).sum(),
            quota: quotas.account.map(|it| it.limit),
            room: quotas.tightest().map(|it| it.limit.saturating_sub(it.used)),
            bound_by_domain: quotas.tightest() != quotas.account,
            folders,
        })
    }
}
