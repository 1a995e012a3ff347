//! An SMTP client that sends exactly what a test tells it to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fmt, mem};

use anyhow::{Context, bail, ensure};
use socket2::{Domain, Socket, Type};

use super::mail::lines;
use super::wait::PATIENCE;
use super::wire::Wire;
use super::{TestResult, crlf};

/// A loopback address outside a test server's `MYNETWORKS`.
pub const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));

/// A new client has not read the greeting: go on with `hello` or `dialog`.
pub struct Client {
    wire: Wire,
}

impl Client {
    pub fn connect(server: SocketAddr) -> TestResult<Self> {
        Self::over_tcp(TcpStream::connect(server).with_context(|| format!("reaching {server}"))?)
    }

    pub fn connect_from(source: IpAddr, server: SocketAddr) -> TestResult<Self> {
        let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
        socket.bind(&SocketAddr::new(source, 0).into())?;
        socket.connect(&server.into()).with_context(|| format!("reaching {server}"))?;
        Self::over_tcp(socket.into())
    }

    pub fn connect_unix(path: &Path) -> TestResult<Self> {
        let stream = UnixStream::connect(path).with_context(|| format!("reaching {path:?}"))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { wire: Wire::new(stream) })
    }

    fn over_tcp(stream: TcpStream) -> TestResult<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { wire: Wire::new(stream) })
    }

    /// Reads the greeting and says EHLO.
    pub fn hello(mut self) -> TestResult<Self> {
        self.expect("220 *")?;
        self.ehlo()?;
        Ok(self)
    }

    /// Says STARTTLS, shakes hands, and returns the reply to the new EHLO.
    pub fn starttls(&mut self) -> TestResult<Reply> {
        self.command("STARTTLS")?.matching("220 *")?;
        self.handshake()?;
        self.ehlo()
    }

    /// Starts TLS at once. The server needs a certificate for mx.example.org from the test CA.
    pub fn handshake(&mut self) -> TestResult {
        self.wire.connect_tls("mx.example.org")
    }

    pub fn ehlo(&mut self) -> TestResult<Reply> {
        self.command("EHLO client.test")?.matching("250 *")
    }

    /// Plays a script, in which indentation is ignored.
    ///
    /// - `C: text` sends a line. Consecutive lines go in one write, as in pipelining.
    /// - `S: pattern` expects a whole reply; see [`Reply::matching`].
    /// - `S: (closed)` expects the server to hang up.
    pub fn dialog(&mut self, script: &str) -> TestResult {
        let mut unsent = Vec::new();
        for (index, line) in script.lines().map(str::trim_start).enumerate() {
            if let Some(text) = line.strip_prefix("C:") {
                unsent.extend(text.strip_prefix(' ').unwrap_or(text).bytes().chain(*b"\r\n"));
            } else if let Some(pattern) = line.strip_prefix("S: ") {
                self.write(mem::take(&mut unsent))?;
                match pattern {
                    "(closed)" => self.expect_closed(),
                    _ => self.expect(pattern).map(drop),
                }
                .with_context(|| format!("at line {} of the dialog:\n{script}", index + 1))?;
            } else {
                ensure!(line.is_empty(), "{line:?} starts with neither \"C:\" nor \"S: \"");
            }
        }
        self.write(unsent)
    }

    /// Sends a message that must be accepted, and returns its queue id.
    ///
    /// ESMTP parameters may follow an address in brackets: `"<bo@far.test> NOTIFY=NEVER"`.
    pub fn send(
        &mut self,
        from: &str,
        to: &[&str],
        message: impl AsRef<[u8]>,
    ) -> TestResult<String> {
        self.envelope(from, to)?;
        let reply = self.data(message)?.matching("250 *Queued as *")?.to_string();
        let id = reply.split_whitespace().skip_while(|&word| word != "as").nth(1);
        Ok(id.context("the reply has no queue id")?.to_owned())
    }

    /// Sends MAIL and RCPT, which must be accepted. Addresses are as in [`Self::send`].
    pub fn envelope(&mut self, from: &str, to: &[&str]) -> TestResult {
        let recipients = to.iter().map(|&recipient| ("RCPT TO", recipient));
        for (verb, path) in [("MAIL FROM", from)].into_iter().chain(recipients) {
            let command = match path.starts_with('<') {
                true => format!("{verb}:{path}"),
                false => format!("{verb}:<{path}>"),
            };
            self.command(&command)?.matching("250 *").context(command)?;
        }
        Ok(())
    }

    /// Sends DATA and `message`, dot-stuffed and with CRLF endings; returns the final reply.
    pub fn data(&mut self, message: impl AsRef<[u8]>) -> TestResult<Reply> {
        self.command("DATA")?.matching("354 *")?;
        let mut stuffed = Vec::new();
        for line in lines(&crlf(message)) {
            if line.starts_with(b".") {
                stuffed.push(b'.');
            }
            stuffed.extend(line);
        }
        stuffed.extend(b".\r\n");
        self.write(stuffed)?;
        self.reply()
    }

    pub fn command(&mut self, line: impl AsRef<[u8]>) -> TestResult<Reply> {
        self.write([line.as_ref(), b"\r\n"].concat())?;
        self.reply()
    }

    /// Sends `bytes` as they are.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> TestResult {
        self.wire.write(bytes.as_ref()).context("writing to the server")
    }

    pub fn expect(&mut self, pattern: &str) -> TestResult<Reply> {
        self.reply()?.matching(pattern)
    }

    pub fn expect_closed(&mut self) -> TestResult {
        match self.wire.read_line().context("waiting for the server to hang up")? {
            Some(line) => bail!("expected a hang-up, got \"{}\"", line.escape_ascii()),
            None => Ok(()),
        }
    }

    /// Reads a reply, which must be well-formed (RFC 5321 §4.2).
    pub fn reply(&mut self) -> TestResult<Reply> {
        let mut reply = Reply { code: 0, lines: Vec::new() };
        loop {
            let line = self.wire.read_line().context("waiting for a reply")?;
            let line = String::from_utf8(line.context("the server hung up")?)?;
            let (code, is_last, text) =
                parse_reply_line(&line).with_context(|| format!("malformed reply {line:?}"))?;
            ensure!(reply.lines.is_empty() || code == reply.code, "{line:?} continues {reply}");
            reply.code = code;
            reply.lines.push(text.to_owned());
            if is_last {
                return Ok(reply);
            }
        }
    }
}

fn parse_reply_line(line: &str) -> Option<(u16, bool, &str)> {
    let (code, rest) = line.strip_suffix("\r\n")?.split_at_checked(3)?;
    let text = if rest.is_empty() { rest } else { rest.strip_prefix([' ', '-'])? };
    Some((code.parse().ok()?, !rest.starts_with('-'), text))
}

/// Displays as the code, a space, and the lines joined by `\n`.
#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub lines: Vec<String>,
}

impl Reply {
    /// Fails unless the whole reply fits `pattern`, where `*` stands for any text, even several
    /// lines: `250 *PIPELINING*`.
    pub fn matching(self, pattern: &str) -> TestResult<Self> {
        let text = self.to_string();
        ensure!(fits(pattern, &text), "expected {pattern:?}, got {text:?}");
        Ok(self)
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.lines.join("\n"))
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((literal, pattern)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(literal).is_some_and(|text| {
        (0..=text.len()).filter_map(|skip| text.get(skip..)).any(|rest| fits(pattern, rest))
    })
}
