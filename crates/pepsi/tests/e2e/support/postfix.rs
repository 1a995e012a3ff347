//! A private Postfix for the domain far.test, which insists on verified STARTTLS in both directions.
//!
//! It asks no name server, and leaves the machine's own MTA alone.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

use super::program::package_folder;
use super::vectors::skip;
use super::{Client, Identity, Maildir, ReservedPort, STRANGER, TestCa, TestResult, wait_until};

/// An unpacked Postfix has no account, so it borrows one that every system has.
const OWNER: &str = "daemon";
const MAILBOX_OWNER: u32 = 65534;
const QUEUES: &str =
    "incoming active deferred hold corrupt bounce defer trace flush private public";

const SERVICES: &str = "
cleanup  unix       n - n -    0 cleanup
qmgr     unix       n - n 300  1 qmgr
tlsmgr   unix       - - n 1000 1 tlsmgr
rewrite  unix       - - n -    - trivial-rewrite
bounce   unix       - - n -    0 bounce
defer    unix       - - n -    0 bounce
trace    unix       - - n -    0 bounce
flush    unix       n - n 1000 0 flush
proxymap unix       - - n -    - proxymap
smtp     unix       - - n -    - smtp
error    unix       - - n -    - error
retry    unix       - - n -    - error
virtual  unix       - n n -    - virtual
anvil    unix       - - n -    1 anvil
scache   unix       - - n -    1 scache
postlog  unix-dgram n - n -    1 postlogd
";

pub struct Postfix {
    master: Child,
    _mx: ReservedPort,
    submission: ReservedPort,
    folder: TempDir,
}

impl Postfix {
    /// Postfix starts only as root. For others the test skips, or fails when `CI=true`.
    pub fn can_run() -> TestResult<bool> {
        let is_root = Uid::effective().is_root();
        if !is_root {
            skip("Postfix needs root")?;
        }
        Ok(is_root)
    }

    /// Listens on `mx` as mx.far.test. Mail for other domains goes to `relay`, from [`STRANGER`], if
    /// that shows the test CA's certificate for mx.example.org.
    pub fn start(mx: ReservedPort, identity: &Identity, relay: SocketAddr) -> TestResult<Self> {
        let (folder, submission) = (TempDir::with_prefix("pepsi-postfix.")?, ReservedPort::new()?);
        let path = folder.path();
        let daemons = package_folder(&["lib/postfix/sbin", "libexec/postfix"], "master")?;
        make_folders(path)?;
        fs::write(path.join("ca.pem"), TestCa::trusted().pem())?;
        fs::write(path.join("own.pem"), [&*identity.key_pem, &identity.certificate_pem].concat())?;
        let listeners = format!(
            "{} inet n - n - - smtpd\n{} inet n - n - - smtpd -o smtpd_tls_security_level=none",
            mx.address(),
            submission.address()
        );
        fs::write(path.join("master.cf"), listeners + SERVICES)?;
        fs::write(path.join("main.cf"), main_cf(path, &daemons, relay))?;
        // Each Postfix process waits until a freshly written main.cf has settled.
        File::open(path.join("main.cf"))?.set_modified(SystemTime::UNIX_EPOCH)?;

        let mut master = Command::new(daemons.join("master"));
        let master = master.args(["-d", "-c"]).arg(path).process_group(0).spawn()?;
        let mut postfix = Self { master, _mx: mx, submission, folder };
        wait_until("Postfix to start", || {
            ensure!(postfix.master.try_wait()?.is_none(), "Postfix has ended");
            Ok(postfix.log().contains("daemon started"))
        })?;
        Ok(postfix)
    }

    /// Hands Postfix a message, as one of its users would.
    pub fn send(&self, from: &str, to: &[&str], message: impl AsRef<[u8]>) -> TestResult {
        let mut client = Client::connect(self.submission.address())?.hello()?;
        client.envelope(from, to)?;
        client.data(message)?.matching("250 *").map(drop)
    }

    /// Where all mail for far.test ends up.
    pub fn maildir(&self) -> Maildir {
        Maildir(self.folder.path().join("mail/inbox"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("postfix.log")).unwrap_or_default()
    }
}

impl Drop for Postfix {
    fn drop(&mut self) {
        if let Ok(None) = self.master.try_wait() {
            // The master passes this signal on to its process group.
            let _ = kill(Pid::from_raw(self.master.id().cast_signed()), Signal::SIGTERM);
            let _ = self.master.wait();
        }
        // The test runner shows this only if the test fails.
        eprintln!("--- Postfix's log\n{}", self.log());
    }
}

fn make_folders(path: &Path) -> TestResult {
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    let owner = User::from_name(OWNER)?.context("no account for Postfix")?.uid.as_raw();
    let queues = QUEUES.split(' ').map(|queue| (format!("queue/{queue}"), owner));
    let others = [("queue/pid", 0), ("data", owner), ("mail", MAILBOX_OWNER)];
    for (name, owner) in queues.chain(others.map(|(name, owner)| (name.to_owned(), owner))) {
        fs::create_dir_all(path.join(&name))?;
        chown(path.join(&name), Some(owner), None)?;
    }
    Ok(())
}

fn main_cf(folder: &Path, daemons: &Path, relay: SocketAddr) -> String {
    let (folder, daemons) = (folder.display(), daemons.display());
    let (relay_ip, relay_port) = (relay.ip(), relay.port());
    format!(
        "compatibility_level = 3.6
daemon_directory = {daemons}
meta_directory = {folder}
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/postfix.log
maillog_file_prefixes = {folder}
mail_owner = {OWNER}
setgid_group = mail
import_environment = MAIL_CONFIG LD_LIBRARY_PATH TZ LANG=C

myhostname = mx.far.test
mydestination =
mynetworks = 127.0.0.1/32
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
alias_maps =
smtpd_peername_lookup = no
smtp_dns_support_level = disabled

virtual_mailbox_domains = far.test
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = static:inbox/
virtual_uid_maps = static:{MAILBOX_OWNER}
virtual_gid_maps = static:{MAILBOX_OWNER}
smtpd_tls_chain_files = {folder}/own.pem
smtpd_tls_security_level = encrypt

relayhost = [{relay_ip}]:{relay_port}
smtp_bind_address = {STRANGER}
smtp_tls_security_level = secure
smtp_tls_secure_cert_match = mx.example.org
smtp_tls_CAfile = {folder}/ca.pem
"
    )
}
