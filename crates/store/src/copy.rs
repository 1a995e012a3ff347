//! A throw-away copy of the database, in which a rehearsal may write what it likes.
//!
//! The copy is SQLite whatever the original is. The original is only read, and is not made if it
//! is missing. The queue, its bodies and the history are left behind.

use std::path::PathBuf;
use std::sync::Arc;

use crate::engine::Engine;
use crate::sql::placeholders;
use crate::{Error, Record, Result, Settings, Statement, Store, Transaction, migrations, sql};

impl Store {
    /// Copies the database of `original` into `folder`, which becomes the copy's `data_dir`.
    pub async fn copy_of(original: &Settings, folder: PathBuf) -> Result<Self> {
        let settings = Settings { data_dir: folder, database: None, ..original.clone() };
        let mut copy = Self::open(settings).await?;
        let shared = Arc::get_mut(&mut copy.0);
        let shared = shared.ok_or_else(|| Error::Data("the copy is in use already".into()))?;
        shared.is_copy = true;
        if let Some(source) = open_if_there(original).await?.map(Arc::new) {
            shared.original = Some(Self::with(source.clone(), original.clone())?);
            copy.fill_from(&source).await?;
        }
        Ok(copy)
    }

    /// For reading a table that is too large to be copied. It is `self` unless that is a copy.
    pub fn original(&self) -> &Self {
        self.0.original.as_ref().unwrap_or(self)
    }

    /// Whether this is a rehearsal's copy, so that nothing may be done to the outside world.
    pub fn is_copy(&self) -> bool {
        self.0.is_copy
    }

    async fn fill_from(&self, source: &Engine) -> Result<()> {
        let engine = &self.0.engine;
        // A running server may change one table after another has been read.
        engine.execute_urgently(sql!("PRAGMA foreign_keys = OFF")).await?;
        let tables = "SELECT name FROM sqlite_schema
                      WHERE type = 'table' AND name <> 'schema_version' AND name NOT GLOB 'sqlite_*'";
        let mut transaction = Transaction::default();
        for table in self.query_column::<String>(sql!(tables)).await? {
            if migrations::tables().any(|it| it.name == table && !it.is_for_explain) {
                continue;
            }
            let columns = sql!("SELECT '\"' || name || '\"' FROM pragma_table_info($1)", &table);
            let columns = self.query_column::<String>(columns).await?;
            let places = placeholders(1..=columns.len());
            let columns = columns.join(", ");
            let insert = format!("INSERT OR REPLACE INTO {table} ({columns}) VALUES ({places})");
            let select = format!("SELECT {columns} FROM {table}");
            let put = |record: Record| Statement::new(insert.clone(), record.0.collect());
            transaction.append(source.query(sql!(select)).await?.into_iter().map(put).collect());
        }
        // Nobody waits for this database, so the transaction may have any size.
        engine.commit(&[&transaction]).await?;
        engine.execute_urgently(sql!("PRAGMA foreign_keys = ON")).await.map(drop)
    }
}

/// `None` if nothing has made the schema yet.
async fn open_if_there(settings: &Settings) -> Result<Option<Engine>> {
    if settings.absence()?.is_some() {
        return Ok(None);
    }
    let engine = Engine::open(settings).await?;
    if migrations::version(&engine).await? == 0 {
        return Ok(None);
    }
    migrations::check(&engine).await.map(|()| Some(engine))
}
