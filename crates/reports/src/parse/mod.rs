//! Finds reports in a file or a message. No I/O.
//!
//! Providers label their files in every way, so only the bytes say what a file is. Anybody can send
//! one, so what is inflated is bounded for the message as a whole.

mod dmarc;
mod tls;

use std::fmt::{self, Display};
use std::io::{Cursor, Read};

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use pepsi_mail::mime::Part;
use pepsi_mail::{Domain, clean};
use zip::ZipArchive;

use crate::report::Report;

/// The most bytes that are read of a file, and the most that come out of its archives.
pub const MAX_SIZE: usize = 16 << 20;
const MAX_FILES: usize = 32;
/// Some compress a file twice.
const MAX_NESTING: usize = 2;
const MAX_TEXT: usize = 200;
/// A longer text than this is no mere cover note.
const MAX_NOTE: usize = 16 << 10;
/// Guessing a character set is slow, so a larger file is taken for UTF-8.
const MAX_GUESSED: usize = 128 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

/// Why something that looks like a report cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable(String);

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    /// Those of each file. A TLS report may be on several domains.
    pub files: Vec<Vec<Report>>,
    /// There is more than reports and a cover note.
    pub has_more: bool,
}

#[derive(Default)]
struct Unpacker {
    contents: Contents,
    inflated: usize,
    files: usize,
}

/// XML or JSON, as it is or in gzip or zip.
pub fn file(bytes: &[u8]) -> Result<Contents, Unreadable> {
    let mut unpacker = Unpacker::default();
    unpacker.contents.has_more |= !unpacker.read(bytes, 0)?;
    Ok(unpacker.contents)
}

pub fn message(message: &Bytes) -> Result<Contents, Unreadable> {
    let mut unpacker = Unpacker::default();
    for part in Part::parse_leniently(message).leaves() {
        let body = &message[part.body()];
        let is_read = match part.decode(body) {
            Some(decoded) => unpacker.read(&decoded, 0)?,
            None => false,
        };
        let is_note = matches!(&*part.media_type, "text/plain" | "text/html")
            && part.parameter("name").is_none()
            && body.len() <= MAX_NOTE;
        unpacker.contents.has_more |= !is_read && !is_note;
    }
    Ok(unpacker.contents)
}

impl Unpacker {
    /// Says whether `bytes` are a report or an archive.
    fn read(&mut self, bytes: &[u8], depth: usize) -> Result<bool, Unreadable> {
        self.count_file()?;
        let members = if bytes.starts_with(GZIP) && depth < MAX_NESTING {
            vec![self.gunzip(bytes)?]
        } else if bytes.starts_with(b"PK\x03\x04") && depth < MAX_NESTING {
            self.unzip(bytes)?
        } else {
            let text = match str::from_utf8(bytes) {
                Err(_) if bytes.len() <= MAX_GUESSED => pepsi_config::text::decode(bytes).into(),
                _ => String::from_utf8_lossy(bytes),
            };
            let text = text.trim_start_matches('\u{FEFF}').trim_start();
            let reports = match text.as_bytes().first() {
                Some(b'<') => Vec::from_iter(dmarc::parse(text)?),
                Some(b'{') => tls::parse(text)?,
                _ => Vec::new(),
            };
            let is_report = !reports.is_empty();
            self.contents.files.extend(is_report.then_some(reports));
            return Ok(is_report);
        };
        for member in members {
            let is_read = self.read(&member, depth + 1)?;
            self.contents.has_more |= !is_read;
        }
        Ok(true)
    }

    fn count_file(&mut self) -> Result<(), Unreadable> {
        self.files += 1;
        if self.files > MAX_FILES { Err(too_many_files()) } else { Ok(()) }
    }

    /// What follows the last member is ignored: Mimecast adds a line ending.
    fn gunzip(&mut self, mut bytes: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let mut content = self.inflate(GzDecoder::new(&mut bytes))?;
        while bytes.starts_with(GZIP) {
            self.count_file()?;
            content.extend(self.inflate(GzDecoder::new(&mut bytes))?);
        }
        Ok(content)
    }

    fn unzip(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Unreadable> {
        // The library tries each end of a directory that it finds, with all its entries.
        let is_directory = |it: &&[u8]| matches!(it, [b'P', b'K', 1, 2] | [b'P', b'K', 5 | 6, 6]);
        if bytes.windows(4).filter(is_directory).count() > MAX_FILES {
            return Err(too_many_files());
        }
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(damaged)?;
            if !member.is_dir() && !member.name().is_ok_and(|it| it.starts_with("__MACOSX/")) {
                members.push(self.inflate(member)?);
            }
        }
        Ok(members)
    }

    fn inflate(&mut self, from: impl Read) -> Result<Vec<u8>, Unreadable> {
        let mut content = Vec::new();
        let room = MAX_SIZE - self.inflated;
        from.take(room as u64 + 1).read_to_end(&mut content).map_err(damaged)?;
        if content.len() > room {
            return Err(Unreadable::new(format!("it inflates to over {} MiB", MAX_SIZE >> 20)));
        }
        self.inflated += content.len();
        Ok(content)
    }
}

impl Unreadable {
    pub(crate) fn new(reason: impl Display) -> Self {
        Self(short(&reason.to_string()))
    }
}

impl Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn damaged(error: impl Display) -> Unreadable {
    Unreadable::new(format!("its archive cannot be unpacked: {error}"))
}

fn too_many_files() -> Unreadable {
    Unreadable::new(format!("it has over {MAX_FILES} parts and files"))
}

/// A stranger's words, fit for a table and a terminal.
fn short(text: &str) -> String {
    clean(String::from_iter(text.trim().chars().take(MAX_TEXT)))
}

/// In its normal form, or empty if it is none.
fn domain(text: &str) -> String {
    let text = Some(text.trim()).filter(|it| it.len() <= 255);
    text.and_then(|it| it.parse::<Domain>().ok()).map(|it| it.to_string()).unwrap_or_default()
}

/// It has 32 bits, so that no sum overflows.
fn count(name: &str, text: &str) -> Result<u64, Unreadable> {
    let count = text.strip_suffix(".0").unwrap_or(text).parse::<u32>().map(u64::from);
    count.map_err(|_| Unreadable::new(format!("its {name} is not a count: {text}")))
}
