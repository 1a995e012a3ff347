//! A PROXY header is read to its last byte and no further, and names the client that it holds.

use std::net::IpAddr;

use pepsi_smtp::proxy::{Progress, parse};

use crate::Target;

pub const TARGET: Target = Target {
    name: "proxy",
    check,
    seeds: &[
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1024 25\r\nEHLO",
        b"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 1024 25\r\n",
        b"PROXY UNKNOWN\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0D\xC0\0\x02\x01\xC0\0\x02\x02\x04\0\0\x19+EHLO",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x21\0\x24the source's ip.the target's ip.port",
        b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0",
    ],
    words: " ¦::¦TCP4¦TCP6¦UNKNOWN",
};

fn check(input: &[u8]) -> bool {
    let mut header = &input[..0];
    let client = loop {
        match parse(header) {
            Ok(Progress::Client(client)) => break client,
            Ok(Progress::Needs(more)) if header.len() + more <= input.len() => {
                assert!(more > 0);
                header = &input[..header.len() + more];
            }
            _ => return false,
        }
    };
    let source: Option<IpAddr> = if header.starts_with(b"PROXY ") {
        let text = String::from_utf8_lossy(header);
        assert!(header.len() <= 107 && text.find("\r\n") == Some(text.len() - 2));
        text.split(' ').nth(2).and_then(|source| source.parse().ok())
    } else {
        assert_eq!(header.len(), 16 + 256 * usize::from(header[14]) + usize::from(header[15]));
        match header[13] {
            0x11 => header[16..].first_chunk::<4>().map(|&source| source.into()),
            _ => header[16..].first_chunk::<16>().map(|&source| source.into()),
        }
    };
    assert!(client.is_none() || client == source.map(|source| source.to_canonical()));
    true
}
