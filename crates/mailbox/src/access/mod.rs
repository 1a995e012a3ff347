//! A mail client's connection, for IMAP or ManageSieve: its clocks, its TLS and its login.

mod watcher;

use std::any::Any;
use std::future::poll_fn;
use std::io;
use std::mem::{MaybeUninit, replace};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use pepsi_config::Value;
use pepsi_directory::account::{self, Account, Attempt, Login, Throttle, ThrottleOptions};
use pepsi_net::tls::server::ServerTls;
use pepsi_pipeline::Intake;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use watcher::{AccountWatch, Stamp};
pub use watcher::{FolderWatch, Watcher};

use crate::MailboxOptions;

const READ_SIZE: usize = 64 << 10;
/// Output is sent once there is this much, and before each wait for the client.
const WRITE_SIZE: usize = 64 << 10;
/// From the connection to the login.
const LOGIN_TIME: Duration = Duration::from_mins(3);
/// RFC 9051 §5.4.
pub const IDLE_TIME: Duration = Duration::from_mins(30);
const WRITE_TIME: Duration = Duration::from_mins(5);
const LAST_WORDS_TIME: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

/// What all connections of a server share.
pub struct Service {
    pub intake: Intake,
    pub throttle: Arc<Throttle>,
    pub watcher: Watcher,
    pub stop: CancellationToken,
}

/// What the listener knows of a new connection.
pub struct Arrival {
    pub stream: Box<dyn Stream>,
    pub address: Option<IpAddr>,
    /// It is on this machine, and so may log in without TLS.
    pub is_local: bool,
    pub tls: Option<ServerTls>,
    pub throttle: ThrottleOptions,
    pub disk_reserve: u64,
    /// Its place among the connections from its address. It is given up at the login, since a whole
    /// office may have one address.
    pub place: Option<Box<dyn Any + Send + Sync>>,
}

pub struct Connection {
    pub service: Arc<Service>,
    /// What is not sent yet.
    pub out: Vec<u8>,
    arrival: Arrival,
    is_secure: bool,
    login_deadline: Instant,
    account: Option<Arc<AccountWatch>>,
}

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error("the client was silent for too long")]
    Silent,
    #[error("the server is stopping")]
    Stopping,
    #[error("the account has changed; log in again")]
    AccountChanged,
    #[error("{0}")]
    Lost(#[from] io::Error),
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum LoginFailure {
    #[error("wrong login or password")]
    Wrong,
    #[error("a password is taken only under TLS")]
    NeedsTls,
    #[error("this login may not act as that identity")]
    OtherIdentity,
    #[error("too many failed logins, try later")]
    Throttled,
    #[error("this account has too many connections")]
    TooManySessions,
    #[error("cannot check logins, try later")]
    Outage,
}

impl Connection {
    pub fn new(arrival: Arrival, service: Arc<Service>) -> Self {
        let login_deadline = Instant::now() + LOGIN_TIME;
        Self { service, out: Vec::new(), arrival, is_secure: false, login_deadline, account: None }
    }

    pub fn offers_tls(&self) -> bool {
        !self.is_secure && self.arrival.tls.is_some()
    }

    pub fn may_log_in(&self) -> bool {
        self.is_secure || self.arrival.is_local
    }

    pub fn disk_reserve(&self) -> u64 {
        self.arrival.disk_reserve
    }

    /// Gives `take` the next input. Nothing is lost if the future is dropped.
    pub async fn read(
        &mut self,
        patience: Duration,
        mut take: impl FnMut(&[u8]),
    ) -> Result<(), Interruption> {
        let deadline = self.deadline(patience);
        let ended = self.account.as_ref().map_or(&self.service.stop, |account| &account.ended);
        let stream = &mut self.arrival.stream;
        // The buffer exists only during a poll, so a waiting connection has none.
        let reading = poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_SIZE];
            let mut buffer = ReadBuf::uninit(&mut space);
            Pin::new(&mut *stream).poll_read(context, &mut buffer).map(|result| {
                result?;
                if buffer.filled().is_empty() {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
                take(buffer.filled());
                Ok(())
            })
        });
        if Instant::now() >= deadline {
            return Err(Interruption::Silent);
        }
        match ended.run_until_cancelled(timeout_at(deadline, reading)).await {
            Some(result) => Ok(result.map_err(|_| Interruption::Silent)??),
            None => Err(self.end()),
        }
    }

    /// Sends all output, and lets go of its memory.
    pub async fn flush(&mut self) -> Result<(), Interruption> {
        let sent = self.send().await;
        self.out = Vec::new();
        sent
    }

    /// For a long answer. It is broken off if the account has changed.
    pub async fn flush_if_full(&mut self) -> Result<(), Interruption> {
        if self.out.len() < WRITE_SIZE {
            return Ok(());
        }
        self.send().await?;
        if self.account.as_ref().is_some_and(|account| account.ended.is_cancelled()) {
            // What came next could be taken for the rest of a literal.
            self.arrival.stream = closed();
            return Err(self.end());
        }
        Ok(())
    }

    /// Nothing more can be said after a failure.
    pub async fn start_tls(&mut self) -> Result<(), Interruption> {
        self.flush().await?;
        let stream = replace(&mut self.arrival.stream, closed());
        let tls =
            self.arrival.tls.as_ref().ok_or_else(|| io::Error::other("there is no certificate"))?;
        let handshake = timeout_at(self.login_deadline, Box::pin(tls.accept(stream)));
        let done = self.service.stop.run_until_cancelled(handshake).await;
        let (stream, _) =
            done.ok_or(Interruption::Stopping)?.map_err(|_| Interruption::Silent)??;
        self.arrival.stream = Box::new(stream);
        self.is_secure = true;
        Ok(())
    }

    /// With the decoded response of the mechanism PLAIN (RFC 4616 §2).
    pub async fn log_in_plain(
        &mut self,
        protocol: &str,
        response: &[u8],
    ) -> Result<Account, LoginFailure> {
        let fields = Vec::from_iter(response.splitn(3, |&byte| byte == 0));
        let [identity, login, password] = fields[..] else { return Err(LoginFailure::Wrong) };
        let (identity, login) = (String::from_utf8_lossy(identity), String::from_utf8_lossy(login));
        if !identity.is_empty() && Login::from_text(&identity) != Login::from_text(&login) {
            return Err(LoginFailure::OtherIdentity);
        }
        self.log_in(protocol, &login, password).await
    }

    /// From then on, a change of the account ends the connection.
    pub async fn log_in(
        &mut self,
        protocol: &str,
        login: &str,
        password: &[u8],
    ) -> Result<Account, LoginFailure> {
        let checked = self.check(login, password).await;
        let client = self.arrival.address.map(|address| address.to_string());
        match &checked {
            Ok(_) => info!(protocol, client, login, "logged in"),
            Err(reason) => info!(protocol, client, login, %reason, "login failed"),
        }
        checked
    }

    /// Sends what is left, if the client takes it soon.
    pub async fn close(mut self) {
        let last_words = async {
            self.send().await?;
            Ok::<_, Interruption>(self.arrival.stream.shutdown().await?)
        };
        // A client that is gone needs no answer.
        let _ = timeout(LAST_WORDS_TIME, last_words).await;
    }

    async fn check(&mut self, login: &str, password: &[u8]) -> Result<Account, LoginFailure> {
        if !self.may_log_in() {
            return Err(LoginFailure::NeedsTls);
        }
        let Service { intake, throttle, watcher, stop } = &*self.service;
        let (store, client) = (intake.store(), self.arrival.address);
        let login = Login::from_text(login).map_err(|_| LoginFailure::Wrong)?;
        let verify = async {
            let login = account::login_for(store, &login).await?;
            // Read first, so that a password which is replaced meanwhile opens no lasting session.
            let stamp = Stamp::of(store, &login).await?;
            let Some(verified) = account::verify(store, &login, password, client).await? else {
                return Ok::<_, pepsi_store::Error>(None);
            };
            Ok(account::find(store, &login).await?.zip(stamp).zip(Some(verified)))
        };
        let attempt = throttle.attempt(self.arrival.throttle, client, &login, store, verify);
        let ((account, stamp), verified) = match attempt.await.map_err(outage)? {
            Attempt::Passed(proof) => proof,
            Attempt::Failed => return Err(LoginFailure::Wrong),
            Attempt::Throttled => return Err(LoginFailure::Throttled),
        };
        let limit =
            intake.pipeline().section::<MailboxOptions>().map_err(outage)?.max_sessions.get();
        let watch = watcher.account(
            account.login.clone(),
            stamp,
            verified.app_password,
            stop.child_token(),
            limit,
        );
        self.account = Some(watch.ok_or(LoginFailure::TooManySessions)?);
        self.arrival.place = None;
        Ok(account)
    }

    async fn send(&mut self) -> Result<(), Interruption> {
        if self.out.is_empty() {
            return Ok(());
        }
        let patience = self.deadline(WRITE_TIME).saturating_duration_since(Instant::now());
        let (stream, out) = (&mut self.arrival.stream, &self.out);
        let writing = async {
            for piece in out.chunks(WRITE_SIZE) {
                timeout(patience, stream.write_all(piece)).await??;
            }
            timeout(patience, stream.flush()).await?
        };
        let written: io::Result<()> = writing.await;
        self.out.clear();
        Ok(written.inspect_err(|_| self.arrival.stream = closed())?)
    }

    fn deadline(&self, patience: Duration) -> Instant {
        if self.account.is_some() { Instant::now() + patience } else { self.login_deadline }
    }

    fn end(&self) -> Interruption {
        if self.service.stop.is_cancelled() {
            Interruption::Stopping
        } else {
            Interruption::AccountChanged
        }
    }
}

fn outage(cause: impl std::fmt::Display) -> LoginFailure {
    warn!("cannot check a login: {cause}");
    LoginFailure::Outage
}

/// A stream that is at its end, and swallows what is written.
fn closed() -> Box<dyn Stream> {
    Box::new(tokio::io::empty())
}
