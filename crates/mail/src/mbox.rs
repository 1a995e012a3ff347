//! Reads the messages of an mbox (RFC 4155).

use std::io::{self, BufRead, Read};

use jiff::Timestamp;

pub struct Mbox<R> {
    input: R,
    /// Of a larger message, little more than this is kept.
    limit: u64,
    /// The line before the next message. Empty at the end.
    separator: Vec<u8>,
}

impl<R: BufRead> Mbox<R> {
    pub fn open(input: R, limit: u64) -> io::Result<Self> {
        let mut mbox = Self { input, limit, separator: Vec::new() };
        let mut line = Vec::new();
        while mbox.read_line(&mut line)? {
            let text = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line);
            if text.starts_with(b"From ") {
                if text.trim_ascii_end().contains(&b'\r') {
                    return Err(io::Error::other("its lines end in CR alone; change those to LF"));
                }
                mbox.separator = text.to_vec();
                break;
            }
            if !text.trim_ascii().is_empty() {
                return Err(io::Error::other("it is no mbox, which begins with \"From \""));
            }
        }
        Ok(mbox)
    }

    fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        Ok(self.input.by_ref().take(self.limit + 1).read_until(b'\n', line)? > 0)
    }

    /// With the time in the line before it.
    pub fn next_message(&mut self) -> io::Result<Option<(Option<Timestamp>, Vec<u8>)>> {
        let separator = std::mem::take(&mut self.separator);
        if separator.is_empty() {
            return Ok(None);
        }
        let (mut message, mut line) = (Vec::new(), Vec::new());
        // Held back, since the one before a separator is not the message's.
        let mut empty_line: &[u8] = b"";
        while self.read_line(&mut line)? {
            // Thunderbird may write no time. Not every program quotes, so nothing else will do.
            let is_bare =
                matches!(line.trim_ascii_end(), b"From" | b"From -") && !empty_line.is_empty();
            if line.starts_with(b"From ") && (is_bare || time_in(&line).is_some()) {
                self.separator = line;
                break;
            }
            message.extend_from_slice(empty_line);
            empty_line = match line[..] {
                [b'\n'] => b"\n",
                [b'\r', b'\n'] => b"\r\n",
                _ => b"",
            };
            let quotes = line.iter().take_while(|&&byte| byte == b'>').count();
            let is_quoted = quotes > 0 && line[quotes..].starts_with(b"From ");
            if empty_line.is_empty() {
                message.extend_from_slice(&line[usize::from(is_quoted)..]);
            }
            message.truncate(self.limit as usize + 1);
        }
        Ok(Some((time_in(&separator), message)))
    }
}

/// As in `From ada@example.org Mon Jan  5 21:52:25 2004`, with perhaps a zone beside the year.
fn time_in(separator: &[u8]) -> Option<Timestamp> {
    let line = String::from_utf8_lossy(separator);
    let words = Vec::from_iter(line.split_whitespace());
    (2..words.len()).find_map(|start| {
        let [_weekday, month, day, time, rest @ ..] = &words[start - 1..] else { return None };
        let year =
            rest.iter().take(3).find(|word| word.len() == 4 && word.parse::<u16>().is_ok())?;
        let zone =
            rest.iter().take(3).find(|word| word.starts_with(['+', '-'])).unwrap_or(&"+0000");
        let seconds = if time.len() <= 5 { ":00" } else { "" };
        let text = format!("{day}-{month}-{year} {time}{seconds} {zone}");
        Timestamp::strptime("%d-%b-%Y %H:%M:%S %z", text).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_separator_has_a_time() {
        for end in ["21:52:00 2004", "21:52 2004", "22:52:00 +0100 2004", "21:52:00 GMT 2004\r\n"] {
            let time = time_in(format!("From \"a b\"@x.test Mon Jan  5 {end}").as_bytes());
            assert_eq!(time.unwrap().to_string(), "2004-01-05T21:52:00Z");
        }
        assert_eq!(time_in(b"From 10:30 on we meet in room 2004"), None);
    }
}
