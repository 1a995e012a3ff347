//! The operations and pages that concern the whole site, and so belong to no subject.

mod certificates;
mod checks;

use std::time::Duration;

use pepsi_operation::{Operation, ProblemSource};
use pepsi_pipeline::Registry;
use pepsi_pipeline::job::{Schedule, Service};
use pepsi_web::console::{ConsolePages, MenuEntry, PageRoute};
use pepsi_web::sources;

const PAGES: ConsolePages = ConsolePages {
    routes,
    templates: sources!["certificates", "doctor"],
    menu: &[
        MenuEntry { place: 72, path: "/certificates", name: "Certificates", is_for_users: false },
        MenuEntry { place: 73, path: "/doctor", name: "Checks", is_for_users: false },
    ],
};

pub fn register(registry: &mut Registry) {
    certificates::List::register(registry);
    certificates::List::register_problems(registry);
    certificates::Renew::register(registry);
    checks::Show::register(registry);
    checks::Show::register_problems(registry);
    checks::Run::register(registry);
    let schedule = Schedule::Every(Duration::from_mins(10));
    registry.job("doctor", Service::Web, schedule, checks::refresh);
    registry.add(PAGES);
}

fn routes() -> Vec<PageRoute> {
    vec![
        PageRoute::page::<certificates::List>("certificates"),
        PageRoute::form::<certificates::Renew>(),
        PageRoute::page::<checks::Show>("doctor"),
        PageRoute::form::<checks::Run>(),
    ]
}
