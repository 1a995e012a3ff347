//! The harness of the end-to-end tests: the real `pepsi` program, and peers on loopback.
//!
//! ```ignore
//! on_both_engines!(mail_is_relayed);
//! fn mail_is_relayed(engine: Engine) -> TestResult {
//!     let remote = FakeMx::start()?;
//!     let server = TestServer::builder().engine(engine).config(remote.stage("init")).start()?;
//!
//!     server.send("ada@example.org", &["bo@far.test"], "Subject: hello\n\nHi.\n")?;
//!
//!     assert_eq!(remote.next_message()?.header("Subject").as_deref(), Some("hello"));
//!     server.wait_for_empty_queue()
//! }
//! ```
//!
//! Every wait has a deadline, and everything started here stops when it is dropped.

mod browser;
mod client;
mod config;
mod console;
mod database;
mod dns;
mod dns_proxy;
mod dovecot;
mod fake_mx;
mod fetch;
mod filters;
mod folder;
mod gpg;
mod imap;
mod mail;
mod merchant;
mod openapi;
mod pebble;
mod pgbouncer;
mod port;
mod postfix;
mod program;
mod proxy;
mod server;
mod smime;
mod tls;
mod vectors;
mod wait;
mod web;
mod wire;

pub use browser::Browser;
pub use client::{Client, Reply, STRANGER};
pub use console::{Api, CONSOLE, CONSOLE_PASSWORD, Session};
pub use database::Engine;
pub(crate) use database::on_both_engines;
pub use dns::{Dns, DnsBuilder, Zone, empty_dns};
pub use dns_proxy::{DnsProxy, Question};
pub use dovecot::Dovecot;
pub use fake_mx::{Action, Delivery, FakeMx, FakeMxBuilder};
pub use fetch::{Fetch, Fetched};
pub use filters::{OpenDkim, Rspamd};
pub use folder::Folder;
pub use gpg::{Gpg, GpgOutput};
pub use imap::Imap;
pub use mail::{Mail, Maildir, crlf};
pub use merchant::{Merchant, MerchantFault};
pub use pebble::Pebble;
pub use pgbouncer::PgBouncer;
pub use port::ReservedPort;
pub use postfix::Postfix;
pub use program::{Process, output_of, program};
pub use proxy::Proxy;
pub use server::{Row, TestServer, TestServerBuilder};
pub use smime::{Gpgsm, SmimeCa, SmimeUser};
pub use tls::{Identity, TestCa};
pub use vectors::{files_in, skip, vectors};
pub use wait::{wait_for, wait_for_count, wait_until};
pub use web::{Answer, Request, Web};

pub type TestResult<T = ()> = anyhow::Result<T>;
