//! Takes addresses and names out of a piece of text. Whether an address is sound is not judged here.

use pepsi_mail::{Header, clean};

/// What may stand between two cells, or between two mailboxes.
pub const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];

/// Such as word processors and web pages leave in text that is copied from them.
const INVISIBLE: [char; 6] =
    ['\u{200B}', '\u{200E}', '\u{200F}', '\u{202A}', '\u{202C}', '\u{2060}'];
const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('„', '“')];

/// The addresses in a cell, each with the name that is written beside it.
pub fn mailboxes(cell: &str) -> Vec<(String, Option<String>)> {
    // Google Contacts joins the values of one field with colons.
    let cell = cell.replace(INVISIBLE, "").replace(":::", ";").replace('\n', ";");
    let pieces = match cell.matches('@').count() {
        // The comma in `Lee, Al <al@example.org>` separates nothing.
        1 if cell.ends_with('>') => vec![cell.as_str()],
        _ => split(&cell),
    };
    let mut found = Vec::new();
    for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
        let around = |open, close| piece.strip_suffix(close)?.rsplit_once(open);
        if let Some((name, address)) = around('<', '>').filter(|_| piece.matches('<').count() == 1)
        {
            found.push((bare(address), named(name)));
        } else if let Some((before, within)) = around('(', ')') {
            let (address, name) =
                if before.contains('@') { (before, within) } else { (within, before) };
            found.push((bare(address), named(name)));
        } else if piece.split_whitespace().all(|word| word.contains('@')) {
            found.extend(piece.split_whitespace().map(|word| (bare(word), None)));
        } else {
            found.push((bare(piece), None));
        }
    }
    found
}

/// The trimmed pieces between the separators that are outside quotes and brackets.
pub fn split(text: &str) -> Vec<&str> {
    let mut closer = None;
    let separates = |c: char| {
        match (closer, c) {
            (None, '"') => closer = Some('"'),
            (None, '(') => closer = Some(')'),
            (None, _) => return SEPARATORS.contains(&c),
            (Some(_), _) => closer = closer.filter(|closer| *closer != c),
        }
        false
    };
    text.split(separates).map(str::trim).collect()
}

pub fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let within =
        QUOTES.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close));
    within.map_or(text, str::trim)
}

/// Without quotes, a spreadsheet's mark for text, or the rest of a `mailto:` link (RFC 6068 §2).
fn bare(address: &str) -> String {
    let address = unquoted(address);
    let address = address.strip_prefix('\'').unwrap_or(address);
    match address.split_once(':') {
        Some((scheme, link)) if scheme.eq_ignore_ascii_case("mailto") => link
            .split('?')
            .next()
            .unwrap_or_default()
            .trim()
            .replace("%2B", "+")
            .replace("%40", "@"),
        _ => address.to_owned(),
    }
}

fn named(name: &str) -> Option<String> {
    Some(unquoted(name).replace("\\\"", "\"")).filter(|name| !name.is_empty())
}

/// `text` with the mark that keeps a spreadsheet from taking it for a formula or a number.
pub fn as_text(text: &str) -> String {
    let mark = if needs_mark(text) { "'" } else { "" };
    format!("{mark}{text}")
}

fn needs_mark(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_alphabetic())
        || ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Without the mark of [`as_text`], or else with the encoded words (RFC 2047) that Mailman prints
/// decoded.
pub fn plain_name(name: &str) -> String {
    let name = clean(name);
    if let Some(marked) = name.strip_prefix('\'').filter(|rest| needs_mark(rest)) {
        return marked.to_owned();
    }
    if !name.starts_with("=?") {
        return name;
    }
    let header = Header::from(bytes::Bytes::from(format!("Subject: {name}\r\n\r\n")));
    header.first("Subject").map_or(name, |field| clean(field.decoded()))
}
