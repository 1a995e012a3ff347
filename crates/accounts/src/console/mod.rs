//! The console's pages on one's own account.

use pepsi_pipeline::Registry;
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute, StartLine};
use pepsi_web::sources;

use crate::vacation::{operations as vacation, translations};
use crate::{
    app_passwords, changes, client_setup, own_account, second_factor, settings, start, tokens,
};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources![
        "account",
        "app_passwords",
        "new_app_password",
        "clients",
        "start",
        "settings",
        "vacation",
        "changes",
        "new_token",
        "recovery_codes",
        "second_factor",
        "second_factors",
        "tokens"
    ],
    menu: &[
        MenuEntry { place: 76, path: "/tokens", name: "Tokens", is_for_users: false },
        MenuEntry {
            place: 77,
            path: "/users/second-factors",
            name: "Second factors",
            is_for_users: false,
        },
        MenuEntry { place: 78, path: "/changes", name: "Changes", is_for_users: false },
        MenuEntry { place: 80, path: "/vacation", name: "Vacation", is_for_users: true },
        MenuEntry { place: 35, path: "/start", name: "Start", is_for_users: true },
        MenuEntry { place: 88, path: "/clients", name: "Mail programs", is_for_users: true },
        MenuEntry { place: 90, path: "/settings", name: "Settings", is_for_users: true },
        MenuEntry { place: 100, path: "/account", name: "Account", is_for_users: true },
    ],
};

fn routes() -> Vec<PageRoute> {
    let account = PageRoute::page::<own_account::Show>("account");
    let settings = PageRoute::page::<settings::List>("settings");
    let vacation = PageRoute::page::<vacation::Show>("vacation");
    vec![
        account,
        account.with_form::<own_account::ChangePassword>(),
        PageRoute::page::<app_passwords::List>("app_passwords"),
        // A notice would pass through a cookie and the log, so the answer to this form is a page.
        PageRoute::page::<app_passwords::Add>("new_app_password"),
        PageRoute::confirmed_form::<app_passwords::Revoke>(),
        PageRoute::page::<second_factor::Show>("second_factor"),
        PageRoute::form::<second_factor::Begin>(),
        PageRoute::page::<second_factor::Confirm>("recovery_codes"),
        PageRoute::page::<second_factor::Renew>("recovery_codes"),
        PageRoute::form::<second_factor::Remove>(),
        PageRoute::page::<second_factor::operators::List>("second_factors"),
        PageRoute::form::<second_factor::operators::SetDemand>(),
        PageRoute::confirmed_form::<second_factor::operators::Reset>(),
        PageRoute::page::<tokens::List>("tokens"),
        PageRoute::page::<tokens::Create>("new_token"),
        PageRoute::confirmed_form::<tokens::Revoke>(),
        PageRoute::page::<changes::List>("changes"),
        PageRoute::page::<start::Show>("start"),
        PageRoute::page::<client_setup::Show>("clients"),
        settings,
        settings.with_form::<settings::Save>(),
        settings.with_form::<settings::Set>(),
        settings.with_form::<settings::Unset>(),
        vacation,
        vacation.with_form::<vacation::Set>(),
        vacation.with_form::<vacation::End>(),
        vacation.with_form::<translations::Translate>(),
        PageRoute::confirmed_form::<translations::Untranslate>(),
    ]
}

pub fn add_start_lines(registry: &mut Registry) {
    registry.add(StartLine {
        path: "/vacation",
        read: |call, at| Box::pin(vacation::start_line(call, at)),
    });
    registry.add(StartLine {
        path: "/clients",
        read: |_, _| Box::pin(async { Ok("Set up a phone or a computer.".into()) }),
    });
    registry.add(StartLine {
        path: "/settings",
        read: |_, _| Box::pin(async { Ok("How your mail is checked and sent.".into()) }),
    });
}
