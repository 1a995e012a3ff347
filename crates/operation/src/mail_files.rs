//! The messages in the paths that a command is given: files, mboxes, Maildirs and folders of those.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use pepsi_mail::mbox::Mbox;
use pepsi_mail::{BYTE_ORDER_MARK, Field, Header};

use crate::privileges::as_caller;

/// In the order of the paths, and within a folder in that of the names.
pub struct MailFiles {
    /// From the last to the first, each with whether the command named it.
    paths: Vec<(PathBuf, bool)>,
    mbox: Option<(Mbox<BufReader<File>>, PathBuf, u64)>,
    limit: u64,
}

pub struct MailFile {
    pub path: PathBuf,
    /// Its place in its file, from 1.
    pub number: u64,
    pub bytes: Bytes,
}

impl MailFiles {
    /// A message is cut after about `limit` bytes.
    pub fn open(named: &[PathBuf], limit: u64) -> Result<Self> {
        let mut paths = Vec::new();
        for path in named {
            let before = paths.len();
            as_caller(|| list(path, true, &mut paths))?
                .with_context(|| path.display().to_string())?;
            if paths.len() == before {
                eprintln!("warning: {} has no messages", path.display());
            }
        }
        paths.reverse();
        Ok(Self { paths, mbox: None, limit })
    }

    fn read_next(&mut self) -> Result<Option<MailFile>> {
        loop {
            if let Some((mbox, path, number)) = &mut self.mbox
                && let Some((_, bytes)) =
                    mbox.next_message().with_context(|| path.display().to_string())?
            {
                *number += 1;
                return Ok(Some(MailFile {
                    path: path.clone(),
                    number: *number,
                    bytes: mended(bytes),
                }));
            }
            let Some((path, is_named)) = self.paths.pop() else { return Ok(None) };
            let Some(bytes) = self.read(&path).with_context(|| path.display().to_string())? else {
                continue;
            };
            let bytes = bytes.trim_ascii_start();
            if Field::begins(bytes.split(|&byte| byte == b'\n').next().unwrap_or_default()) {
                return Ok(Some(MailFile { path, number: 1, bytes: mended(bytes.to_vec()) }));
            }
            let fault =
                format!("{} is no message: it does not begin with a header", path.display());
            if is_named {
                bail!(fault);
            }
            eprintln!("warning: {fault}");
        }
    }

    /// None for an mbox, which it opens.
    fn read(&mut self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let mut file = BufReader::new(as_caller(|| File::open(path))??);
        if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            file.consume(BYTE_ORDER_MARK.len());
        }
        let start = file.fill_buf()?.trim_ascii_start();
        if start.starts_with(b"From ") && !start[5..].trim_ascii_start().starts_with(b":") {
            self.mbox = Some((Mbox::open(file, self.limit)?, path.to_owned(), 0));
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.take(self.limit).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

impl Iterator for MailFiles {
    type Item = Result<MailFile>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_next().transpose()
    }
}

/// Of a Maildir only `cur` and `new`, and not the folders that it hides.
fn list(path: &Path, is_named: bool, files: &mut Vec<(PathBuf, bool)>) -> io::Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.push((path.to_owned(), is_named));
        return Ok(());
    }
    let is_maildir = path.join("cur").is_dir();
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (name, path) = (entry.file_name(), entry.path());
        let is_mail = if is_maildir {
            name == "cur" || name == "new"
        } else {
            !name.as_encoded_bytes().starts_with(b".")
        };
        // A link to a folder could lead in a circle.
        if is_mail && (path.is_file() || entry.file_type()?.is_dir()) {
            list(&path, false, files)?;
        }
    }
    Ok(())
}

/// Adds the empty line that is missing if the text follows the header at once.
fn mended(mut message: Vec<u8>) -> Bytes {
    if Header::length_in(&message).is_none() {
        let lines = message.split_inclusive(|&byte| byte == b'\n');
        let fields =
            lines.take_while(|line| Field::begins(line) || matches!(line, [b' ' | b'\t', ..]));
        message.insert(fields.map(<[u8]>::len).sum(), b'\n');
    }
    message.into()
}
