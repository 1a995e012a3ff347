//! A message as the filter reads it: its words, its links and its parts.
//!
//! Only the start of each is read, so that any message takes bounded time.

use std::borrow::Cow;

use bytes::Bytes;
use mail_parser::decoders::charsets::map::charset_decoder;
use pepsi_mail::mime::Part;
use pepsi_mail::{Field, Header};

use crate::html::Html;

/// So far into a body, parts are looked for.
pub const SEARCHED_BYTES: usize = 2 << 20;
/// Of each kind of part together, before decoding.
const PLAIN_BYTES: usize = 16 << 10;
const HTML_BYTES: usize = 96 << 10;
const MOST_PARTS: usize = 100;
const MOST_FIELDS: usize = 150;
const LONGEST_FIELD: usize = 2 << 10;
/// Enough for the first entry of a ZIP file.
const ZIP_BYTES: usize = 500;

#[derive(Default)]
pub struct Reading {
    /// The first fields, each cut to a length that real ones have.
    pub header: Header,
    pub subject: String,
    pub plain: String,
    pub html: Html,
    /// Of each part, its type, character set and encoding.
    pub parts: Vec<String>,
    pub files: Vec<File>,
}

pub struct File {
    pub name: String,
    pub is_zipped: bool,
}

impl Reading {
    pub fn of(header: &Header, body: &[u8]) -> Self {
        let message = header.with_body(&body[..body.len().min(SEARCHED_BYTES)]);
        let header = shortened(header);
        let subject = header.first("Subject").map(|it| field_text(&it)).unwrap_or_default();
        let mut reading = Self { header, subject, ..Self::default() };
        let mut html = String::new();
        let (mut plain_left, mut html_left) = (PLAIN_BYTES, HTML_BYTES);
        let tree = Part::parse_leniently(&message);
        for part in tree.leaves().into_iter().take(MOST_PARTS) {
            let body = &message[part.body()];
            let charset = part.parameter("charset").unwrap_or_default().to_ascii_lowercase();
            let encoding = part.encoding().unwrap_or_default();
            reading.parts.push(format!("{} {charset} {encoding}", part.media_type));
            reading.note_file(part, body);
            // Mail clients show a multipart that has no parts as text.
            let (text, left) = match part.media_type.split_once('/') {
                Some(("text", "html")) => (&mut html, &mut html_left),
                Some(("text" | "multipart", _)) => (&mut reading.plain, &mut plain_left),
                _ => continue,
            };
            let body = &body[..body.len().min(*left)];
            *left -= body.len();
            let bytes = part.decode(body).map_or(Cow::Borrowed(body), Cow::Owned);
            text.extend([&decode(&bytes, &charset), "\n"]);
        }
        if !html.is_empty() {
            reading.html = Html::read(&html);
        }
        reading
    }

    fn note_file(&mut self, part: &Part, body: &[u8]) {
        let disposition =
            part.header.first("Content-Disposition").and_then(|it| it.with_parameters());
        let name = disposition.and_then(|it| it.attribute("filename").map(str::to_owned));
        let Some(name) = name.or_else(|| part.parameter("name")) else { return };
        self.files.push(File { name, is_zipped: false });
        let start = part.decode(&body[..body.len().min(ZIP_BYTES)]).unwrap_or_default();
        self.files.extend(first_in_zip(&start).map(|name| File { name, is_zipped: true }));
    }
}

impl File {
    /// In lower case. Windows drops final dots and spaces.
    pub fn extension(&self) -> String {
        let name = self.name.trim_end_matches(['.', ' ']);
        name.rsplit_once('.').map(|(_, it)| it.to_lowercase()).unwrap_or_default()
    }
}

/// The value with its encoded words decoded.
pub fn field_text(field: &Field<'_>) -> String {
    let raw = field.raw_value();
    if raw.windows(2).any(|it| it == b"=?") { field.decoded() } else { decode(raw, "").into() }
}

fn shortened(header: &Header) -> Header {
    if header.as_bytes().len() <= LONGEST_FIELD {
        return header.clone();
    }
    let mut block = Vec::new();
    for raw in header.fields().take(MOST_FIELDS).map(|field| field.raw()) {
        block.extend_from_slice(raw[..raw.len().min(LONGEST_FIELD)].trim_ascii_end());
        block.extend_from_slice(b"\r\n");
    }
    Bytes::from(block).into()
}

/// Where the character set is not declared, each 8-bit byte becomes a letter of its own: the filter
/// need not know what a word means, only that it is the same word.
fn decode<'a>(bytes: &'a [u8], charset: &str) -> Cow<'a, str> {
    let is_told = !matches!(charset, "" | "us-ascii" | "utf-8");
    if let Some(decode) = charset_decoder(charset.as_bytes()).filter(|_| is_told) {
        return decode(bytes).into();
    }
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(error) if charset == "utf-8" || error.error_len().is_none() => {
            String::from_utf8_lossy(bytes)
        }
        Err(_) => {
            // Canadian syllabics have no letter case, and no composed forms.
            let letter = |&byte: &u8| match byte {
                ..0x80 => byte.into(),
                _ => char::from_u32(0x1400 + u32::from(byte)).unwrap_or_default(),
            };
            bytes.iter().map(letter).collect::<String>().into()
        }
    }
}

/// The name in a ZIP file's first local header (APPNOTE §4.3.7).
fn first_in_zip(start: &[u8]) -> Option<String> {
    let length = start.strip_prefix(b"PK\x03\x04")?.get(22..24)?;
    let name = start.get(30..30 + usize::from(u16::from_le_bytes([length[0], length[1]])))?;
    Some(String::from_utf8_lossy(name).into_owned())
}
