//! What the classifier sees of a message: hashes of its header fields, its words and its markup.
//!
//! They are stored with each lesson, so a change in what goes into a hash makes old lessons useless.

use xxhash_rust::xxh3::xxh3_64;

use crate::reading::{Reading, field_text};
use crate::words::{self, Word};

/// How the names begin of the fields that mail stores, clients and filters add. A stored message must
/// look as it did on arrival, and the classifier must not learn to repeat an earlier verdict.
const IGNORED_FIELDS: &str = "arc- content-length delivered-to delivery-date lines return-path \
    status x-bogosity x-imap x-keywords x-mozilla- x-pepsi- x-rspamd x-spam x-status x-tuid x-uid";

const WORDS_OF_TEXT: usize = 1000;
const WORDS_OF_FIELD: usize = 60;
const WORDS_OF_LINK: usize = 12;
const MOST_LINKS: usize = 50;
const MOST_MARKUP: usize = 2000;
/// Bounds the size of a lesson. Few real messages have more.
const MOST_OF_GROUP: usize = 2500;

/// Each has a fixed share in the verdict, however many features it has.
#[derive(Clone, Copy)]
pub enum Group {
    Header,
    /// Words, and pairs of them.
    Words,
    Markup,
    /// Any four bytes of a word, which an inflected or a misspelt one shares.
    Letters,
}

/// Sorted, and each once. The top two bits are the [`Group`].
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct Features(pub Vec<u32>);

pub fn group_of(feature: u32) -> usize {
    (feature >> 30) as usize
}

impl Features {
    pub fn of(reading: &Reading) -> Self {
        let mut all = Self(Vec::with_capacity(4096));
        all.add_header(reading);
        all.add_text(&reading.subject, WORDS_OF_FIELD);
        all.add_text(&reading.html.text, WORDS_OF_TEXT);
        all.add_text(&reading.plain, WORDS_OF_TEXT);
        all.add_markup(reading);
        all.0.sort_unstable();
        all.0.dedup();
        let mut counts = [0; 4];
        all.0.retain(|&feature| {
            counts[group_of(feature)] += 1;
            counts[group_of(feature)] <= MOST_OF_GROUP
        });
        all
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|feature| feature.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    fn add(&mut self, group: Group, context: u64, hash: u64) {
        self.0.push((group as u32) << 30 | (words::pair(context, hash) >> 34) as u32);
    }

    fn add_header(&mut self, reading: &Reading) {
        let mut field_above = 0;
        for field in reading.header.fields() {
            let name = field.name().to_ascii_lowercase();
            if IGNORED_FIELDS.split(' ').any(|start| name.starts_with(start)) {
                continue;
            }
            // The spelling and the order of the names tell one program from another.
            let spelling = xxh3_64(field.name().as_bytes());
            self.add(Group::Header, spelling, 0);
            self.add(Group::Header, field_above, spelling);
            field_above = spelling;
            self.add_field(&name, &field_text(&field));
        }
    }

    fn add_field(&mut self, name: &str, text: &str) {
        let context = xxh3_64(name.as_bytes());
        let before = |mark| text.split(mark).next().unwrap_or_default();
        match name {
            "received" => {}
            "message-id" => self.add(Group::Header, context, shape(before("@"))),
            _ => self.add(Group::Header, context, shape(text)),
        }
        // When a message was sent says nothing of the next one.
        let text = match name {
            "received" => text.rsplit_once(';').map_or(text, |(clauses, _)| clauses),
            "dkim-signature" => before("bh="),
            _ if name.contains("date") || name.contains("time") => {
                let after_minutes = text.rsplit_once(':').map_or("", |(_, it)| it);
                let zone = after_minutes.trim_start_matches(|c: char| c.is_ascii_digit()).trim();
                return self.add(Group::Header, context, xxh3_64(zone.as_bytes()));
            }
            _ => text,
        };
        let mut previous = 0_u64;
        words::each(text, WORDS_OF_FIELD, |word| {
            if !word.is_sign || name == "subject" {
                self.add(Group::Header, context, word.hash);
                self.add(Group::Header, context ^ previous.rotate_left(7), word.hash);
                previous = word.hash;
            }
        });
    }

    fn add_text(&mut self, text: &str, most: usize) {
        let mut previous = 0;
        words::each(text, most, |Word { hash, text, is_shouted, .. }| {
            self.add(Group::Words, 0, hash);
            self.add(Group::Words, previous, hash);
            previous = hash;
            if is_shouted {
                self.add(Group::Words, 1, hash);
            }
            if text.len() > 4 {
                for letters in text.as_bytes().windows(4) {
                    self.add(Group::Letters, 0, xxh3_64(letters));
                }
            }
        });
    }

    fn add_markup(&mut self, reading: &Reading) {
        let parts = reading.parts.iter().map(String::as_str);
        for line in parts.chain(reading.html.markup.lines().take(MOST_MARKUP)) {
            self.add(Group::Markup, 0, xxh3_64(line.as_bytes()));
        }
        for file in &reading.files {
            self.add(Group::Markup, 1, xxh3_64(file.extension().as_bytes()));
        }
        for link in reading.html.links.iter().take(MOST_LINKS) {
            words::each(&link.target, WORDS_OF_LINK, |word| self.add(Group::Markup, 2, word.hash));
        }
    }
}

/// The same for texts that differ only in their letters and digits.
fn shape(text: &str) -> u64 {
    let class = |byte: u8| match byte {
        b'0'..=b'9' => b'0',
        b'a'..=b'z' => b'a',
        b'A'..=b'Z' => b'A',
        0x80.. => 0x80,
        _ => byte,
    };
    let mut classes = Vec::from_iter(text.trim().bytes().map(class));
    classes.dedup();
    !xxh3_64(&classes)
}
