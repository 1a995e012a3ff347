//! The sections `[pepsi-web]` and `[pepsi-console]`, and those of their listeners.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use pepsi_config::{
    ConfigFile, Invalid, OptionDoc, Options, Problems, Section, Size, choice, options,
};
use pepsi_directory::domain::mta_sts::Policy;
use pepsi_net::acme::Challenge;
use pepsi_net::networks;
use pepsi_net::tls::server::ServerTls;
use pepsi_pipeline::{PublicUrl, Site};
use pepsi_web::console::ConsoleOptions;

use crate::acceptor::{self, BindError, ListenerConfig, Ports, SocketOptions};
use crate::certificates::{self, CertificateOptions};

const SECTION: &str = "pepsi-web";
const LISTENER_PREFIX: &str = "pepsi-web-listener-";
const LISTENER_SECTION: &str = "pepsi-web-listener-NAME";
const CONSOLE_SECTION: &str = "pepsi-console";
const CONSOLE_PREFIX: &str = "pepsi-console-listener-";
const CONSOLE_LISTENER_SECTION: &str = "pepsi-console-listener-NAME";

/// All that the web listeners need, checked, with their certificates loaded.
pub struct Config {
    pub(super) listeners: Vec<Arc<Listener>>,
    pub(super) ports: Ports,
}

/// The rules of one listener. A connection keeps those under which it began.
pub(super) struct Listener {
    pub name: String,
    pub options: ListenerOptions,
    pub tls: Option<ServerTls>,
    pub limits: Limits,
    pub public_url: Option<PublicUrl>,
    pub mta_sts: Option<Arc<Policy>>,
    /// Set if it serves the console rather than the public pages.
    pub console: Option<Arc<ConsoleOptions>>,
    /// Set if it serves users' own pages beside the public ones.
    pub user_pages: Option<Arc<ConsoleOptions>>,
}

options! {
    #[derive(Clone, Copy)]
    pub(super) struct Limits {
        /// Open connections, over all web listeners; those of the console have as many again.
        pub max_connections: NonZeroUsize = "1000",
        /// Open connections from one IPv4 address or IPv6 /64; behind a proxy, requests under way.
        pub max_connections_per_client: NonZeroUsize = "30",
        /// The largest body of a request, such as a reply to a secure link.
        pub max_request_size: Size = "256KiB",
        /// How long each of these may take: the TLS handshake, the wait for a request's header, its
        /// body, and our answer's beginning.
        pub request_timeout: Duration = "30s",
        /// How long one answer, such as a download, may take at least before it is cut off.
        pub download_timeout: Duration = "15m",
    }
}

options! {
    pub(super) struct ListenerOptions {
        socket: SocketOptions,
        /// HTTP, or HTTPS.
        mode: Mode = "plain",
        certificate: CertificateOptions,
        /// Proxies whose `X-Forwarded-For` names the client. The peer of a UNIX socket always is one.
        proxy_from: Vec<IpNet>,
    }
}

choice! {
    enum Mode { Plain = "plain", Tls = "tls" }
}

impl Config {
    /// Binds nothing, so it is safe beside a running server.
    pub fn read(
        file: &ConfigFile,
        site: &Site,
        certificates: &mut certificates::Config,
    ) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let limits = problems.absorb(read_limits(&file.section(SECTION)));
        let policy = problems.absorb(Policy::read(file, site)).flatten().map(Arc::new);
        let mut listeners: Vec<Arc<Listener>> = Vec::new();
        let console = problems.absorb(file.section(CONSOLE_SECTION).read::<ConsoleOptions>());
        let console = console.map(Arc::new);
        let user_pages = console.clone().filter(|options| options.user_pages);
        let public = file.sections(LISTENER_PREFIX).map(|listener| (listener, None));
        let private = file.sections(CONSOLE_PREFIX).map(|listener| (listener, console.clone()));
        for ((name, section), console) in public.chain(private) {
            let read = read_listener(section, &listeners, certificates);
            let Some((options, tls)) = problems.absorb(read) else { continue };
            let Some(limits) = limits else { continue };
            let name = name.to_owned();
            let public_url = console.as_ref().map_or(&site.public_url, |it| &it.url).clone();
            let mta_sts = policy.clone();
            let user_pages = user_pages.clone().filter(|_| console.is_none());
            let listener =
                Listener { name, options, tls, limits, public_url, mta_sts, console, user_pages };
            listeners.push(Arc::new(listener));
        }
        problems.or(Self { listeners, ports: Ports::new() })
    }

    pub fn docs() -> Vec<(&'static str, Vec<OptionDoc>)> {
        vec![
            (SECTION, Limits::docs()),
            (LISTENER_SECTION, ListenerOptions::docs()),
            (CONSOLE_SECTION, ConsoleOptions::docs()),
            (CONSOLE_LISTENER_SECTION, ListenerOptions::docs()),
        ]
    }

    pub fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub fn has_console(&self) -> bool {
        self.listeners.iter().any(|listener| listener.console.is_some())
    }

    /// Takes over the ports that an earlier reading of the same file has bound.
    pub fn keep_ports_of(&mut self, earlier: Self) {
        self.ports = earlier.ports;
    }

    /// Takes the TCP ports ahead of the start.
    pub fn bind_ports(&mut self) -> Result<(), BindError> {
        acceptor::bind_tcp(&self.listeners, &mut self.ports)
    }
}

fn read_limits(section: &Section) -> Result<Limits, Problems> {
    let limits: Limits = section.read()?;
    let refuse_zero = |is_zero, option| {
        Invalid::when(is_zero, option, "it must be above 0").map_err(|it| section.locate(it))
    };
    refuse_zero(limits.max_request_size.0 == 0, "MAX_REQUEST_SIZE")?;
    refuse_zero(limits.request_timeout.is_zero(), "REQUEST_TIMEOUT")?;
    refuse_zero(limits.download_timeout.is_zero(), "DOWNLOAD_TIMEOUT")?;
    Ok(limits)
}

fn read_listener(
    section: &Section,
    earlier: &[Arc<Listener>],
    certificates: &mut certificates::Config,
) -> Result<(ListenerOptions, Option<ServerTls>), Problems> {
    let options: ListenerOptions = section.read()?;
    let tls = (options.socket.check(&options.proxy_from, earlier))
        .and_then(|()| certificates.for_listener(options.mode.as_str(), &options.certificate, &[]));
    Ok((options, tls.map_err(|invalid| section.locate(invalid))?))
}

impl Listener {
    /// The ACME challenge that it can answer. The console is not for an authority to reach.
    pub fn challenge(&self) -> Option<Challenge> {
        match self.options.mode {
            _ if self.console.is_some() => None,
            Mode::Plain => Some(Challenge::Http),
            Mode::Tls => self.options.certificate.cert_file.is_none().then_some(Challenge::TlsAlpn),
        }
    }

    /// The peer of a UNIX socket has no address.
    pub fn is_proxy(&self, peer: Option<IpAddr>) -> bool {
        peer.is_none() || networks::contain(&self.options.proxy_from, peer)
    }
}

impl ListenerConfig for Listener {
    fn name(&self) -> &str {
        &self.name
    }

    fn socket(&self) -> &SocketOptions {
        &self.options.socket
    }
}
