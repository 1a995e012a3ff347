//! Member lists as files: those of people and of other list managers, and our own CSV.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pepsi_config::{Problem, Problems, Value, choose};

use super::{Delivery, List, Member, manage};
use crate::roster::{self, Listed, as_text};

/// With the mark that tells a spreadsheet of UTF-8. The name comes first because a spreadsheet that
/// expects semicolons heeds only the quotes at the start of a line.
pub const CSV_HEADINGS: &str = "\u{FEFF}name,email,delivery,moderated,joined\r\n";

/// The folders of an mlmmj list. Who is in two of them gets what the earlier says.
const MLMMJ_FOLDERS: [(&str, Delivery); 3] = [
    ("subscribers.d", Delivery::Each),
    ("digesters.d", Delivery::Digest),
    ("nomailsubs.d", Delivery::Paused),
];

/// Ours, and then those of Mailman and mlmmj.
const DELIVERY_WORDS: &[(&str, Delivery)] = &[
    ("each", Delivery::Each),
    ("digest", Delivery::Digest),
    ("paused", Delivery::Paused),
    ("bouncing", Delivery::Bouncing),
    ("regular", Delivery::Each),
    ("normal", Delivery::Each),
    ("enabled", Delivery::Each),
    ("mime_digests", Delivery::Digest),
    ("plaintext_digests", Delivery::Digest),
    ("summary_digests", Delivery::Digest),
    ("nomail", Delivery::Paused),
    ("by_user", Delivery::Paused),
    ("by_moderator", Delivery::Paused),
    ("by_bounces", Delivery::Bouncing),
];

/// The members-to-be in a file or in an mlmmj list's folder, each once. `delivery` overrides what
/// stands there. One faulty line prevents them all.
pub fn read(
    path: &Path,
    list: &List,
    delivery: Option<Delivery>,
    now: jiff::Timestamp,
) -> Result<Vec<Member>, Problems> {
    let files = match path.is_dir() {
        true => mlmmj_files(path)?,
        false => vec![(path.to_owned(), Delivery::Each)],
    };
    gather(files, roster::read, list, delivery, now)
}

/// The same for what was pasted into a form, which faults call `name`.
pub fn read_text(
    name: &str,
    text: &str,
    list: &List,
    now: jiff::Timestamp,
) -> Result<Vec<Member>, Problems> {
    let read =
        |name: &Path| roster::read_bytes(name, text.as_bytes(), pepsi_mail::Address::from_text);
    gather(vec![(name.into(), Delivery::Each)], read, list, None, now)
}

fn gather(
    files: Vec<(PathBuf, Delivery)>,
    read: impl Fn(&Path) -> Result<Vec<Listed>, Problems>,
    list: &List,
    delivery: Option<Delivery>,
    now: jiff::Timestamp,
) -> Result<Vec<Member>, Problems> {
    let (mut members, mut seen, mut problems) = (Vec::new(), HashSet::new(), Problems::default());
    for (file, usual) in files {
        for listed in problems.absorb(read(&file)).unwrap_or_default() {
            let plain = Member::new(list, listed.address.clone(), listed.name.as_deref(), now);
            let member = manage::check_person(list, &plain.address)
                .and_then(|()| with_columns(Member { delivery: usual, ..plain }, &listed, delivery))
                .map_err(|reason| Problem::at(&file, listed.line, reason))?;
            members.extend(seen.insert(member.address.canonical()).then_some(member));
        }
    }
    problems.or(members)
}

fn with_columns(
    mut member: Member,
    listed: &Listed,
    delivery: Option<Delivery>,
) -> Result<Member, String> {
    if delivery.is_none() {
        // A status other than "enabled" outweighs the mode, and so comes after it.
        for cell in ["delivery", "deliverymode", "deliverystatus"].map(|it| listed.column(it)) {
            let said = cell.map(|cell| choose(cell, DELIVERY_WORDS).or(Delivery::from_text(cell)));
            let said = said.transpose().map_err(|reason| format!("delivery: {reason}"))?;
            member.delivery = said.filter(|it| *it != Delivery::Each).unwrap_or(member.delivery);
        }
    }
    let moderated = listed.column("moderated").map(|cell| match cell {
        "0" | "1" => Ok(cell == "1"),
        _ => bool::from_text(cell).map_err(|reason| format!("moderated: {reason}")),
    });
    // A date in any other form could be read in several ways, and nothing depends on it.
    let joined_at = listed.column("joined").and_then(|cell| cell.parse().ok());
    Ok(Member {
        delivery: delivery.unwrap_or(member.delivery),
        moderated: moderated.transpose()?.unwrap_or(false),
        joined_at: joined_at.unwrap_or(member.joined_at),
        ..member
    })
}

/// mlmmj keeps a file for each first letter, and may leave it empty.
fn mlmmj_files(list: &Path) -> Result<Vec<(PathBuf, Delivery)>, Problem> {
    let folders = MLMMJ_FOLDERS.map(|(name, delivery)| (list.join(name), delivery));
    let unreadable = |path, error| Problem::in_file(path, format!("cannot be read: {error}"));
    let (mut files, mut is_a_list) = (Vec::new(), false);
    for (folder, delivery) in &folders {
        let found = match files_in(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.exists() => continue,
            found => found.map_err(|error| unreadable(folder, error))?,
        };
        is_a_list = true;
        files.extend(found.into_iter().map(|file| (file, *delivery)));
    }
    let advice = "this folder has no subscribers.d; name a file, or the folder of an mlmmj list";
    is_a_list.then_some(files).ok_or_else(|| Problem::in_file(list, advice))
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // Locks, and an editor's copies with people who have since left.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_stray = name.len() > 1 && (name.contains('.') || name.ends_with('~'));
        if !is_stray && !fs::read(&path)?.trim_ascii().is_empty() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// The line for `member` under [`CSV_HEADINGS`] (RFC 4180), which [`read`] takes back unchanged.
pub fn csv_line(member: &Member) -> String {
    let name = as_text(member.name.as_deref().unwrap_or_default());
    let address = match member.address.as_str() {
        // Bare, it would be read as two.
        address if address.contains('|') => format!("<{address}>"),
        address if address.starts_with(char::is_alphanumeric) => address.to_owned(),
        address => as_text(address),
    };
    let [name, address] = [name, address].map(|cell| match cell.contains(['"', ',', ';']) {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell,
    });
    let moderated = if member.moderated { "yes" } else { "no" };
    format!("{name},{address},{},{moderated},{:.0}\r\n", member.delivery, member.joined_at)
}
