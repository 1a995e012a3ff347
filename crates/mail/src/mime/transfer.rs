//! The transfer encodings, quoted-printable and base64 (RFC 2045 §6.7, §6.8).

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use mail_parser::decoders::base64::base64_decode;
use quoted_printable::ParseMode;

pub const ENCODING: &str = "Content-Transfer-Encoding";
const LINE_LENGTH: usize = 76;

/// The name of the encoding, and `body` in it.
pub fn encode(body: &[u8], media_type: &str) -> (&'static str, Vec<u8>) {
    if media_type.starts_with("text/") {
        let encoded = quoted_printable::encode(body);
        // A soft line break before two hyphens could make a boundary of them.
        if memchr::memmem::find(&encoded, b"=\r\n--").is_none() {
            return ("quoted-printable", encoded);
        }
    }
    ("base64", base64_lines(body))
}

pub fn base64_lines(body: &[u8]) -> Vec<u8> {
    let mut lines = String::with_capacity(body.len() * 7 / 5);
    for line in body.chunks(LINE_LENGTH / 4 * 3) {
        BASE64.encode_string(line, &mut lines);
        lines.push_str("\r\n");
    }
    lines.into()
}

/// §6.8: characters outside the alphabet are ignored.
pub fn decode_base64(body: &[u8]) -> Option<Vec<u8>> {
    let mut digits = body.to_vec();
    digits.retain(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    base64_decode(&digits)
}

/// Bytes that should have been escaped stand for themselves, as they do in a mail program.
pub fn decode_quoted(body: &[u8]) -> Option<Vec<u8>> {
    quoted_printable::decode(mend_quoted(body), ParseMode::Robust).ok()
}

/// Escapes what quoted-printable `text` should have escaped, and leaves the rest alone.
pub fn mend_quoted(text: &[u8]) -> Vec<u8> {
    let mut mended = Vec::with_capacity(text.len());
    let mut line_start = 0;
    for (at, &byte) in text.iter().enumerate() {
        let is_sound = match byte {
            b'=' => is_escape_or_break(&text[at + 1..]),
            _ => matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n'),
        };
        if is_sound {
            mended.push(byte);
        } else {
            if mended.len() - line_start + "=XX=".len() > LINE_LENGTH {
                mended.extend(b"=\r\n");
                line_start = mended.len();
            }
            mended.extend(format!("={byte:02X}").bytes());
        }
        if byte == b'\n' {
            line_start = mended.len();
        }
    }
    mended
}

/// Whether `rest` may follow an equals sign.
fn is_escape_or_break(rest: &[u8]) -> bool {
    rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        || rest.iter().find(|byte| !b" \t\r".contains(byte)).is_none_or(|&byte| byte == b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sloppy_quoted_printable_loses_nothing() {
        let decoded = decode_quoted("=41ü \x1b$B 1=ü =xü= \r\n!".as_bytes()).unwrap();
        assert_eq!(decoded, "Aü \x1b$B 1=ü =xü!".as_bytes());
    }
}
