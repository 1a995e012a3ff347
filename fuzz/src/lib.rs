//! What must hold of Pepsi's parsers, whatever they are fed; see docs/fuzzing.md.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports its finding")]

mod targets;

pub use targets::TARGETS;

pub struct Target {
    /// That of its file.
    pub name: &'static str,
    /// Panics on a finding. Says whether the parser took the input, so that a target whose inputs
    /// all stop at the door does not go unnoticed.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that the parser takes.
    pub seeds: &'static [&'static [u8]],
    /// What to insert into them, separated by `¦`.
    words: &'static str,
}

impl Target {
    pub fn words(&self) -> impl Iterator<Item = &'static [u8]> {
        let awkward = "\r\n¦\n¦\0¦\t¦ü¦\u{A0}¦\u{212A}¦\u{130}¦\u{1F4EE}¦18446744073709551616";
        self.words.split('¦').chain(awkward.split('¦')).map(str::as_bytes)
    }
}

/// The sizes of the reads in which `input` is tried, besides in one.
fn read_sizes(input: &[u8]) -> [usize; 2] {
    [1, 2 + input.len() % 23]
}

/// The first line without its ending, and what follows.
fn first_line(input: &[u8]) -> (&[u8], &[u8]) {
    let end = input.iter().position(|&byte| byte == b'\n');
    end.map_or((input, &[]), |end| (&input[..end], &input[end + 1..]))
}

/// As ingress leaves a message.
fn with_crlf(input: &[u8]) -> Vec<u8> {
    let mut endings = pepsi_smtp::milter::LineEndings::default();
    endings.convert(input)
}

fn has_only_crlf(text: &[u8]) -> bool {
    let is_paired = |(at, byte): (usize, &u8)| match byte {
        b'\r' => text.get(at + 1) == Some(&b'\n'),
        b'\n' => text[..at].ends_with(b"\r"),
        _ => true,
    };
    text.iter().enumerate().all(is_paired)
}

/// Fit for a log, a header field and `JSONB`.
#[track_caller]
fn assert_clean(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}
