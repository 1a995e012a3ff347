//! Finds accounts, and gathers all about one. The database filters, sorts and pages.

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_directory::account::Login;
use pepsi_directory::account::second_factor::SecondFactor;
use pepsi_directory::subjects::MailboxUsage;
use pepsi_mail::fold_name;
use pepsi_operation::{Call, Failure, Needs, Operation, Part, Route, Sort, request};
use pepsi_store::{Record, Statement, Value, like, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::{UserRow, existing};
use crate::invitation::Invitation;
use crate::stolen::operations::{LoginLimits, ShowLimits};

/// Dovecot may know an account by its address.
const IS_HELD: &str = "EXISTS (SELECT 1 FROM sending_login AS sender
    WHERE sender.login IN (account.login, account.mailbox) AND held_at IS NOT NULL)";

choice! {
    pub enum AccountKind {
        Disabled = "disabled",
        Held = "held",
        Operators = "operators",
    }
}

request! {
    /// Finds accounts, with how much mail each keeps.
    pub struct Search {
        /// A part of a login or an address.
        q: Option<String>,
        only: Option<AccountKind>,
        /// By `login`, `address`, `created_at` or `bytes`.
        sort: Sort = "login",
        /// The `next` of the part before.
        after: u32 = "0",
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct FoundAccounts {
    accounts: Vec<FoundAccount>,
    total: u64,
    /// What all that were found keep together. Null on a site without built-in mailboxes.
    total_bytes: Option<u64>,
    /// How many of them have their outgoing mail held.
    total_held: u64,
    next: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct FoundAccount {
    login: String,
    address: String,
    enabled: bool,
    has_password: bool,
    /// Of the whole site, or of some domains.
    operator: bool,
    /// Its outgoing mail is.
    held: bool,
    created_at: Timestamp,
    mailbox: Option<MailboxSize>,
}

#[derive(Serialize, ToSchema)]
pub struct MailboxSize {
    bytes: u64,
    /// In bytes, if there is a limit.
    quota: Option<u64>,
    quota_is_default: bool,
}

impl Operation for Search {
    const ROUTE: Route = Route::get("/accounts").for_domains().needs(Needs::Pipeline);
    type Response = FoundAccounts;

    async fn run(self, call: &Call) -> Result<FoundAccounts, Failure> {
        let usage = Usage::of(call)?;
        let Usage { bytes, own_quota, .. } = usage;
        let (condition, parameters) = self.condition(call);
        let order = self.sort.order_by(&[
            ("login", "login"),
            ("address", "mailbox"),
            ("created_at", "created_at"),
            ("bytes", "used"),
        ])?;
        let select = format!(
            "SELECT login, address, is_enabled,
                 CAST(CASE WHEN password_hash = '$none$' THEN 0 ELSE 1 END AS BIGINT),
                 CAST(CASE WHEN domains = '' THEN is_admin ELSE 1 END AS BIGINT),
                 CAST(CASE WHEN {IS_HELD} THEN 1 ELSE 0 END AS BIGINT),
                 created_at, {bytes} AS used, {own_quota}
             FROM account WHERE {condition} ORDER BY {order}, login LIMIT {} OFFSET {}",
            self.part.to_read(),
            self.after
        );
        let mut accounts = Vec::new();
        for mut record in call.store.query(Statement::new(select, parameters.clone())).await? {
            accounts.push(FoundAccount {
                login: record.take()?,
                address: record.take()?,
                enabled: record.take()?,
                has_password: record.take()?,
                operator: record.take()?,
                held: record.take()?,
                created_at: record.take()?,
                mailbox: usage.read(record)?,
            });
        }
        let next = self.part.cut_after(self.after, &mut accounts);
        // SQL does not know that chief+printer@ is an operator's address.
        accounts.retain(|it| call.managed().has_name(&it.address));

        let sums = format!(
            "SELECT COUNT(*), CAST(COALESCE(SUM({bytes}), 0) AS BIGINT),
                 COUNT(CASE WHEN {IS_HELD} THEN 1 END) FROM account WHERE {condition}"
        );
        let sums = call.store.query_first(Statement::new(sums, parameters)).await?;
        let mut sums = sums.ok_or_else(|| Failure::internal("the accounts were not counted"))?;
        Ok(FoundAccounts {
            accounts,
            total: sums.take()?,
            total_bytes: usage.default_quota.and(Some(sums.take()?)),
            total_held: sums.take()?,
            next,
        })
    }
}

impl Search {
    fn condition(&self, call: &Call) -> (String, Vec<Value>) {
        let mut parameters = Vec::new();
        let mut condition = call.managed().condition("mailbox", &mut parameters);
        if !call.is_operator() {
            condition += " AND is_admin = 0 AND domains = ''";
        }
        if let Some(text) = &self.q {
            parameters.push(like::containing(&fold_name(text)).into());
            let is_like = format!(r"LIKE ${} ESCAPE '\'", parameters.len());
            condition += &format!(" AND (login {is_like} OR mailbox {is_like})");
        }
        let kind = match self.only {
            None => "1 = 1",
            Some(AccountKind::Disabled) => "is_enabled = 0",
            Some(AccountKind::Held) => IS_HELD,
            Some(AccountKind::Operators) => "is_admin = 1 OR domains <> ''",
        };
        (format!("{condition} AND ({kind})"), parameters)
    }
}

request! {
    /// Shows all about one account: its mailbox, its limits, and why its mail is held.
    pub struct Show {
        login: Login,
    }
}

#[derive(Serialize, ToSchema)]
pub struct AccountDetails {
    account: UserRow,
    mailbox: Option<MailboxSize>,
    has_second_factor: bool,
    /// Until then a link sets its password.
    invited_until: Option<Timestamp>,
    /// The site has a PUBLIC_URL.
    can_invite: bool,
    sending: LoginLimits,
    /// Those of which the caller can make it an operator.
    site_domains: Vec<String>,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/accounts/show").for_domains().needs(Needs::Pipeline);
    type Response = AccountDetails;

    async fn run(self, call: &Call) -> Result<AccountDetails, Failure> {
        let Self { login } = self;
        let account = existing(call, &login).await?;
        let usage = Usage::of(call)?;
        let select =
            format!("SELECT {}, {} FROM account WHERE login = $1", usage.bytes, usage.own_quota);
        let record = call.store.query_first(sql!(select, login.as_str())).await?;
        let domains = if call.is_operator() { call.site.sending_domains() } else { &[] };
        Ok(AccountDetails {
            account: account.into(),
            mailbox: record.map(|record| usage.read(record)).transpose()?.flatten(),
            has_second_factor: SecondFactor::of(&call.store, &login).await?.is_some(),
            invited_until: Invitation::of(&call.store, &login).await?.map(|it| it.expires_at),
            can_invite: call.site.public_url.is_some(),
            site_domains: domains.iter().map(ToString::to_string).collect(),
            sending: ShowLimits { login }.run(call).await?,
        })
    }
}

/// The site's [`MailboxUsage`], or constants if it has no built-in mailboxes.
#[derive(Clone, Copy)]
struct Usage {
    bytes: &'static str,
    own_quota: &'static str,
    default_quota: Option<u64>,
}

impl Usage {
    fn of(call: &Call) -> Result<Self, Failure> {
        let pipeline = call.pipeline()?;
        for &MailboxUsage { bytes, own_quota, default_quota } in call.registry.all::<MailboxUsage>()
        {
            if let Some(quota) = default_quota(&pipeline) {
                return Ok(Self { bytes, own_quota, default_quota: Some(quota) });
            }
        }
        let zero = "CAST(0 AS BIGINT)";
        Ok(Self { bytes: zero, own_quota: zero, default_quota: None })
    }

    fn read(self, mut record: Record) -> pepsi_store::Result<Option<MailboxSize>> {
        let Some(default_quota) = self.default_quota else { return Ok(None) };
        let bytes = record.take()?;
        let own_quota: Option<u64> = record.take()?;
        let quota = Some(own_quota.unwrap_or(default_quota)).filter(|&bytes| bytes > 0);
        Ok(Some(MailboxSize { bytes, quota, quota_is_default: own_quota.is_none() }))
    }
}
