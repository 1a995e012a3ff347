//! The operators' operations on shared mailboxes, such as `sales@`. They set the [rights](crate::rights)
//! in all of a mailbox's folders at once.

use std::collections::BTreeMap;

use pepsi_directory::account::{self, Account, Login};
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Many, Notice, Operation, Route, output, request};
use pepsi_pipeline::Registry;
use pepsi_store::{Transaction, sql};
use serde::Serialize;
use utoipa::ToSchema;

use crate::folder::shared_name;
use crate::owner::Owner;
use crate::rights::Rights;
use crate::usage::{existing, managed_owner};

/// A mailbox has one `\Seen` for all who read it, so a reader may not set it.
pub(crate) const READER: Rights = Rights::LIST.with(Rights::READ);
pub(crate) const MEMBER: Rights = Rights::ALL.without(Rights::ADMINISTER);

const MOST_NAMED: usize = 20;

pub fn register(registry: &mut Registry) {
    ListShares::register(registry);
    Share::register(registry);
    Unshare::register(registry);
}

request! {
    /// Lists who has rights in other accounts' folders.
    pub struct ListShares {
        /// Only in those of this mailbox.
        pub address: Option<Address>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ShareList {
    pub shares: Vec<ShareRow>,
}

#[derive(Serialize, ToSchema)]
pub struct ShareRow {
    pub address: String,
    pub login: String,
    /// The letters of RFC 4314.
    pub rights: String,
    pub folders: Vec<String>,
}

impl Operation for ListShares {
    const ROUTE: Route = Route::get("/mailboxes/shares").for_domains();
    type Response = ShareList;

    async fn run(self, call: &Call) -> Result<ShareList, Failure> {
        let select =
            "SELECT owner, login, rights, name FROM folder_right JOIN folder ON id = folder_id
            WHERE owner IN (SELECT mailbox FROM account) AND login IN (SELECT login FROM account)";
        let select = match &self.address {
            Some(address) => {
                sql!(format!("{select} AND owner = $1"), &existing(call, address).await?)
            }
            None => sql!(select),
        };
        let mut groups = BTreeMap::<(String, String, String), Vec<String>>::new();
        for mut record in call.store.query(select).await? {
            let key = (record.take()?, record.take()?, record.take()?);
            groups.entry(key).or_default().push(record.take()?);
        }
        let mut shares = Vec::new();
        for ((address, login, rights), mut folders) in groups {
            folders.sort();
            shares.push(ShareRow { address, login, rights, folders });
        }
        shares.retain(|share| call.managed().has_name(&share.address));
        Ok(ShareList { shares })
    }
}

request! {
    /// Lets other accounts use all folders of a mailbox and send from its address, and subscribes them.
    pub struct Share {
        pub address: Address,
        pub login: Many<Login>,
        /// They may change nothing, and not send from its address.
        pub read_only: bool = "no",
    }
}

impl Operation for Share {
    const ROUTE: Route = Route::post("/mailboxes/share").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let address = &self.address;
        let owner = managed_owner(call, address).await?;
        let Some(owner) = owner.filter(Owner::has_account) else {
            return Err(Failure::not_found(format!(
                "no account has the address {address}; make one with `pepsi user add {address} --no-password`"
            )));
        };
        let members = members(call, &owner, &self.login.0).await?;
        owner.inbox(&call.store).await?;
        // Nobody may ever log in to this account, which is what would fetch the postmaster's mail.
        owner.claim_waiting_mail(&call.store).await?;
        let grant = "INSERT INTO folder_right (folder_id, login, rights)
            SELECT id, login, $3 FROM folder, account WHERE owner = $1 AND login = $2
            ON CONFLICT (folder_id, login) DO UPDATE SET rights = excluded.rights";
        let subscribe = "INSERT INTO subscription (owner, name)
            SELECT mailbox, CAST($3 AS TEXT) || name FROM folder, account WHERE owner = $1 AND login = $2
            ON CONFLICT DO NOTHING";
        let rights = if self.read_only { READER } else { MEMBER };
        let prefix = shared_name(owner.address(), "");
        let mut writes = Transaction::default();
        for Account { login, .. } in &members {
            writes.push(sql!(grant, &owner, login.as_str(), rights.to_string()));
            writes.push(sql!(subscribe, &owner, login.as_str(), &prefix));
        }
        call.store.commit(writes).await?;
        let may = if self.read_only { "read" } else { "read, change and send the mail of" };
        let logins = output::some_of(&self.login.0, MOST_NAMED);
        let address = owner.address();
        Ok(Notice::new(format!(
            "{logins} may now {may} {address}. Its folders are below {prefix}."
        )))
    }
}

request! {
    /// Takes all their rights in a mailbox from other accounts, and their subscriptions.
    pub struct Unshare {
        pub address: Address,
        pub login: Many<Login>,
    }
}

impl Operation for Unshare {
    const ROUTE: Route = Route::post("/mailboxes/unshare").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let owner = existing(call, &self.address).await?;
        let revoke = "DELETE FROM folder_right
            WHERE login = $2 AND folder_id IN (SELECT id FROM folder WHERE owner = $1)";
        let unsubscribe = "DELETE FROM subscription
            WHERE owner = $1 AND substr(name, 1, length(CAST($2 AS TEXT))) = $2";
        let mut writes = Transaction::default();
        for member in members(call, &owner, &self.login.0).await? {
            writes.push(sql!(revoke, &owner, member.login.as_str()));
            writes.push(sql!(unsubscribe, &Owner::of(&member), shared_name(owner.address(), "")));
        }
        call.store.commit(writes).await?;
        let logins = output::some_of(&self.login.0, MOST_NAMED);
        Ok(Notice::new(format!("{} is not shared with {logins} now.", owner.address())))
    }
}

async fn members(call: &Call, owner: &Owner, logins: &[Login]) -> Result<Vec<Account>, Failure> {
    if logins.is_empty() {
        return Err(Failure::invalid("login is missing"));
    }
    let mut members = Vec::new();
    for login in logins {
        let Some(member) = account::find(&call.store, login).await? else {
            return Err(Failure::not_found(format!("there is no account {login}")));
        };
        call.check_address(&member.address)?;
        if Owner::of(&member) == *owner {
            return Err(Failure::invalid(format!("{login} owns this mailbox, and has all rights")));
        }
        members.push(member);
    }
    Ok(members)
}
