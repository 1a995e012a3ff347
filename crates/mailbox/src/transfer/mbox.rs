//! Imports mbox files (RFC 4155), singly or as the folders of Dovecot, Thunderbird and Apple Mail.
//!
//! The fields in which those programs keep flags are taken out of the message. What is left tells
//! it from others in a later run.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use pepsi_imap::flags::{ANSWERED, DELETED, DRAFT, FLAGGED, Flags, SEEN};
use pepsi_mail::Header;
use pepsi_mail::mbox::Mbox;
use pepsi_operation::privileges::as_caller;

use super::dir::{Dir, Node};
use super::import::{Import, SourceFolder, SourceMessage, TOO_LARGE};
use super::imported::Key;
use super::{decompressed, folder_name, maildir};

/// Indexes, filters and the like, which lie among mboxes.
const OTHER_FILES: [&str; 6] = [".msf", ".dat", ".html", ".json", ".plist", "table_of_contents"];
const BOOKKEEPING: [&str; 9] = [
    "Status",
    "X-Status",
    "X-Keywords",
    "X-UID",
    "X-IMAPbase",
    "Content-Length",
    "X-Mozilla-Status",
    "X-Mozilla-Status2",
    "X-Mozilla-Keys",
];
const MOZILLA_EXPUNGED: u32 = 0x8;
const MOZILLA_FORWARDED: u32 = 0x1000;
const MOZILLA_FLAGS: [(u32, u32); 4] =
    [(0x1, SEEN), (0x2, ANSWERED), (0x4, FLAGGED), (0x20_0000, DELETED)];

/// `above` are the levels that lead to `dir`.
pub async fn import_tree(import: &mut Import<'_>, dir: &Dir, above: &[Vec<u8>]) -> Result<()> {
    let names = as_caller(|| dir.names())?.unwrap_or_else(|error| {
        import.leave_out(dir.path.display(), error);
        Vec::new()
    });
    for name in names {
        let (path, mut level) = (dir.path.join(&name), name.as_bytes());
        if level.starts_with(b".") || OTHER_FILES.iter().any(|it| level.ends_with(it.as_bytes())) {
            continue;
        }
        for suffix in [".gz", ".mbox", ".sbd"] {
            level = level.strip_suffix(suffix.as_bytes()).unwrap_or(level);
        }
        let mut levels = above.to_vec();
        // Apple Mail exports `NAME.mbox/mbox`.
        if name != "mbox" || above.is_empty() {
            levels.push(level.to_vec());
        }
        match as_caller(|| dir.node(&name))? {
            Ok(Node::File(file)) => import_file(import, &levels, file, &path).await?,
            Ok(Node::Dir(below)) if as_caller(|| maildir::is_maildir(&below))? => {
                import.leave_out(path.display(), "it is a Maildir; import it by itself");
            }
            Ok(Node::Dir(below)) => Box::pin(import_tree(import, &below, &levels)).await?,
            Err(error) => import.leave_out(path.display(), error),
        }
    }
    Ok(())
}

pub async fn import_file(
    import: &mut Import<'_>,
    levels: &[Vec<u8>],
    file: File,
    path: &Path,
) -> Result<()> {
    let (limit, now, path) = (import.largest_message(), import.store.now(), path.display());
    let mut mbox = match decompressed(BufReader::new(file)).and_then(|it| Mbox::open(it, limit)) {
        Ok(mbox) => mbox,
        Err(error) => {
            import.leave_out(path, error);
            return Ok(());
        }
    };
    let name = folder_name(levels);
    let source = SourceFolder { name, is_subscribed: true, uids: None, messages: None };
    let Some(mut folder) = import.folder(source).await? else { return Ok(()) };
    let mut copies = HashMap::<Key, u32>::new();
    for number in 1u64.. {
        let (time, bytes) = match mbox.next_message() {
            Ok(Some(message)) => message,
            Ok(None) => break,
            Err(error) => {
                folder.leave_out(format_args!("{path} from message {number} on"), error);
                break;
            }
        };
        if bytes.len() as u64 > limit {
            folder.leave_out(format_args!("message {number} of {path}"), TOO_LARGE);
            continue;
        }
        let (mut header, body) = Header::split(bytes.into());
        // Dovecot and UW-IMAP keep a folder's own data in a first message.
        let is_data = number == 1 && header.first("X-IMAP").is_some();
        let Some(flags) = flags_in(&header).filter(|_| !is_data) else { continue };
        let written = || jiff::fmt::rfc2822::parse(&header.first("Date")?.text()).ok();
        let received_at = time.or_else(|| Some(written()?.timestamp())).unwrap_or(now);
        header.retain(|field| !BOOKKEEPING.iter().any(|name| field.is(name)));
        let bytes = Vec::from(header.with_body(&body));
        let copy = copies.entry(Key::of(&[&bytes])).or_default();
        *copy += 1;
        let key = Key::of(&[&bytes, &copy.to_be_bytes()]);
        folder.add(SourceMessage { key, uid: None, bytes, flags, received_at }).await?;
    }
    folder.finish().await
}

/// `None` for a message that Thunderbird has deleted, but not yet compacted away.
fn flags_in(header: &Header) -> Option<Flags> {
    let text = |name: &str| header.first(name).map(|field| field.text()).unwrap_or_default();
    let bits = |name: &str| u32::from_str_radix(&text(name), 16).unwrap_or(0);
    let mozilla = bits("X-Mozilla-Status") | bits("X-Mozilla-Status2");
    let letters = text("Status") + &text("X-Status");
    let mut flags = Flags::default();
    for (letter, flag) in
        [('R', SEEN), ('A', ANSWERED), ('F', FLAGGED), ('T', DRAFT), ('D', DELETED)]
    {
        flags.system |= if letters.contains(letter) { flag } else { 0 };
    }
    for (bit, flag) in MOZILLA_FLAGS {
        flags.system |= if mozilla & bit != 0 { flag } else { 0 };
    }
    let forwarded = if mozilla & MOZILLA_FORWARDED != 0 { "$Forwarded" } else { "" };
    let keywords = format!("{} {} {forwarded}", text("X-Keywords"), text("X-Mozilla-Keys"));
    // The sender may have written these fields, so what is no keyword is no error.
    for keyword in keywords.split([' ', '\t', ',']).filter(|it| !it.starts_with('\\')).take(100) {
        drop(flags.add(keyword));
    }
    (mozilla & MOZILLA_EXPUNGED == 0).then_some(flags)
}
