//! The columns of a file, for a person to choose from where the file does not say which are meant.

use std::path::Path;

use pepsi_config::{Problem, Problems, Value};
use pepsi_mail::Address;

use super::{Item, Listed, table};

const MAX_COLUMNS: usize = 200;
const MAX_SAMPLE_CHARS: usize = 40;
/// A heading of these alone is about the person's own address, unlike "Manager email".
const OWN_WORDS: &str = "email mail address adresse courriel correo electrónico value primary \
                         secondary second home work business personal private privat other \
                         alternate alternative additional member";

/// Headings, or numbers from 1. Where there is none, the file decides. The name `none` is no column.
#[derive(Default)]
pub struct ColumnChoice {
    pub addresses: Vec<String>,
    pub names: Vec<String>,
}

pub struct FileColumn {
    /// From 1.
    pub number: usize,
    /// Empty in a file without headings.
    pub heading: String,
    pub sample: String,
}

/// Several columns could be meant.
pub struct ColumnDoubt {
    pub reason: String,
    /// The number of the likeliest.
    pub guess: usize,
}

/// A file's rows, whose addresses have not been read yet.
pub struct Sheet<'a> {
    pub(super) path: &'a Path,
    pub(super) items: Vec<Item>,
    pub(super) table: Option<table::Table>,
}

impl Sheet<'_> {
    /// Those in which any row has something. Cards have none.
    pub fn columns(&self) -> Vec<FileColumn> {
        let column = |at: usize| {
            let sample = self.items.iter().map(|item| item.cell(at)).find(|it| !it.is_empty())?;
            let sample = sample.chars().take(MAX_SAMPLE_CHARS).collect();
            Some(FileColumn { number: at + 1, heading: self.heading(at).into(), sample })
        };
        (0..self.width()).filter_map(column).collect()
    }

    /// A row may have other people's addresses too.
    pub fn address_doubt(&self) -> Option<ColumnDoubt> {
        let (found, guess) = if let Some(table) = &self.table {
            let is_filled = |at: &usize| self.items.iter().any(|item| !item.cell(*at).is_empty());
            let found = Vec::from_iter(table.address_columns.iter().copied().filter(is_filled));
            let is_own = |at: &usize| is_own_address(self.heading(*at));
            if found.len() < 2 || found.iter().all(is_own) {
                return None;
            }
            let guess = found.iter().copied().find(is_own).unwrap_or(found[0]);
            (found, guess)
        } else {
            // Addresses alone are a list, as in a To field.
            let is_record = |item: &&Item| item.address_cells().len() > 1 && item.has_text();
            let found = self.items.iter().find(is_record)?.address_cells();
            let guess = found[0];
            (found, guess)
        };
        let reason = format!("there are addresses in the columns {}", self.describe(&found));
        Some(ColumnDoubt { reason, guess: guess + 1 })
    }

    /// Without headings, a department looks like a name.
    pub fn name_doubt(&self) -> Option<ColumnDoubt> {
        if self.table.is_some() {
            return None;
        }
        let records = self.items.iter().filter(|item| item.has_text());
        let found = records.map(Item::text_cells).find(|cells| cells.len() > 1)?;
        let score = |at: &usize| self.items.iter().map(|item| item.likeness(*at)).sum::<usize>();
        let guess = found.iter().copied().rev().max_by_key(score)?;
        let reason = format!("the names could be in the columns {}", self.describe(&found));
        Some(ColumnDoubt { reason, guess: guess + 1 })
    }

    /// Takes addresses and names from these columns alone.
    pub fn choose(&mut self, choice: &ColumnChoice) -> Result<(), Problem> {
        let addresses = self.positions(&choice.addresses)?;
        let has_no_names = choice.names == ["none"];
        let names = if has_no_names { Vec::new() } else { self.positions(&choice.names)? };
        for item in &mut self.items {
            if has_no_names || !names.is_empty() {
                item.name = Some(item.filled(&names).join(" ")).filter(|name| !name.is_empty());
            }
            if addresses.is_empty() {
                continue;
            }
            if self.table.is_none() && choice.names.is_empty() {
                item.name = item.text_cells().first().map(|at| item.cell(*at).to_owned());
            }
            let cells = item.filled(&addresses);
            if self.table.is_none() && cells.is_empty() {
                item.cells = Err("the chosen column is empty on this line".into());
            } else if item.cells.is_ok() {
                item.cells = Ok(cells);
            }
        }
        Ok(())
    }

    pub fn listed(&self) -> Result<Vec<Listed>, Problems> {
        self.listed_with(Address::from_text)
    }

    fn positions(&self, typed: &[String]) -> Result<Vec<usize>, Problem> {
        let position = |typed: &String| {
            let by_number = typed.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let is_named = |at: &usize| self.heading(*at).to_lowercase() == typed.to_lowercase();
            let found = by_number.or_else(|| (0..self.width()).find(is_named));
            let missing = || Problem::in_file(self.path, format!("there is no column {typed:?}"));
            found.filter(|at| *at < self.width()).ok_or_else(missing)
        };
        typed.iter().map(position).collect()
    }

    fn width(&self) -> usize {
        self.items.iter().map(|item| item.row.len()).max().unwrap_or(0).min(MAX_COLUMNS)
    }

    fn heading(&self, at: usize) -> &str {
        self.table.as_ref().and_then(|table| table.headings.get(at)).map_or("", String::as_str)
    }

    /// Such as `1 ("Sales") and 2 ("Bob Ray")`.
    fn describe(&self, positions: &[usize]) -> String {
        let mut described = Vec::new();
        for FileColumn { number, heading, sample } in self.columns() {
            if positions.contains(&(number - 1)) {
                let label = if heading.is_empty() { sample } else { heading };
                described.push(format!("{number} ({label:?})"));
            }
        }
        described.join(" and ")
    }
}

impl Item {
    fn cell(&self, at: usize) -> &str {
        self.row.get(at).map_or("", String::as_str)
    }

    fn filled(&self, positions: &[usize]) -> Vec<String> {
        let cells = positions.iter().map(|at| self.cell(*at).to_owned());
        cells.filter(|cell| !cell.is_empty()).collect()
    }

    fn address_cells(&self) -> Vec<usize> {
        (0..self.row.len()).filter(|at| self.cell(*at).contains('@')).collect()
    }

    fn text_cells(&self) -> Vec<usize> {
        let is_text = |cell: &str| !cell.contains('@') && cell.contains(char::is_alphabetic);
        (0..self.row.len()).filter(|at| is_text(self.cell(*at))).collect()
    }

    /// In `Lee, Al <al@example.org>, Ray, Bo <bo@example.org>` the text belongs to the addresses.
    fn has_text(&self) -> bool {
        !self.text_cells().is_empty() && !self.row.iter().any(|cell| cell.contains('<'))
    }

    /// How much a cell looks like the name that goes with the row's address.
    fn likeness(&self, at: usize) -> usize {
        let address = self.address_cells().first().map_or("", |at| self.cell(*at)).to_lowercase();
        let user = address.split('@').next().unwrap_or_default();
        let name = self.cell(at).to_lowercase();
        let is_in_address = name.split_whitespace().any(|word| user.contains(word));
        2 * usize::from(is_in_address) + usize::from(name.contains(' '))
    }
}

fn is_own_address(heading: &str) -> bool {
    let letters = table::letters(heading);
    let mut rest = letters.as_str();
    while let Some(shorter) = OWN_WORDS.split_whitespace().find_map(|it| rest.strip_prefix(it)) {
        rest = shorter;
    }
    rest.is_empty()
}
