//! Reads files that give each person several lines: vCard (RFC 6350, and the older 2.1 and 3.0),
//! LDIF (RFC 2849), and the dumps of the list manager Sympa.

use data_encoding::BASE64;
use pepsi_config::text;
use quoted_printable::ParseMode;

use super::Item;

/// Thunderbird keeps a contact's second address apart.
const LDIF_ADDRESSES: &[&str] = &["mail", "mozillasecondemail"];
/// What Sympa says of a member's delivery.
const SYMPA_COLUMNS: &[&str] = &["reception", "suspend", "enddate"];

/// A line, with the lines that continue it.
struct Line {
    number: usize,
    text: String,
}

/// What has been read of one person.
#[derive(Default)]
struct Card {
    /// Each with its line, or why that line cannot be read.
    addresses: Vec<(usize, Result<String, String>)>,
    full_name: Option<String>,
    /// The first name and the last.
    name_parts: [String; 2],
    columns: Vec<(String, String)>,
}

/// `None` if the text is in none of these formats.
pub(super) fn read(text: &str) -> Option<Vec<Item>> {
    let has_line = |start: &str| text.lines().any(|line| starts_with(line, start));
    let is_sympas = |line: &str| line.strip_prefix("email ").is_some_and(is_one_address);
    if has_line("BEGIN:VCARD") {
        Some(vcards(&unfold(text)))
    } else if has_line("dn:") {
        Some(paragraphs(&unfold(text)).flat_map(|entry| ldif(entry).items()).collect())
    } else if text.lines().any(is_sympas) {
        let lines = Vec::from_iter(text.lines().zip(1..).map(Line::new));
        Some(paragraphs(&lines).flat_map(|entry| sympa(entry).items()).collect())
    } else {
        None
    }
}

fn vcards(lines: &[Line]) -> Vec<Item> {
    let mut items = Vec::new();
    let mut open: Option<(usize, Card)> = None;
    let unfinished = |(line, _)| Item::faulty(line, "this card has no END:VCARD");
    for Line { number, text } in lines {
        let (head, value) = text.split_once(':').unwrap_or((text, ""));
        let head = head.to_uppercase();
        // As in `item1.EMAIL;TYPE=HOME`.
        let property = head.split(';').next().and_then(|name| name.rsplit('.').next());
        let value = || {
            if head.contains("QUOTED-PRINTABLE") {
                let bytes = quoted_printable::decode(value, ParseMode::Robust);
                text::decode(&bytes.unwrap_or_default())
            } else {
                value.trim().to_owned()
            }
        };
        match (property.unwrap_or_default(), &mut open) {
            ("BEGIN", _) => items.extend(open.replace((*number, Card::default())).map(unfinished)),
            ("END", _) => items.extend(open.take().into_iter().flat_map(|(_, card)| card.items())),
            ("EMAIL", Some((_, card))) => card.addresses.push((*number, Ok(unescape(&value())))),
            ("FN", Some((_, card))) => card.full_name = Some(unescape(&value())),
            ("N", Some((_, card))) => {
                let mut parts = value().split(';').map(unescape).collect::<Vec<_>>().into_iter();
                card.name_parts[1] = parts.next().unwrap_or_default();
                card.name_parts[0] = parts.next().unwrap_or_default();
            }
            (_, None) if text.contains('@') && !text.starts_with('#') => {
                items.push(Item::faulty(*number, "this line is outside BEGIN:VCARD and END:VCARD"));
            }
            _ => {}
        }
    }
    items.extend(open.map(unfinished));
    items
}

fn ldif(entry: &[Line]) -> Card {
    let mut card = Card::default();
    for Line { number, text } in entry.iter().filter(|line| !line.text.starts_with('#')) {
        let Some((head, value)) = text.split_once(':') else {
            card.addresses.push((*number, Err("this line of LDIF has no colon".into())));
            continue;
        };
        let value = match value.strip_prefix(':') {
            None => Ok(value.trim().to_owned()),
            Some(encoded) => (BASE64.decode(encoded.trim().as_bytes()))
                .map(|bytes| text::decode(&bytes))
                .map_err(|_| format!("{head}: the value after :: is not base64")),
        };
        // As in `cn;lang-de`.
        let attribute = head.split(';').next().unwrap_or_default().to_lowercase();
        match (attribute.as_str(), value) {
            (name, value) if LDIF_ADDRESSES.contains(&name) => {
                card.addresses.push((*number, value))
            }
            ("cn", Ok(name)) => card.full_name = card.full_name.or(Some(name)),
            ("givenname", Ok(name)) => card.name_parts[0] = name,
            ("sn", Ok(name)) => card.name_parts[1] = name,
            ("cn" | "givenname" | "sn", Err(reason)) => card.addresses.push((*number, Err(reason))),
            _ => {}
        }
    }
    card
}

fn sympa(entry: &[Line]) -> Card {
    let mut card = Card::default();
    for Line { number, text } in entry.iter().filter(|line| !line.text.starts_with('#')) {
        let (key, value) = text.trim().split_once(char::is_whitespace).unwrap_or((text, ""));
        let value = value.trim().to_owned();
        match key {
            "email" if card.addresses.is_empty() => card.addresses.push((*number, Ok(value))),
            "email" => {
                let reason = "an empty line must stand between two of Sympa's members";
                card.addresses.push((*number, Err(reason.into())));
            }
            "gecos" => card.full_name = Some(value),
            _ if SYMPA_COLUMNS.contains(&key) => card.columns.push((key.into(), value)),
            _ if key.contains('@') => {
                let reason = "in a dump of Sympa's, an address follows the word email";
                card.addresses.push((*number, Err(reason.into())));
            }
            _ => {}
        }
    }
    card
}

impl Card {
    fn items(self) -> Vec<Item> {
        let name = self.full_name.filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| self.name_parts.join(" ").trim().to_owned());
        let item = |(line, address): (usize, Result<String, String>)| Item {
            line,
            cells: address.map(|address| vec![address]),
            name: Some(name.clone()).filter(|name| !name.is_empty()),
            columns: self.columns.clone(),
            row: Vec::new(),
        };
        self.addresses.into_iter().map(item).collect()
    }
}

impl Line {
    fn new((text, number): (&str, usize)) -> Self {
        Self { number, text: text.to_owned() }
    }

    /// vCard 2.1 continues quoted-printable text as mail does.
    fn has_soft_break(&self) -> bool {
        let head = self.text.split(':').next().unwrap_or_default();
        self.text.ends_with('=') && head.to_uppercase().contains("QUOTED-PRINTABLE")
    }
}

/// RFC 6350 §3.2, RFC 2849 note 2.
fn unfold(text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for (text, number) in text.lines().zip(1..) {
        let rest = text.strip_prefix([' ', '\t']).filter(|rest| !rest.trim().is_empty());
        match (lines.last_mut(), rest) {
            (Some(last), _) if last.has_soft_break() => {
                last.text.pop();
                last.text += text;
            }
            (Some(last), Some(rest)) => last.text += rest,
            _ => lines.push(Line::new((text, number))),
        }
    }
    lines
}

fn paragraphs(lines: &[Line]) -> impl Iterator<Item = &[Line]> {
    lines.split(|line| line.text.trim().is_empty())
}

/// RFC 6350 §3.4.
fn unescape(value: &str) -> String {
    let pieces = value.split(r"\\").map(|it| it.replace(r"\n", " ").replace('\\', ""));
    Vec::from_iter(pieces).join(r"\")
}

fn starts_with(line: &str, start: &str) -> bool {
    line.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
}

fn is_one_address(text: &str) -> bool {
    text.trim().parse::<pepsi_mail::Address>().is_ok()
}
