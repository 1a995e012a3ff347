//! Receives mail by SMTP and puts it in the queue.
//!
//! Seeds: `origin`, `auth`, `local_origin`, `dsn`, and `spam` for mail solely to the postmaster.
//! A client hears 250 only after a durable commit; any trouble on our side gives 4xx. A crash
//! before the commit leaves at most part of a body, which the store sweeps away.

mod config;
mod conversation;
mod draft;
mod link;
mod policy;
mod proxy;
mod received;
mod screen;
mod seats;
mod sender;
mod socket;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use config::Listener;
pub use config::{Config, SECTIONS};
use pepsi_pipeline::Intake;
use screen::Meters;
use seats::Seats;
pub use socket::Endpoint;
use socket::{Socket, Stream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

/// The wait after a failure to accept, which would otherwise recur at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// How long a stop waits beyond `STOP_TIMEOUT` for a database that does not answer.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// The running listeners and their sessions.
pub struct Ingress {
    acceptors: HashMap<Endpoint, Acceptor>,
    shared: Arc<Shared>,
}

#[derive(Debug, thiserror::Error)]
#[error("listener {listener} cannot listen on {endpoint}: {cause}")]
pub struct BindError {
    listener: String,
    endpoint: Endpoint,
    cause: io::Error,
}

/// What outlives a reload.
struct Shared {
    intake: Intake,
    seats: Seats,
    meters: Meters,
    sessions: TaskTracker,
    stop: CancellationToken,
}

/// The task that accepts on one socket, for as long as `rules` exists.
struct Acceptor {
    rules: watch::Sender<Arc<Listener>>,
    task: JoinHandle<()>,
}

impl Ingress {
    /// Binds every listener, then serves.
    pub async fn start(config: Config, intake: Intake) -> Result<Self, BindError> {
        let (seats, meters, sessions, stop) = Default::default();
        let shared = Arc::new(Shared { intake, seats, meters, sessions, stop });
        let mut ingress = Self { acceptors: HashMap::new(), shared };
        ingress.reload(config).await?;
        Ok(ingress)
    }

    /// Applies `config` to new sessions. A socket whose address stays is never closed. After an
    /// error, all is as it was.
    pub async fn reload(&mut self, mut config: Config) -> Result<(), BindError> {
        let mut ports = std::mem::take(&mut config.ports);
        let is_new =
            |listener: &&Arc<Listener>| !self.acceptors.contains_key(&listener.options.listen);
        let bound = config.listeners.iter().filter(is_new).map(|new| {
            Ok((new, ports.remove(&new.options.listen).map_or_else(|| bind(new, &config), Ok)?))
        });
        for (listener, socket) in bound.collect::<Result<Vec<_>, _>>()? {
            let endpoint = listener.options.listen.clone();
            info!(listener = %listener.name, address = %endpoint, "listening");
            let (rules, current) = watch::channel(listener.clone());
            let task = tokio::spawn(accept(socket, current, self.shared.clone()));
            self.acceptors.insert(endpoint, Acceptor { rules, task });
        }
        for (endpoint, acceptor) in std::mem::take(&mut self.acceptors) {
            match config.listeners.iter().find(|listener| listener.options.listen == endpoint) {
                Some(listener) => {
                    acceptor.update(listener);
                    self.acceptors.insert(endpoint, acceptor);
                }
                None => acceptor.close().await,
            }
        }
        if self.acceptors.is_empty() {
            warn!("no [pepsi-ingress-listener-NAME] section, so no mail can arrive here");
        }
        Ok(())
    }

    /// Closes the sockets, sends idle clients away, and waits for the messages under way.
    pub async fn stop(self) {
        let mut patience = Duration::ZERO;
        for acceptor in self.acceptors.into_values() {
            patience = acceptor.rules.borrow().ingress.timeouts.stop_timeout;
            acceptor.close().await;
        }
        self.shared.stop.cancel();
        self.shared.sessions.close();
        if timeout(patience + COMMIT_PATIENCE, self.shared.sessions.wait()).await.is_err() {
            let sessions = self.shared.sessions.len();
            warn!(sessions, "stopping without an answer to some clients, who will send again");
        }
    }
}

impl Config {
    /// Binds the TCP listeners ahead of the start. UNIX sockets wait, so as to belong to `USER`.
    pub fn bind_ports(&mut self) -> Result<(), BindError> {
        for listener in &self.listeners {
            if let endpoint @ Endpoint::Tcp(_) = &listener.options.listen {
                self.ports.insert(endpoint.clone(), bind(listener, self)?);
            }
        }
        Ok(())
    }
}

impl Acceptor {
    fn update(&self, listener: &Arc<Listener>) {
        self.rules.send_replace(listener.clone());
        if let Endpoint::Unix(path) = &listener.options.listen
            && let Err(error) = listener.options.socket_mode.apply(path)
        {
            warn!(listener = %listener.name, %error, "cannot set SOCKET_MODE");
        }
    }

    /// Returns once the socket is closed. Its sessions go on.
    async fn close(self) {
        drop(self.rules);
        if let Err(error) = self.task.await {
            warn!(%error, "a listener had ended early");
        }
    }
}

fn bind(listener: &Listener, config: &Config) -> Result<Socket, BindError> {
    let endpoint = &listener.options.listen;
    let socket = match endpoint {
        Endpoint::Unix(path) => Socket::unix(path, listener.options.socket_mode),
        Endpoint::Tcp(address) => {
            let serves_v4 = |other: &Endpoint| matches!(other, Endpoint::Tcp(SocketAddr::V4(v4)) if v4.port() == address.port());
            Socket::tcp(*address, config.endpoints().any(serves_v4))
        }
    };
    socket.map_err(|cause| BindError {
        listener: listener.name.clone(),
        endpoint: endpoint.clone(),
        cause,
    })
}

async fn accept(socket: Socket, mut rules: watch::Receiver<Arc<Listener>>, shared: Arc<Shared>) {
    let mut was_failing = false;
    loop {
        let accepted = tokio::select! {
            accepted = socket.accept() => accepted,
            changed = rules.changed() => match changed {
                Ok(()) => continue,
                Err(_) => return,
            },
        };
        let listener = rules.borrow().clone();
        match accepted {
            Ok((stream, peer)) => {
                was_failing = false;
                admit(stream, peer, listener, &shared);
            }
            // Only that one client is gone.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut was_failing, true) {
                    warn!(listener = %listener.name, %error, "cannot accept connections");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn admit(stream: Stream, peer: Option<IpAddr>, listener: Arc<Listener>, shared: &Arc<Shared>) {
    match peer.filter(|peer| listener.options.is_proxy(peer)) {
        Some(proxy) => shared.sessions.spawn(proxy::serve(stream, proxy, listener, shared.clone())),
        None => {
            let is_trusted = listener.options.trusts(peer);
            shared.sessions.spawn(conversation::begin(stream, peer, is_trusted, listener, shared))
        }
    };
}
