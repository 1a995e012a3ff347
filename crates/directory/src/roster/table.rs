//! Reads a table (RFC 4180, with any common separator) whose headings say where the addresses are.

use pepsi_mail::Address;

use super::{Item, cell};

/// The headings are looked for in so many rows.
const TITLE_ROWS: usize = 30;

/// Headings are compared by their letters alone, in lower case.
const ADDRESS_HEADINGS: &[&str] =
    &["email", "emailaddress", "emailadresse", "emailvalue", "mail", "primaryemail", "courriel"];
/// A heading with one of these in it counts if its column holds mostly addresses.
const ADDRESS_HINTS: &[&str] = &["mail", "address", "adres", "correo", "sender"];
/// Outlook repeats each address under "E-mail Display Name".
const NAME_HINTS: &[&str] = &["name", "nom"];
const FULL_NAME: &[&str] = &["fullname", "displayname", "realname", "anzeigename"];
/// Beside a first name, "Name" is the last name, unless it begins with the first.
const NAME_PARTS: [&[&str]; 3] = [
    &["firstname", "givenname", "vorname", "prénom"],
    &["middlename"],
    &["lastname", "familyname", "surname", "nachname", "name", "nom"],
];

struct Record {
    line: usize,
    cells: Vec<String>,
    /// It swallows the lines after it.
    has_open_quote: bool,
}

pub(super) struct Table {
    pub headings: Vec<String>,
    /// The letters of each heading.
    keys: Vec<String>,
    pub address_columns: Vec<usize>,
}

/// `None` if the text has no such headings.
pub(super) fn read(text: &str) -> Option<(Table, Vec<Item>)> {
    let candidates = cell::SEPARATORS.into_iter().flat_map(|separator| {
        let first = records(text, separator).take(TITLE_ROWS).enumerate();
        first.map(move |(index, record)| (record.width_as_headings(), separator, index))
    });
    let (_, separator, index) =
        candidates.filter(|(width, ..)| *width > 1).min_by_key(|it| std::cmp::Reverse(it.0))?;
    let all = Vec::from_iter(records(text, separator));
    let (titles, [headings, rows @ ..]) = all.split_at(index) else { return None };
    let table = Table::new(&headings.cells, rows);
    let has_address = |title: &Record| table.address_cells(title).any(is_address);
    if table.address_columns.is_empty() || titles.iter().any(has_address) {
        return None;
    }
    let rows = rows.iter().filter(|row| row.cells != headings.cells && !row.is_comment());
    let items = rows.map(|row| table.item(row)).collect();
    Some((table, items))
}

fn records(text: &str, separator: char) -> impl Iterator<Item = Record> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator as u8)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    std::iter::from_fn(move || {
        let start = reader.position().clone();
        // Text in memory, in rows of any length, gives no error.
        reader.read_record(&mut record).ok().filter(|is_read| *is_read)?;
        let raw = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        let blank_lines = raw.bytes().take_while(|byte| *byte == b'\n').count();
        Some(Record {
            line: start.line() as usize + blank_lines,
            cells: record.iter().map(|cell| cell.trim().to_owned()).collect(),
            has_open_quote: raw.trim().contains('\n') && raw.matches('"').count() % 2 == 1,
        })
    })
}

impl Record {
    /// How many headings it has, if it can be the row of headings.
    fn width_as_headings(&self) -> usize {
        let may_be = self.cells.iter().any(|cell| hints_at_addresses(&letters(cell)))
            && !self.cells.iter().any(|cell| cell.contains('@'));
        self.cells.iter().filter(|cell| may_be && !cell.is_empty()).count()
    }

    /// `#12` is a member's number.
    fn is_comment(&self) -> bool {
        let rest = self.cell(0).strip_prefix('#');
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
            || self.cell(0).starts_with("```")
    }

    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

impl Table {
    fn new(headings: &[String], rows: &[Record]) -> Self {
        let keys = Vec::from_iter(headings.iter().map(|heading| letters(heading)));
        let holds_addresses = |column: &usize| {
            let cells = || rows.iter().map(|row| row.cell(*column)).filter(|it| !it.is_empty());
            let are_most = || cells().filter(|it| it.contains('@')).count() * 2 > cells().count();
            let key = keys[*column].as_str();
            ADDRESS_HEADINGS.contains(&key) || (hints_at_addresses(key) && are_most())
        };
        let address_columns = (0..keys.len()).filter(holds_addresses).collect();
        Self { headings: headings.to_vec(), keys, address_columns }
    }

    fn address_cells<'a>(&self, row: &'a Record) -> impl Iterator<Item = &'a str> {
        self.address_columns.iter().map(|column| row.cell(*column)).filter(|it| !it.is_empty())
    }

    fn item(&self, row: &Record) -> Item {
        let heading = |column| self.headings.get(column).cloned().unwrap_or_default();
        let others = row.cells.iter().enumerate();
        let others = others.filter(|(at, it)| !it.is_empty() && !self.address_columns.contains(at));
        let columns = Vec::from_iter(others.map(|(at, cell)| (heading(at), cell.clone())));
        let addresses = Vec::from_iter(self.address_cells(row).map(str::to_owned));
        let astray = || columns.iter().map(|(_, cell)| cell).find(|cell| is_address(cell));
        let cells = if row.has_open_quote {
            Err("a quotation mark on this line is never closed".into())
        } else if addresses.is_empty()
            && let Some(address) = astray()
        {
            Err(format!("{address} is not in the column {:?}", heading(self.address_columns[0])))
        } else {
            Ok(addresses)
        };
        Item { line: row.line, cells, name: self.name(row), columns, row: row.cells.clone() }
    }

    fn name(&self, row: &Record) -> Option<String> {
        let under = |keys: &[&str]| {
            let column = |key: &&str| self.keys.iter().position(|it| it == key);
            keys.iter().filter_map(column).map(|at| row.cell(at)).find(|cell| !cell.is_empty())
        };
        let name = match (under(FULL_NAME), NAME_PARTS.map(under)) {
            (Some(full), _) => full.to_owned(),
            (_, [Some(first), _, Some(last)]) if last.split(' ').next() == Some(first) => {
                last.into()
            }
            (_, parts) => Vec::from_iter(parts.into_iter().flatten()).join(" "),
        };
        // Google Groups has no other.
        Some(name).filter(|name| !name.is_empty()).or_else(|| Some(under(&["nickname"])?.into()))
    }
}

pub(super) fn letters(heading: &str) -> String {
    heading.to_lowercase().chars().filter(|c| c.is_alphabetic()).collect()
}

fn hints_at_addresses(key: &str) -> bool {
    let has = |hints: &[&str]| hints.iter().any(|hint| key.contains(hint));
    ADDRESS_HEADINGS.contains(&key) || (has(ADDRESS_HINTS) && !has(NAME_HINTS))
}

fn is_address(cell: &str) -> bool {
    cell::mailboxes(cell).iter().any(|(address, _)| address.parse::<Address>().is_ok())
}
