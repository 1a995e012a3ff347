//! DKIM signatures and ARC seals, as dkimpy sees them after delivery.

mod arc;
mod arc_vectors;
mod dkim;
mod keys;

use std::fs;
use std::sync::OnceLock;

use crate::support::*;

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";
const HELLO: &str = "From: Ada <ada@example.org>\nTo: bo@far.test\nSubject: hello\n\
    Date: Thu, 1 Jan 2026 12:00:00 +0000\nMessage-ID: <1@example.org>\n\nThe body.\n";

/// A server whose `init` signs with `program` and the PKCS #1 key `rsa.pem`, and then relays.
fn signing(program: &str, remote: &FakeMx) -> TestResult<TestServerBuilder> {
    let init = "[stage-init]\nSELECTOR = one\nKEY_FILE = rsa.pem\nNEXT_STAGE = relay";
    Ok(TestServer::builder()
        .file("rsa.pem", rsa_key()?)
        .config(format!("{init}\nPROGRAM = {program}"))
        .config(remote.stage("relay")))
}

/// One key for all tests, as making it takes long.
pub fn rsa_key() -> TestResult<&'static str> {
    static KEY: OnceLock<Result<String, String>> = OnceLock::new();
    let key = KEY.get_or_init(|| openssl("genrsa -traditional 2048").map_err(|it| it.to_string()));
    key.as_deref().map_err(|error| anyhow::anyhow!("{error}"))
}

fn openssl(arguments: &str) -> TestResult<String> {
    output_of(program("openssl")?.args(arguments.split(' ')))
}

/// Runs `dkimpy.py` on messages, with a server's public keys.
pub struct Dkimpy {
    folder: tempfile::TempDir,
    records: String,
}

impl Dkimpy {
    pub fn with_keys_of(server: &TestServer) -> TestResult<Self> {
        Self::with_keys(server.run(&["dkim", "records", "--json"])?)
    }

    pub fn with_keys(records: String) -> TestResult<Self> {
        Ok(Self { folder: tempfile::tempdir()?, records })
    }

    /// `action` is followed by its arguments, if it has any.
    pub fn run(&self, action: &str, message: impl AsRef<[u8]>) -> TestResult<String> {
        fs::write(self.folder.path().join("records"), &self.records)?;
        fs::write(self.folder.path().join("message"), message)?;
        let mut words = action.split(' ');
        let mut python = program("python3")?;
        python.current_dir(&self.folder).args(["-c", include_str!("dkimpy.py")]);
        output_of(python.args(words.next()).args(["records", "message"]).args(words))
    }
}

/// One tag of a field's value, without white space.
fn tag(value: &str, name: &str) -> Option<String> {
    let value: String = value.split_whitespace().collect();
    value.split(';').find_map(|tag| Some(tag.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// That tag of each field called `field`, from the top.
pub fn tags(mail: &Mail, field: &str, name: &str) -> Vec<String> {
    mail.headers(field).iter().filter_map(|value| tag(value, name)).collect()
}

/// Submits `message` from Ada to Bo, and gives it as it arrives.
fn relayed(server: &TestServer, remote: &FakeMx, message: impl AsRef<[u8]>) -> TestResult<Mail> {
    server.send(ADA, &[BO], message)?;
    Ok(remote.next_message()?.mail)
}
