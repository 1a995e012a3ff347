//! The console's pages on held mail, whitelists and block lists.

mod held;

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::block::operations as block;
use crate::held::operations::{Decide, List};
use crate::whitelist::operations as whitelist;

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["blocks", "held", "held_message", "whitelist"],
    menu: &[
        MenuEntry { place: 40, path: "/held", name: "Held mail", is_for_users: true },
        MenuEntry { place: 50, path: "/whitelist", name: "Whitelist", is_for_users: true },
        MenuEntry { place: 52, path: "/blocks/own", name: "Blocked senders", is_for_users: true },
        MenuEntry { place: 58, path: "/blocks", name: "Block lists", is_for_users: false },
    ],
};

fn routes() -> Vec<PageRoute> {
    let held = PageRoute::page::<List>("held");
    let whitelist = PageRoute::page::<whitelist::List>("whitelist");
    let blocks = PageRoute::page::<block::List>("blocks");
    vec![
        held,
        held.with_form::<Decide>(),
        PageRoute::page::<held::Read>("held_message"),
        PageRoute::confirmed_form::<held::Delete>(),
        PageRoute::confirmed_form::<held::Block>(),
        whitelist,
        whitelist.with_form::<whitelist::Add>(),
        PageRoute::confirmed_form::<whitelist::Remove>(),
        blocks,
        blocks.with_form::<block::Add>(),
        blocks.with_form::<block::Remove>(),
        PageRoute::page::<block::OwnList>("blocks"),
    ]
}
