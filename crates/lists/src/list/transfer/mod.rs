//! Member lists as files: those of people and of other list managers, and our own CSV.

mod columns;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use pepsi_config::{Problem, Problems};
use pepsi_directory::roster::{self, ColumnChoice, ColumnDoubt, Listed, Sheet, as_text};
use pepsi_mail::Address;

use self::columns::Membership;
use super::{Delivery, List, Member};

/// With the mark that tells a spreadsheet of UTF-8. The name comes first because a spreadsheet that
/// expects semicolons heeds only the quotes at the start of a line.
pub const CSV_HEADINGS: &str = "\u{FEFF}name,email,delivery,moderated,joined\r\n";

/// The folders of an mlmmj list. Who is in two of them gets what the earlier says.
const MLMMJ_FOLDERS: [(&str, Delivery); 3] = [
    ("subscribers.d", Delivery::Each),
    ("digesters.d", Delivery::Digest),
    ("nomailsubs.d", Delivery::Paused),
];

/// Mailchimp exports a file for each status. That of people who never subscribed differs from that
/// of its members by nothing but its name.
const MAILCHIMP_OTHERS: [&str; 3] = ["nonsubscribed_", "unsubscribed_", "cleaned_"];

/// How to choose the column of the addresses, and that of the names.
type Advice = [&'static str; 2];
pub const IN_COMMAND: Advice =
    ["choose with --address-column", "choose with --name-column, which also takes none"];
pub const IN_API: Advice = ["choose with address_column", "choose with name_column"];
pub const IN_FORM: Advice = ["choose one in the preview"; 2];

/// The people in a member file, each once.
#[derive(Default)]
pub struct Import {
    pub members: Vec<Member>,
    /// Those who are not members there, such as the banned: where each stands, and why.
    pub left_out: Vec<Problem>,
}

/// Reads a file, or an mlmmj list's folder. `delivery` overrides that of the members there. One
/// faulty line prevents them all.
pub fn read(
    path: &Path,
    choice: &ColumnChoice,
    list: &List,
    delivery: Option<Delivery>,
    now: Timestamp,
) -> Result<Import, Problems> {
    let files = if path.is_dir() { mlmmj_files(path)? } else { vec![(path.to_owned(), None)] };
    let mut problems = Problems::default();
    let mut rows = Vec::new();
    for (file, usual) in files {
        let member_file = MemberFile { path: &file, list, delivery: delivery.or(usual), now };
        let of_file = sheet_of(&file).and_then(|sheet| member_file.rows(sheet, choice, IN_COMMAND));
        rows.extend(problems.absorb(of_file).unwrap_or_default());
    }
    problems.or(Import::of(rows))
}

/// The same for what was sent in a form.
pub fn read_sheet(
    sheet: Sheet<'_>,
    choice: &ColumnChoice,
    advice: Advice,
    list: &List,
    now: Timestamp,
) -> Result<Import, Problems> {
    let file = MemberFile { path: sheet.path(), list, delivery: None, now };
    Ok(Import::of(file.rows(sheet, choice, advice)?))
}

pub fn sheet_of(file: &Path) -> Result<Sheet<'_>, Problems> {
    roster::sheet(file, &roster::bytes_of(file)?)
}

/// All that a file lists in these `columns`, whatever it says of their delivery.
pub fn addresses(
    mut sheet: Sheet<'_>,
    columns: Vec<String>,
    advice: &str,
) -> Result<Vec<Address>, Problems> {
    check_doubt(&sheet, sheet.address_doubt(), &columns, advice)?;
    sheet.choose(&ColumnChoice { addresses: columns, names: Vec::new() })?;
    Ok(sheet.listed()?.into_iter().map(|listed| listed.address).collect())
}

fn check_doubt(
    sheet: &Sheet<'_>,
    doubt: Option<ColumnDoubt>,
    chosen: &[String],
    advice: &str,
) -> Result<(), Problem> {
    match doubt.filter(|_| chosen.is_empty()) {
        Some(doubt) => Err(Problem::in_file(sheet.path(), format!("{}; {advice}", doubt.reason))),
        None => Ok(()),
    }
}

impl Import {
    /// Such as `3 added, 1 already there`.
    pub fn summary(&self, added: usize) -> String {
        let summary = format!("{added} added, {} already there", self.members.len() - added);
        match self.left_out.len() {
            0 => summary,
            count => format!("{summary}, {count} left out"),
        }
    }

    fn of(rows: Vec<ImportedRow>) -> Self {
        let mut deciding: HashMap<String, usize> = HashMap::new();
        for (index, row) in rows.iter().enumerate() {
            let earlier = deciding.entry(row.member.address.canonical()).or_insert(index);
            let before = rows[*earlier].membership;
            if row.membership == Membership::Barred || before == Membership::Absent {
                *earlier = index;
            }
        }
        let mut import = Self::default();
        for (index, row) in rows.into_iter().enumerate() {
            if deciding.get(&row.member.address.canonical()) != Some(&index) {
                continue;
            }
            match row.left_out {
                Some(reason) => import.left_out.push(reason),
                None => import.members.push(row.member),
            }
        }
        import
    }
}

/// What one line of a file says of one address.
struct ImportedRow {
    member: Member,
    membership: Membership,
    /// Why it makes no member.
    left_out: Option<Problem>,
}

struct MemberFile<'a> {
    path: &'a Path,
    list: &'a List,
    /// It overrides what the file says.
    delivery: Option<Delivery>,
    now: Timestamp,
}

impl MemberFile<'_> {
    fn rows(
        &self,
        mut sheet: Sheet<'_>,
        choice: &ColumnChoice,
        [for_addresses, for_names]: Advice,
    ) -> Result<Vec<ImportedRow>, Problems> {
        check_doubt(&sheet, sheet.address_doubt(), &choice.addresses, for_addresses)?;
        sheet.choose(choice)?;
        let rows = self.lines(&sheet.listed()?)?;
        // Last, since a second text may be a word like `digest`, which has better advice.
        check_doubt(&sheet, sheet.name_doubt(), &choice.names, for_names)?;
        Ok(rows)
    }

    fn lines(&self, listed: &[Listed]) -> Result<Vec<ImportedRow>, Problems> {
        let mut rows = Vec::new();
        let mut faults = Vec::new();
        let mut first_of = HashMap::new();
        for listed in listed {
            let row = match self.line(listed) {
                Ok(row) => row,
                Err(reason) => {
                    faults.push(Problem::at(self.path, listed.line, reason));
                    continue;
                }
            };
            let Member { address, delivery, .. } = &row.member;
            if row.left_out.is_none() {
                let first = first_of.entry(address.canonical()).or_insert((listed.line, *delivery));
                let (line, earlier) = *first;
                if earlier != *delivery {
                    let reason =
                        format!("{address} has {delivery} here, but {earlier} on line {line}");
                    faults.push(Problem::at(self.path, listed.line, reason));
                }
            }
            rows.push(row);
        }
        roster::first_problems(faults).or(rows)
    }

    fn line(&self, listed: &Listed) -> Result<ImportedRow, String> {
        let Self { path, list, delivery, now } = *self;
        let address = &listed.address;
        let mut said = columns::read(listed, delivery.is_some(), now)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if MAILCHIMP_OTHERS.iter().any(|start| name.starts_with(start)) && name.contains("_export")
        {
            said.membership = Membership::Barred;
            said.because = "this is Mailchimp's file of those who get no mail".into();
        }
        let mut member = Member::new(list, address.clone(), listed.name.as_deref(), now);
        let Some(own) = said.membership.delivery() else {
            let reason = format!("{address} is left out: {}", said.because);
            let left_out = Some(Problem::at(path, listed.line, reason));
            return Ok(ImportedRow { member, membership: said.membership, left_out });
        };
        list.check_person(address)?;
        member.delivery = delivery.unwrap_or(own);
        member.moderated = said.moderated;
        // A date in any other form could be read in several ways, and nothing depends on it.
        member.joined_at = listed.column("joined").and_then(|it| it.parse().ok()).unwrap_or(now);
        Ok(ImportedRow { member, membership: said.membership, left_out: None })
    }
}

/// mlmmj keeps a file for each first letter, and may leave it empty.
fn mlmmj_files(list: &Path) -> Result<Vec<(PathBuf, Option<Delivery>)>, Problem> {
    let folders = MLMMJ_FOLDERS.map(|(name, delivery)| (list.join(name), delivery));
    let unreadable = |path, error| Problem::in_file(path, format!("cannot be read: {error}"));
    let (mut files, mut is_a_list) = (Vec::new(), false);
    for (folder, delivery) in &folders {
        let found = match files_in(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.exists() => continue,
            found => found.map_err(|error| unreadable(folder, error))?,
        };
        is_a_list = true;
        files.extend(found.into_iter().map(|file| (file, Some(*delivery))));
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
    let quote = |cell: &str| format!("\"{}\"", cell.replace('"', "\"\""));
    let [name, address] = [name, address]
        .map(|cell| if cell.contains(['"', ',', ';']) { quote(&cell) } else { cell });
    let moderated = if member.moderated { "yes" } else { "no" };
    format!("{name},{address},{},{moderated},{:.0}\r\n", member.delivery, member.joined_at)
}
