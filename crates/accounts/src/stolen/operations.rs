//! The operators' operations on an account that is held, stolen, or in need of higher limits.

use pepsi_config::{Value, choice};
use pepsi_directory::account::{self, Account, Login};
use pepsi_operation::{Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, request};
use pepsi_pipeline::{Pipeline, Registry};
use pepsi_store::hash::hex_digest;
use pepsi_store::{Error, Transaction, earlier, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::events::{DAY, EventKind, HOUR};
use super::hold::{Hold, STOPPED};
use super::limits::{Limits, OwnLimits};
use super::queue::QueuedMail;
use super::sender::Sender;

pub fn register(registry: &mut Registry) {
    ListHeld::register(registry);
    Stop::register(registry);
    Resume::register(registry);
    ShowLimits::register(registry);
    SetLimits::register(registry);
}

request! {
    /// Lists the logins whose outgoing mail is held, and why, the latest first.
    pub struct ListHeld {}
}

#[derive(Serialize, ToSchema)]
pub struct HeldLogins {
    pub logins: Vec<HeldLogin>,
}

#[derive(Serialize, ToSchema)]
pub struct HeldLogin {
    pub login: String,
    #[serde(flatten)]
    pub hold: Hold,
}

impl Operation for ListHeld {
    const ROUTE: Route = Route::get("/users/held").for_domains();
    type Response = HeldLogins;

    async fn run(self, call: &Call) -> Result<HeldLogins, Failure> {
        let mut logins = Vec::new();
        for Sender { login, hold, .. } in Sender::held(&call.store).await? {
            if call.is_operator() || is_managed(call, &login).await? {
                logins.extend(hold.map(|hold| HeldLogin { login, hold }));
            }
        }
        Ok(HeldLogins { logins })
    }
}

async fn is_managed(call: &Call, name: &str) -> Result<bool, Error> {
    let Ok(typed) = Login::from_text(name) else { return Ok(false) };
    Ok(account_of(call, &typed).await?.is_some_and(|it| call.managed().has_account(&it)))
}

request! {
    /// Stops an account: refuses its passwords and tokens, ends its sessions, and holds its mail.
    pub struct Stop {
        pub login: Login,
    }
}

#[derive(Serialize, ToSchema)]
pub struct HoldChange {
    /// How many messages were released.
    pub released: u64,
    pub deleted: u64,
    /// How many are held now.
    pub held: u64,
    #[serde(flatten)]
    pub notice: Notice,
}

impl Confirm for Stop {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let login = find(call, &self.login).await?.0.login;
        let text = "Its passwords and tokens are refused, its sessions end, and its outgoing mail \
                    is held until you let it send again. It still gets mail.";
        Ok(Question::new(format!("Stop {login}?"), text, "Stop it"))
    }
}

impl Operation for Stop {
    const ROUTE: Route = Route::post("/users/stop").for_domains().needs(Needs::Pipeline);
    type Response = HoldChange;

    async fn run(self, call: &Call) -> Result<HoldChange, Failure> {
        let (sender, account) = find(call, &self.login).await?;
        let is_own = |it: &Account| call.user().is_ok_and(|user| user.login == it.login);
        if account.as_ref().is_some_and(is_own) {
            return Err(Failure::invalid("You cannot stop the account that you are using."));
        }
        let reason = match &sender.hold {
            Some(hold) if hold.cause == STOPPED => hold.reason.clone(),
            Some(hold) => format!("stopped by {}, after {}", call.who, hold.reason),
            None => format!("stopped by {}", call.who),
        };
        let enabled = account.as_ref().filter(|account| account.is_enabled);
        let mut writes = sender.stop(&reason, enabled.map(password_digest), call.store.now());
        enabled.iter().for_each(|it| writes.push(account::set_enabled(&it.login, false)));
        commit(call, writes).await?;

        let (sender, _) = find(call, &self.login).await?;
        let pipeline = call.pipeline()?;
        let mail = queued_mail(&sender, call, &pipeline);
        mail.hold().await?;
        let held = mail.count().await?;
        let mut text = format!("Stopped {}. Held: {}.", sender.login, messages(held));
        if account.is_none() {
            text += "\nIt has no account here, so it can still log in: lock it where it is kept.";
        }
        Ok(HoldChange { released: 0, deleted: 0, held, notice: Notice::new(text) })
    }
}

choice! {
    pub enum HeldMail {
        Release = "release",
        Delete = "delete",
    }
}

request! {
    /// Lets an account that is held or stopped send again, and releases or deletes its held mail.
    pub struct Resume {
        pub login: Login,
        pub mail: HeldMail,
        /// Resume a stopped account although its password is the same, and keep its tokens.
        pub keep_password: bool = "no",
    }
}

impl Confirm for Resume {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let (sender, _) = find(call, &self.login).await?;
        let pipeline = call.pipeline()?;
        let held = messages(queued_mail(&sender, call, &pipeline).count().await?);
        let (text, button) = match self.mail {
            HeldMail::Release => ("They go out, with any that come until then.", "Send them"),
            HeldMail::Delete => (
                "They are deleted for good, with its other queued mail, and nobody is told. \
                 Mail that it only forwards stays held.",
                "Delete them",
            ),
        };
        let title = format!("Let {} send again?", sender.login);
        Ok(Question::new(title, format!("Held now: {held}. {text}"), button))
    }
}

impl Operation for Resume {
    const ROUTE: Route = Route::post("/users/resume").for_domains().needs(Needs::Pipeline);
    type Response = HoldChange;

    async fn run(self, call: &Call) -> Result<HoldChange, Failure> {
        let (sender, account) = find(call, &self.login).await?;
        let login = &sender.login;
        let pipeline = call.pipeline()?;
        let mail = queued_mail(&sender, call, &pipeline);
        let releases = self.mail == HeldMail::Release;
        let mut text = format!("{login} was not held.");
        if let Some(hold) = &sender.hold {
            let stopped = account.as_ref().filter(|_| sender.stopped_password.is_some());
            let mut writes = Transaction::default();
            if let Some(account) = stopped {
                writes.append(self.enable(account, &sender, call)?);
            }
            if !releases {
                // What waits for its next attempt has not met the hold yet.
                mail.hold().await?;
                writes.push(sender.forget_since(earlier(hold.since, DAY)));
            }
            writes.append(sender.end_hold(hold, releases, call.store.now()));
            commit(call, writes).await?;
            text = format!("Resumed {login}.");
            if stopped.is_some() && !self.keep_password {
                text += " Any API tokens of it are revoked.";
            } else if stopped.is_none() && account.is_some_and(|it| !it.is_enabled) {
                text += " It stays disabled, as it was before.";
            }
        }
        let released = if releases { mail.release().await? } else { 0 };
        let deleted = if releases { 0 } else { mail.delete().await? };
        let verb = if releases { "Released" } else { "Deleted" };
        text += &format!(" {verb} {}.", messages(released + deleted));
        let held = mail.count().await?;
        if held > 0 {
            text += &format!(
                "\nStill held: {} that it only forwards. Look at them in the queue.",
                messages(held)
            );
        }
        let notice = Notice::new(text).alarming_if(held > 0);
        Ok(HoldChange { released, deleted, held, notice })
    }
}

impl Resume {
    /// A new password has revoked the application passwords, but not the tokens.
    fn enable(
        &self,
        account: &Account,
        sender: &Sender,
        call: &Call,
    ) -> Result<Transaction, Failure> {
        let login = &account.login;
        let mut writes = Transaction::from_iter([account::set_enabled(login, true)]);
        if self.keep_password {
            return Ok(writes);
        }
        if sender.stopped_password == Some(password_digest(account)) {
            if call.session.is_some() {
                let text =
                    "It still has the password that it was stopped with. Set a new one first.";
                return Err(Failure::invalid(text).at("keep_password"));
            }
            let option = if call.is_command() { "--keep-password" } else { "keep_password" };
            return Err(Failure::invalid(format!(
                "{login} still has the password that it was stopped with; set a new one, or give {option}"
            )));
        }
        writes.push(sql!("DELETE FROM api_token WHERE login = $1", login.as_str()));
        Ok(writes)
    }
}

request! {
    /// Shows a login's limits on sending, and how much of them it has used.
    pub struct ShowLimits {
        pub login: Login,
    }
}

#[derive(Serialize, ToSchema)]
pub struct LoginLimits {
    pub login: String,
    /// Those in force.
    pub limits: Limits,
    pub own: OwnLimits,
    /// What counts against each of `limits` now.
    pub used: Limits,
    pub hold: Option<Hold>,
}

impl Operation for ShowLimits {
    const ROUTE: Route = Route::get("/users/limits").for_domains().needs(Needs::Pipeline);
    type Response = LoginLimits;

    async fn run(self, call: &Call) -> Result<LoginLimits, Failure> {
        let (sender, _) = find(call, &self.login).await?;
        let store = &call.store;
        let small = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let used = Limits {
            recipients_per_day: small(sender.recipients_today(store.now())),
            new_recipients_per_hour: small(
                sender.count(store, EventKind::NewRecipient, HOUR).await?,
            ),
            new_recipients_per_day: small(sender.count(store, EventKind::NewRecipient, DAY).await?),
            bounces_per_hour: small(sender.count(store, EventKind::Bounce, HOUR).await?),
            spam_per_hour: small(sender.count(store, EventKind::Spam, HOUR).await?),
        };
        let own = sender.own_limits;
        let limits = own.over(call.pipeline()?.section().map_err(Failure::internal)?);
        Ok(LoginLimits { login: sender.login, limits, own, used, hold: sender.hold })
    }
}

request! {
    /// Gives a login limits of its own, in place of the site's options of these names. 0 means no limit.
    pub struct SetLimits {
        pub login: Login,
        /// First return to the site's limits. Otherwise those that are not given stay.
        pub reset: bool = "no",
        pub sending_limit: Option<u32>,
        pub recipients_per_day: Option<u32>,
        pub new_recipients_per_hour: Option<u32>,
        pub new_recipients_per_day: Option<u32>,
        pub bounces_per_hour: Option<u32>,
        pub spam_per_hour: Option<u32>,
    }
}

impl Operation for SetLimits {
    const ROUTE: Route = Route::post("/users/limits/set").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        // A login of Dovecot or of the system may need them before its first message.
        let found = look_up(call, &self.login).await?;
        let is_known = found.is_some();
        let sender = found.map_or_else(|| Sender::new(self.login.as_str()), |(sender, _)| sender);
        let old = if self.reset { OwnLimits::default() } else { sender.own_limits };
        let limits = OwnLimits {
            sending_limit: self.sending_limit.or(old.sending_limit),
            recipients_per_day: self.recipients_per_day.or(old.recipients_per_day),
            new_recipients_per_hour: self.new_recipients_per_hour.or(old.new_recipients_per_hour),
            new_recipients_per_day: self.new_recipients_per_day.or(old.new_recipients_per_day),
            bounces_per_hour: self.bounces_per_hour.or(old.bounces_per_hour),
            spam_per_hour: self.spam_per_hour.or(old.spam_per_hour),
        };
        commit(call, Transaction::from_iter([sender.insert(), sender.set_limits(limits)])).await?;
        let mut text = format!("Set the limits of {}.", sender.login);
        if !is_known {
            text += " It has no account here, and has not sent mail yet.";
        } else if sender.hold.is_some() {
            text += " Its mail stays held until it is resumed.";
        }
        Ok(Notice::new(text))
    }
}

async fn find(call: &Call, typed: &Login) -> Result<(Sender, Option<Account>), Failure> {
    let unknown = || format!("there is no account {typed}, and no such login has sent mail");
    look_up(call, typed).await?.ok_or_else(|| Failure::not_found(unknown()))
}

async fn account_of(call: &Call, typed: &Login) -> Result<Option<Account>, Error> {
    account::find(&call.store, &account::login_for(&call.store, typed).await?).await
}

/// Dovecot may know the account `ada` as `ada@example.org`, and its mail is then under that name.
async fn look_up(call: &Call, typed: &Login) -> Result<Option<(Sender, Option<Account>)>, Failure> {
    let store = &call.store;
    let account = account_of(call, typed).await?;
    let mut names = vec![typed.to_string()];
    if let Some(account) = &account {
        call.check_account(account)?;
        names.extend([account.login.to_string(), account.address.canonical()]);
    } else {
        call.check_operator(&format!("act for {typed}"))?;
    }
    for name in names {
        if let Some(sender) = Sender::find(store, &name).await? {
            return Ok(Some((sender, account)));
        }
    }
    Ok(account.map(|account| (Sender::new(account.login.as_str()), Some(account))))
}

fn queued_mail<'a>(sender: &'a Sender, call: &'a Call, pipeline: &'a Pipeline) -> QueuedMail<'a> {
    QueuedMail { sender, who: &call.who, store: &call.store, pipeline }
}

async fn commit(call: &Call, writes: Transaction) -> Result<(), Failure> {
    match call.store.commit(writes).await {
        Ok(_) => Ok(()),
        Err(Error::Guard) => {
            Err(Failure::invalid("somebody has just made another change; try again"))
        }
        Err(error) => Err(error.into()),
    }
}

fn password_digest(account: &Account) -> String {
    hex_digest(account.password.as_str())
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}
