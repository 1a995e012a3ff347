//! A connection that is read by lines and can switch to TLS, for either side of SMTP.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use super::{TestCa, TestResult};

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Wire(BufReader<Box<dyn Stream>>);

impl Wire {
    pub fn new(stream: impl Read + Write + Send + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    /// The next line with its ending, or `None` once the peer has gone.
    pub fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line) {
            Ok(0) => Ok(None),
            Ok(_) => Ok(Some(line)),
            Err(error) => match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub fn read_exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)?;
        self.0.get_mut().flush()
    }

    pub fn connect_tls(&mut self, server_name: &str) -> TestResult {
        let name = ServerName::try_from(server_name.to_owned())?;
        let mut tls = ClientConnection::new(TestCa::trusted().client_config()?, name)?;
        let mut stream = self.take();
        tls.complete_io(&mut stream)?;
        *self = Self::new(StreamOwned::new(tls, stream));
        Ok(())
    }

    pub fn accept_tls(&mut self, config: Arc<ServerConfig>) -> TestResult {
        let mut tls = ServerConnection::new(config)?;
        let mut stream = self.take();
        tls.complete_io(&mut stream)?;
        *self = Self::new(StreamOwned::new(tls, stream));
        Ok(())
    }

    fn take(&mut self) -> Box<dyn Stream> {
        mem::replace(self, Self::new(io::empty())).0.into_inner()
    }
}
