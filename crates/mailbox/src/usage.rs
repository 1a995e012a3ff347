//! The operators' operations on quotas, and on how much the mailboxes hold.

use std::collections::{BTreeMap, HashMap};

use pepsi_config::Size;
use pepsi_directory::subjects::MailboxUsage;
use pepsi_mail::{Address, Domain};
use pepsi_operation::{Call, Failure, Needs, Notice, Operation, Route, request};
use pepsi_pipeline::{Pipeline, Registry, Stage};
use pepsi_store::{Store, sql};
use pepsi_web::console::{ConsolePages, PageRoute};
use serde::Serialize;
use utoipa::ToSchema;

use crate::owner::Owner;
use crate::stage::RelayToMailbox;
use crate::{MailboxOptions, Result, folder};

pub fn register(registry: &mut Registry) {
    List::register(registry);
    ListFolders::register(registry);
    SetQuota::register(registry);
    registry.add(MailboxUsage {
        bytes: "(SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM folder WHERE owner = account.mailbox)",
        own_quota: "(SELECT bytes FROM mailbox_quota WHERE scope = account.mailbox)",
        default_quota: site_quota,
    });
    // The form stands on an account's page.
    let routes = || vec![PageRoute::form::<SetQuota>()];
    registry.add(ConsolePages { routes, templates: &[], menu: &[] });
}

fn site_quota(pipeline: &Pipeline) -> Option<u64> {
    pipeline.stages().find(|stage| stage.program.name == RelayToMailbox::NAME)?;
    Some(pipeline.section::<MailboxOptions>().ok()?.quota.0)
}

request! {
    /// Lists the mailboxes, and the domains that have a quota, with their use and their limits.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct MailboxList {
    pub mailboxes: Vec<MailboxRow>,
    pub domains: Vec<MailboxRow>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct MailboxRow {
    /// Or `@` and a domain.
    pub address: String,
    pub messages: u64,
    pub bytes: u64,
    /// In bytes, if there is a limit.
    pub quota: Option<u64>,
    /// It has no quota of its own, so `QUOTA` applies.
    pub quota_is_default: bool,
    /// It is the postmaster's mail, which waits for an account with that address.
    pub unclaimed: bool,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/mailboxes").for_domains().needs(Needs::Pipeline);
    type Response = MailboxList;

    async fn run(self, call: &Call) -> Result<MailboxList, Failure> {
        let pipeline = call.pipeline()?;
        let options = pipeline.section::<MailboxOptions>().map_err(Failure::internal)?;
        let mut list = survey(&call.store, options.quota.0).await?;
        list.mailboxes.retain(|row| call.managed().has_name(&row.address));
        list.domains.retain(|row| call.managed().has_name(&row.address));
        Ok(list)
    }
}

/// Removed accounts are left out.
pub(crate) async fn survey(store: &Store, default_quota: u64) -> Result<MailboxList> {
    let mut quotas = HashMap::<Owner, u64>::new();
    let mut domains = BTreeMap::new();
    for mut record in store.query(sql!("SELECT scope, bytes FROM mailbox_quota")).await? {
        let (scope, bytes): (Owner, u64) = (record.take()?, record.take()?);
        if scope.address().starts_with('@') {
            let address = scope.address().to_owned();
            let quota = Some(bytes).filter(|&bytes| bytes > 0);
            domains.insert(address.clone(), MailboxRow { address, quota, ..Default::default() });
        }
        quotas.insert(scope, bytes);
    }
    let select = "SELECT owner, CAST(SUM(messages) AS BIGINT), CAST(SUM(bytes) AS BIGINT) FROM (
            SELECT owner, messages, bytes FROM folder WHERE owner LIKE '%@%'
            UNION ALL SELECT mailbox, 0, 0 FROM account
        ) AS known GROUP BY owner";
    let mut mailboxes = Vec::new();
    for mut record in store.query(sql!(select)).await? {
        let owner: Owner = record.take()?;
        let own_quota = quotas.get(&owner).copied();
        let row = MailboxRow {
            address: owner.address().into(),
            messages: record.take()?,
            bytes: record.take()?,
            quota: Some(own_quota.unwrap_or(default_quota)).filter(|&bytes| bytes > 0),
            quota_is_default: own_quota.is_none(),
            unclaimed: !owner.has_account(),
        };
        if let Some(domain) =
            row.address.rfind('@').and_then(|at| domains.get_mut(&row.address[at..]))
        {
            domain.messages += row.messages;
            domain.bytes += row.bytes;
        }
        if !row.unclaimed || row.messages > 0 {
            mailboxes.push(row);
        }
    }
    mailboxes.sort_by(|a, b| a.address.cmp(&b.address));
    Ok(MailboxList { mailboxes, domains: domains.into_values().collect() })
}

request! {
    /// Lists the folders of a mailbox.
    pub struct ListFolders {
        pub address: Address,
    }
}

#[derive(Serialize, ToSchema)]
pub struct FolderList {
    pub folders: Vec<FolderRow>,
}

#[derive(Serialize, ToSchema)]
pub struct FolderRow {
    pub name: String,
    pub messages: u32,
    pub bytes: u64,
}

impl Operation for ListFolders {
    const ROUTE: Route = Route::get("/mailboxes/folders").for_domains();
    type Response = FolderList;

    async fn run(self, call: &Call) -> Result<FolderList, Failure> {
        let mut all = folder::all(&call.store, &existing(call, &self.address).await?).await?;
        all.sort_by_key(|it| (it.name != folder::INBOX, it.name.clone()));
        let row =
            |folder::Folder { name, messages, bytes, .. }| FolderRow { name, messages, bytes };
        Ok(FolderList { folders: all.into_iter().map(row).collect() })
    }
}

#[derive(Clone)]
pub enum QuotaScope {
    Mailbox(Address),
    Domain(Domain),
}

pepsi_config::value!(QuotaScope, "address or @domain", |text| match text.strip_prefix('@') {
    Some(domain) => Domain::from_text(domain).map(Self::Domain),
    None => Address::from_text(text).map(Self::Mailbox),
});

/// `None` for the default, and 0 for no limit.
#[derive(Clone, Copy)]
pub struct QuotaSetting(Option<u64>);

pepsi_config::value!(QuotaSetting, "size, none or default", |text| match text {
    "none" => Ok(Self(Some(0))),
    "default" => Ok(Self(None)),
    _ => Size::from_text(text)
        .map(|size| Self(Some(size.0)))
        .map_err(|_| format!("{text:?} is not none, default, or a size like 500MiB or 2GiB")),
});

request! {
    /// Sets how much mail a mailbox, or all of a domain's together, may keep.
    pub struct SetQuota {
        pub address: QuotaScope,
        /// With none there is no limit. The default is QUOTA for a mailbox, and none for a domain.
        pub quota: QuotaSetting,
    }
}

impl Operation for SetQuota {
    const ROUTE: Route = Route::post("/mailboxes/quota").for_domains().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let (scope, name): (pepsi_store::Value, _) = match &self.address {
            QuotaScope::Mailbox(address) => {
                let owner = existing(call, address).await?;
                ((&owner).into(), owner.address().to_owned())
            }
            QuotaScope::Domain(domain) => {
                // It is what bounds a limited operator.
                call.check_operator("set a domain's quota")?;
                call.check_domain(domain)?;
                (format!("@{domain}").into(), format!("@{domain}"))
            }
        };
        let own_quota = match (&self.address, self.quota.0) {
            // Lifting a quota works for a domain that has been removed, too.
            (QuotaScope::Domain(_), None | Some(0)) => None,
            (QuotaScope::Domain(domain), _) if !call.site.sending_domains().contains(domain) => {
                return Err(Failure::not_found(format!("{domain} is not one of the domains")));
            }
            (_, bytes) => bytes,
        };
        let set = "INSERT INTO mailbox_quota (scope, bytes) VALUES ($1, $2)
                   ON CONFLICT (scope) DO UPDATE SET bytes = excluded.bytes";
        let write = match own_quota {
            Some(bytes) => sql!(set, scope, bytes),
            None => sql!("DELETE FROM mailbox_quota WHERE scope = $1", scope),
        };
        call.store.execute(write).await?;
        let MailboxList { mailboxes, domains } = List {}.run(call).await?;
        let row = mailboxes.iter().chain(&domains).find(|row| row.address == name);
        let used = row.map_or(0, |row| row.bytes);
        let Some(limit) = row.map_or(own_quota, |row| row.quota).filter(|&bytes| bytes > 0) else {
            return Ok(Notice::new(format!("{name} has no quota.")));
        };
        let mut text = format!("{name} may keep {}, and has {}.", readable(limit), readable(used));
        if used >= limit {
            text += " It takes no mail until there is room.";
        }
        Ok(Notice::new(text).alarming_if(used >= limit))
    }
}

pub(crate) async fn existing(call: &Call, address: &Address) -> Result<Owner, Failure> {
    let absent = || Failure::not_found(format!("no account has the address {address}"));
    managed_owner(call, address).await?.ok_or_else(absent)
}

/// Fails unless the caller manages both the address and the mailbox that it stands for.
pub(crate) async fn managed_owner(
    call: &Call,
    address: &Address,
) -> Result<Option<Owner>, Failure> {
    call.check_address(address)?;
    let owner = Owner::named(address, &call.site, &call.store).await?;
    if let Some(owner) = &owner {
        call.check_address(&owner.address())?;
    }
    Ok(owner)
}

/// Such as `1.5 GiB`.
pub(crate) fn readable(bytes: u64) -> String {
    let units = [("TiB", 1u64 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, size)| bytes >= *size) {
        Some((unit, size)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}
