//! HAProxy's PROXY protocol, versions 1 and 2, by which a load balancer names the real client.
//!
//! A peer in `PROXY_FROM` must send the header, and no other is asked for one. Not a byte beyond it
//! is read, since TLS or SMTP follows.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use tracing::{debug, warn};

use super::config::Listener;
use super::socket::Stream;
use super::{Shared, conversation};

/// A proxy sends its header at once.
const PATIENCE: Duration = Duration::from_secs(10);

const V1_START: &[u8; 6] = b"PROXY ";
const V1_LONGEST: usize = 107;
const V2_SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;

/// Reads the header, and then converses with the client that it names.
pub async fn serve(
    mut stream: Stream,
    proxy: IpAddr,
    listener: Arc<Listener>,
    shared: Arc<Shared>,
) {
    let limits = &listener.ingress;
    let Ok(seat) = shared.seats.take(None, limits.max_connections.get(), 0) else {
        return debug!(%proxy, "turned away: too many connections");
    };
    let reading = timeout(PATIENCE.min(limits.timeouts.idle_timeout), read_header(&mut stream));
    let Some(header) = shared.stop.run_until_cancelled(reading).await else { return };
    drop(seat);
    match header.unwrap_or_else(|_| Err(malformed("it did not come in time"))) {
        Ok(client) => {
            // A header that names nobody must not lend a stranger the proxy's place in MYNETWORKS.
            let is_trusted = listener.options.trusts(client);
            conversation::begin(stream, client.or(Some(proxy)), is_trusted, listener, &shared)
                .await;
        }
        // As a health check does.
        Err(error) if error.kind() != io::ErrorKind::InvalidData => {
            debug!(%proxy, %error, "the connection ended before its PROXY header");
        }
        Err(error) => warn!(%proxy, "no usable PROXY header: {error}"),
    }
}

/// The client, unless the proxy speaks for itself or does not know.
async fn read_header(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let mut start = [0; V1_START.len()];
    stream.read_exact(&mut start).await?;
    let client = match &start {
        V1_START => read_v1(stream).await?,
        _ if V2_SIGNATURE.starts_with(&start) => read_v2(stream).await?,
        _ => return Err(malformed("the peer sent something else")),
    };
    Ok(client.map(|client| client.to_canonical()))
}

async fn read_v1(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\r\n") {
        if V1_START.len() + line.len() == V1_LONGEST {
            return Err(malformed("its line is too long"));
        }
        line.push(stream.read_u8().await?);
    }
    let line = String::from_utf8_lossy(&line);
    let client = match line.trim_end().split(' ').collect::<Vec<_>>()[..] {
        ["UNKNOWN", ..] => return Ok(None),
        ["TCP4", source, _, _, _] => source.parse().ok().map(IpAddr::V4),
        ["TCP6", source, _, _, _] => source.parse().ok().map(IpAddr::V6),
        _ => None,
    };
    client.map(Some).ok_or_else(|| malformed("its line is malformed"))
}

async fn read_v2(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let mut fixed = [0; 10];
    stream.read_exact(&mut fixed).await?;
    let [signature @ .., command, family, high, low] = fixed;
    if !V2_SIGNATURE.ends_with(&signature) || ![V2_LOCAL, V2_PROXY].contains(&command) {
        return Err(malformed("its version or command is unknown"));
    }
    // Both addresses, both ports, and extensions that we have no use for.
    let mut rest = vec![0; u16::from_be_bytes([high, low]).into()];
    stream.read_exact(&mut rest).await?;
    let addresses = |length| rest.get(..length).ok_or_else(|| malformed("it is too short"));
    Ok(match (command, family) {
        (V2_PROXY, V2_TCP4) => {
            addresses(12)?.first_chunk().map(|it| Ipv4Addr::from_octets(*it).into())
        }
        (V2_PROXY, V2_TCP6) => {
            addresses(36)?.first_chunk().map(|it| Ipv6Addr::from_octets(*it).into())
        }
        _ => None,
    })
}

fn malformed(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
