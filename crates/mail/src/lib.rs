//! Mail as data: addresses, envelopes, headers, the `state` object, and the small languages about
//! them. No I/O.

mod address;
pub mod address_list;
pub mod compose;
pub mod condition;
mod decoding;
mod envelope;
mod expansion;
mod header;
mod mailboxes;
pub mod mbox;
pub mod mime;
pub mod returned;
pub mod spf;
pub mod srs;
pub mod state;
mod status;
pub mod xtext;

pub use address::{Address, AddressError, Domain, fold, fold_name, is_within};
pub use decoding::AddressEntry;
pub use envelope::{Envelope, Notify, Recipient, Ret};
pub use expansion::Expansion;
pub use header::{BYTE_ORDER_MARK, Field, Header};
pub use state::State;
pub use status::Status;

/// `line` without a final LF, and without a CR that then ends it.
pub fn without_line_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// A peer's bytes as one line of text that is safe in a log, a header field and `JSONB`.
pub fn clean(bytes: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(bytes.as_ref());
    let printable = |c: char| match c {
        '\t' | '\r' | '\n' => ' ',
        c if c.is_control() => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().map(printable).collect()
}
