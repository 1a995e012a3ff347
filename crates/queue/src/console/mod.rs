//! The console's pages on the queue.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::operations::{message, overview, queue};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["message", "overview", "pipeline", "queue", "search"],
    menu: &[
        MenuEntry { place: 10, path: "/overview", name: "Overview", is_for_users: false },
        MenuEntry { place: 20, path: "/queue", name: "Queue", is_for_users: false },
        MenuEntry { place: 30, path: "/search", name: "Search", is_for_users: false },
    ],
};

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<overview::Show>("overview"),
        PageRoute::page::<queue::List>("queue"),
        PageRoute::form::<queue::Act>(),
        PageRoute::page::<message::Search>("search"),
        PageRoute::page::<message::Show>("message"),
    ]
}
