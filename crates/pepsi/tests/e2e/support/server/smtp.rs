//! Reaching a test server's listeners. Unless one is named, it is `mx`.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;

use super::{LISTENER_PREFIX, TestServer};
use crate::support::{Client, TestResult};

impl TestServer {
    /// Sends a message from within `MYNETWORKS`, and returns its queue id; see [`Client::send`].
    pub fn send(&self, from: &str, to: &[&str], message: impl AsRef<[u8]>) -> TestResult<String> {
        self.connect()?.hello()?.send(from, to, message)
    }

    /// Plays a script on a new connection, from the greeting on; see [`Client::dialog`].
    pub fn dialog(&self, script: &str) -> TestResult {
        self.connect()?.dialog(script)
    }

    pub fn connect(&self) -> TestResult<Client> {
        self.connect_to("mx")
    }

    /// Connects from another loopback address, such as `STRANGER`.
    pub fn connect_from(&self, source: IpAddr) -> TestResult<Client> {
        Client::connect_from(source, self.address("mx")?)
    }

    /// Connects as the listener requires: by TCP or a UNIX socket, and in TLS if `MODE = tls`.
    pub fn connect_to(&self, listener: &str) -> TestResult<Client> {
        let mut client = match self.listener_option(listener, "LISTEN")?.strip_prefix("unix:") {
            Some(path) => Client::connect_unix(&self.path(path))?,
            None => Client::connect(self.address(listener)?)?,
        };
        if self.listener_option(listener, "MODE").is_ok_and(|mode| mode == "tls") {
            client.handshake()?;
        }
        Ok(client)
    }

    pub fn address(&self, listener: &str) -> TestResult<SocketAddr> {
        Ok(self.listener_option(listener, "LISTEN")?.parse()?)
    }

    fn listener_option(&self, listener: &str, option: &str) -> TestResult<&str> {
        let section = format!("{LISTENER_PREFIX}{listener}");
        self.config.get(&section, option).with_context(|| format!("[{section}] has no {option}"))
    }
}
