//! Inserts, replaces and deletes queue rows. Every fan-out is a [`Transaction`] of these.

use std::sync::LazyLock;

use super::row::{COLUMN_NAMES, COLUMNS};
use crate::sql::Bulk;
use crate::{Error, QueueId, Row, Statement, Transaction, sql};

static UPDATE: LazyLock<(String, Bulk)> = LazyLock::new(|| {
    let assign = |source: fn(usize, &str) -> String| {
        each_column(1, |number, name, _| format!("{name} = {}", source(number, name)))
    };
    let one = format!(
        "UPDATE workqueue SET {} WHERE id = $1 AND version = $2 - 1",
        assign(|number, _| format!("${number}"))
    );
    let many = format!(
        "UPDATE workqueue SET {} FROM {} AS new ({})
         WHERE workqueue.id = ANY ($1) AND workqueue.id = new.id
           AND workqueue.version = new.version - 1",
        assign(|_, name| format!("new.{name}")),
        unnest(),
        *COLUMN_NAMES
    );
    (one, Bulk { order: 0, text: many.into() })
});

static DELETE: Bulk = Bulk {
    order: 1,
    text: std::borrow::Cow::Borrowed(
        "DELETE FROM workqueue WHERE id = ANY ($1::bigint[])
         AND version = ($2::bigint[])[array_position($1, id)]",
    ),
};

static INSERT: LazyLock<(String, Bulk)> = LazyLock::new(|| {
    let into = format!("INSERT INTO workqueue ({})", *COLUMN_NAMES);
    let one = format!("{into} VALUES ({})", each_column(0, |number, _, _| format!("${number}")));
    (one, Bulk { order: 2, text: format!("{into} SELECT * FROM {}", unnest()).into() })
});

fn unnest() -> String {
    format!("unnest({})", each_column(0, |number, _, kind| format!("${number}::{kind}[]")))
}

fn each_column(skip: usize, term: impl Fn(usize, &str, &str) -> String) -> String {
    let terms = COLUMNS.iter().zip(1..).map(|((name, kind), number)| term(number, name, kind));
    terms.skip(skip).collect::<Vec<_>>().join(", ")
}

impl Transaction {
    /// Adds a row, whose body must have been placed with [`crate::Store::place_body`].
    pub fn insert_row(&mut self, row: &Row) {
        let (one, many) = &*INSERT;
        self.push(Statement::new(one, row.values()).in_bulk(many));
    }

    /// Raises the row's version and writes it; [`Error::Stale`] if someone else did so first.
    pub fn update_row(&mut self, row: &mut Row) {
        row.version += 1;
        let (one, many) = &*UPDATE;
        self.push_checked(Statement::new(one, row.values()).in_bulk(many));
    }

    /// Deletes a row; [`Error::Stale`] if it no longer has this version.
    pub fn delete_row(&mut self, id: QueueId, version: i64) {
        let one = "DELETE FROM workqueue WHERE id = $1 AND version = $2";
        self.push_checked(sql!(one, id, version).in_bulk(&DELETE));
    }

    fn push_checked(&mut self, statement: Statement) {
        self.push(Statement { guard: Some(Error::Stale), ..statement });
    }
}
