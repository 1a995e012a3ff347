//! The `user` of a template. It only decides what is shown: the operations check the rights.

use pepsi_directory::account::Account;
use pepsi_directory::account::second_factor::SecondFactor;
use pepsi_directory::account::second_factor::demand::Demand;
use pepsi_operation::Failure;
use serde::Serialize;

use super::request::ConsoleRequest;

#[derive(Serialize)]
pub struct Viewer {
    login: String,
    address: String,
    /// Any operator. A limited one also has `domains`.
    admin: bool,
    domains: Vec<String>,
    /// The routes of the pages and forms that they may not use.
    closed_paths: Vec<&'static str>,
    has_second_factor: bool,
    /// And must have one.
    pub lacks_second_factor: bool,
}

impl Viewer {
    pub async fn of(account: &Account, request: &ConsoleRequest) -> Result<Self, Failure> {
        let user = &request.rights_of(account.clone());
        let store = request.intake.store();
        let has_second_factor = SecondFactor::of(store, &user.login).await?.is_some();
        let routes = request.routes.0.iter().map(|page| page.operation.route);
        Ok(Self {
            login: user.login.to_string(),
            address: user.address.to_string(),
            admin: user.is_any_operator(),
            domains: user.domains.iter().map(ToString::to_string).collect(),
            closed_paths: routes.filter(|it| !it.is_open_to(user)).map(|it| it.path).collect(),
            has_second_factor,
            lacks_second_factor: !has_second_factor
                && Demand::read(store).await?.applies_to(account),
        })
    }
}
