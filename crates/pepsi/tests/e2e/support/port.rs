//! Ports that no parallel test can take.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

use super::TestResult;

/// A TCP port that is bound but not listening.
///
/// Linux hands it to nobody else, yet lets a server with `SO_REUSEADDR` listen on it, across
/// restarts too. While none does, connections are refused.
pub struct ReservedPort {
    address: SocketAddr,
    _socket: Socket,
}

impl ReservedPort {
    pub fn new() -> TestResult<Self> {
        Self::on(Ipv4Addr::LOCALHOST.into())
    }

    pub fn on(ip: IpAddr) -> TestResult<Self> {
        let any_port = SocketAddr::new(ip, 0);
        let socket = Socket::new(Domain::for_address(any_port), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&any_port.into()).with_context(|| format!("binding to {ip}"))?;
        let address = socket.local_addr()?.as_socket().context("not an IP address")?;
        Ok(Self { address, _socket: socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }
}
