//! HAProxy with TLS before some consoles. It gives each request below `/admin` to the next of them.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use tempfile::TempDir;

use super::{Process, ReservedPort, TestCa, TestResult, program, wait_until};

pub struct Proxy {
    _process: Process,
    _folder: TempDir,
    pub address: SocketAddr,
}

impl Proxy {
    /// For each server behind it.
    pub const CONFIG: &str = "[pepsi-console]\nURL = https://mx.example.org/admin\n\
                              [pepsi-console-listener-main]\nPROXY_FROM = 127.0.0.1";

    pub fn start(consoles: &[SocketAddr]) -> TestResult<Self> {
        let (folder, port) = (TempDir::with_prefix("pepsi-proxy.")?, ReservedPort::new()?);
        let identity = TestCa::trusted().issue(&["mx.example.org"])?;
        let (pem, file) = (folder.path().join("identity.pem"), folder.path().join("config"));
        fs::write(&pem, identity.certificate_pem + &identity.key_pem)?;
        let address = port.address();
        let mut config = format!(
            "global\nmaxconn 100\nnbthread 1\n\
             listen console\nmode http\ntimeout client 5m\ntimeout server 5m\ntimeout connect 1m\n\
             bind {address} ssl crt {}\nbalance roundrobin\noption forwardfor\n\
             http-request deny unless {{ path_beg /admin/ }}\n\
             http-request set-header X-Forwarded-Proto https\n",
            pem.display()
        );
        for (number, console) in consoles.iter().enumerate() {
            config += &format!("server node{number} {console}\n");
        }
        fs::write(&file, config)?;
        let (_process, _) =
            Process::start(program("haproxy")?.args(["-d", "-f"]).arg(file), "polling")?;
        wait_until("the proxy to listen", || Ok(TcpStream::connect(address).is_ok()))?;
        Ok(Self { _process, _folder: folder, address })
    }
}
