//! The console's page on keys.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::keys::forms::Generate;
use crate::keys::operations::{Change, Export, Import, List};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["keys"],
    menu: &[MenuEntry { place: 60, path: "/keys", name: "Keys", is_for_users: false }],
};

fn routes() -> Vec<PageRoute> {
    let keys = PageRoute::page::<List>("keys");
    vec![
        keys,
        keys.with_form::<Import>(),
        keys.with_form::<Generate>(),
        PageRoute::confirmed_form::<Change>(),
        PageRoute::download::<Export>(),
    ]
}
