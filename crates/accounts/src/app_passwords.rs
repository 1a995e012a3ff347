//! The operations on application passwords. A user has them for her own account, and an operator for any.

use jiff::Timestamp;
use pepsi_directory::account::app_password::{self, AppPassword};
use pepsi_directory::account::second_factor::demand;
use pepsi_directory::account::{Account, Login};
use pepsi_operation::{
    Call, Confirm, Failure, Notice, Operation, Question, Route, Sort, Verbatim, request,
};
use pepsi_pipeline::Registry;
use pepsi_store::Error;
use serde::Serialize;
use utoipa::ToSchema;

const MOST_PER_ACCOUNT: usize = 50;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Add::register(registry);
    Revoke::register(registry);
}

request! {
    /// Lists an account's application passwords.
    pub struct List {
        /// Without it, the caller's.
        pub login: Option<Login>,
        /// By `name`, `created_at` or `used_at`.
        pub sort: Option<Sort>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct AppPasswords {
    login: String,
    pub app_passwords: Vec<AppPasswordRow>,
}

#[derive(Serialize, ToSchema)]
pub struct AppPasswordRow {
    pub name: String,
    pub created_at: Timestamp,
    /// Its last login, to within an hour.
    pub used_at: Option<Timestamp>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/app-passwords").for_users();
    type Response = AppPasswords;

    async fn run(self, call: &Call) -> Result<AppPasswords, Failure> {
        let login = account(call, self.login).await?.login;
        let row = |AppPassword { name, created_at, used_at, .. }| AppPasswordRow {
            name,
            created_at,
            used_at,
        };
        let all = app_password::list(&call.store, &login).await?;
        let mut app_passwords = all.into_iter().map(row).collect();
        if let Some(sort) = self.sort {
            sort.apply(&mut app_passwords)?;
        }
        Ok(AppPasswords { login: login.to_string(), app_passwords })
    }
}

#[derive(Clone)]
pub struct AppName(String);

pepsi_config::value!(AppName, "name", |text| {
    match text.trim().chars().count() {
        1..=64 if !text.contains(char::is_control) => Ok(Self(text.trim().into())),
        _ => Err("use a name of up to 64 characters, such as phone".into()),
    }
});

request! {
    /// Makes an application password, and shows it this once.
    pub struct Add {
        /// Without it, the caller's.
        pub login: Option<Login>,
        /// What it is for, such as phone.
        pub name: AppName,
        /// The account's main password. An operator leaves it empty.
        pub password: Verbatim,
        /// For one's own account, if it has a second factor.
        pub code: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct NewAppPassword {
    login: String,
    name: String,
    pub app_password: String,
    // The log has the notice, so the password stays out of it.
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Add {
    const ROUTE: Route = Route::post("/app-passwords/add").for_users();
    type Response = NewAppPassword;

    async fn run(self, call: &Call) -> Result<NewAppPassword, Failure> {
        let account = account(call, self.login).await?;
        let (login, name) = (account.login.to_string(), self.name.0);
        // A stolen session or token must not be enough for lasting access to the mail.
        if !call.managed().has_account(&account) {
            call.check_password(&self.password.0).await.map_err(|it| it.at("password"))?;
        }
        let others = app_password::list(&call.store, &account.login).await?;
        if others.iter().any(|other| other.name == name) {
            let text = format!("{login} has an application password called {name} already.");
            return Err(Failure::invalid(text).at("name"));
        }
        if others.len() >= MOST_PER_ACCOUNT {
            let text = format!("An account has at most {MOST_PER_ACCOUNT} application passwords.");
            return Err(Failure::invalid(text));
        }
        // Last, since a code counts once.
        if call.user().is_ok_and(|user| user.login == account.login) {
            if demand::is_unmet(&call.store, &account).await? {
                return Err(Failure::forbidden("First set up a second factor."));
            }
            call.check_code(self.code.as_deref()).await?;
        }
        let app_password = match app_password::create(&call.store, &account, &name).await {
            Err(Error::Guard) => {
                return Err(Failure::invalid("The account has just changed; try again."));
            }
            text => text?,
        };
        let notice = Notice::new(format!("Made the application password {name} of {login}."));
        Ok(NewAppPassword { login, name, app_password, notice })
    }
}

request! {
    /// Ends an application password, and the sessions that have logged in with it.
    pub struct Revoke {
        /// Without it, the caller's.
        pub login: Option<Login>,
        pub name: AppName,
    }
}

impl Confirm for Revoke {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let (login, name) = (account(call, self.login).await?.login, self.name.0);
        if !app_password::list(&call.store, &login).await?.iter().any(|it| it.name == name) {
            return Err(Failure::not_found(format!(
                "{login} has no application password called {name}."
            )));
        }
        let text = format!("The program that has it can no longer fetch or send mail as {login}.");
        Ok(Question::new(format!("Revoke the password for {name}?"), text, "Revoke it"))
    }
}

impl Operation for Revoke {
    const ROUTE: Route = Route::post("/app-passwords/revoke").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let (login, name) = (account(call, self.login).await?.login, self.name.0);
        match call.store.execute(app_password::revoke(&login, &name)).await {
            Err(Error::Guard) => {
                let text = format!("{login} has no application password called {name}.");
                return Err(Failure::not_found(text));
            }
            result => result?,
        };
        Ok(Notice::new(format!("Revoked the application password {name} of {login}.")))
    }
}

async fn account(call: &Call, named: Option<Login>) -> Result<Account, Failure> {
    let is_own = |login: &Login| call.user().is_ok_and(|user| user.login == *login);
    match named.filter(|login| !is_own(login)) {
        Some(login) if call.is_any_operator() => crate::users::existing(call, &login).await,
        Some(_) => Err(Failure::forbidden("You can only act for your own account.")),
        None => {
            call.set_object(&call.user()?.address);
            call.user().cloned()
        }
    }
}
