//! The console: pages for people at `/`, and the same operations as JSON at `/api/v1/`.
//!
//! `web` runs its listeners. Each subject has a module of [`Operation`]s, which [`operations`]
//! lists; `page` and `api` are the two ways to one, and the only code that knows of HTTP.

mod account;
mod api;
mod call;
mod cookie;
mod failure;
mod filters;
mod held;
mod input;
mod keys;
mod lists;
mod login;
mod message;
mod operation;
mod overview;
mod owner;
mod page;
mod part;
mod queue;
mod rails;
mod render;
mod settings;
mod vacation;
mod whitelist;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use api::bearer;
use axum::http::Uri;
use axum::response::Response;
use axum::{Extension, Router};
use failure::Failure;
use ipnet::IpNet;
use operation::Operation;
use pepsi_config::options;
use pepsi_features::account::{Throttle, ThrottleOptions};
use pepsi_pipeline::Intake;

options! {
    pub(crate) struct ConsoleOptions {
        /// How long a login lasts.
        pub session_lifetime: Duration = "12h",
        /// Clients that may read `/metrics` without a token. List no address that a proxy comes from.
        pub metrics_from: Vec<IpNet>,
        pub throttle: ThrottleOptions,
    }
}

fn operations() -> Vec<Operation> {
    let subjects = [
        account::operations(),
        held::operations(),
        keys::operations(),
        lists::operations(),
        message::operations(),
        overview::operations(),
        queue::operations(),
        settings::operations(),
        vacation::operations(),
        whitelist::operations(),
    ];
    subjects.into_iter().flatten().collect()
}

pub(crate) fn routes() -> Router<Intake> {
    (operations().into_iter())
        .fold(Router::new(), |router, operation| operation.add_to(router))
        .merge(login::routes())
        .merge(render::assets())
        .fallback(async |uri: Uri| refuse(&uri, &Failure::not_found("There is nothing here.")))
        .method_not_allowed_fallback(async |uri: Uri| refuse(&uri, &Failure::wrong_method()))
        .layer(Extension(Arc::new(Throttle::default())))
}

/// In the form that the client of this path understands.
fn refuse(uri: &Uri, failure: &Failure) -> Response {
    match uri.path().starts_with("/api/") {
        true => api::refuse(failure),
        false => page::refuse(failure),
    }
}
