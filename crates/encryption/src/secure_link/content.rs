//! A message as its page shows it, and where its files are.
//!
//! It is taken apart once, before it is sealed, so that a visit costs neither parsing nor the
//! memory for the whole.

use std::ops::Range;

use bytes::Bytes;
use pepsi_mail::Header;
use pepsi_web::mail_view::{MailView, ShownField, ShownFile, ShownPart};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Content {
    pub view: MailView,
    pub message_id: Option<String>,
    /// Where in the plaintext each of the view's files is.
    pub ranges: Vec<Range<usize>>,
}

/// What the first release sealed, which only a passcode can open and so no migration can change.
#[derive(Deserialize)]
struct TextContent {
    subject: String,
    fields: Vec<(String, String)>,
    message_id: Option<String>,
    text: String,
    attachments: Vec<Attachment>,
}

#[derive(Deserialize)]
struct Attachment {
    name: String,
    range: Range<usize>,
}

impl Content {
    /// Gives the bytes of the files too, one after the other.
    pub(super) fn extract(header: &Header, body: &Bytes) -> (Self, Vec<u8>) {
        let (view, files) = MailView::with_originals(header, body);
        let mut plain = Vec::new();
        let mut ranges = Vec::new();
        for file in files {
            ranges.push(plain.len()..plain.len() + file.len());
            plain.extend(file);
        }
        let message_id = header.message_id().filter(|id| id.is_ascii()).map(|id| format!("<{id}>"));
        (Self { view, message_id, ranges }, plain)
    }

    pub(super) fn read(json: &[u8]) -> Option<Self> {
        if let Ok(content) = serde_json::from_slice(json) {
            return Some(content);
        }
        let old: TextContent = serde_json::from_slice(json).ok()?;
        let file = |it: &Attachment| ShownFile { name: it.name.clone(), size: it.range.len() };
        let view = MailView {
            subject: old.subject,
            fields: old
                .fields
                .into_iter()
                .map(|(name, value)| ShownField { name, value })
                .collect(),
            parts: vec![ShownPart { is_html: false, text: old.text }],
            files: old.attachments.iter().map(file).collect(),
            ..MailView::default()
        };
        let ranges = old.attachments.into_iter().map(|it| it.range).collect();
        Some(Self { view, message_id: old.message_id, ranges })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_too_deep_to_take_apart_is_one_file_without_its_bcc() {
        let nested = "Content-Type: message/rfc822\r\n\r\n".repeat(100);
        let (header, body) = Header::split(format!("Bcc: hidden@example.org\r\n{nested}").into());
        let (content, plain) = Content::extract(&header, &body);
        assert_eq!(content.view.files[0].name, "message.eml");
        assert_eq!(plain, nested.as_bytes());
    }

    #[test]
    fn what_the_release_sealed_is_read() {
        let json = br#"{"subject": "Hi", "fields": [["From", "Ada"]], "message_id": null,
            "text": "Hello", "attachments": [{"name": "a.csv", "range": {"start": 2, "end": 7}}]}"#;
        let content = Content::read(json).unwrap();
        assert_eq!(content.view.parts[0].text, "Hello");
        assert_eq!((content.view.files[0].size, content.ranges[0].start), (5, 2));
    }
}
