//! The console's pages on the queue.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::operations::{message, my_mail, overview, queue};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources![
        "message",
        "my_mail",
        "overview",
        "pipeline",
        "queue",
        "queue_parts",
        "search"
    ],
    menu: &[
        MenuEntry { place: 10, path: "/overview", name: "Overview", is_for_users: false },
        MenuEntry { place: 20, path: "/queue", name: "Queue", is_for_users: false },
        MenuEntry { place: 30, path: "/search", name: "Search", is_for_users: false },
        MenuEntry { place: 32, path: "/pipeline", name: "Pipeline", is_for_users: false },
        MenuEntry { place: 38, path: "/my-mail", name: "Sent and received", is_for_users: true },
    ],
};

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<overview::Show>("overview"),
        PageRoute::page::<queue::List>("queue"),
        PageRoute::confirmed_form::<queue::Act>(),
        PageRoute::page::<overview::ShowPipeline>("pipeline"),
        PageRoute::page::<my_mail::List>("my_mail"),
        PageRoute::page::<message::Search>("search"),
        PageRoute::page::<message::Show>("message"),
    ]
}
