//! Hands every message to one of a fixed list of SMTP servers.
//!
//! Reads `origin.smtputf8`, and keeps the state that [`crate::delivery`] describes. Writes the
//! table `tls_session`. A recipient bounces when a server refuses it for good or cannot carry the
//! message; all else defers. A rerun after a crash delivers again.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use pepsi_config::{Invalid, choice, options};
use pepsi_features::tls_session::Policy;
use pepsi_mail::Domain;
use pepsi_net::smtp::{Endpoint, Host, Server, Timeouts, Tls};
use pepsi_net::tls::client::{Connector, Trust};
use pepsi_pipeline::{Context, Defer, Message, NextStage, Outcome, Setup, Stage};
use pepsi_smtp::client::{Introduction, Login, Phase, Protocol, StartTls};

use crate::delivery::{Attempt, Hop, Schedule};

/// RFC 8314 §3.3.
const IMPLICIT_TLS_PORT: u16 = 465;
/// How long a host that gave no session is tried last, so that not every message waits for it.
const DEMOTION_SECONDS: i64 = 60;

options! {
    pub struct Options {
        /// The servers, in the order in which they are tried.
        host: Vec<Endpoint>,
        /// The port of hosts that name none. Without it, 25, or 465 with `TLS = tls`.
        port: Option<u16>,
        /// How the connection is encrypted. There is no fallback to cleartext.
        tls: TlsMode = "starttls",
        /// Whether the server needs a trusted certificate for its name.
        verify_certificate: bool = "yes",
        /// The certificates to trust instead of the system's, in PEM form.
        ca_file: Option<PathBuf>,
        /// The name in the server's certificate. Without it, the name in `HOST`.
        tls_name: Option<Host>,
        /// The account to log in with.
        username: Option<String>,
        /// A file that holds the account's password.
        password_file: Option<PathBuf>,
        /// Whether to log in without TLS, or without a verified certificate.
        allow_unprotected_auth: bool = "no",
        /// Our name in `EHLO`. Without it, `HOSTNAME`.
        ehlo_name: Option<Domain>,
        /// How many messages are under way at once.
        concurrency: NonZeroUsize = "20",
        /// The most recipients in one transaction. More go in further ones.
        max_recipients: NonZeroUsize = "100",
        timeouts: Timeouts,
        schedule: Schedule,
    }
}

choice! {
    enum TlsMode {
        None = "none",
        StartTls = "starttls",
        Implicit = "tls",
    }
}

pub struct RelayToSmarthost {
    hosts: Vec<Smarthost>,
    concurrency: usize,
    schedule: Schedule,
}

struct Smarthost {
    hop: Hop,
    /// In Unix seconds.
    demoted_until: AtomicI64,
}

impl Stage for RelayToSmarthost {
    const NAME: &str = "relay-to-smarthost";
    const SUMMARY: &str = "Hands messages to another SMTP server.";
    const NEXT_STAGE: NextStage = NextStage::Never;
    const ACTS_OUTSIDE: bool = true;

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let host = |server| Smarthost {
            hop: Hop::new(server, setup.dns.clone(), options.max_recipients),
            demoted_until: AtomicI64::new(i64::MIN),
        };
        Ok(Self {
            hosts: options.servers(&setup.site.hostname)?.into_iter().map(host).collect(),
            concurrency: options.concurrency.get(),
            schedule: options.schedule.checked()?,
        })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        let now = context.now.as_second();
        hosts.sort_by_cached_key(|host| host.demoted_until.load(Ordering::Relaxed) > now);

        let mut attempt = Attempt::new(message, context);
        let mut was_turned_away = false;
        for host in hosts {
            let visit = host.hop.deliver(&mut attempt).await;
            if let Endpoint::Tcp { host: Host::Name(name), .. } = &host.hop.server().endpoint {
                for negotiation in &visit.negotiations {
                    attempt.count_negotiation(name, Policy::none(name), name, negotiation);
                }
            }
            if let Some(failure) = visit.failure {
                was_turned_away |= failure.phase != Phase::Connect;
                let until = context.store.now().as_second() + DEMOTION_SECONDS;
                host.demoted_until.store(until, Ordering::Relaxed);
            }
            if attempt.is_over() {
                break;
            }
        }

        let had_session = attempt.sessions > 0;
        let outcome = attempt.conclude(&self.schedule);
        // A full queue must not hammer a server that is overloaded, or that refuses our password.
        Ok(if was_turned_away && !had_session { outcome.destination_is_down() } else { outcome })
    }

    fn concurrency(&self) -> Option<usize> {
        Some(self.concurrency)
    }
}

impl Options {
    fn servers(&self, hostname: &Domain) -> Result<Vec<Server>, Invalid> {
        if self.host.is_empty() {
            return Err(Invalid::new("HOST", "name at least one server"));
        }
        let introduction = Introduction {
            protocol: Protocol::Smtp,
            name: self.ehlo_name.as_ref().unwrap_or(hostname).clone(),
            own_name: None,
            starttls: match self.tls {
                TlsMode::StartTls => StartTls::Required,
                TlsMode::None | TlsMode::Implicit => StartTls::Never,
            },
            login: self.login()?,
        };
        let connector = self.connector()?;
        let port = self.port.or((self.tls == TlsMode::Implicit).then_some(IMPLICIT_TLS_PORT));
        let server = |endpoint: &Endpoint| {
            let tls = |connector| Ok(Tls { connector, name: self.certified_name(endpoint)? });
            Ok(Server {
                endpoint: endpoint.clone().or_port(port),
                address: None,
                source: None,
                introduction: introduction.clone(),
                tls: connector.clone().map(tls).transpose()?,
                timeouts: self.timeouts.checked()?,
            })
        };
        self.host.iter().map(server).collect()
    }

    fn verifies(&self) -> bool {
        self.tls != TlsMode::None && self.verify_certificate
    }

    fn connector(&self) -> Result<Option<Connector>, Invalid> {
        let trust = match (&self.ca_file, self.verifies()) {
            (Some(path), true) => Trust::file(path).map_err(|why| Invalid::new("CA_FILE", why))?,
            (Some(_), false) => {
                let reason = "it has no effect with TLS = none or VERIFY_CERTIFICATE = no";
                return Err(Invalid::new("CA_FILE", reason));
            }
            (None, true) => Trust::System,
            (None, false) if self.tls == TlsMode::None => return Ok(None),
            (None, false) => Trust::Anyone,
        };
        trust.connector().map(Some).map_err(|error| Invalid::new("TLS", error))
    }

    fn certified_name(&self, endpoint: &Endpoint) -> Result<Host, Invalid> {
        match (&self.tls_name, endpoint) {
            (Some(name), _) | (None, Endpoint::Tcp { host: name, .. }) => Ok(name.clone()),
            (None, Endpoint::Unix(_)) => {
                Err(Invalid::new("HOST", "a UNIX socket needs TLS = none, or a TLS_NAME"))
            }
        }
    }

    fn login(&self) -> Result<Option<Login>, Invalid> {
        match (&self.username, &self.password_file) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Invalid::new("PASSWORD_FILE", "it needs USERNAME")),
            (Some(_), None) => Err(Invalid::new("USERNAME", "it needs PASSWORD_FILE")),
            (Some(_), Some(_)) if !self.verifies() && !self.allow_unprotected_auth => {
                let reason = "without TLS and a verified certificate, others could read the \
                              password; ALLOW_UNPROTECTED_AUTH = yes accepts that";
                Err(Invalid::new("USERNAME", reason))
            }
            (Some(username), Some(path)) => {
                Ok(Some(Login { username: username.clone(), password: read_password(path)? }))
            }
        }
    }
}

fn read_password(path: &Path) -> Result<String, Invalid> {
    let text = pepsi_config::text::read(path).map_err(|why| Invalid::new("PASSWORD_FILE", why))?;
    let password = text.trim();
    if password.is_empty() || password.contains(['\n', '\0', char::REPLACEMENT_CHARACTER]) {
        let reason =
            format!("{} must hold the password alone, as one line of UTF-8", path.display());
        return Err(Invalid::new("PASSWORD_FILE", reason));
    }
    Ok(password.to_owned())
}
