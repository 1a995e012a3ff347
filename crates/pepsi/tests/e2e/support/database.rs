//! A database of its own for each test server, on either engine.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, OpenFlags};

use super::wait::PATIENCE;
use super::{TestResult, output_of, program};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    #[default]
    Sqlite,
    Postgres,
}

/// Makes the tests `NAME::sqlite` and `NAME::postgres` of each `fn NAME(Engine) -> TestResult`.
macro_rules! on_both_engines {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() -> $crate::support::TestResult {
                super::$name($crate::support::Engine::Sqlite)
            }

            #[test]
            fn postgres() -> $crate::support::TestResult {
                super::$name($crate::support::Engine::Postgres)
            }
        }
    )+};
}

pub(crate) use on_both_engines;

pub enum Database {
    Sqlite { data_dir: PathBuf },
    Postgres { cluster: String, name: String },
}

impl Database {
    pub fn create(engine: Engine, data_dir: &Path) -> TestResult<Self> {
        if engine == Engine::Sqlite {
            return Ok(Self::Sqlite { data_dir: data_dir.to_owned() });
        }
        let cluster = env::var("PEPSI_TEST_POSTGRES")
            .context("PEPSI_TEST_POSTGRES names no PostgreSQL: run scripts/test")?;
        let name = format!("test_{:016x}", fastrand::u64(..));
        psql(&cluster, &format!("CREATE DATABASE {name}"))?;
        Ok(Self::Postgres { cluster, name })
    }

    /// The value of `DATABASE`, which SQLite does without.
    pub fn url(&self) -> Option<String> {
        let Self::Postgres { cluster, name } = self else { return None };
        Some(format!("{}/{name}", cluster.rsplit_once('/')?.0))
    }

    pub fn sql(&self, statements: &str) -> TestResult<Vec<String>> {
        match self {
            Self::Sqlite { data_dir } => sqlite(data_dir, statements),
            Self::Postgres { .. } => psql(&self.url().context("malformed URL")?, statements),
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Self::Postgres { cluster, name } = self
            && let Err(error) = psql(cluster, &format!("DROP DATABASE {name} WITH (FORCE)"))
        {
            eprintln!("{error:#}");
        }
    }
}

fn psql(url: &str, statements: &str) -> TestResult<Vec<String>> {
    let output = output_of(
        program("psql")?
            .env("PGOPTIONS", "-c search_path=pepsi")
            .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .args(["--dbname", url, "--command", statements]),
    )?;
    Ok(output.lines().map(str::to_owned).collect())
}

fn sqlite(data_dir: &Path, statements: &str) -> TestResult<Vec<String>> {
    let file = data_dir.join("pepsi.sqlite");
    let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(PATIENCE)?;
    let mut lines = Vec::new();
    let mut batch = Batch::new(&connection, statements);
    while let Some(mut statement) = batch.next()? {
        let columns = statement.column_count();
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let cells: Vec<_> = (0..columns).map(|index| text(row.get_ref_unwrap(index))).collect();
            lines.push(cells.join("|"));
        }
    }
    Ok(lines)
}

fn text(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null => String::new(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}
