//! Messages as a test sees them. Nothing here shares code with Pepsi's own parser.

use std::borrow::Cow;
use std::path::PathBuf;
use std::{fmt, fs};

use super::{TestResult, files_in, wait_for};

/// A message, with either kind of line ending.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mail {
    pub bytes: Vec<u8>,
}

impl Mail {
    /// The first field called `name`, unfolded and trimmed.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers(name).into_iter().next()
    }

    /// Every field called `name`, from the top.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let header = String::from_utf8_lossy(&self.bytes[..self.body_offset()]);
        let unfolded = header.replace("\r\n", "\n").replace("\n ", " ").replace("\n\t", "\t");
        unfolded
            .lines()
            .filter_map(|field| field.split_once(':'))
            .filter(|(field, _)| field.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().to_owned())
            .collect()
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_offset()..]
    }

    /// The whole message, header included.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    fn body_offset(&self) -> usize {
        let mut offset = 0;
        for line in lines(&self.bytes) {
            offset += line.len();
            if matches!(line, b"\r\n" | b"\n") {
                break;
            }
        }
        offset
    }
}

impl fmt::Debug for Mail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.bytes.escape_ascii())
    }
}

/// A Maildir, which need not exist yet.
pub struct Maildir(pub PathBuf);

impl Maildir {
    /// The messages in `new`, sorted by file name.
    pub fn messages(&self) -> TestResult<Vec<Mail>> {
        let new = self.0.join("new");
        if !new.exists() {
            return Ok(Vec::new());
        }
        files_in(&new)?.iter().map(|file| Ok(Mail { bytes: fs::read(file)? })).collect()
    }

    /// Waits for at least `count` messages, and returns all.
    pub fn wait_for_messages(&self, count: usize) -> TestResult<Vec<Mail>> {
        wait_for(&format!("{count} message(s) in {}", self.0.display()), || {
            Ok(Some(self.messages()?).filter(|messages| messages.len() >= count))
        })
    }

    /// Waits for a message, and returns the first.
    pub fn wait_for_message(&self) -> TestResult<Mail> {
        Ok(self.wait_for_messages(1)?.remove(0))
    }
}

/// Ends every line with CRLF, the last one too.
pub fn crlf(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut converted = Vec::new();
    for line in lines(text.as_ref()) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        converted.extend(line.strip_suffix(b"\r").unwrap_or(line));
        converted.extend(b"\r\n");
    }
    converted
}

/// The lines of `bytes`, with their endings.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}
