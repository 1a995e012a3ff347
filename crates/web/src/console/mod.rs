//! The console: pages for people at `/`, and the same operations as JSON at `/api/v1/`.
//!
//! A subject registers each operation for the API, and its pages and forms as [`ConsolePages`].

mod api;
mod cookie;
mod draft;
mod form;
mod login;
mod page;
mod prefix;
pub(crate) mod rails;
mod render;
mod request;
mod route;
mod start;
mod viewer;

use std::sync::Arc;
use std::time::Duration;

pub use api::bearer;
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::on;
use axum::{Extension, Router};
use ipnet::IpNet;
pub use page::Caller;
use pepsi_config::options;
use pepsi_directory::account::{Throttle, ThrottleOptions};
use pepsi_operation::Failure;
use pepsi_pipeline::{Intake, PublicUrl};
pub use route::PageRoute;
use serde::Serialize;
pub use start::StartLine;

pub use crate::filters;
use crate::{Sources, once};

options! {
    pub struct ConsoleOptions {
        /// Where browsers reach the console. Set it if a proxy serves it below a path.
        pub url: Option<PublicUrl>,
        /// Whether the web listeners also serve users' own pages, over HTTPS, at `/my/` below `PUBLIC_URL`.
        /// Operators are plain users there, and there is no API.
        pub user_pages: bool = "no",
        /// How long a login lasts.
        pub session_lifetime: Duration = "12h",
        /// Clients that may read `/metrics` without a token. List no address that a proxy comes from.
        pub metrics_from: Vec<IpNet>,
        pub throttle: ThrottleOptions,
    }
}

/// What a subject registers to have pages in the console.
pub struct ConsolePages {
    pub routes: fn() -> Vec<PageRoute>,
    pub templates: Sources,
    pub menu: &'static [MenuEntry],
}

#[derive(Serialize)]
pub struct MenuEntry {
    /// The lowest comes first.
    pub place: u8,
    pub path: &'static str,
    pub name: &'static str,
    /// Otherwise only operators see it.
    pub is_for_users: bool,
}

/// Where a web listener has the users' pages, below `PUBLIC_URL`.
pub const USER_PAGES_PATH: &str = "/my";

/// Marks a request that came through a web listener.
#[derive(Clone)]
struct UsersOnly;

pub fn routes(intake: &Intake) -> Router<Intake> {
    with_pages(api::routes(intake.pipeline().registry.all()), intake, |_| true)
}

/// For a web listener: no API, no operators' pages, and no operators' rights.
pub fn user_routes(intake: &Intake) -> Router<Intake> {
    with_pages(Router::new(), intake, |page| page.operation.route.is_for_users)
        .layer(Extension(UsersOnly))
}

fn with_pages(
    mut router: Router<Intake>,
    intake: &Intake,
    is_served: fn(&PageRoute) -> bool,
) -> Router<Intake> {
    let registry = intake.pipeline().registry;
    let subjects = registry.all::<ConsolePages>();
    render::load_templates(registry);
    let pages = form::AllRoutes(subjects.iter().flat_map(|subject| (subject.routes)()).collect());
    let intake = intake.clone();
    let once = from_fn(move |request, next| post_once(intake.clone(), request, next));
    for &page in pages.0.iter().filter(|page| is_served(page)) {
        let handler = on(route::method(&page.operation), move |request| page::serve(page, request));
        router = router.route(page.operation.route.path, handler.route_layer(once.clone()));
    }
    router
        .merge(login::routes())
        .merge(render::assets())
        .fallback(async |uri: Uri| refuse(&uri, &Failure::not_found("There is nothing here.")))
        .method_not_allowed_fallback(async |uri: Uri| {
            let text = "This path does not take that method.";
            refuse(&uri, &Failure::new(StatusCode::METHOD_NOT_ALLOWED, text))
        })
        .layer(Extension(Arc::new(Throttle::default())))
        .layer(Extension(pages))
        .layer(from_fn(prefix::add))
}

async fn post_once(intake: Intake, request: Request, next: Next) -> Response {
    once::run(intake.store(), request, next).await.unwrap_or_else(|failure| page::refuse(&failure))
}

/// In the form that the client of this path understands.
fn refuse(uri: &Uri, failure: &Failure) -> Response {
    if uri.path().starts_with("/api/") { api::refuse(failure) } else { page::refuse(failure) }
}
