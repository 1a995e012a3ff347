//! Reads a whole database as of one moment, and fills an empty one, on either engine.
//!
//! Backing up, restoring and moving to PostgreSQL are all made of these two. Memory does not grow
//! with the database. With SQLite they block, so they are for commands.

mod load;
mod schema;

use std::fs::File;
use std::io::Write;
use std::path::Path;

pub use load::Load;
use serde::{Deserialize, Serialize};

use crate::engine::{Session, sqlite};
use crate::{Error, Record, Result, Settings, Value};

/// A batch ends once it has this many rows or bytes.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: usize = 2 << 20;

/// What a database holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub schema_version: i64,
    /// Each after those that it refers to.
    pub tables: Vec<Table>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub columns: Vec<String>,
    pub rows: u64,
}

impl Contents {
    pub fn rows(&self) -> u64 {
        self.tables.iter().fold(0, |sum, table| sum.saturating_add(table.rows))
    }

    /// The rows of the queue.
    pub fn messages(&self) -> u64 {
        self.table("workqueue").map_or(0, |table| table.rows)
    }

    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == name)
    }
}

/// A database as it was at one moment. Its schema is taken as it is, and never migrated.
pub struct Snapshot {
    session: Session,
    pub contents: Contents,
    /// Tables that Pepsi did not make, and which are left out.
    pub foreign_tables: Vec<String>,
}

impl Snapshot {
    /// Holds up no other process.
    pub async fn take(settings: &Settings) -> Result<Self> {
        Self::begin(match &settings.database {
            None => Session::sqlite(&settings.data_dir)?,
            Some(url) => Session::postgres(url).await?,
        })
        .await
    }

    /// Of an SQLite database that no other process has open, or can open while this exists.
    pub async fn take_alone(data_dir: &Path) -> Result<Self> {
        Self::begin(Session::sqlite_alone(data_dir)?).await
    }

    async fn begin(session: Session) -> Result<Self> {
        let begin = session.either("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        session.run(begin).await?;
        let contents = schema::contents(&session).await?;
        if contents.schema_version == 0 {
            return Err(Error::Data("Pepsi has never used this database".into()));
        }
        let mut foreign_tables = schema::table_names(&session).await?;
        foreign_tables.retain(|name| contents.table(name).is_none());
        Ok(Self { session, contents, foreign_tables })
    }

    pub async fn query(&self, select: &str) -> Result<Vec<Record>> {
        self.session.query(select).await
    }

    /// Hands over every row of every table, in batches.
    pub async fn read<E: From<Error>>(
        &self,
        mut take: impl AsyncFnMut(&Table, Vec<Vec<Value>>) -> Result<(), E>,
    ) -> Result<(), E> {
        for table in &self.contents.tables {
            let select = format!("SELECT {} FROM \"{}\"", table.column_list(), table.name);
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let gather = async |row: Vec<Value>| -> Result<(), E> {
                bytes += row.iter().map(Value::weight).sum::<usize>();
                batch.push(row);
                if batch.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                    bytes = 0;
                    take(table, std::mem::take(&mut batch)).await?;
                }
                Ok(())
            };
            self.session.stream(&select, gather).await?;
            if !batch.is_empty() {
                take(table, batch).await?;
            }
        }
        Ok(())
    }
}

/// Keeps Pepsi from opening the SQLite database in `data_dir` again. Gives the file that does so.
pub fn mark_moved(data_dir: &Path) -> Result<std::path::PathBuf> {
    let path = data_dir.join(sqlite::MOVED_FILE);
    let written = File::create(&path).and_then(|mut file| {
        writeln!(file, "pepsi migrate has moved {} to PostgreSQL.", sqlite::FILE)?;
        file.sync_all()?;
        File::open(data_dir)?.sync_all()
    });
    written.map_err(|error| Error::file(&path, error)).map(|()| path)
}
