//! Finds the members of ASN.1 structures (X.690 §8.1) that the `openssl` crate has no getters for.
//!
//! Mail clients and PKCS #12 files use indefinite lengths, which DER libraries refuse. Nothing here
//! recurses or panics: what cannot be read is absent.

pub const OCTET_STRING: u8 = 0x04;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// `[0]` around a plain value.
pub const PRIMITIVE_0: u8 = 0x80;
/// `[0]` and `[1]` around further elements.
pub const CONTEXT_0: u8 = 0xa0;
pub const CONTEXT_1: u8 = 0xa1;

const INDEFINITE: u8 = 0x80;
const END_OF_CONTENTS: [u8; 2] = [0, 0];

#[derive(Debug, Clone, Copy)]
pub struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// With its tag and length.
    pub encoded: &'a [u8],
}

/// The elements that follow each other in `bytes`, up to the first broken one.
pub fn elements(mut bytes: &[u8]) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let element = Element::first_in(bytes)?;
        bytes = bytes.get(element.encoded.len()..)?;
        Some(element)
    })
}

impl<'a> Element<'a> {
    pub fn first_in(bytes: &'a [u8]) -> Option<Self> {
        let (tag, length, rest) = split_header(bytes)?;
        let (length, trailer) = match length {
            Some(length) => (length, 0),
            None => (indefinite_length(rest)?, END_OF_CONTENTS.len()),
        };
        let content = rest.get(..length)?;
        let encoded = bytes.get(..bytes.len() - rest.len() + length + trailer)?;
        Some(Self { tag, content, encoded })
    }

    pub fn members(self) -> impl Iterator<Item = Element<'a>> {
        elements(self.content)
    }

    pub fn member(self, index: usize) -> Option<Self> {
        self.members().nth(index)
    }

    pub fn tagged(self, tag: u8) -> Option<Self> {
        self.members().find(|member| member.tag == tag)
    }

    /// The object identifier that opens an algorithm, an attribute or some content.
    pub fn identifier(self) -> Option<&'a [u8]> {
        Some(self.member(0)?.content)
    }

    /// The value of an octet string, which may come in pieces.
    pub fn octets(self) -> Vec<u8> {
        match self.tag {
            OCTET_STRING => self.content.to_vec(),
            _ => self.members().flat_map(|piece| piece.content).copied().collect(),
        }
    }
}

/// The tag, the length unless it is indefinite, and what follows them.
fn split_header(bytes: &[u8]) -> Option<(u8, Option<usize>, &[u8])> {
    let (&[tag, first], rest) = bytes.split_first_chunk()?;
    match first {
        ..INDEFINITE => Some((tag, Some(first.into()), rest)),
        INDEFINITE => Some((tag, None, rest)),
        _ => {
            let (digits, rest) = rest.split_at_checked((first - INDEFINITE).into())?;
            let length = digits.iter().try_fold(0usize, |length, &digit| {
                length.checked_mul(256)?.checked_add(digit.into())
            })?;
            Some((tag, Some(length), rest))
        }
    }
}

fn indefinite_length(bytes: &[u8]) -> Option<usize> {
    let (mut rest, mut depth) = (bytes, 0usize);
    loop {
        if rest.starts_with(&END_OF_CONTENTS) {
            match depth.checked_sub(1) {
                Some(outer) => depth = outer,
                None => return Some(bytes.len() - rest.len()),
            }
        }
        let (_, length, after) = split_header(rest)?;
        depth += usize::from(length.is_none());
        rest = after.get(length.unwrap_or(0)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED: &[u8] = b"\x30\x80\x24\x80\x04\x01a\x04\x81\x02bc\0\0\x02\x01\x07\0\0";

    #[test]
    fn reads_indefinite_lengths() {
        let outer = Element::first_in(NESTED).expect("an element");
        assert_eq!(outer.encoded, NESTED);
        let members: Vec<_> = outer.members().collect();
        assert_eq!(members.len(), 2);
        assert_eq!(members[0].octets(), b"abc");
        assert_eq!(members[1].content, [7]);
    }

    #[test]
    fn what_is_cut_short_or_overlong_is_absent() {
        for length in 0..NESTED.len() {
            assert!(Element::first_in(&NESTED[..length]).is_none());
        }
        assert!(Element::first_in(b"\x04\x88\xff\xff\xff\xff\xff\xff\xff\xff").is_none());
    }
}
