//! A message as it follows DATA (RFC 5321 §4.5.2), encoded piece by piece.
//!
//! Servers disagree on what a bare CR or LF means, so neither is ever sent (§2.3.8): an LF becomes
//! CRLF, and a CR a space. Either way the next hop sees the same lines as the stages did.

/// Doubles leading dots. The output does not depend on how the message is cut into pieces.
#[derive(Debug, Default)]
pub struct DataEncoder {
    position: Position,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Position {
    #[default]
    LineStart,
    InLine,
    /// A CR is held back until the next byte shows whether it ends the line.
    AfterCr,
}

impl DataEncoder {
    pub fn push(&mut self, mut piece: &[u8], output: &mut Vec<u8>) {
        output.reserve(piece.len() + 8);
        while let Some(&first) = piece.first() {
            match (self.position, first) {
                (Position::LineStart, b'.') => output.push(b'.'),
                (Position::AfterCr, first) if first != b'\n' => output.push(b' '),
                _ => {}
            }
            let length = memchr::memchr2(b'\r', b'\n', piece).unwrap_or(piece.len());
            output.extend_from_slice(&piece[..length]);
            (self.position, piece) = match &piece[length..] {
                [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] => {
                    output.extend_from_slice(b"\r\n");
                    (Position::LineStart, rest)
                }
                [b'\r', rest @ ..] => (Position::AfterCr, rest),
                rest => (Position::InLine, rest),
            };
        }
    }

    /// Ends the last line if it is open, and the data.
    pub fn finish(self, output: &mut Vec<u8>) {
        if self.position != Position::LineStart {
            output.extend_from_slice(b"\r\n");
        }
        output.extend_from_slice(b".\r\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_borders_of_the_pieces_do_not_matter() {
        for (message, sent) in [
            ("", ".\r\n"),
            (".\r\n..\r\na.b\r\n\r\n", "..\r\n...\r\na.b\r\n\r\n.\r\n"),
            ("one\n.\r\ntwo\r\n.\nthree", "one\r\n..\r\ntwo\r\n..\r\nthree\r\n.\r\n"),
            ("a\r.\rb\r\r\n.\r", "a . b \r\n..\r\n.\r\n"),
        ] {
            for size in 1..=message.len().max(1) {
                let (mut encoder, mut output) = (DataEncoder::default(), Vec::new());
                message.as_bytes().chunks(size).for_each(|piece| encoder.push(piece, &mut output));
                encoder.finish(&mut output);
                assert_eq!(String::from_utf8(output).unwrap(), sent, "in pieces of {size}");
            }
        }
    }
}
