//! A next hop that speaks SMTP or LMTP, records what it gets, and misbehaves on request.
//!
//! Left alone, it accepts everything. [`FakeMx::on`] changes what it does at a step.

mod builder;
mod script;
mod session;

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use socket2::SockRef;

pub use self::builder::FakeMxBuilder;
pub use self::script::Action;
use self::script::Script;
use super::{Mail, TestResult, wait_for, wait_until};

pub struct FakeMx {
    address: SocketAddr,
    listener: TcpListener,
    /// The value of a relay stage's `TLS` option that suits it.
    tls_mode: &'static str,
    shared: Arc<Shared>,
}

/// An accepted message, with its dot-stuffing undone. Dereferences to the [`Mail`].
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// Which connection brought it, counting from 1.
    pub connection: usize,
    pub helo: String,
    pub tls: bool,
    pub user: Option<String>,
    /// Empty for the null sender.
    pub mail_from: String,
    pub mail_parameters: Vec<String>,
    /// The recipients that were accepted.
    pub rcpt_to: Vec<String>,
    /// Parallel to `rcpt_to`.
    pub rcpt_parameters: Vec<Vec<String>>,
    pub mail: Mail,
}

impl Deref for Delivery {
    type Target = Mail;

    fn deref(&self) -> &Mail {
        &self.mail
    }
}

impl FakeMx {
    pub fn builder() -> FakeMxBuilder {
        FakeMxBuilder::default()
    }

    /// Plain SMTP on 127.0.0.1.
    pub fn start() -> TestResult<Self> {
        Self::builder().start()
    }

    /// Like [`Self::start`], but greets nobody until [`Self::resume`].
    pub fn paused() -> TestResult<Self> {
        let mx = Self::start()?;
        mx.pause();
        Ok(mx)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The configuration of a stage called `name` that relays here.
    pub fn stage(&self, name: &str) -> String {
        let (host, port, tls) = (self.address.ip(), self.port(), self.tls_mode);
        format!(
            "[stage-{name}]
            PROGRAM = relay-to-smarthost
            HOST = {host}
            PORT = {port}
            TLS = {tls}
            "
        )
    }

    /// From now on, does `action` at each step that starts with `step`, in any letter case.
    /// The newest rule wins.
    ///
    /// | step | comes |
    /// |---|---|
    /// | `CONNECT` | before the greeting |
    /// | `MAIL`, `RCPT TO:<bo@`, ... | after that command |
    /// | `HANDSHAKE` | before the TLS handshake |
    /// | `BODY` | after the 354, before the message is read |
    /// | `.` | after the message; in LMTP once for each recipient, as `. bo@far.test` |
    pub fn on(&self, step: &str, action: impl Into<Action>) -> &Self {
        self.shared.lock().script.always(step, action.into());
        self
    }

    /// Like [`Self::on`], for the next such step only.
    pub fn once(&self, step: &str, action: impl Into<Action>) -> &Self {
        self.shared.lock().script.once(step, action.into());
        self
    }

    /// Forgets every rule, and resumes.
    pub fn behave(&self) {
        self.shared.lock().script = Script::default();
        self.resume();
    }

    /// Stalls each session at its next step.
    pub fn pause(&self) {
        self.on("", Action::Stall);
    }

    /// Lets stalled sessions go on, and stalls no more.
    pub fn resume(&self) {
        let mut state = self.shared.lock();
        state.script.forget_stalls();
        state.stalled.clear();
        self.shared.resumed.notify_all();
    }

    /// Closes every open connection without a word.
    pub fn hang_up(&self) {
        for (_, connection) in self.shared.lock().open.drain() {
            // The peer may have closed it first.
            connection.shutdown(Shutdown::Both).ok();
        }
    }

    /// Waits for the oldest message that this method has not yet returned.
    pub fn next_message(&self) -> TestResult<Delivery> {
        wait_for("a message at the fake MX", || {
            let mut state = self.shared.lock();
            let next = state.deliveries.get(state.returned).cloned();
            state.returned += usize::from(next.is_some());
            Ok(next)
        })
    }

    /// Waits until at least `count` messages have arrived, and returns all.
    pub fn wait_for_messages(&self, count: usize) -> TestResult<Vec<Delivery>> {
        wait_until(&format!("{count} message(s) at the fake MX"), || {
            Ok(self.shared.lock().deliveries.len() >= count)
        })?;
        Ok(self.messages())
    }

    pub fn messages(&self) -> Vec<Delivery> {
        self.shared.lock().deliveries.clone()
    }

    pub fn wait_for_connection(&self) -> TestResult {
        wait_until("a connection to the fake MX", || Ok(self.connections() > 0))
    }

    /// Waits until at least `count` sessions are stalled.
    pub fn wait_for_stalls(&self, count: usize) -> TestResult {
        wait_until(&format!("{count} stalled session(s) at the fake MX"), || {
            Ok(self.shared.lock().stalled.len() >= count)
        })
    }

    /// How many connections there have been.
    pub fn connections(&self) -> usize {
        self.shared.lock().connections
    }

    pub fn open_connections(&self) -> usize {
        self.shared.lock().open.len()
    }

    /// The commands (`C: ...`) and reply lines (`S: ...`) of all connections, without messages.
    pub fn transcript(&self) -> Vec<String> {
        self.shared.lock().transcript.clone()
    }

    /// The commands received that start with `prefix`.
    pub fn commands(&self, prefix: &str) -> Vec<String> {
        let transcript = self.transcript();
        let commands = transcript.iter().filter_map(|line| line.strip_prefix("C: "));
        commands.filter(|command| command.starts_with(prefix)).map(str::to_owned).collect()
    }
}

impl Drop for FakeMx {
    fn drop(&mut self) {
        // This wakes the accepting thread with an error, which ends it.
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
        self.hang_up();
        self.resume();
        // The test runner shows this only if the test fails.
        let transcript = self.transcript();
        let tail = transcript[transcript.len().saturating_sub(60)..].join("\n");
        eprintln!("--- the end of the transcript at {}\n{tail}", self.address);
    }
}

/// What the test and the sessions share.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    script: Script,
    connections: usize,
    /// By connection number, like `stalled`.
    open: HashMap<usize, TcpStream>,
    stalled: Vec<usize>,
    transcript: Vec<String>,
    deliveries: Vec<Delivery>,
    /// How many deliveries `next_message` has returned.
    returned: usize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the script wants at `step`, once any stall is over.
    fn action_at(&self, step: &str, connection: usize) -> Option<Action> {
        let mut state = self.lock();
        loop {
            match state.script.action_at(step) {
                Some(Action::Stall) => state.stalled.push(connection),
                action => return action,
            }
            let wait = self.resumed.wait_while(state, |state| state.stalled.contains(&connection));
            state = wait.unwrap_or_else(PoisonError::into_inner);
        }
    }
}
