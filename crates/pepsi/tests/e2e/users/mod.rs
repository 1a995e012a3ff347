//! System users: privileges, their Maildirs and their `.forward` files.
//!
//! Each server has a mount namespace with its own `/etc/passwd` and `/etc/group`, so these tests
//! need root but leave the machine's accounts alone.

mod dot_forward;
mod maildir;
mod privileges;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use crate::support::*;

const PEPSI: u32 = 801;
const VMAIL: u32 = 802;
const ANN: u32 = 41_001;
const BOB: u32 = 41_002;
const USERS: [(&str, u32); 5] =
    [("pepsi", PEPSI), ("vmail", VMAIL), ("www", 803), ("ann", ANN), ("bob", BOB)];

const HELLO: &str = "Subject: hello\n\nFrom here on.\n";

const WRAPPER: &str = r#"#!/bin/sh
exec unshare --mount sh -c \
    'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group && exec "$@"' \
    "$(dirname "$0")" "$@"
"#;

/// A server with `USER = pepsi` that is not started yet, or `None` if the test must skip.
fn host(config: &str) -> TestResult<Option<TestServer>> {
    if output_of(program("unshare")?.args(["--mount", "true"])).is_err() {
        return skip("a mount namespace needs root").map(|()| None);
    }
    let builder = TestServer::builder().config("[pepsi]\nUSER = pepsi").config(config);
    let mut server = builder.file("wrapper", WRAPPER).build()?;
    let mut passwd = "root:x:0:0::/root:/bin/sh\n".to_owned();
    let mut group = "root:x:0:\nchess:x:42000:ann\n".to_owned();
    for (name, id) in USERS {
        let home = server.path(name);
        passwd += &format!("{name}:x:{id}:{id}::{}:/bin/sh\n", home.display());
        group += &format!("{name}:x:{id}:\n");
        fs::create_dir(&home)?;
        give(&home, id, 0o700)?;
    }
    for (name, text) in [("passwd", passwd), ("group", group)] {
        server.write_file(name, text)?;
        give(&server.path(name), 0, 0o644)?;
    }
    give(&server.path(""), 0, 0o755)?;
    server.run_through("wrapper");
    Ok(Some(server))
}

fn started(config: &str) -> TestResult<Option<TestServer>> {
    host(config)?.map(|mut server| server.start().map(|()| server)).transpose()
}

fn give(path: &Path, owner: u32, mode: u32) -> TestResult {
    chown(path, Some(owner), Some(owner))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn owner(path: impl AsRef<Path>) -> TestResult<u32> {
    Ok(fs::metadata(path)?.uid())
}

fn is_running(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim()));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}
