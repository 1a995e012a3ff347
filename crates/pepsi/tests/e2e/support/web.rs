//! A web server on loopback that answers as a test tells it to, and records what it is asked.
//!
//! ```ignore
//! let web = Web::https(&["mta-sts.far.test"])?;
//! web.on("/.well-known/mta-sts.txt", Answer::ok("text/plain", "version: STSv1\n"));
//! let server = TestServer::builder().config(dns.config()).config(web.config()).start()?;
//! ```

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Context;
use rustls::ServerConfig;

use super::wire::Wire;
use super::{Identity, Mail, TestCa, TestResult, wait_for};

/// Answers 404 until it is told otherwise.
pub struct Web {
    address: SocketAddr,
    site: Arc<Site>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path with its query.
    pub target: String,
    pub body: Vec<u8>,
    fields: Mail,
}

#[derive(Clone, Default)]
#[must_use]
pub struct Answer {
    /// Without one, the client is left waiting.
    status: Option<u16>,
    fields: String,
    body: Vec<u8>,
}

struct Site {
    tls: Option<Arc<ServerConfig>>,
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    answers: HashMap<String, VecDeque<Answer>>,
    requests: Vec<Request>,
    program: Option<Program>,
}

type Program = Box<dyn FnMut(&Request) -> Answer + Send>;

impl Web {
    pub fn http() -> TestResult<Self> {
        Self::start(None)
    }

    /// With a certificate for `names` from [`TestCa::trusted`].
    pub fn https(names: &[&str]) -> TestResult<Self> {
        Self::https_as(&TestCa::trusted().issue(names)?)
    }

    pub fn https_as(identity: &Identity) -> TestResult<Self> {
        Self::start(Some(identity.server_config()?))
    }

    fn start(tls: Option<Arc<ServerConfig>>) -> TestResult<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let site = Arc::new(Site { tls, script: Mutex::default() });
        let weak = Arc::downgrade(&site);
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept()
                && let Some(site) = weak.upgrade()
            {
                // A client may refuse the certificate, or leave at any time.
                thread::spawn(move || site.serve(stream).ok());
            }
        });
        Ok(Self { address, site })
    }

    /// The fragment of `pepsi.conf` that lets a server come here for `https` URLs without a port.
    /// The test's DNS must give their hosts the address 127.0.0.1.
    pub fn config(&self) -> String {
        let port = self.address.port();
        format!(
            "[pepsi]\nALLOW_PRIVATE_TARGETS = yes\n\
             [pepsi-http]\nCA_FILE = ca.pem\nHTTPS_PORT = {port}\n"
        )
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// From now on answers `path`, whatever the query. `host/path` is for that host alone.
    pub fn on(&self, path: &str, answer: Answer) {
        self.on_each(path, [answer]);
    }

    /// Gives the answers in turn; the last one repeats.
    pub fn on_each(&self, path: &str, answers: impl IntoIterator<Item = Answer>) {
        self.site.script().answers.insert(path.to_owned(), answers.into_iter().collect());
    }

    /// Has `program` answer the paths that have no answer of their own.
    pub fn otherwise(&self, program: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.site.script().program = Some(Box::new(program));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.site.script().requests.clone()
    }

    /// Waits for at least `count` requests, and returns all.
    pub fn wait_for_requests(&self, count: usize) -> TestResult<Vec<Request>> {
        wait_for(&format!("{count} HTTP request(s)"), || {
            Ok(Some(self.requests()).filter(|requests| requests.len() >= count))
        })
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        // The listening thread ends at the first connection that finds the site gone.
        self.site = Arc::new(Site { tls: None, script: Mutex::default() });
        let _ = TcpStream::connect(self.address);
    }
}

impl Request {
    pub fn header(&self, name: &str) -> Option<String> {
        self.fields.header(name)
    }

    fn read(wire: &mut Wire) -> TestResult<Self> {
        let line = String::from_utf8(wire.read_line()?.context("no request")?)?;
        let mut words = line.split(' ').map(str::to_owned);
        let (method, target) = words.next().zip(words.next()).context("no request line")?;
        let mut fields = Mail::default();
        while let Some(line) = wire.read_line()?.filter(|line| line != b"\r\n") {
            fields.bytes.extend(line);
        }
        let length = fields.header("Content-Length").map_or(Ok(0), |length| length.parse())?;
        Ok(Self { method, target, body: wire.read_exactly(length)?, fields })
    }
}

impl Answer {
    pub fn ok(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::status(200).content(content_type, body)
    }

    pub fn content(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }.header("Content-Type", content_type)
    }

    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    pub fn redirect(location: &str) -> Self {
        Self::status(302).header("Location", location)
    }

    /// Keeps the connection open and says nothing.
    pub fn hang() -> Self {
        Self::default()
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.fields += &format!("{name}: {value}\r\n");
        self
    }
}

impl Site {
    fn serve(self: Arc<Self>, stream: TcpStream) -> TestResult {
        let mut wire = Wire::new(stream);
        if let Some(tls) = &self.tls {
            wire.accept_tls(tls.clone())?;
        }
        let request = Request::read(&mut wire)?;
        let Answer { status, fields, body } = self.script().answer(request);
        drop(self);
        if let Some(status) = status {
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status} Scripted\r\nConnection: close\r\nContent-Length: {length}\r\n\
                 {fields}\r\n"
            );
            wire.write(&[head.into_bytes(), body].concat())?;
        }
        while wire.read_line()?.is_some() {}
        Ok(())
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Script {
    fn answer(&mut self, request: Request) -> Answer {
        let host = request.header("Host").unwrap_or_default();
        let path = request.target.split('?').next().unwrap_or_default().to_owned();
        let at_host = format!("{}{path}", host.split(':').next().unwrap_or_default());
        self.requests.push(request.clone());
        let key = if self.answers.contains_key(&at_host) { at_host } else { path };
        let answer = self.answers.get_mut(&key).and_then(|answers| match answers.len() {
            1 => answers.front().cloned(),
            _ => answers.pop_front(),
        });
        let answer = answer.or_else(|| self.program.as_mut().map(|program| program(&request)));
        answer.unwrap_or_else(|| Answer::status(404))
    }
}
