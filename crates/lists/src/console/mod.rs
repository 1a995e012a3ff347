//! The console's pages on lists.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::operations::{All, Configure, Create, Delete, Show, archive, import, members, posts};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources![
        "list-archived",
        "list-held",
        "list-import",
        "list-members",
        "list-post",
        "list-settings",
        "list",
        "lists"
    ],
    menu: &[MenuEntry { place: 70, path: "/lists", name: "Lists", is_for_users: false }],
};

fn routes() -> Vec<PageRoute> {
    let lists = PageRoute::page::<All>("lists");
    let settings = PageRoute::page::<Show>("list-settings");
    let posts = PageRoute::page::<posts::List>("list-held");
    let members = PageRoute::page::<members::List>("list-members");
    vec![
        lists,
        lists.with_form::<Create>(),
        settings,
        settings.with_form::<Configure>(),
        PageRoute::confirmed_form::<Delete>(),
        posts,
        PageRoute::page::<posts::Read>("list-post"),
        PageRoute::confirmed_form::<posts::Moderate>(),
        members,
        members.with_form::<members::Add>(),
        members.with_form::<members::Change>(),
        PageRoute::confirmed_form::<members::Remove>(),
        PageRoute::confirmed_form::<import::RemoveMany>(),
        PageRoute::page::<import::Preview>("list-import"),
        members.with_form::<import::Import>(),
        PageRoute::page::<archive::List>("list-archived"),
        PageRoute::confirmed_form::<archive::Remove>(),
        PageRoute::confirmed_form::<archive::Clear>(),
        PageRoute::download::<members::Export>(),
    ]
}
