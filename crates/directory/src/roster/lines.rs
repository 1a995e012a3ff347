//! Reads a list without headings: on each line, whatever has an `@` is an address.

use super::{Item, cell};

pub(super) fn read(text: &str) -> Vec<Item> {
    let mut items = Vec::new();
    for (text, line) in text.lines().zip(1..) {
        // A tab at the start follows an empty cell.
        let mut row = vec![String::new(); text.len() - text.trim_start_matches('\t').len()];
        let text = text.trim();
        row.extend(cells_of(text));
        let cells = Vec::from_iter(row.iter().filter(|cell| !cell.is_empty()).cloned());
        let is_title = items.is_empty() && !cells.iter().any(|it| resembles_an_address(it));
        if cells.is_empty() || is_title {
            continue;
        }
        let (addresses, others): (Vec<_>, Vec<_>) =
            cells.into_iter().partition(|cell| cell.contains('@'));
        let name = others.iter().find(|cell| cell.contains(char::is_alphabetic));
        let name = name.filter(|_| addresses.len() == 1).cloned();
        let columns = others.into_iter().map(|cell| (String::new(), cell)).collect();
        let cells = match addresses.is_empty() {
            _ if text.matches('"').count() % 2 == 1 => {
                Err("a quotation mark is left open; only under headings may a cell span lines"
                    .into())
            }
            true => Err("there is no address on this line".into()),
            false => Ok(addresses),
        };
        items.push(Item { line, cells, name, columns, row });
    }
    items
}

/// Up to a comment.
fn cells_of(line: &str) -> Vec<String> {
    let after_address = line.find('@').unwrap_or(line.len());
    let comment = [" #", "\t#"].iter().filter_map(|mark| line[after_address..].find(mark)).min();
    let line = comment.map_or(line, |start| &line[..after_address + start]);
    let cells = match cell::split(line) {
        _ if line.starts_with('#') || line.starts_with("```") => Vec::new(),
        // `Lee, Al <al@example.org>`
        cells if cells.len() == 2 && !cells[0].contains('@') && is_named_mailbox(line) => {
            vec![line]
        }
        _ if cell::is_address_then_name(line) => vec![line],
        cells => cells,
    };
    let unquoted = |cell| cell::unquoted(cell).replace("\"\"", "\"");
    cells.into_iter().map(unquoted).collect()
}

fn is_named_mailbox(line: &str) -> bool {
    line.ends_with('>') && line.contains(", ") && !line.contains(", <")
}

/// A slip on the first line, such as `al.example.org`, must not pass for a title.
fn resembles_an_address(cell: &str) -> bool {
    let ending = cell.trim_end_matches('>').rsplit_once('.').map_or("", |(_, ending)| ending);
    let is_one_word = !cell.contains(' ') || cell.contains(['<', '[']) || cell.contains(" at ");
    cell.contains('@')
        || (is_one_word && ending.len() > 1 && ending.chars().all(char::is_alphabetic))
}
