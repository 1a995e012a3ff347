//! The keyring: its commands, the wrapping of private keys, and the trust ladder.

mod by_mail;
mod commands;
mod ladder;
mod wrapping;

use anyhow::Context;
use serde_json::Value;

use crate::support::{Engine, Gpg, TestResult, TestServer};

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";

/// A server that has never run.
fn fresh(engine: Engine) -> TestResult<TestServer> {
    TestServer::builder().engine(engine).config("[stage-init]\nPROGRAM = hold").build()
}

fn import(server: &TestServer, file: impl AsRef<[u8]>, options: &[&str]) -> TestResult<String> {
    server.write_file("file", file)?;
    server.run(&[&["keys", "import", &server.path("file").to_string_lossy()], options].concat())
}

/// The `members` of each listed key, with spaces between them.
fn listed(server: &TestServer, members: &[&str]) -> TestResult<Vec<String>> {
    let line = |key: &Value| {
        let values = members.iter().map(|member| key[member].as_str().unwrap_or("-"));
        values.collect::<Vec<_>>().join(" ")
    };
    Ok(server.run_json(&["keys", "list", "--json"])?.iter().map(line).collect())
}

fn newest_fingerprint(server: &TestServer) -> TestResult<String> {
    listed(server, &["fingerprint"])?.into_iter().next().context("there is no key")
}

/// A gpg that has the stored private key with this address or fingerprint.
fn gpg_with_secret(server: &TestServer, key: &str) -> TestResult<Gpg> {
    let gpg = Gpg::new()?;
    gpg.import(server.run(&["keys", "export", "--secret", key])?)?;
    Ok(gpg)
}
