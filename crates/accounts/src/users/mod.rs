//! The operators' operations on accounts.

mod change;
pub mod import;
mod maildirs;
mod pages;
mod queue;
mod search;
pub mod transfer;

use std::time::Duration;

use jiff::Timestamp;
use pepsi_directory::account::{self, Account, Login, Network, Networks, PasswordHash};
use pepsi_directory::{ClaimError, Claimant, Directory, Owner};
use pepsi_mail::{Address, Domain};
use pepsi_operation::{
    Call, Confirm, Failure, Many, Needs, Notice, OneOrMore, Operation, Question, Route, Verbatim,
    output, request,
};
use pepsi_pipeline::Registry;
use pepsi_pipeline::job::{Schedule, Service};
use pepsi_store::{Error, Statement, Store, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Add::register(registry);
    SetPassword::register(registry);
    Disable::register(registry);
    Enable::register(registry);
    Restrict::register(registry);
    Unrestrict::register(registry);
    Promote::register(registry);
    Demote::register(registry);
    import::Import::register(registry);
    transfer::Rename::register(registry);
    transfer::Remove::register(registry);
    transfer::Restore::register(registry);
    transfer::Purge::register(registry);
    transfer::ListRemoved::register(registry);
    search::Search::register(registry);
    search::Show::register(registry);
    registry.add(pages::PAGES);
    let schedule = Schedule::Every(Duration::from_mins(1));
    registry.job("account-changes", Service::Dispatch, schedule, transfer::job);
}

request! {
    /// Lists the accounts.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct Users {
    pub users: Vec<UserRow>,
}

#[derive(Serialize, ToSchema)]
pub struct UserRow {
    pub login: String,
    pub address: String,
    pub enabled: bool,
    pub hash_scheme: String,
    pub created_at: Timestamp,
    pub admin: bool,
    /// Those of a limited operator.
    pub domains: Vec<String>,
    /// Where it may log in from; anywhere, if there are none.
    pub networks: Vec<String>,
}

impl From<Account> for UserRow {
    fn from(account: Account) -> Self {
        Self {
            login: account.login.to_string(),
            address: account.address.to_string(),
            enabled: account.is_enabled,
            hash_scheme: account.password.scheme().to_owned(),
            created_at: account.created_at,
            admin: account.is_admin,
            domains: account.domains.iter().map(Domain::to_string).collect(),
            networks: account.networks.names(),
        }
    }
}

impl Operation for List {
    const ROUTE: Route = Route::get("/users").for_domains();
    type Response = Users;

    async fn run(self, call: &Call) -> Result<Users, Failure> {
        let mut accounts = account::list(&call.store).await?;
        accounts.retain(|account| call.managed().has_account(account));
        Ok(Users { users: accounts.into_iter().map(Into::into).collect() })
    }
}

request! {
    /// Adds an account.
    pub struct Add {
        pub login: Login,
        /// Without it, the login, at the first of DOMAINS unless it has a domain.
        pub address: Option<Address>,
        /// Make it an operator.
        pub admin: bool = "no",
        /// Give it no password, as for a shared mailbox. Then leave `password` empty.
        pub no_password: bool = "no",
        pub password: Verbatim,
    }
}

impl Add {
    /// Checks all but the password, so that nobody types one in vain, and gives the address.
    pub async fn check(&self, call: &Call) -> Result<Address, Failure> {
        let address = match &self.address {
            Some(address) => address.clone(),
            None => address_of(&self.login, call.site.main_domain())?,
        };
        if self.admin {
            call.check_operator("make operators")?;
        }
        let field = if self.address.is_some() { "address" } else { "login" };
        check_new_names(call, Some(&self.login), &address).map_err(|it| it.at("login"))?;
        check_login_is_free(call, &self.login).await.map_err(|it| it.at("login"))?;
        check_address_is_free(call, &address).await.map_err(|it| it.at(field))?;
        Ok(address)
    }
}

impl Operation for Add {
    const ROUTE: Route = Route::post("/users/add").for_domains().needs(Needs::PipelineAndNewStore);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let address = self.check(call).await?;
        let password = match (self.no_password, self.password.0.as_str()) {
            (true, "") => PasswordHash::none(),
            (true, _) => {
                let text = "An account with no password cannot be given one as well.";
                return Err(Failure::invalid(text).at("password"));
            }
            (false, text) => hash(text).await?,
        };
        let account = Account {
            address,
            login: self.login,
            is_enabled: true,
            password,
            created_at: call.store.now(),
            is_admin: self.admin,
            networks: Networks::default(),
            domains: Vec::new(),
        };
        let Account { login, address, .. } = &account;
        change::finish_earlier(call.intake()?, &change::names_of(&account)).await?;
        claim(call, vec![address.clone()], Transaction::from_iter([account.insert()])).await?;
        let mut text = format!("Added {login}, with the address {address}.");
        if !call.site.is_local(address.domain()) {
            text += &format!(
                "\n{} is not in DOMAINS, so no mail for it arrives here.",
                address.domain()
            );
        }
        Ok(Notice::new(text).leading_to(pages::path_of(login)))
    }
}

async fn hash(password: &str) -> Result<PasswordHash, Failure> {
    PasswordHash::new(password).await.map_err(|why| Failure::invalid(why).at("password"))
}

request! {
    /// Sets an account's password, ends its sessions, and revokes its application passwords.
    pub struct SetPassword {
        pub login: Login,
        pub password: Verbatim,
    }
}

impl Operation for SetPassword {
    const ROUTE: Route = Route::post("/users/password").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let account = existing(call, &self.login).await?;
        if call.session.is_some() && call.user()?.login == account.login {
            return Err(Failure::invalid("Change your own password on the page Account."));
        }
        if crate::stolen::is_stopped(&account.login, &call.store).await?
            && account.password.matches(self.password.0.as_bytes()).await
        {
            let text = "That is the password that the account has now, which a thief may know.";
            return Err(Failure::invalid(text).at("password"));
        }
        let hash = hash(&self.password.0).await?;
        let remark = set_password(call, &self.login, &hash).await?;
        Ok(Notice::new(format!("Changed the password of {}.{remark}", self.login)))
    }
}

/// Gives what the notice must add.
pub async fn set_password(
    call: &Call,
    login: &Login,
    hash: &PasswordHash,
) -> Result<&'static str, Failure> {
    match account::set_password(&call.store, login, hash).await {
        Ok(true) => Ok(" All application passwords are revoked."),
        Ok(false) => Ok(""),
        Err(Error::Guard) => Err(no_account(login)),
        Err(error) => Err(error.into()),
    }
}

request! {
    /// Allows an account's logins again.
    pub struct Enable {
        pub login: Login,
    }
}

impl Operation for Enable {
    const ROUTE: Route = Route::post("/users/enable").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let login = existing(call, &self.login).await?.login;
        if crate::stolen::is_stopped(&login, &call.store).await? {
            let text = format!("{login} has been stopped; give it a new password, and resume it.");
            return Err(Failure::invalid(text));
        }
        update(call, &login, account::set_enabled(&login, true), "Enabled").await
    }
}

request! {
    /// Allows an account's logins only from some networks.
    pub struct Restrict {
        pub login: Login,
        /// Such as 192.0.2.0/24, or local for a UNIX socket.
        pub networks: OneOrMore<Network>,
    }
}

impl Operation for Restrict {
    const ROUTE: Route = Route::post("/users/restrict").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let write = account::set_networks(&self.login, &Networks(self.networks.0));
        update(call, &self.login, write, "Restricted").await
    }
}

/// An operation that takes a login, and makes one write.
macro_rules! switch {
    ($(#[doc = $summary:literal])* $name:ident, $path:literal, $write:path, $value:expr, $done:literal) => {
        request! {
            $(#[doc = $summary])*
            pub struct $name {
                pub login: Login,
            }
        }

        impl Operation for $name {
            const ROUTE: Route = Route::post($path).for_domains();
            type Response = Notice;

            async fn run(self, call: &Call) -> Result<Notice, Failure> {
                update(call, &self.login, $write(&self.login, $value), $done).await
            }
        }
    };
}

switch! {
    /// Refuses an account's logins. It still receives mail.
    Disable, "/users/disable", account::set_enabled, false, "Disabled"
}
switch! {
    /// Allows an account's logins from anywhere again.
    Unrestrict, "/users/unrestrict", account::set_networks, &Networks::default(),
    "Lifted the restriction of"
}

request! {
    /// Makes an account an operator, in place of any role that it had.
    pub struct Promote {
        pub login: Login,
        /// Only of these domains. If it is left out, of the whole site.
        pub domain: Many<Domain>,
    }
}

impl Confirm for Promote {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let login = existing(call, &self.login).await?.login;
        if call.input.is_blank("domain") {
            return Err(Failure::invalid("Tick at least one domain."));
        }
        let (scope, text) = match &self.domain.0[..] {
            [] => ("the whole site".into(), "It can then see and change everything here."),
            domains => (
                output::some_of(domains, 20),
                "It can then manage the accounts there, and set their passwords.",
            ),
        };
        Ok(Question::new(format!("Make {login} an operator of {scope}?"), text, "Promote it"))
    }
}

impl Operation for Promote {
    const ROUTE: Route = Route::post("/users/promote");
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { login, domain: Many(mut domains) } = self;
        if call.input.is_blank("domain") {
            return Err(Failure::invalid("domain is empty; leave it out for the whole site"));
        }
        if domains.is_empty() {
            return update(call, &login, account::set_admin(&login, true), "Promoted").await;
        }
        // A server's own site may be a moment behind.
        let added = pepsi_directory::domain::stored(&call.store).await?.added;
        let is_ours = |it: &Domain| call.site.sending_domains().contains(it) || added.contains(it);
        if let Some(domain) = domains.iter().find(|it| !is_ours(it)) {
            return Err(Failure::invalid(format!("{domain} is not one of this server's domains")));
        }
        domains.sort_by_key(Domain::to_string);
        domains.dedup();
        update(call, &login, account::set_domains(&login, &domains), "Promoted").await?;
        let names = output::some_of(&domains, 20);
        Ok(Notice::new(format!("{login} is an operator of {names} only.")))
    }
}

request! {
    /// Makes an operator an ordinary user.
    pub struct Demote {
        pub login: Login,
    }
}

impl Operation for Demote {
    const ROUTE: Route = Route::post("/users/demote");
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        update(call, &self.login, account::set_admin(&self.login, false), "Demoted").await
    }
}

async fn update(
    call: &Call,
    login: &Login,
    write: Statement,
    done: &str,
) -> Result<Notice, Failure> {
    existing(call, login).await?;
    match call.store.execute(write).await {
        Err(Error::Guard) => return Err(no_account(login)),
        result => result?,
    };
    Ok(Notice::new(format!("{done} {login}.")))
}

/// The account, if the caller manages it.
pub async fn existing(call: &Call, login: &Login) -> Result<Account, Failure> {
    let account = account::find(&call.store, login).await?.ok_or_else(|| no_account(login))?;
    call.check_account(&account)?;
    Ok(account)
}

/// Fails unless the caller may give these out. A login brings rights of its own: to send as
/// `login@HOSTNAME`, and what `USERNAME_MAP` says. So it must be a managed address too.
fn check_new_names(call: &Call, login: Option<&Login>, address: &Address) -> Result<(), Failure> {
    call.check_address(address)?;
    let is_managed = |it: &Login| it.as_str().parse().is_ok_and(|it| call.managed().has(&it));
    match login {
        Some(login) if !call.is_operator() && !is_managed(login) => Err(Failure::forbidden(
            format!("The login {login} is no address in your domains. Use one like {address}."),
        )),
        _ => Ok(()),
    }
}

fn no_account(login: &Login) -> Failure {
    Failure::not_found(format!("there is no account {login}"))
}

fn address_of(login: &Login, domain: &str) -> Result<Address, Failure> {
    let address = login.address_at(domain);
    address.ok_or_else(|| Failure::invalid(format!("{login} is no address; give its address too")))
}

async fn check_login_is_free(call: &Call, login: &Login) -> Result<(), Failure> {
    match account::find(&call.store, login).await? {
        Some(_) => Err(Failure::invalid(format!("the account {login} exists already"))),
        None => Ok(()),
    }
}

async fn check_address_is_free(call: &Call, address: &Address) -> Result<(), Failure> {
    let pipeline = call.pipeline()?;
    let directory = Directory::new(&pipeline, &call.store);
    directory.check_free(address, Claimant::Account).await.map_err(explain)
}

/// Commits `writes`, which give `addresses` to accounts.
async fn claim(call: &Call, addresses: Vec<Address>, writes: Transaction) -> Result<(), Failure> {
    let pipeline = call.pipeline()?;
    let directory = Directory::new(&pipeline, &call.store);
    directory.claim(&addresses, Claimant::Account, writes).await.map_err(explain)
}

/// For writes whose guards were found to hold a moment ago.
async fn commit(store: &Store, writes: Transaction) -> Result<(), Failure> {
    store.commit(writes).await.map(drop).map_err(|error| explain(error.into()))
}

fn explain(error: ClaimError) -> Failure {
    match error {
        ClaimError::Taken(address, Owner::Account(login)) => {
            Failure::invalid(format!("{address} belongs to another account, {login}"))
        }
        ClaimError::Taken(..) | ClaimError::NotFree(..) => Failure::invalid(error.to_string()),
        ClaimError::Store(Error::Guard) => {
            Failure::invalid("somebody has just made another change; try again")
        }
        _ => Failure::internal(error),
    }
}
