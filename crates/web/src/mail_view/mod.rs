//! A mail as pages show it, with the macro `mail` of the template `mail`.

mod html;

use bytes::Bytes;
use data_encoding::BASE64;
use jiff::Timestamp;
use mail_parser::decoders::charsets::map::charset_decoder;
use pepsi_mail::Header;
use pepsi_mail::mime::Part;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Text and HTML beyond these, in all, is listed as a file instead.
const MAX_TEXT: usize = 1 << 20;
const MAX_PARTS: usize = 10;
const MAX_PICTURES: usize = 4 << 20;
/// In characters.
const MAX_FIELD: usize = 2000;
const MAX_FILE_NAME: usize = 120;

#[derive(Debug, Default, Clone, Serialize, Deserialize, ToSchema)]
pub struct MailView {
    pub subject: String,
    /// Bcc is never among them.
    pub fields: Vec<ShownField>,
    pub date: Option<Timestamp>,
    pub parts: Vec<ShownPart>,
    /// Where the links in the HTML lead.
    pub links: Vec<String>,
    pub files: Vec<ShownFile>,
    /// Some text is among the files only.
    pub is_incomplete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShownField {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShownPart {
    /// Then `text` is a document for a sandboxed frame, and for nowhere else.
    pub is_html: bool,
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShownFile {
    /// Safe to save under: no folder, no control character, no change of writing direction.
    pub name: String,
    pub size: usize,
}

impl MailView {
    /// Gives the content of each of `files` too. A large mail takes a while, so use a blocking thread.
    pub fn of(header: &Header, body: &Bytes) -> (Self, Vec<Vec<u8>>) {
        Self::read(header, body, false)
    }

    /// For a reader who gets no other copy: the HTML that is shown is among the files too, uncleaned.
    pub fn with_originals(header: &Header, body: &Bytes) -> (Self, Vec<Vec<u8>>) {
        Self::read(header, body, true)
    }

    fn read(header: &Header, body: &Bytes, offers_html: bool) -> (Self, Vec<Vec<u8>>) {
        let field = |name| Some(header.first(name)?.decoded().chars().take(MAX_FIELD).collect());
        let shown =
            |name: &'static str| Some(ShownField { name: name.into(), value: field(name)? });
        let date = field("Date").and_then(|it: String| jiff::fmt::rfc2822::parse(it.trim()).ok());
        let view = Self {
            subject: field("Subject").unwrap_or_default(),
            fields: ["From", "Reply-To", "To", "Cc"].into_iter().filter_map(shown).collect(),
            date: date.map(|date| date.timestamp()),
            ..Self::default()
        };
        let mut header = header.clone();
        header.remove_blind_copies();
        let message = header.with_body(body);
        let mut reader =
            PartReader { message: &message, view, offers_html, ..PartReader::default() };
        match Part::parse(&message) {
            Ok(root) => reader.walk(&root, true),
            Err(_) => reader.attach_instead("message.eml", message.to_vec()),
        }
        reader.finish()
    }
}

#[derive(Default)]
struct PartReader<'a> {
    message: &'a [u8],
    view: MailView,
    offers_html: bool,
    files: Vec<Vec<u8>>,
    /// Their HTML is not cleaned yet.
    parts: Vec<ShownPart>,
    pictures: html::Pictures,
}

impl PartReader<'_> {
    fn walk(&mut self, part: &Part, may_show: bool) {
        if !part.media_type.starts_with("multipart/") || part.children.is_empty() {
            return self.leaf(part, may_show);
        }
        // The last form is the best (RFC 2046 §5.1.4), and the one that mail programs show.
        let is_choice = part.media_type == "multipart/alternative";
        let best = part.children.iter().rposition(|child| self.has_text(child));
        for (index, child) in part.children.iter().enumerate() {
            self.walk(child, may_show && (!is_choice || Some(index) == best));
        }
    }

    fn has_text(&self, part: &Part) -> bool {
        let is_filled = !self.message[part.body()].trim_ascii().is_empty();
        (is_text(part) && is_filled) || part.children.iter().any(|child| self.has_text(child))
    }

    fn leaf(&mut self, part: &Part, may_show: bool) {
        let raw = &self.message[part.body()];
        let bytes = part.encoding().and_then(|_| part.decode(raw)).unwrap_or_else(|| raw.to_vec());
        let value = part.header.first("Content-Disposition").and_then(|it| it.with_parameters());
        let name = value.as_ref().and_then(|it| it.attribute("filename")).map(str::to_owned);
        let name = name.or_else(|| part.parameter("name"));
        let is_attached = name.is_some() || value.is_some_and(|it| it.is_attachment());
        let usual_name = match part.media_type.split_once('/').unwrap_or_default() {
            ("text", "plain") => "message.txt".into(),
            ("text", "html") => "message.html".into(),
            ("text", "calendar") => "invitation.ics".into(),
            ("message", "rfc822") => "message.eml".into(),
            ("image", kind @ ("gif" | "jpeg" | "png" | "webp")) => {
                self.keep_picture(part, &bytes);
                format!("image.{kind}")
            }
            _ => String::new(),
        };
        if is_attached || !is_text(part) || !may_show {
            return self.attach(&name.unwrap_or(usual_name), bytes);
        }
        let shown: usize = self.parts.iter().map(|it| it.text.len()).sum();
        if shown + bytes.len() > MAX_TEXT || self.parts.len() == MAX_PARTS {
            return self.attach_instead(&usual_name, bytes);
        }
        let decoder = part.parameter("charset").and_then(|it| charset_decoder(it.as_bytes()));
        let text = decoder.map_or_else(|| String::from_utf8_lossy(&bytes).into(), |it| it(&bytes));
        let is_html = part.media_type == "text/html";
        self.parts.push(ShownPart { is_html, text });
        if is_html && self.offers_html {
            self.attach(&usual_name, bytes);
        }
    }

    fn keep_picture(&mut self, part: &Part, bytes: &[u8]) {
        let Some(id) = part.header.first("Content-ID") else { return };
        if bytes.len() <= MAX_PICTURES {
            let url = format!("data:{};base64,{}", part.media_type, BASE64.encode(bytes));
            self.pictures.insert(id.decoded().trim().trim_matches(['<', '>']).into(), url);
        }
    }

    fn attach(&mut self, name: &str, bytes: Vec<u8>) {
        self.view.files.push(ShownFile { name: file_name(name), size: bytes.len() });
        self.files.push(bytes);
    }

    fn attach_instead(&mut self, name: &str, bytes: Vec<u8>) {
        self.view.is_incomplete = true;
        self.attach(name, bytes);
    }

    fn finish(mut self) -> (MailView, Vec<Vec<u8>>) {
        let mut cleaner = html::Cleaner::new(std::mem::take(&mut self.pictures), MAX_PICTURES);
        for part in std::mem::take(&mut self.parts) {
            if !part.is_html {
                self.view.parts.push(part);
            } else if let Some(text) = cleaner.document(&part.text) {
                self.view.parts.push(ShownPart { text, ..part });
            } else if self.offers_html {
                self.view.is_incomplete = true;
            } else {
                self.attach_instead("message.html", part.text.into());
            }
        }
        self.view.links = cleaner.links();
        (self.view, self.files)
    }
}

fn is_text(part: &Part) -> bool {
    part.media_type == "text/plain" || part.media_type == "text/html"
}

/// A name that is safe to save a file under.
pub fn file_name(given: &str) -> String {
    let is_harmful = |c: char| {
        c.is_control()
            || matches!(c, '"' | '*' | ':' | '<' | '>' | '?' | '|' | '\u{61C}' | '\u{FEFF}')
            || matches!(c, '\u{200B}'..='\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2060}'..='\u{2069}')
    };
    let name = given.rsplit(['/', '\\']).next().unwrap_or_default().replace(is_harmful, "_");
    // The end is kept, since it says what kind of file this is.
    let excess = name.chars().count().saturating_sub(MAX_FILE_NAME);
    let name: String = name.chars().skip(excess).collect();
    match name.trim_matches(['.', ' ']) {
        "" => "attachment".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_is_only_a_name() {
        assert_eq!(file_name("..\\../.profile"), "profile");
        assert_eq!(file_name("a\u{202E}fdp.exe\r\n\""), "a_fdp.exe___");
        assert_eq!(file_name("/"), "attachment");
        assert!(file_name(&format!("{}.pdf", "é".repeat(500))).ends_with("é.pdf"));
    }
}
