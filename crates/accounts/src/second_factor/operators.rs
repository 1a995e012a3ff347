//! The operators' operations on second factors.

use std::collections::HashSet;

use pepsi_directory::account::second_factor::demand::Demand;
use pepsi_directory::account::second_factor::{self, SecondFactor};
use pepsi_directory::account::{self, Login, session};
use pepsi_operation::{Call, Confirm, Failure, Notice, Operation, Part, Question, Route, request};
use serde::Serialize;
use utoipa::ToSchema;

request! {
    /// Lists the accounts that have a second factor or must have one.
    pub struct List {
        /// A part of a login.
        pub q: Option<String>,
        /// The `next` of the part before.
        pub after: u32 = "0",
        pub part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct SecondFactors {
    /// Who must have one: `nobody`, `operators` or `all`.
    pub demand: &'static str,
    pub users: Vec<SecondFactorRow>,
    total: usize,
    pub next: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct SecondFactorRow {
    pub login: String,
    /// Otherwise the account has yet to set one up.
    pub active: bool,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/users/second-factors").for_domains();
    type Response = SecondFactors;

    async fn run(self, call: &Call) -> Result<SecondFactors, Failure> {
        let demand = Demand::read(&call.store).await?;
        let holders = HashSet::<_>::from_iter(second_factor::holders(&call.store).await?);
        let text = pepsi_mail::fold_name(&self.q.unwrap_or_default());
        let mut users = Vec::new();
        for account in account::list(&call.store).await? {
            let login = account.login.to_string();
            let active = holders.contains(&login);
            let is_listed = active || (demand.applies_to(&account) && !account.password.is_none());
            if is_listed && login.contains(&text) && call.managed().has_account(&account) {
                users.push(SecondFactorRow { login, active });
            }
        }
        let total = users.len();
        users.drain(..total.min(self.after as usize));
        let next = self.part.cut_after(self.after, &mut users);
        Ok(SecondFactors { demand: demand.as_str(), users, total, next })
    }
}

request! {
    /// Says who must have a second factor to use the console.
    pub struct SetDemand {
        pub of: Demand,
    }
}

impl Operation for SetDemand {
    const ROUTE: Route = Route::post("/users/second-factors/demand");
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        call.store.execute(self.of.write()).await?;
        Ok(Notice::new(match self.of {
            Demand::Nobody => "Nobody must have a second factor.",
            Demand::Operators => "Operators must have a second factor.",
            Demand::All => "Everybody must have a second factor.",
        }))
    }
}

request! {
    /// Removes another account's second factor, and ends its sessions.
    pub struct Reset {
        pub login: Login,
    }
}

impl Confirm for Reset {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let login = crate::users::existing(call, &self.login).await?.login;
        let text = "Its password alone then opens the console. Make sure who is asking for this.";
        Ok(Question::new(format!("Remove the second factor of {login}?"), text, "Remove it"))
    }
}

impl Operation for Reset {
    const ROUTE: Route = Route::post("/users/second-factors/reset").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let login = crate::users::existing(call, &self.login).await?.login;
        if call.user().is_ok_and(|user| user.login == login) {
            return Err(Failure::forbidden(
                "To remove your own, you need your password and a code.",
            ));
        }
        if SecondFactor::of(&call.store, &login).await?.is_none() {
            return Ok(Notice::new(format!("{login} has no second factor.")));
        }
        let mut writes = second_factor::remove(&login);
        writes.push(session::close_all(&login));
        call.store.commit(writes).await?;
        Ok(Notice::new(format!("Removed the second factor of {login}.")))
    }
}
