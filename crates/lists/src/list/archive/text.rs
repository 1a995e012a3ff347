//! What the web archive keeps of a post.
//!
//! Addresses and people's own links are cut short before they are stored, so that neither a page nor
//! a search can give them away.

use bytes::Bytes;
use pepsi_mail::mime::readable_text;
use pepsi_mail::{Header, clean};
use pepsi_web::mail_view::MailView;

/// In bytes.
const MAX_BODY: usize = 64 << 10;
const MAX_SEARCHED: usize = 8 << 10;
const MAX_FIELD: usize = 300;
const MAX_FILES: usize = 20;

/// A token follows each.
const OWN_LINKS: [&str; 5] =
    ["/list/member/", "/list/moderate/", "/list/confirm/", "?reader=", "&reader="];

pub struct PostText {
    pub author: String,
    pub subject: String,
    pub files: Vec<String>,
    /// Without what it quotes, so that a search finds who wrote something.
    pub words: String,
    pub body: String,
}

impl PostText {
    pub fn of(header: &Header, body: &Bytes) -> Self {
        let (view, _) = MailView::of(header, body);
        let mut text = readable_text(header, body).unwrap_or_default().trim_end().to_owned();
        for link in &view.links {
            if text.len() <= MAX_BODY && !text.contains(link) {
                text.extend(["\n", link]);
            }
        }
        let body = shown(&text, MAX_BODY);
        let from = header.first("From").and_then(|it| it.address_entries().into_iter().next());
        let author = from.and_then(|it| it.name.or(it.address)).unwrap_or_default();
        let author = shown(&clean(author), MAX_FIELD);
        let subject = shown(&clean(&view.subject), MAX_FIELD);
        // The form of the text that a mail program would not show.
        let attached = view.files.iter().filter(|file| file.name != "message.txt").take(MAX_FILES);
        let files = Vec::from_iter(attached.map(|file| shown(&file.name, MAX_FIELD)));
        let own = Vec::from_iter(body.lines().filter(|line| !line.starts_with('>'))).join(" ");
        let mut words = format!("{subject} {author} {} {own}", files.join(" ")).to_lowercase();
        words.truncate(words.floor_char_boundary(MAX_SEARCHED));
        Self { author, subject, files, words, body }
    }
}

fn shown(text: &str, longest: usize) -> String {
    let mut text = without_tokens(&without_addresses(text));
    if text.len() > longest {
        text.truncate(text.floor_char_boundary(longest));
        text.push('…');
    }
    text
}

/// `ann+club@example.org` becomes `ann@…`, also in a link. A detail may be a token.
fn without_addresses(text: &str) -> String {
    let text = text.replace("%40", "@");
    let is_in_domain = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-');
    let mut pieces = text.split('@');
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c| !is_in_domain(c)).unwrap_or(piece.len());
        let domain = piece[..end].trim_end_matches(['.', '-']);
        let before = kept.trim_end_matches(|c| is_in_domain(c) || "+=_'\"".contains(c)).len();
        if before == kept.len() || !is_domain(domain) {
            kept.extend(["@", piece]);
            continue;
        }
        if let Some(detail) = kept[before..].find('+').filter(|at| *at > 0) {
            kept.truncate(before + detail);
        }
        kept.extend(["@…", &piece[domain.len()..]]);
    }
    kept
}

/// Unlike the version in `serde@1.0`.
fn is_domain(text: &str) -> bool {
    text.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic))
}

fn without_tokens(text: &str) -> String {
    let mut text = text.to_owned();
    for start in OWN_LINKS {
        let mut pieces = text.split(start);
        let mut kept = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            kept.extend([start, "…", piece.trim_start_matches(char::is_alphanumeric)]);
        }
        text = kept;
    }
    text
}
