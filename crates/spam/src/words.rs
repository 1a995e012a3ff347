//! Cuts text of any language into words, and gives each as a hash.

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};
use xxhash_rust::xxh3::xxh3_64;

/// A longer run of letters is a code, or is in a script that has no spaces.
const LONGEST_WORD: usize = 24;
const PIECE: usize = 4;

pub struct Word<'a> {
    /// Of `text`. It is part of a stored format.
    pub hash: u64,
    /// In lower case, with 0 for each digit.
    pub text: &'a str,
    pub is_shouted: bool,
    /// It is punctuation, such as `!!`.
    pub is_sign: bool,
}

/// Calls `take` with each of the first `most` words.
pub fn each(text: &str, most: usize, mut take: impl FnMut(Word<'_>)) {
    if text.is_ascii() || is_nfkc_quick(text.chars()) == IsNormalized::Yes {
        cut(text.chars().filter(|&c| !is_invisible(c)), most, &mut take);
    } else {
        // Spam writes its words in the bold and wide letters of Unicode.
        cut(text.nfkc().filter(|&c| !is_invisible(c)), most, &mut take);
    }
}

fn cut(chars: impl Iterator<Item = char>, most: usize, take: &mut impl FnMut(Word<'_>)) {
    let (mut word, mut count) = (String::new(), 0);
    let (mut kind, mut capitals) = (Kind::Space, 0);
    for c in chars.chain([' ']) {
        let next = Kind::of(c);
        if next != kind || next == Kind::Ideograph {
            if !word.is_empty() {
                count += emit(&word, kind == Kind::Sign, capitals, take);
                word.clear();
            }
            if count >= most {
                return;
            }
            (kind, capitals) = (next, 0);
        }
        match kind {
            Kind::Space => {}
            Kind::Sign if word.len() >= 3 => {}
            _ if c.is_ascii_digit() => word.push('0'),
            _ if c.is_ascii() => {
                capitals += usize::from(c.is_ascii_uppercase());
                word.push(c.to_ascii_lowercase());
            }
            _ => {
                capitals += usize::from(c.is_uppercase());
                word.extend(c.to_lowercase());
            }
        }
    }
}

/// Gives how many words that was.
fn emit(word: &str, is_sign: bool, capitals: usize, take: &mut impl FnMut(Word<'_>)) -> usize {
    let mut one = |text: &str, is_shouted| {
        take(Word { hash: xxh3_64(text.as_bytes()), text, is_shouted, is_sign });
    };
    let letters = if word.is_ascii() { word.len() } else { word.chars().count() };
    if word.is_ascii() && letters > LONGEST_WORD {
        one("_", false);
    } else if letters <= LONGEST_WORD && !word.starts_with(is_unspaced) {
        one(word, letters > 1 && capitals == letters);
    } else {
        let starts = Vec::from_iter(word.char_indices().map(|(at, _)| at).chain([word.len()]));
        starts
            .windows(PIECE.min(letters) + 1)
            .for_each(|it| one(&word[it[0]..it[it.len() - 1]], false));
        return letters;
    }
    1
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Space,
    Letter,
    /// A word by itself, as in Chinese and Japanese.
    Ideograph,
    Sign,
}

impl Kind {
    fn of(c: char) -> Self {
        match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' => Self::Letter,
            '\0'..=' ' => Self::Space,
            '!'..='\x7F' => Self::Sign,
            '\u{3040}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' => Self::Ideograph,
            _ if c.is_whitespace() => Self::Space,
            _ if c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c) => {
                Self::Letter
            }
            _ => Self::Sign,
        }
    }
}

/// Thai, Lao, Myanmar and Khmer.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{E00}'..='\u{EFF}' | '\u{1000}'..='\u{109F}' | '\u{1780}'..='\u{17FF}')
}

pub fn is_invisible(c: char) -> bool {
    matches!(c, '\u{AD}' | '\u{34F}' | '\u{200B}'..='\u{200F}' | '\u{2060}'..='\u{2064}' | '\u{FEFF}')
}

/// The hash of two hashes, in their order. Its high bits are the good ones.
pub fn pair(first: u64, second: u64) -> u64 {
    (first.rotate_left(23) ^ second).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> String {
        let mut all = Vec::new();
        each(text, 100, |word| all.push(word.text.to_owned()));
        all.join(" ")
    }

    #[test]
    fn any_script_is_cut_and_disguises_are_undone() {
        assert_eq!(words("Win $1,500 NOW!!!!!"), "win $ 0 , 000 now !!!");
        assert_eq!(words("𝐅𝐑𝐄𝐄 Ｇｉｆｔ ca\u{200B}sh"), "free gift cash");
        assert_eq!(words("Скидка发票ok"), "скидка 发 票 ok");
        assert_eq!(words("กขคงจ"), "กขคง ขคงจ");
    }
}
