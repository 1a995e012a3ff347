//! The console's pages on reports.

use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

use crate::operations::{Dmarc, Tls};

pub const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["report_parts", "dmarc_reports", "tls_reports"],
    menu: &[MenuEntry { place: 74, path: "/reports/dmarc", name: "Reports", is_for_users: false }],
};

fn routes() -> Vec<PageRoute> {
    vec![PageRoute::page::<Dmarc>("dmarc_reports"), PageRoute::page::<Tls>("tls_reports")]
}
