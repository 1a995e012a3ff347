//! The web listeners, public or of the console: HTTP/1.1, in the clear or under TLS, by itself or
//! behind a proxy.
//!
//! `connection` bounds every request and gives every answer its security fields.

mod autoconfig;
mod config;
mod connection;
mod well_known;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
pub use config::Config;
use config::Listener;
use pepsi_pipeline::Intake;
use pepsi_web::page;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::acceptor::{Acceptors, BindError};
use crate::limiter::ConnectionLimiter;
use crate::monitoring::{self, Monitor};

/// How long a stop waits for the requests under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

fn routes(intake: &Intake) -> Router<Intake> {
    let routes = page::routes(intake).merge(well_known::routes()).merge(autoconfig::routes());
    routes.method_not_allowed_fallback(async || {
        page::Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "This page cannot be used that way.")
    })
}

/// The running listeners and their connections.
pub struct Web {
    acceptors: Acceptors<Listener>,
    shared: Arc<Shared>,
}

/// What outlives a reload.
struct Shared {
    public: Service,
    /// Apart, so that a flood of the public pages cannot lock the operators out.
    console: Service,
    /// They share the limits of the public pages.
    user_pages: Router,
    tasks: TaskTracker,
    stop: CancellationToken,
}

struct Service {
    router: Router,
    connections: ConnectionLimiter,
    /// Requests under way, by the client that a proxy has named.
    forwarded: ConnectionLimiter,
}

impl Shared {
    fn behind(&self, listener: &Listener) -> &Service {
        if listener.console.is_some() { &self.console } else { &self.public }
    }
}

impl Web {
    /// Binds every listener, then serves.
    pub async fn start(
        mut config: Config,
        intake: Intake,
        monitor: Monitor,
    ) -> Result<Self, BindError> {
        let console =
            pepsi_web::console::routes(&intake).merge(monitoring::routes(monitor.clone()));
        let [public, console] = [routes(&intake), console].map(|routes| {
            let (connections, forwarded) = Default::default();
            Service { router: routes.with_state(intake.clone()), connections, forwarded }
        });
        let connections =
            [("web", public.connections.clone()), ("console", console.connections.clone())];
        monitor.health().connections.extend(connections);
        let (tasks, stop) = Default::default();
        let user_pages = pepsi_web::console::user_routes(&intake).with_state(intake.clone());
        let shared = Arc::new(Shared { public, console, user_pages, tasks, stop });
        let admitting = shared.clone();
        let admit = move |stream, peer: Option<IpAddr>, listener| {
            admitting.tasks.spawn(connection::serve(stream, peer, listener, admitting.clone()));
        };
        let mut web = Self { acceptors: Acceptors::new(admit), shared };
        web.bind_new(&mut config)?;
        web.reload(config).await;
        Ok(web)
    }

    /// The half of a reload that can fail. It changes nothing that runs.
    pub fn bind_new(&self, config: &mut Config) -> Result<(), BindError> {
        self.acceptors.bind_new(&config.listeners, &mut config.ports)
    }

    /// Applies `config`, which [`Web::bind_new`] has seen, to new connections.
    pub async fn reload(&mut self, config: Config) {
        self.acceptors.apply(&config.listeners, config.ports).await;
    }

    /// Closes the sockets and the idle connections, and waits for the requests under way.
    pub async fn stop(self) {
        self.acceptors.close().await;
        self.shared.stop.cancel();
        self.shared.tasks.close();
        if timeout(STOP_TIMEOUT, self.shared.tasks.wait()).await.is_err() {
            tracing::warn!("stopping without an answer to some web requests");
        }
    }
}
