//! The public pages on which held mail is released, confirmed or paid for.

mod held;
mod secretary;
mod taler;
mod words;

use axum::Router;
use axum::routing::{get, post};
use pepsi_pipeline::Intake;
use pepsi_web::page::PublicPages;
use pepsi_web::sources;
pub use words::WORDS;

pub const PAGES: PublicPages = PublicPages { routes, templates: sources!["confirm", "held"] };

fn routes() -> Router<Intake> {
    Router::new()
        .route("/held/{ticket}", get(held::show).post(held::decide))
        .route("/confirm/{cookie}", get(secretary::show).post(secretary::confirm))
        .route("/taler/webhook", post(taler::webhook))
}
