//! Reads a field's value leniently, as a mail program would, with mail-parser.
//!
//! Its time grows with the square of some values, which no mail program writes. Those are kept from
//! it here, so nothing else may hand it a field.

use mail_parser::parsers::MessageStream;
use mail_parser::{ContentType, HeaderValue};
use memchr::memmem::find_iter;

use crate::{Address, Field, clean};

/// Of encoded words that begin before one ends. Each is followed to the next end, however far.
const MAX_OPEN_WORDS: usize = 16;
/// Of a value with parameters, each of which is compared with all the others.
const MAX_PARAMETER_BYTES: usize = 8 << 10;

/// An entry of an address field, well-formed or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddressEntry {
    pub name: Option<String>,
    pub address: Option<String>,
}

impl<'a> Field<'a> {
    /// The value as a person reads it, with its encoded words decoded (RFC 2047).
    pub fn decoded(&self) -> String {
        unstructured(self.raw_value()).map_or_else(|| self.text(), clean)
    }

    /// Whether it can be decoded at all. A reader may still show one that cannot.
    pub fn is_decodable(&self) -> bool {
        stream(self.raw_value()).is_some()
    }

    /// All that can be made out in an address field such as `To`.
    pub fn address_entries(&self) -> Vec<AddressEntry> {
        let value = stream(self.raw_value()).map(|mut value| value.parse_address());
        let Some(HeaderValue::Address(list)) = value else { return Vec::new() };
        let entries = list.iter().map(|entry| AddressEntry {
            name: entry.name().map(str::to_owned),
            address: entry.address().map(str::to_owned),
        });
        entries.collect()
    }

    /// The well-formed addresses among [`Self::address_entries`].
    pub fn addresses(&self) -> Vec<Address> {
        self.address_entries().into_iter().filter_map(|entry| entry.address?.parse().ok()).collect()
    }

    /// The value of a `Content-Type` or a `Content-Disposition` (RFC 2045 §5.1, RFC 2231).
    pub fn with_parameters(&self) -> Option<ContentType<'a>> {
        let value = Some(self.raw_value()).filter(|value| value.len() <= MAX_PARAMETER_BYTES)?;
        match stream(value)?.parse_content_type() {
            HeaderValue::ContentType(value) => Some(value),
            _ => None,
        }
    }
}

/// The text of a `value` that ends with its line ending.
pub(crate) fn unstructured(value: &[u8]) -> Option<String> {
    Some(stream(value)?.parse_unstructured().as_text().unwrap_or_default().to_owned())
}

fn stream(value: &[u8]) -> Option<MessageStream<'_>> {
    let mut start = 0;
    let is_tame = find_iter(value, b"?=").chain([value.len()]).all(|end| {
        let run = &value[std::mem::replace(&mut start, end)..end];
        find_iter(run, b"=?").nth(MAX_OPEN_WORDS).is_none()
    });
    is_tame.then(|| MessageStream::new(value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Header;

    fn read<T>(value: &str, read: impl Fn(Field<'_>) -> T) -> T {
        read(Header::split(format!("A: {value}\r\n").into()).0.first("A").unwrap())
    }

    #[test]
    fn values_are_decoded_for_people() {
        let words = "=?iso-8859-1?q?caf=E9?= ".repeat(1000);
        assert_eq!(read(&words, |field| field.decoded()), "café".repeat(1000));
        let addresses = read("\"a, b\" <a@x.test>, bad, b@x.test", |field| field.addresses());
        assert_eq!(format!("{addresses:?}"), "[<a@x.test>, <b@x.test>]");
    }

    #[test]
    fn what_would_take_quadratic_time_is_left_undecoded() {
        let endless = "=?aa?q?x".repeat(MAX_OPEN_WORDS + 1) + "=zz =?utf-8?q?a?= <a@x.test>";
        assert_eq!(read(&endless, |field| field.decoded()), endless);
        assert_eq!(read(&endless, |field| field.address_entries()), []);
        let pieces = |count| format!("a/b{}", "; c*1=d".repeat(count));
        assert!(read(&pieces(100), |field| field.with_parameters().is_some()));
        assert!(read(&pieces(2000), |field| field.with_parameters().is_none()));
    }
}
