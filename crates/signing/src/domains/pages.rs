//! The console's pages on domains.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use super::operations::{Add, List, Remove, Rotate};
use super::published::Show;

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["domains", "domain_records"],
    menu: &[MenuEntry { place: 34, path: "/domains", name: "Domains", is_for_users: false }],
};

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<List>("domains"),
        PageRoute::page::<Show>("domain_records"),
        PageRoute::form::<Add>(),
        PageRoute::confirmed_form::<Remove>(),
        PageRoute::form::<Rotate>(),
    ]
}
