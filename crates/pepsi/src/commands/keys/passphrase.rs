//! A passphrase comes from a file or the terminal, never from an argument, which `ps` would show.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};

pub fn read(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
    Ok(first_line(text.trim_start_matches('\u{FEFF}')))
}

/// Asks on the terminal that is standard input, without showing what is typed.
pub fn ask() -> Result<String> {
    let terminal = io::stdin();
    let usual = tcgetattr(&terminal)?;
    let mut silent = usual.clone();
    silent.local_flags.remove(LocalFlags::ECHO);
    silent.local_flags.insert(LocalFlags::ECHONL);
    tcsetattr(&terminal, SetArg::TCSANOW, &silent)?;
    let mut line = String::new();
    let asked = write!(io::stderr(), "Passphrase: ").and_then(|()| terminal.read_line(&mut line));
    tcsetattr(&terminal, SetArg::TCSANOW, &usual)?;
    asked?;
    Ok(first_line(&line))
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
