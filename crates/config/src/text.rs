//! Reads text files as people save them: with a byte-order mark, in UTF-16, with any line ending.

use std::path::Path;

use crate::Problem;

/// The text of a file, with `\n` as its line ending and no byte-order mark.
///
/// Bytes that are not UTF-8 become U+FFFD, so that a Latin-1 comment does no harm; [`lines`]
/// refuses them anywhere else.
pub fn read(path: &Path) -> Result<String, Problem> {
    let bytes = crate::file::read(path)
        .map_err(|error| Problem::in_file(path, format!("cannot be read: {error}")))?;
    Ok(decode(&bytes))
}

/// What [`read`] gives for a file of these bytes.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.replace('\u{FEFF}', "").replace("\r\n", "\n").replace('\r', "\n")
}

/// A line that is neither blank nor a comment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    pub number: usize,
    /// Without the white space around it.
    pub text: &'a str,
    /// In alias and map files, an indented line continues the one before.
    pub indented: bool,
}

/// The lines of `text` that say something. `#` starts a comment line.
pub fn lines<'a>(path: &'a Path, text: &'a str) -> impl Iterator<Item = Result<Line<'a>, Problem>> {
    text.lines().zip(1..).filter_map(move |(raw, number)| {
        let text = raw.trim();
        if text.is_empty() || text.starts_with('#') {
            None
        } else if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
            Some(Err(Problem::at(path, number, "this line is not UTF-8; save the file as UTF-8")))
        } else {
            Some(Ok(Line { number, text, indented: raw.starts_with(char::is_whitespace) }))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let utf16: Vec<u8> = "\u{FEFF}ä\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["ä\nb".as_bytes(), "\u{FEFF}ä\r\nb".as_bytes(), "ä\rb".as_bytes(), &utf16]
        {
            assert_eq!(decode(saved), "ä\nb");
        }
    }

    #[test]
    fn latin_1_is_refused_outside_comments() {
        let text = decode(b"# caf\xE9\n\n  a \nb\xE9");
        let mut lines = lines(Path::new("f"), &text);
        assert_eq!(lines.next(), Some(Ok(Line { number: 3, text: "a", indented: true })));
        assert_eq!(lines.next().unwrap().unwrap_err().line, Some(4));
    }
}
