//! The operators' pages on accounts.

use pepsi_directory::account::Login;
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::filters::escape_in_url;
use pepsi_web::sources;

use super::{Add, Demote, Disable, Enable, Promote, SetPassword, import, search, transfer};
use crate::invitation::{Invite, Uninvite};
use crate::stolen::operations as stolen;

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["accounts", "account_details", "new_invitation", "removed_accounts"],
    menu: &[MenuEntry { place: 32, path: "/accounts", name: "Accounts", is_for_users: false }],
};

pub fn path_of(login: &Login) -> Option<String> {
    Some(format!("/accounts/show?login={}", escape_in_url(login.as_str())))
}

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<search::Search>("accounts"),
        PageRoute::page::<search::Show>("account_details"),
        PageRoute::page::<transfer::ListRemoved>("removed_accounts"),
        // The link must not pass through a cookie, so the answer to this form is a page.
        PageRoute::page::<Invite>("new_invitation"),
        PageRoute::form::<Uninvite>(),
        PageRoute::form::<Add>(),
        PageRoute::confirmed_form::<import::Import>(),
        PageRoute::form::<SetPassword>(),
        PageRoute::form::<Disable>(),
        PageRoute::form::<Enable>(),
        PageRoute::confirmed_form::<Promote>(),
        PageRoute::form::<Demote>(),
        PageRoute::form::<transfer::Rename>(),
        PageRoute::confirmed_form::<transfer::Remove>(),
        PageRoute::form::<transfer::Restore>(),
        PageRoute::confirmed_form::<transfer::Purge>(),
        PageRoute::confirmed_form::<stolen::Stop>(),
        PageRoute::confirmed_form::<stolen::Resume>(),
        PageRoute::form::<stolen::SetLimits>(),
    ]
}
