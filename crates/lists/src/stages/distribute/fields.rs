//! The header fields that a list adds, changes and removes, other than the author's.

use bytes::Bytes;
use pepsi_mail::{Field, Header, compose, mime};
use pepsi_pipeline::{Context, Site};

use crate::list::settings::Posting;
use crate::list::{List, Role};

/// Meant for the way to the list, or asking every member for an answer, or a moderator's password
/// for Mailman. All `List-` fields go too (RFC 2369 §4, RFC 2919 §7).
const REMOVED: &[&str] = &[
    "Approve",
    "Approved",
    "Archived-At",
    "Bcc",
    "Content-Length",
    "Disposition-Notification-Options",
    "Disposition-Notification-To",
    "Errors-To",
    "Precedence",
    "Read-Receipt-To",
    "Resent-Bcc",
    "Return-Path",
    "Return-Receipt-To",
    "TLS-Required",
    "X-Approve",
    "X-Approved",
    "X-Confirm-Reading-To",
    "X-PMRQC",
];

/// A post's header as the list sends it on. It ends with an empty line, even if the post had none.
pub fn for_members(posted: &Header, list: &List, context: &Context<'_>) -> Header {
    let is_removed = |field: &Field<'_>| {
        REMOVED.iter().any(|name| field.is(name))
            || field.name().to_lowercase().starts_with("list-")
    };
    let prefix = list.settings.subject_prefix.as_deref();
    let mut kept = Vec::new();
    for field in posted.fields().filter(|field| !is_removed(field)) {
        match prefix.filter(|_| field.is("Subject")) {
            Some(prefix) => kept.extend(prefixed(&field, prefix)),
            None => kept.extend(field.raw()),
        }
        if !kept.ends_with(b"\n") {
            kept.extend(b"\r\n");
        }
    }
    kept.extend(b"\r\n");

    let mut header = Header::from(Bytes::from(kept));
    let missing = [
        ("Subject", prefix.map(|prefix| mime::encoded_text(&format!("{prefix} (no subject)")))),
        ("Date", Some(compose::date(context.arrived_at))),
        ("Message-ID", Some(compose::message_id(&context.site.hostname))),
    ];
    for (name, value) in missing {
        if let (None, Some(value)) = (header.first(name), value) {
            header.append(name, &value);
        }
    }
    add_list_fields(&mut header, list, context.site);
    header
}

/// RFC 2369 §3, RFC 2919 §3.
pub fn add_list_fields(header: &mut Header, list: &List, site: &Site) {
    let name = list.settings.description.clone().unwrap_or_else(|| list.name());
    header.append("List-Id", &format!("{} <{}>", phrase(&name), list.id()));
    match list.settings.posting {
        Posting::Announce => header.append("List-Post", "NO"),
        _ => header.append("List-Post", &format!("<mailto:{}>", list.address)),
    }
    let help = format!("<mailto:{}?subject=help>", list.address_for(Role::Request));
    header.append("List-Help", &help);
    header.append("List-Subscribe", &mailto(list, Role::Subscribe));
    header.append("List-Unsubscribe", &mailto(list, Role::Unsubscribe));
    header.append("List-Owner", &mailto(list, Role::Owner));
    if let Some(url) = list.archive_url(site) {
        header.append("List-Archive", &format!("<{url}>"));
    }
    header.append("Precedence", "list");
    // Unlike `List-Id`, this outlasts the other lists in a loop.
    header.append("X-Loop", list.address.as_str());
}

/// RFC 8058 §3.1. `url` is one member's own.
pub fn add_one_click(header: &mut Header, list: &List, url: &str) {
    header.set("List-Unsubscribe", &format!("<{url}>, {}", mailto(list, Role::Unsubscribe)));
    header.append("List-Unsubscribe-Post", "List-Unsubscribe=One-Click");
}

fn mailto(list: &List, role: Role) -> String {
    format!("<mailto:{}>", list.address_for(role))
}

/// Any text as a display name (RFC 5322 §3.2.5, RFC 2047 §5).
pub fn phrase(text: &str) -> String {
    match mime::encoded_text(text) {
        plain if plain == text => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
        encoded => encoded,
    }
}

/// The whole field. The poster's bytes stay, whatever their charset. A subject that has the prefix
/// already, as after `Re:`, stays as it is.
fn prefixed(subject: &Field<'_>, prefix: &str) -> Vec<u8> {
    if has_word(&subject.decoded(), prefix) {
        return subject.raw().to_vec();
    }
    let value = subject.raw_value().trim_ascii();
    let mut start = mime::encoded_text(prefix);
    if start != prefix && value.starts_with(b"=?") {
        // RFC 2047 §6.2: the space between two encoded words is not shown.
        start = mime::encoded_text(&format!("{prefix} "));
    }
    let start = Field::compose(subject.name(), &start);
    let first_line = value.split(|&byte| byte == b'\n').next().unwrap_or_default();
    // RFC 2047 §2.
    let fits = value.is_empty() || start.len() + first_line.len() <= 76;
    [if fits { start.trim_end() } else { &start }.as_bytes(), b" ", value, b"\r\n"].concat()
}

/// In any letter case, and not as a part of a longer word.
fn has_word(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_lowercase(), word.to_lowercase());
    let joins = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric)
    };
    (text.match_indices(&word))
        .any(|(at, _)| !joins(&text[..at], &word) && !joins(&word, &text[at + word.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_has_the_prefix_once() {
        let long = "x".repeat(985);
        for (prefix, subject, expected) in [
            ("[dev]", "hello", "[dev] hello"),
            ("[dev]", "AW: Re:\r\n [DEV] hello", "AW: Re: [DEV] hello"),
            ("[dev]", "=?utf-8?q?Re:_[d?= =?utf-8?q?ev]_=C3=A9?=", "Re: [dev] é"),
            ("[dev]", "=?iso-8859-1?q?caf=E9?=", "[dev] café"),
            ("[büro]", "=?iso-8859-1?q?caf=E9?=", "[büro] café"),
            ("[büro]", "hello", "[büro] hello"),
            ("=?utf-8?q?a?=", "hello", "=?utf-8?q?a?= hello"),
            ("dev", "devices", "dev devices"),
            ("[dev]", "", "[dev]"),
            ("[dev]", &long, &format!("[dev] {long}")),
        ] {
            let header = Header::from(Bytes::from(format!("Subject: {subject}\r\n")));
            let field = Bytes::from(prefixed(&header.first("Subject").unwrap(), prefix));
            assert!(field.is_ascii() && compose::is_line_data(&field));
            assert_eq!(Header::from(field).first("Subject").unwrap().decoded(), expected);
        }
    }
}
