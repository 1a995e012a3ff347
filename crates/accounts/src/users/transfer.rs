//! The operations that move all that an account has: rename, remove, restore and purge. Also the job
//! that finishes them after a crash, and purges when a grace period ends. It deletes no Maildir:
//! only an operator's own purge does.
//!
//! An account such as `ada+printer@` has no mailbox of its own, so it needs no [`Transfer`].

use std::time::Duration;

use jiff::Timestamp;
use pepsi_directory::account::removed::{self, Removal};
use pepsi_directory::account::{self, Account, Login};
use pepsi_directory::alias::stored::{Entries, Kind};
use pepsi_directory::belongings::{Holder, Transfer};
use pepsi_directory::{Directory, NormalAddress, Owner, Source};
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, output, request,
};
use pepsi_pipeline::{Defer, Intake};
use pepsi_store::{Store, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

use super::change::{Change, Done, finish_earlier, names_of};
use super::maildirs::{self, Move};
use super::{UserRow, claim, commit, existing, pages};

pub const GRACE_PERIOD: &str = "30d";

#[derive(Serialize, ToSchema)]
pub struct AccountChange {
    login: String,
    address: String,
    /// How many in the queue were held, readdressed, released or returned.
    messages: u64,
    /// If not, queued mail or a Maildir has yet to follow, and the server goes on trying.
    finished: bool,
    #[serde(flatten)]
    pub notice: Notice,
}

request! {
    /// Gives an account another login or address. Its mail and all that is kept for it go along.
    pub struct Rename {
        pub login: Login,
        pub new_login: Login,
        /// The new address. Without it, an address that spelt the old login spells the new one.
        pub address: Option<Address>,
        /// Do not keep the old address as an alias.
        pub no_alias: bool = "no",
    }
}

impl Operation for Rename {
    const ROUTE: Route = Route::post("/users/rename").for_domains().needs(Needs::Pipeline);
    type Response = AccountChange;

    async fn run(self, call: &Call) -> Result<AccountChange, Failure> {
        let intake = call.intake()?;
        let old = ready_to_change(call, &self.login).await?;
        let new = renamed(&old, self.new_login, self.address)?;
        if new.login == old.login && new.address == old.address {
            return Err(Failure::invalid(format!(
                "{} has that login and address already",
                old.login
            )));
        }
        check_names(call, &old, &new)?;
        check_stays_ours(call.site.is_local(old.address.domain()), &new, call)?;
        finish_earlier(intake, &names_of(&new)).await?;
        if new.login != old.login {
            super::check_login_is_free(call, &new.login).await.map_err(|it| it.at("new_login"))?;
        }
        let is_other_address = new.address.canonical() != old.address.canonical();
        let mut writes =
            Transaction::from_iter([account::set_names(&old, &new.login, &new.address)]);
        let mut claimed = Vec::new();
        if leads_only_to(&call.store, &new.address, &old).await? {
            writes.push(Kind::Alias.remove(&NormalAddress::of(&new.address)).guarded());
        } else if is_other_address {
            super::check_address_is_free(call, &new.address).await?;
            claimed.push(new.address.clone());
        }
        writes.append(Holder::Account(&old).hand_over(Some(Holder::Account(&new)), call.registry));
        let mut change = None;
        if is_other_address && has_mailbox(&old) {
            check_no_details(call, &old).await?;
            let others = others(&call.store, &old).await?;
            let pipeline = intake.pipeline();
            let moves = maildirs::rename(&pipeline, &old.address, &others, &new.address).await?;
            check_unoccupied(&moves).await?;
            let transfer = Transfer::Rename { old: old.address.clone(), new: new.address.clone() };
            let renaming = Change::new(&call.who, &[&old, &new], transfer, moves);
            writes.append(renaming.writes(intake).await?);
            change = Some(renaming);
            let is_ours = |it: &Account| call.site.sending_domains().contains(it.address.domain());
            let has_aliases = Directory::new(&pipeline, &call.store).alias_maps().next().is_some();
            if !self.no_alias && has_aliases && is_ours(&old) && is_ours(&new) {
                let target = std::slice::from_ref(&new.address);
                writes.append(Kind::Alias.add(&NormalAddress::of(&old.address), target));
            }
        }
        let known_faults = alias_faults(call).await;
        claim(call, claimed, writes).await?;
        let first =
            format!("Renamed {} to {}, with the address {}.", old.login, new.login, new.address);
        let mut report = finish(intake, &new, change, (first, "readdressed")).await;
        report.notice.location = pages::path_of(&new.login);
        if old.login != new.login {
            crate::stolen::follow_rename(old.login.as_str(), new.login.as_str(), &call.store)
                .await?;
        }
        if is_other_address {
            report.add_lines(remarks_on_left_address(call, &old.address).await);
            report.add_lines(remarks_on_aliases(call, &known_faults).await);
        }
        Ok(report)
    }
}

request! {
    /// Removes an account. All that it has is set aside, and all but its Maildir is later deleted.
    pub struct Remove {
        pub login: Login,
        /// For so long it can be restored.
        pub keep_for: Duration = "30d",
    }
}

impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let Account { login, address, .. } = existing(call, &self.login).await?;
        let text = format!(
            "It can no longer log in, and gets no more mail for {address}. For {} days you can \
             restore it. Then its mailbox, keys and settings are deleted.",
            self.keep_for.as_secs() / 86_400
        );
        Ok(Question::new(format!("Remove the account {login}?"), text, "Remove it"))
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/users/remove").for_domains().needs(Needs::Pipeline);
    type Response = AccountChange;

    async fn run(self, call: &Call) -> Result<AccountChange, Failure> {
        let intake = call.intake()?;
        let old = ready_to_change(call, &self.login).await?;
        let mut removal = Removal::new(old.clone(), &call.site, call.store.now(), self.keep_for);
        let mut change = None;
        if has_mailbox(&old) {
            check_no_details(call, &old).await?;
            let others = others(&call.store, &old).await?;
            let pipeline = intake.pipeline();
            let moves = maildirs::set_aside(&pipeline, &old.address, &others, &removal.id).await?;
            removal.maildirs = maildirs::destinations(&moves);
            let transfer =
                Transfer::Remove { old: old.address.clone(), removal: removal.id.clone() };
            change = Some(Change::new(&call.who, &[&old], transfer, moves));
        }
        let mut writes = removal.insert();
        writes.append(
            Holder::Account(&old).hand_over(Some(Holder::Removal(&removal.id)), call.registry),
        );
        if let Some(change) = &change {
            writes.append(change.writes(intake).await?);
        }
        let known_faults = alias_faults(call).await;
        commit(&call.store, writes).await?;
        let login = &old.login;
        let mut report = finish(intake, &old, change, (format!("Removed {login}."), "held")).await;
        report.notice = report.notice.undone_by::<Restore>(&[("login", &removal.id)]);
        report.notice.location = Some("/accounts".into());
        let ways = if call.is_command() {
            format!(
                "`pepsi user restore {login}` undoes this, and `pepsi user purge {login}` deletes all"
            )
        } else {
            "it can be restored".into()
        };
        report.add_lines([format!(
            "Until {}, {ways}.\n\
             Then its built-in mailbox, keys and settings are deleted, and its queued mail is returned. A Maildir is kept.",
            output::time(removal.kept_until)
        )]);
        report.add_lines(remarks_on_left_address(call, &old.address).await);
        report.add_lines(remarks_on_aliases(call, &known_faults).await);
        report.add_lines(remark_on_operators(&call.store, &old).await);
        Ok(report)
    }
}

request! {
    /// Brings back a removed account, with all that was kept for it.
    pub struct Restore {
        /// The login that it had, or the id of its removal.
        pub login: Login,
        /// For one whose login has been given to somebody else.
        pub new_login: Option<Login>,
        /// As for a rename.
        pub address: Option<Address>,
    }
}

impl Operation for Restore {
    const ROUTE: Route = Route::post("/users/restore").for_domains().needs(Needs::Pipeline);
    type Response = AccountChange;

    async fn run(self, call: &Call) -> Result<AccountChange, Failure> {
        let intake = call.intake()?;
        let removal = find_removal(call, &self.login).await?;
        let old = &removal.account;
        let new = renamed(old, self.new_login.unwrap_or_else(|| old.login.clone()), self.address)?;
        check_names(call, old, &new)?;
        check_stays_ours(removal.was_local, &new, call)?;
        finish_earlier(intake, &[names_of(old), names_of(&new)].concat()).await?;
        let advise = |failure: Failure| Failure {
            text: format!("{}; restore it under another name", failure.text),
            ..failure
        };
        super::check_login_is_free(call, &new.login).await.map_err(advise)?;
        super::check_address_is_free(call, &new.address).await.map_err(advise)?;
        let mut writes = Transaction::from_iter([removal.delete(), new.insert()]);
        writes.append(
            Holder::Removal(&removal.id).hand_over(Some(Holder::Account(&new)), call.registry),
        );
        let mut change = None;
        if has_mailbox(old) {
            let pipeline = intake.pipeline();
            let moves = maildirs::bring_back(&pipeline, &removal.maildirs, &new.address).await?;
            let transfer = Transfer::Restore {
                old: old.address.clone(),
                removal: removal.id.clone(),
                new: new.address.clone(),
            };
            // What has come to its own address meanwhile, as it does to the postmaster's, is merged.
            if transfer.changed_address().is_some() {
                check_unoccupied(&moves).await?;
            }
            let restoring = Change::new(&call.who, &[old, &new], transfer, moves);
            writes.append(restoring.writes(intake).await?);
            change = Some(restoring);
        }
        claim(call, vec![new.address.clone()], writes).await?;
        let first = format!("Restored {}, with the address {}.", new.login, new.address);
        let mut report = finish(intake, &new, change, (first, "released")).await;
        report.notice.location = pages::path_of(&new.login);
        Ok(report)
    }
}

request! {
    /// Deletes now, and for good, all that is kept for a removed account.
    pub struct Purge {
        /// The login that it had, or the id of its removal.
        pub login: Login,
    }
}

impl Confirm for Purge {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let login = find_removal(call, &self.login).await?.account.login;
        let text = "Its mail, keys and settings are deleted, and its queued mail is returned. \
                    This cannot be undone.";
        Ok(Question::new(format!("Delete all that is kept of {login}?"), text, "Delete for good"))
    }
}

impl Operation for Purge {
    const ROUTE: Route = Route::post("/users/purge").for_domains().needs(Needs::Pipeline);
    type Response = AccountChange;

    async fn run(self, call: &Call) -> Result<AccountChange, Failure> {
        let intake = call.intake()?;
        purge(intake, &find_removal(call, &self.login).await?, &call.who).await
    }
}

request! {
    /// Lists the removed accounts that can still be restored.
    pub struct ListRemoved {}
}

#[derive(Serialize, ToSchema)]
pub struct RemovedUsers {
    pub users: Vec<RemovedUserRow>,
}

#[derive(Serialize, ToSchema)]
pub struct RemovedUserRow {
    /// That of the removal.
    pub id: String,
    #[serde(flatten)]
    pub user: UserRow,
    pub removed_at: Timestamp,
    pub kept_until: Timestamp,
}

impl Operation for ListRemoved {
    const ROUTE: Route = Route::get("/users/removed").for_domains();
    type Response = RemovedUsers;

    async fn run(self, call: &Call) -> Result<RemovedUsers, Failure> {
        let row = |Removal { id, account, removed_at, kept_until, .. }| RemovedUserRow {
            id,
            user: account.into(),
            removed_at,
            kept_until,
        };
        let mut removals = removed::list(&call.store).await?;
        removals.retain(|it| call.managed().has_account(&it.account));
        Ok(RemovedUsers { users: removals.into_iter().map(row).collect() })
    }
}

/// One account that is stuck does not hold up the others.
pub async fn job(intake: Intake) -> Result<(), Defer> {
    let mut result = Ok(());
    for change in Change::unfinished(intake.store()).await? {
        result = result.and(change.finish(&intake, &mut Done::default()).await);
    }
    for mut removal in removed::list(intake.store()).await? {
        if removal.kept_until <= intake.store().now() {
            let kept = std::mem::take(&mut removal.maildirs);
            match purge(&intake, &removal, "the end of the grace period").await {
                Ok(AccountChange { login, .. }) => {
                    tracing::info!(
                        login,
                        ?kept,
                        "a removed account is purged, but for its Maildirs"
                    );
                }
                Err(failure) => result = Err(Defer::new(failure.text)),
            }
        }
    }
    result
}

async fn purge(intake: &Intake, removal: &Removal, who: &str) -> Result<AccountChange, Failure> {
    let old = &removal.account;
    finish_earlier(intake, &names_of(old)).await?;
    let pipeline = intake.pipeline();
    let mut writes = Transaction::from_iter([removal.delete()]);
    writes.append(Holder::Removal(&removal.id).hand_over(None, pipeline.registry));
    let moves = maildirs::delete(&pipeline, &removal.maildirs, &old.address).await?;
    let transfer = Transfer::Purge { old: old.address.clone(), removal: removal.id.clone() };
    // It touches nothing that has a name, so no later change waits for it.
    let change = Change::new(who, &[], transfer, moves);
    writes.append(change.writes(intake).await?);
    commit(intake.store(), writes).await?;
    Ok(finish(intake, old, Some(change), (format!("Purged {}.", old.login), "returned")).await)
}

/// The change is committed, so whatever goes wrong now is a remark rather than a failure.
async fn finish(
    intake: &Intake,
    account: &Account,
    change: Option<Change>,
    (first_line, verb): (String, &str),
) -> AccountChange {
    let mut done = Done::default();
    let result = match change {
        Some(change) => change.finish(intake, &mut done).await,
        None => Ok(()),
    };
    let mut report = AccountChange {
        login: account.login.to_string(),
        address: account.address.to_string(),
        messages: done.messages,
        finished: result.is_ok(),
        notice: Notice::new(first_line),
    };
    if done.messages > 0 {
        report.add_lines([format!("{} message(s) in the queue are {verb}.", done.messages)]);
    }
    report.add_lines(done.maildirs);
    report.add_lines(
        result.err().map(|cause| format!("The server will finish this, since {cause}.")),
    );
    report
}

impl AccountChange {
    fn add_lines(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            self.notice.notice += &format!("\n{line}");
        }
    }
}

async fn remarks_on_left_address(call: &Call, old: &Address) -> Option<String> {
    let pipeline = call.pipeline().ok()?;
    let directory = Directory::new(&pipeline, &call.store);
    let remark = match directory.owner(old).await.ok()? {
        Owner::Nobody | Owner::Account(_) => return None,
        Owner::Alias(Source::Database) if !call.is_command() => "as an alias".into(),
        Owner::Alias(Source::Database) => format!("as an alias, until `pepsi alias remove {old}`"),
        _ if old.mailbox() == call.site.postmaster().mailbox() => "since it is POSTMASTER".into(),
        _ if !directory.accepts(old).await.ok()? => return None,
        Owner::Mailbox => "since a stage has a mailbox for it".into(),
        owner => format!("since it belongs to {owner}"),
    };
    Some(format!("{old} still gets mail, {remark}."))
}

/// They only serve a remark, so a failure to find them stops no change.
async fn alias_faults(call: &Call) -> Vec<String> {
    // They may be in any domain.
    if !call.is_operator() {
        return Vec::new();
    }
    let Ok(pipeline) = call.pipeline() else { return Vec::new() };
    Directory::new(&pipeline, &call.store).faults().await.unwrap_or_default()
}

async fn remarks_on_aliases(call: &Call, known_faults: &[String]) -> Vec<String> {
    let faults = alias_faults(call).await.into_iter().filter(|it| !known_faults.contains(it));
    faults.map(|fault| format!("Now {fault}.")).collect()
}

async fn remark_on_operators(store: &Store, removed: &Account) -> Option<String> {
    let is_operator = |it: &Account| it.is_admin && it.is_enabled;
    let was_last =
        is_operator(removed) && !account::list(store).await.ok()?.iter().any(is_operator);
    was_last.then(|| "It was the last operator; `pepsi user promote` makes another.".into())
}

fn check_names(call: &Call, old: &Account, new: &Account) -> Result<(), Failure> {
    super::check_new_names(call, (new.login != old.login).then_some(&new.login), &new.address)
}

/// Aliases and forwardings follow an account, and would take its mail to another site.
fn check_stays_ours(was_local: bool, new: &Account, call: &Call) -> Result<(), Failure> {
    let domain = new.address.domain();
    if was_local && !call.site.is_local(domain) {
        return Err(Failure::invalid(format!(
            "{domain} is not one of this server's domains; add it, or give another address"
        )));
    }
    Ok(())
}

/// Mail for `ada+printer@` would make Ada's Maildir anew, for the next holder of her address.
async fn check_no_details(call: &Call, old: &Account) -> Result<(), Failure> {
    let mut details = account::list(&call.store).await?;
    details.retain(|it| it.login != old.login && it.address.mailbox() == old.address.mailbox());
    if details.is_empty() || !call.site.sending_domains().contains(old.address.domain()) {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "other accounts use the mailbox {}; first rename or remove {}",
        old.address,
        output::some_of(details.iter().map(|it| &it.login), 10)
    )))
}

/// Whether `address` is an alias that `account` may take for its address, as when a rename is undone.
async fn leads_only_to(
    store: &Store,
    address: &Address,
    account: &Account,
) -> Result<bool, Failure> {
    let entries = Entries::of(store, [address]).await?;
    let entry = entries.get(&NormalAddress::of(address)).filter(|it| it.account.is_none());
    let targets = entry.and_then(|it| it.alias.as_deref());
    Ok(matches!(targets, Some([only]) if only.canonical() == account.address.canonical()))
}

/// The account, with no earlier change to it under way.
async fn ready_to_change(call: &Call, login: &Login) -> Result<Account, Failure> {
    let mut names = vec![login.to_string()];
    names.extend(account::find(&call.store, login).await?.map(|it| it.address.mailbox()));
    finish_earlier(call.intake()?, &names).await?;
    existing(call, login).await
}

async fn find_removal(call: &Call, name: &Login) -> Result<Removal, Failure> {
    let intake = call.intake()?;
    finish_earlier(intake, &[name.to_string()]).await?;
    let mut found = removed::list(intake.store()).await?;
    found.retain(|it| it.account.login == *name || it.id.eq_ignore_ascii_case(name.as_str()));
    found.retain(|it| call.managed().has_account(&it.account));
    if found.len() > 1 {
        let ids = output::some_of(found.iter().map(|it| &it.id), 10);
        return Err(Failure::invalid(format!(
            "{name} was removed more than once; name one of {ids}"
        )));
    }
    let absent = || Failure::not_found(format!("there is no removed account {name}"));
    let removal = found.pop().ok_or_else(absent)?;
    call.set_object(&removal.account.address);
    Ok(removal)
}

fn renamed(old: &Account, login: Login, address: Option<Address>) -> Result<Account, Failure> {
    let domain = old.address.domain();
    let spelt = old.login.address_at(domain).map(|it| it.canonical());
    let follows_login = login != old.login
        && (spelt == Some(old.address.canonical()) || login.as_str().contains('@'));
    let address = match address {
        Some(address) => address,
        None if follows_login => super::address_of(&login, domain)?,
        None => old.address.clone(),
    };
    let new = Account { login, address, ..old.clone() };
    if has_mailbox(old) && !has_mailbox(&new) {
        let text =
            format!("{} has a +detail, and so no mailbox for this account's mail", new.address);
        return Err(Failure::invalid(text));
    }
    Ok(new)
}

fn has_mailbox(account: &Account) -> bool {
    account.address.canonical() == account.address.mailbox()
}

/// Without those that are a `+detail` of it.
async fn others(store: &Store, account: &Account) -> Result<Vec<Account>, Failure> {
    let mut all = account::list(store).await?;
    all.retain(|other| other.address.mailbox() != account.address.mailbox());
    Ok(all)
}

async fn check_unoccupied(moves: &[Move]) -> Result<(), Failure> {
    match maildirs::occupied(moves).await? {
        Some(path) => Err(Failure::invalid(format!(
            "the Maildir {} exists; move it away first",
            path.display()
        ))),
        None => Ok(()),
    }
}
