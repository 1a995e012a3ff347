//! The console's page of aliases.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use super::operations::{Add, List, Remove, Set};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["aliases"],
    menu: &[MenuEntry { place: 33, path: "/aliases", name: "Aliases", is_for_users: false }],
};

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<List>("aliases"),
        PageRoute::form::<Add>(),
        PageRoute::form::<Set>(),
        PageRoute::confirmed_form::<Remove>(),
    ]
}
