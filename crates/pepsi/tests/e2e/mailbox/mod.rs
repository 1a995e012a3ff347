//! The built-in mailboxes, and the ways to them.

mod app_passwords;
mod changes;
mod clients;
mod delivery;
mod folders;
mod housekeeping;
mod import;
mod login;
pub mod managesieve;
mod moving;
mod quotas;
mod reading;
mod shared_mailboxes;
mod sharing;
mod sieve;

use crate::support::*;

pub const ADA: &str = "ada@example.org";
pub const BO: &str = "bo@example.org";

/// Reports stay in the queue.
pub const MAILBOXES: &str = "
    [pepsi-imap-listener-main]
    MODE = plain
    [stage-init]
    PROGRAM = relay-to-mailbox
    BOUNCE_STAGE = reports
    [stage-reports]
    PROGRAM = hold
";

const SUBMISSION: &str = "
    [pepsi-ingress-listener-submission]
    MODE = tls
    CERT_FILE = cert.pem
    KEY_FILE = key.pem
    SASL = accounts
    REQUIRE_AUTH = yes
";

/// Logged in at [`SUBMISSION`].
fn submit(server: &TestServer, login: &str, password: &str) -> TestResult<Client> {
    let mut client = server.connect_to("submission")?.hello()?;
    let response = data_encoding::BASE64.encode(format!("\0{login}\0{password}").as_bytes());
    client.command(format!("AUTH PLAIN {response}"))?.matching("235 *")?;
    Ok(client)
}

/// With an account for Ada.
pub fn site(engine: Engine, config: &str) -> TestResult<TestServer> {
    let server = TestServer::builder().engine(engine).config(MAILBOXES).config(config).start()?;
    server.add_user(ADA, &[])?;
    Ok(server)
}

/// Ada has selected her INBOX, in which the messages are called `1`, `2` and so on.
pub fn with_messages(server: &TestServer, count: usize) -> TestResult<Imap> {
    let mut imap = server.imap(ADA)?;
    let messages = (1..=count).map(|number| {
        let message = format!("Subject: {number}\n\nText.\n");
        format!(" {{{}+}}\n{message}", crlf(&message).len())
    });
    imap.ok(&format!("APPEND INBOX{}", String::from_iter(messages)))?;
    // The first session to see them takes their flag `\Recent`.
    imap.ok("SELECT INBOX")?;
    imap.ok("SELECT INBOX")?;
    Ok(imap)
}

/// Another server on the same database.
pub fn second_node(first: &TestServer) -> TestResult<TestServer> {
    let shared = match first.database_url() {
        Some(url) => format!("[pepsi]\nDATABASE = {url}"),
        None => format!("[pepsi]\nDATA_DIR = {}", first.path("data").display()),
    };
    TestServer::builder().config(MAILBOXES).config(shared).start()
}
