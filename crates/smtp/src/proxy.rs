//! The header of HAProxy's PROXY protocol, versions 1 and 2.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const V1_START: &[u8; 6] = b"PROXY ";
const V1_LONGEST: usize = 107;
const V2_SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED: usize = 16;
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// So many more bytes are sure to belong to the header.
    Needs(usize),
    /// `None` if the proxy speaks for itself or does not know.
    Client(Option<IpAddr>),
}

/// `read` is empty at first, and then grows by just what is asked for.
pub fn parse(read: &[u8]) -> Result<Progress, &'static str> {
    match read.split_first_chunk() {
        None => Ok(Progress::Needs(V1_START.len() - read.len())),
        Some((V1_START, line)) => version_1(line),
        Some((start, _)) if V2_SIGNATURE.starts_with(start) => version_2(read),
        Some(_) => Err("the peer sent something else"),
    }
}

fn version_1(line: &[u8]) -> Result<Progress, &'static str> {
    if !line.ends_with(b"\r\n") {
        let has_room = V1_START.len() + line.len() < V1_LONGEST;
        return has_room.then_some(Progress::Needs(1)).ok_or("its line is too long");
    }
    let line = String::from_utf8_lossy(line);
    let source = match line.trim_end().split(' ').collect::<Vec<_>>()[..] {
        ["UNKNOWN", ..] => return Ok(Progress::Client(None)),
        ["TCP4", source, _, _, _] => source.parse().ok().map(IpAddr::V4),
        ["TCP6", source, _, _, _] => source.parse().ok().map(IpAddr::V6),
        _ => None,
    };
    source.map(client).ok_or("its line is malformed")
}

fn version_2(read: &[u8]) -> Result<Progress, &'static str> {
    // The rest has both addresses, both ports, and extensions that we have no use for.
    let Some((fixed, rest)) = read.split_first_chunk::<V2_FIXED>() else {
        return Ok(Progress::Needs(V2_FIXED - read.len()));
    };
    let [signature @ .., command, family, high, low] = *fixed;
    if signature != *V2_SIGNATURE || ![V2_LOCAL, V2_PROXY].contains(&command) {
        return Err("its version or command is unknown");
    }
    let length = usize::from(u16::from_be_bytes([high, low]));
    let source = match (command, family) {
        _ if rest.len() < length => return Ok(Progress::Needs(length - rest.len())),
        (V2_PROXY, V2_TCP4) => source(rest).map(Ipv4Addr::from_octets).map(IpAddr::V4),
        (V2_PROXY, V2_TCP6) => source(rest).map(Ipv6Addr::from_octets).map(IpAddr::V6),
        _ => return Ok(Progress::Client(None)),
    };
    source.map(client).ok_or("it is too short")
}

/// The first of two addresses, if both are there with their ports.
fn source<const SIZE: usize>(block: &[u8]) -> Option<[u8; SIZE]> {
    block.get(..2 * (SIZE + size_of::<u16>()))?.first_chunk().copied()
}

fn client(source: IpAddr) -> Progress {
    Progress::Client(Some(source.to_canonical()))
}
