//! The order of a table's rows: a column's name, with `-` before it for the highest first.

use serde::Serialize;
use serde_json::Value;

use crate::Failure;

#[derive(Clone)]
pub struct Sort {
    pub column: String,
    pub is_descending: bool,
}

pepsi_config::value!(Sort, "column or -column", |text| {
    Ok(Self { column: text.trim_start_matches('-').into(), is_descending: text.starts_with('-') })
});

impl Sort {
    /// What follows `ORDER BY`. `columns` pairs each name with its SQL.
    pub fn order_by(&self, columns: &[(&str, &str)]) -> Result<String, Failure> {
        let found = columns.iter().find(|(name, _)| *name == self.column);
        let (_, sql) = found.ok_or_else(|| self.unknown())?;
        Ok(format!("{sql} {}", if self.is_descending { "DESC" } else { "ASC" }))
    }

    /// Sorts a whole list by the member that has the column's name.
    pub fn apply<T: Serialize>(&self, rows: &mut Vec<T>) -> Result<(), Failure> {
        let mut keyed = Vec::new();
        for row in rows.drain(..) {
            let object = serde_json::to_value(&row)?;
            let key = match object.get(&self.column).ok_or_else(|| self.unknown())? {
                Value::Null => (f64::MIN, String::new()),
                Value::Number(number) => (number.as_f64().unwrap_or_default(), String::new()),
                Value::String(text) => (0.0, text.to_lowercase()),
                other => (0.0, other.to_string()),
            };
            keyed.push((key, row));
        }
        keyed.sort_by(|(a, _), (b, _)| {
            let order = a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1));
            if self.is_descending { order.reverse() } else { order }
        });
        rows.extend(keyed.into_iter().map(|(_, row)| row));
        Ok(())
    }

    fn unknown(&self) -> Failure {
        Failure::invalid(format!("There is no column {:?} to sort by.", self.column))
    }
}
