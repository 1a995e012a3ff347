//! One HTTP request on a connection of its own, written out so that a test decides every byte.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Context;

use super::wait::PATIENCE;
use super::wire::Wire;
use super::{Mail, TestResult};

pub struct Fetch(Wire);

pub struct Fetched {
    pub status: u16,
    pub body: Vec<u8>,
    header: Mail,
}

impl Fetch {
    pub fn connect(address: SocketAddr) -> TestResult<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE * 4))?;
        Ok(Self(Wire::new(stream)))
    }

    pub fn connect_unix(path: &Path) -> TestResult<Self> {
        Ok(Self(Wire::new(UnixStream::connect(path)?)))
    }

    pub fn with_tls(mut self) -> TestResult<Self> {
        self.0.connect_tls("mx.example.org").map(|()| self)
    }

    /// `request` is like `GET /path`, and each of `fields` like `Name: value`.
    pub fn send(self, request: &str, fields: &[&str], body: &str) -> TestResult<Fetched> {
        let fields: String = fields.iter().flat_map(|field| [field, "\r\n"]).collect();
        let length = body.len();
        self.send_raw(&format!(
            "{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{fields}\r\n{body}"
        ))
    }

    pub fn send_raw(mut self, request: &str) -> TestResult<Fetched> {
        self.0.write(request.as_bytes())?;
        let mut line = || self.0.read_line()?.context("the server hung up");
        let status = String::from_utf8(line()?)?.split(' ').nth(1).unwrap_or_default().parse()?;
        let mut header = Mail { bytes: Vec::new() };
        while !header.bytes.ends_with(b"\r\n\r\n") {
            header.bytes.extend(line()?);
        }
        let length = header.header("Content-Length").context("no Content-Length")?.parse()?;
        Ok(Fetched { status, body: self.0.read_exactly(length)?, header })
    }
}

impl Fetched {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> String {
        self.header.header(name).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}
