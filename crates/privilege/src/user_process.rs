//! The process that the helper starts for a task. It becomes the user first, so that nothing the
//! server chose, such as a variable or a path, is looked at by root.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::{env, io};

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};

use crate::{Account, Task};

pub const ARGUMENT: &str = "--as-user";
/// The exit code of `sysexits.h` that asks for another try, and that of a task that did not start.
pub const EX_TEMPFAIL: u8 = 75;

// Unlike arguments, variables are hidden from other users.
const ACCOUNT_VARIABLE: &str = "PEPSI_ACCOUNT";
const TASK_VARIABLE: &str = "PEPSI_TASK";
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn start(account: &Account, task: &str, streams: [OwnedFd; 3]) -> io::Result<Child> {
    let [input, output, errors] = streams;
    let mut command = crate::own_program(ARGUMENT);
    command.env(ACCOUNT_VARIABLE, serde_json::to_string(account)?).env(TASK_VARIABLE, task);
    command.stdin(input).stdout(output).stderr(errors).spawn()
}

pub fn run(builtin: fn(&str) -> ExitCode) -> io::Result<ExitCode> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let account: Account = serde_json::from_str(&variable(ACCOUNT_VARIABLE)?)?;
    // This also parts it from the terminal that root may have started Pepsi on.
    nix::unistd::setsid()?;
    account.assume()?;
    SigSet::empty().thread_set_mask()?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    // A user without a home stays in the root folder.
    let _ = env::set_current_dir(&account.home);

    match serde_json::from_str(&variable(TASK_VARIABLE)?)? {
        Task::Builtin(job) => Ok(builtin(&job)),
        Task::Program { path, arguments, variables } => {
            let error = account.command(&path).args(arguments).envs(variables).exec();
            Err(io::Error::other(format!("cannot run {}: {error}", path.display())))
        }
    }
}

impl Account {
    /// A command whose environment holds only what a login of this user would set.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("SHELL", &self.shell);
        command.envs([("USER", &*self.name), ("LOGNAME", &self.name), ("PATH", PATH)]);
        command
    }
}
