//! Reads a list of mailboxes (RFC 5322 §3.4) strictly, for deciding whom a message claims to be
//! from. A lenient reader skips what it cannot parse, and a mail program might show just that.

use crate::{Address, Field, Header};

impl Header {
    /// The author, if there is one `From` field and that is exactly one well-formed mailbox.
    pub fn author(&self) -> Option<Address> {
        let [author] = self.mailboxes("From")?.try_into().ok()?;
        Some(author)
    }

    /// The mailboxes in the field `name`, if there is exactly one such field and it is well-formed.
    pub fn mailboxes(&self, name: &str) -> Option<Vec<Address>> {
        let mut fields = self.all(name);
        list(fields.next().filter(|_| fields.next().is_none())?)
    }
}

/// `None` unless the whole field is one or more well-formed mailboxes.
fn list(field: Field<'_>) -> Option<Vec<Address>> {
    let tokens = tokens(&field.text())?;
    let entries = tokens.split(|token| token == ",").filter(|entry| !entry.is_empty());
    entries.map(mailbox).collect::<Option<Vec<_>>>().filter(|list| !list.is_empty())
}

fn mailbox(entry: &[String]) -> Option<Address> {
    match entry {
        [address] => address.parse().ok(),
        [name @ .., open, address, close] if open == "<" && close == ">" => {
            // Some programs repeat the address as the name, unquoted.
            let is_harmless = |word: &String| {
                let is_quoted = word.starts_with('"') && word.ends_with('"');
                is_quoted || !word.contains(['@', '<', '>']) || word.eq_ignore_ascii_case(address)
            };
            address.parse().ok().filter(|_| name.iter().all(is_harmless))
        }
        _ => None,
    }
}

/// Words, which keep their quotes, and each `<`, `>` and `,`. Comments only separate.
fn tokens(text: &str) -> Option<Vec<String>> {
    let (mut tokens, mut word, mut chars) = (Vec::new(), String::new(), text.chars());
    let (mut is_quoted, mut depth) = (false, 0_usize);
    while let Some(c) = chars.next() {
        match c {
            '\\' if is_quoted => word.extend([c, chars.next()?]),
            '\\' if depth > 0 => _ = chars.next()?,
            '"' if depth == 0 => {
                is_quoted = !is_quoted;
                word.push(c);
            }
            _ if is_quoted => word.push(c),
            ')' => depth = depth.checked_sub(1)?,
            _ if depth > 0 => depth += usize::from(c == '('),
            '(' | ' ' | '<' | '>' | ',' => {
                depth = usize::from(c == '(');
                tokens.push(std::mem::take(&mut word));
                tokens.extend("<>,".contains(c).then(|| c.to_string()));
            }
            _ => word.push(c),
        }
    }
    tokens.push(word);
    tokens.retain(|token| !token.is_empty());
    (!is_quoted && depth == 0).then_some(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_the_field_goes_unread() {
        for (value, count) in [
            ("ada@example.org (Ada (the) \\) first)", Some(1)),
            ("\"Lovelace, A. \\\"<b@c>\"\r\n =?utf-8?q?x?= <ada@example.org>", Some(1)),
            ("Ada@example.org <ada@example.org>", Some(1)),
            ("ada@example.org, Bo<bo@example.org>,", Some(2)),
            ("bo@example.org <ada@example.org>", None),
            ("<bo@example.org> <ada@example.org>", None),
            ("ada@example.org, bo", None),
            ("ada@example.org bo@example.org", None),
            ("ada@example.org (bo@example.org", None),
            ("all: ada@example.org;", None),
            ("ada@example.org\r\nFrom: ada@example.org", None),
            ("", None),
        ] {
            let header = Header::split(format!("From: {value}\r\n\r\n").into()).0;
            assert_eq!(header.mailboxes("From").map(|list| list.len()), count, "{value}");
            assert_eq!(header.author().is_some(), count == Some(1), "{value}");
        }
    }
}
