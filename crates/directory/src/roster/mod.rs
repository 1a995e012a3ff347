//! Reads lists of addresses as people save them: lines of text, a table from a spreadsheet, or
//! the cards of an address book.
//!
//! Titles, headings, comments and contacts without mail are passed over. Anything else that is no
//! address is a problem with its line, and then nothing is given.

mod cards;
mod cell;
mod choice;
mod lines;
mod table;

use std::path::Path;

pub use cell::{as_text, mailboxes};
pub use choice::{ColumnChoice, ColumnDoubt, FileColumn, Sheet};
use pepsi_config::{Problem, Problems, Value, file, text};
use pepsi_mail::Address;

/// After so many, the file is probably of another kind.
const MAX_PROBLEMS: usize = 20;

/// How the files begin that people mistake for a list, and what to do with them.
const OTHER_FORMATS: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "this is a spreadsheet or an archive; save it as CSV"),
    (b"\xD0\xCF\x11\xE0", "this is a spreadsheet; save it as CSV"),
    (b"SQLite format 3", "this is a database; export the contacts as CSV, vCard or LDIF"),
];

/// An address in a file. One that stands there twice is given twice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed<T = Address> {
    pub address: T,
    /// It has no control character.
    pub name: Option<String>,
    pub line: usize,
    /// The other cells of its row that are not empty, each after its heading, which may be.
    pub columns: Vec<(String, String)>,
}

impl<T> Listed<T> {
    /// The cell under the heading whose letters, in lower case, are `key`.
    pub fn column(&self, key: &str) -> Option<&str> {
        let column = self.columns.iter().find(|(heading, _)| table::letters(heading) == key);
        column.map(|(_, cell)| cell.as_str())
    }
}

/// A line or a row, before its addresses are read.
struct Item {
    line: usize,
    /// The cells that must hold addresses, or why the line cannot be read.
    cells: Result<Vec<String>, String>,
    name: Option<String>,
    columns: Vec<(String, String)>,
    /// All its cells, in their places.
    row: Vec<String>,
}

pub fn read(path: &Path) -> Result<Vec<Listed>, Problems> {
    read_with(path, Address::from_text)
}

/// The same for lists that may hold more than addresses, such as `@domain`.
pub fn read_with<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<Listed<T>>, Problems> {
    read_bytes(path, &bytes_of(path)?, parse)
}

pub fn bytes_of(path: &Path) -> Result<Vec<u8>, Problem> {
    file::read(path).map_err(|error| Problem::in_file(path, format!("cannot be read: {error}")))
}

pub fn read_bytes<T>(
    path: &Path,
    bytes: &[u8],
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<Listed<T>>, Problems> {
    sheet(path, bytes)?.listed_with(parse)
}

/// For a caller who lets people choose the columns.
pub fn sheet<'a>(path: &'a Path, bytes: &[u8]) -> Result<Sheet<'a>, Problems> {
    if let Some((_, advice)) = OTHER_FORMATS.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Err(Problem::in_file(path, *advice).into());
    }
    let text = text::decode(bytes);
    Ok(if let Some(items) = cards::read(&text) {
        Sheet { path, items, table: None }
    } else if let Some((table, items)) = table::read(&text) {
        Sheet { path, items, table: Some(table) }
    } else {
        Sheet { path, items: lines::read(&text), table: None }
    })
}

impl<'a> Sheet<'a> {
    pub fn path(&self) -> &'a Path {
        self.path
    }

    fn listed_with<T>(
        &self,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<Listed<T>>, Problems> {
        let (mut listed, mut faults) = (Vec::new(), Vec::new());
        for item in &self.items {
            if let Err(reason) = item.add_to(&mut listed, &parse) {
                faults.push(Problem::at(self.path, item.line, reason));
            }
        }
        if faults.is_empty() && listed.is_empty() {
            faults.push(Problem::in_file(self.path, "there is no address in this file"));
        }
        first_problems(faults).or(listed)
    }
}

/// As many as are worth reading.
pub fn first_problems(mut faults: Vec<Problem>) -> Problems {
    if faults.len() > MAX_PROBLEMS {
        let more = faults.split_off(MAX_PROBLEMS);
        let message = format!("this and {} more lines cannot be read either", more.len() - 1);
        faults.push(Problem { message, ..more[0].clone() });
    }
    let mut problems = Problems::default();
    faults.into_iter().for_each(|fault| problems.push(fault));
    problems
}

impl Item {
    fn faulty(line: usize, reason: &str) -> Self {
        Self { line, cells: Err(reason.into()), name: None, columns: Vec::new(), row: Vec::new() }
    }

    fn add_to<T>(
        &self,
        listed: &mut Vec<Listed<T>>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<(), String> {
        for (address, name) in self.cells.as_ref()?.iter().flat_map(|it| cell::mailboxes(it)) {
            if address.contains([char::REPLACEMENT_CHARACTER, '\0']) {
                return Err(format!("{address:?} has a broken letter; save the file as UTF-8"));
            }
            let name = name.or_else(|| self.name.clone()).map(|it| cell::plain_name(&it));
            let (line, columns) = (self.line, self.columns.clone());
            listed.push(Listed { address: parse(&address)?, name, line, columns });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, String> {
        let listed = read_bytes(Path::new("f"), bytes, Address::from_text);
        let show = |it: &Listed| {
            format!("{}:{}<{}>", it.line, it.name.as_deref().unwrap_or_default(), it.address)
        };
        listed.map(|all| all.iter().map(show).collect()).map_err(|problems| problems.to_string())
    }

    #[test]
    fn lists_are_read_as_people_save_them() {
        for (saved, expected) in [
            (
                &b"Friends\n\n# old\na@x.test # met 2020\nmailto:b@x.test?subject=Hi"[..],
                "4:<a@x.test>5:<b@x.test>",
            ),
            (b"\"Lee, Al\" <a@x.test>; b@x.test (Bo, B.)", "1:Lee, Al<a@x.test>1:Bo, B.<b@x.test>"),
            (
                b"Lee, Al <a@x.test>\r'b@x.test' c@x.test",
                "1:Lee, Al<a@x.test>2:<b@x.test>2:<c@x.test>",
            ),
            (
                b"a@x.test Al Lee\nb@x.test - Lee, Bo\nCy Lee c@x.test\ndi@x.test di\ne@x.test \"E\"",
                "1:Al Lee<a@x.test>2:Lee, Bo<b@x.test>3:Cy Lee<c@x.test>4:di<di@x.test>5:E<e@x.test>",
            ),
            (
                b"BEGIN:VCARD\r\nFN:Lee\\, Al\r\nitem1.EMAIL;TYPE=HOME:a@x.\r\n test\r\n\
                  NOTE:z@x.test\r\nEND:VCARD\r\nBEGIN:VCARD\r\nFN:No mail\r\nEND:VCARD\r\n\
                  begin:vcard\r\nN;CHARSET=UTF-8;ENCODING=QUOTED-PRINTABLE:Lee;Ren=C3=\r\n=A9e\r\n\
                  EMAIL;PREF;INTERNET:b@x.test\r\nend:vcard",
                "3:Lee, Al<a@x.test>13:Ren\u{E9}e Lee<b@x.test>",
            ),
            (
                b"dn: cn=Al,mail=a@x.test\ncn:: UmVuw6ll\nmail: a@x.test\nmozillaSecondEmail: b@x\n .test\n\n\
                  dn: cn=Club\nmember: cn=Z,mail=z@x.test\n",
                "3:Ren\u{E9}e<a@x.test>4:Ren\u{E9}e<b@x.test>",
            ),
            (b"date 1\nemail a@x.test\ngecos Al\n\nemail b@x.test\n", "2:Al<a@x.test>5:<b@x.test>"),
            (b"7;Ren\xE9e;a@x.test\r\n", "1:Ren\u{E9}e<a@x.test>"),
            (b"By z@x.test;\n\nName;E-Mail\n\nLee, Al;a@x.test\nNo mail;\n", "5:Lee, Al<a@x.test>"),
            (
                b"First Name,Last Name,Notes,E-mail Address,E-mail Display Name,E-mail 2 Address\n\
                  Al,Lee,\"ask\nz@x.test\",a@x.test,Al (a@x.test),b@x.test\nBo,,,c@x.test,,",
                "2:Al Lee<a@x.test>2:Al Lee<b@x.test>4:Bo<c@x.test>",
            ),
            (
                b"Name,E-mail 1 - Type,E-mail 1 - Value\nAl,* Home,a@x.test ::: b@x.test",
                "2:Al<a@x.test>2:Al<b@x.test>",
            ),
        ] {
            assert_eq!(read(saved).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        for (saved, start) in [
            ("a.x.test\nb@x.test", "f:1: "),
            ("a@x.test\nBo", "f:2: "),
            ("al lee@x.test", "f:1: "),
            ("Al lee@x.test", "f:1: "),
            ("al@mail.exam ple.test", "f:1: "),
            ("al@x. Test", "f:1: "),
            ("dev@x.test has no members", "f:1: "),
            ("BEGIN:VCARD\nEMAIL:a@x.test", "f:1: this card has no END"),
            ("dn: a\nmail:: !", "f:2: mail: the value"),
            ("Name,Email\nAl,a@x.test\nBo,b.x.test", "f:3: "),
            ("Name,Email,Town\nAl,a@x.test,\nBo,,b@x.test", "f:3: "),
            ("Email,Name\na@x.test,\"Al\nb@x.test,Bo", "f:2: "),
            ("Name,Email\n", "f: there is no address"),
            ("PK\x03\x04", "f: this is a spreadsheet"),
        ] {
            let problem = read(saved.as_bytes()).unwrap_err();
            assert!(problem.starts_with(start), "{saved:?}: {problem}");
        }
    }
}
