//! Reads a server's replies (RFC 5321 §4.2.1) in bounded memory. Their text comes out clean.

use pepsi_mail::{Status, clean};

use crate::Reply;

/// A server that sends more in one reply is taken to be broken.
const MAX_REPLY: usize = 64 * 1024;
/// Text beyond this is dropped, since it is copied for each recipient and ends up in the queue.
const MAX_TEXT: usize = 2048;

#[derive(Debug, Default)]
pub struct ReplyParser {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// The bytes of this reply so far.
    length: usize,
    status: Option<Status>,
    text: String,
}

impl ReplyParser {
    /// Consumes `input` up to the end of the next reply, or all of it if that is incomplete.
    /// After an error the connection is useless.
    pub fn parse(&mut self, input: &mut &[u8]) -> Result<Option<Reply>, String> {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input).map_or(input.len(), |newline| newline + 1);
            self.length += end;
            if self.length > MAX_REPLY {
                return Err(format!("the reply is longer than {MAX_REPLY} octets"));
            }
            self.partial.extend_from_slice(&input[..end]);
            *input = &input[end..];
            if self.partial.ends_with(b"\n")
                && let Some(reply) = self.end_line()?
            {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> Result<Option<Reply>, String> {
        let line = clean(self.partial.trim_ascii_end());
        self.partial.clear();
        let Some((code, is_last, text)) = split_line(&line) else {
            return Err(format!("not an SMTP reply: {}", &line[..line.floor_char_boundary(100)]));
        };
        let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
        let is_status = first_word.as_bytes().get(1) == Some(&b'.');
        let status = is_status.then(|| first_word.parse().ok()).flatten();
        self.status = self.status.or(status);
        let text = if status.is_some() { rest } else { text };

        let room = MAX_TEXT.saturating_sub(self.text.len());
        self.text.push_str(&text[..text.floor_char_boundary(room)]);
        if !is_last {
            self.text.extend((room > 0).then_some('\n'));
            return Ok(None);
        }
        self.length = 0;
        Ok(Some(Reply {
            code,
            status: self.status.take(),
            text: std::mem::take(&mut self.text).into(),
        }))
    }
}

/// The code, whether the line is the reply's last, and the text.
fn split_line(line: &str) -> Option<(u16, bool, &str)> {
    let (code, rest) = line.split_at_checked(3)?;
    let code = code.parse().ok().filter(|code| (200..600).contains(code))?;
    match rest.as_bytes().first() {
        None => Some((code, true, "")),
        Some(b' ') => Some((code, true, &rest[1..])),
        Some(b'-') => Some((code, false, &rest[1..])),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replies(wire: &[u8], piece_size: usize) -> Result<Vec<Reply>, String> {
        let (mut parser, mut replies) = (ReplyParser::default(), Vec::new());
        for mut piece in wire.chunks(piece_size) {
            while let Some(reply) = parser.parse(&mut piece)? {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    #[test]
    fn replies_arrive_in_any_pieces_and_come_out_clean() {
        let wire = b"550-5.1.1 no\r\n550 5.1.1 \xE9\0\rx\r\n250\n";
        let refusal = Reply::fixed(550, Status::NO_SUCH_MAILBOX, "no\n\u{FFFD}\u{FFFD} x");
        for size in 1..=wire.len() {
            assert_eq!(replies(wire, size).unwrap(), [refusal.clone(), Reply::bare(250, "")]);
        }
    }

    #[test]
    fn what_is_no_reply_is_an_error() {
        for wire in ["HTTP/1.1 400\r\n", "\r\n", "2500 x\r\n", "+25 x\r\n", "2€ x\r\n", "999 x\r\n"]
        {
            assert!(replies(wire.as_bytes(), 99).unwrap_err().starts_with("not an SMTP"), "{wire}");
        }
    }

    #[test]
    fn memory_is_bounded() {
        for endless in ["2", "250-x\r\n"] {
            let error = replies(endless.repeat(99_999).as_bytes(), 4096).unwrap_err();
            assert_eq!(error, "the reply is longer than 65536 octets");
        }
        let wordy = "550-words\r\n".repeat(5000) + "550 end\r\n";
        assert!(replies(wordy.as_bytes(), 4096).unwrap()[0].text.len() <= MAX_TEXT + 1);
    }
}
