//! Fills an empty database in one transaction, so that a failure or a crash leaves it empty.
//!
//! The rows go into the schema that they came from, and the later migrations then run on them.

use super::{Contents, schema};
use crate::engine::{Session, postgres, sqlite};
use crate::{Error, Result, Settings, Value, make_folder, migrations};

pub struct Load {
    session: Session,
    expected: Contents,
}

impl Load {
    /// Refuses a database that holds anything.
    pub async fn begin(settings: &Settings, expected: &Contents) -> Result<Self> {
        // Only names that the migrations know get into SQL.
        let known = schema::tables_at(expected.schema_version).await?;
        let fits =
            |(a, b): (&super::Table, &super::Table)| a.name == b.name && a.columns == b.columns;
        if known.len() != expected.tables.len() || !known.iter().zip(&expected.tables).all(fits) {
            let version = expected.schema_version;
            return Err(Error::Data(format!(
                "the tables are not those of schema version {version}"
            )));
        }
        make_folder(&settings.data_dir)?;
        let session = match &settings.database {
            Some(url) => Session::postgres(url).await?,
            None => {
                sqlite::create_file(&settings.data_dir)?;
                Session::sqlite_alone(&settings.data_dir)?
            }
        };
        session.run("BEGIN").await?;
        session.run(session.either("", postgres::LOCK_AND_CREATE_SCHEMA)).await?;
        drop_unused_schema(&session).await?;
        schema::create(&session, expected.schema_version).await?;
        // Migrations bring some rows of their own.
        for table in known.iter().rev() {
            session.run(&format!("DELETE FROM \"{}\"", table.name)).await?;
        }
        Ok(Self { session, expected: expected.clone() })
    }

    pub async fn insert(&self, table: &str, rows: &[Vec<Value>]) -> Result<()> {
        let found = self.expected.table(table);
        let found = found.ok_or_else(|| Error::Data(format!("there is no table {table}")))?;
        let columns = found.column_list();
        let places = crate::sql::placeholders(1..=found.columns.len());
        let insert = format!("INSERT INTO \"{table}\" ({columns}) VALUES ({places})");
        self.session.run_for_each(&insert, rows).await.map_err(|error| match error {
            Error::Data(reason) => Error::Data(format!("a row of {table}: {reason}")),
            outage => outage,
        })
    }

    /// Counts what has arrived, brings the schema up to date, and leaves out `skipped_ids` queue ids.
    pub async fn complete(&self, skipped_ids: u32) -> Result<()> {
        let loaded = schema::contents(&self.session).await?;
        for (loaded, expected) in loaded.tables.iter().zip(&self.expected.tables) {
            let (name, loaded, expected) = (&loaded.name, loaded.rows, expected.rows);
            if loaded != expected {
                return Err(Error::Data(format!("{name} has {loaded} rows instead of {expected}")));
            }
        }
        let upgrade = migrations::script(loaded.schema_version, schema::dialect(&self.session))?;
        self.session.run(&upgrade).await?;
        // No node runs on this database, so the first one may take the running rows at once.
        let adopt = format!(
            "DELETE FROM node; UPDATE counter SET last = last + {skipped_ids} WHERE name = 'queue'"
        );
        self.session.run(&adopt).await
    }

    /// For a restore: clients know UIDs from after the backup, which other messages will now get.
    pub async fn renew_uid_validities(&self) -> Result<()> {
        let now = jiff::Timestamp::now().as_second();
        let renew = format!(
            "UPDATE counter SET last = {now} WHERE name = 'uid_validity' AND last < {now};
             UPDATE folder SET uid_validity = place + (SELECT last FROM counter WHERE name = 'uid_validity')
             FROM (SELECT id, row_number() OVER (PARTITION BY owner ORDER BY id) AS place FROM folder) AS numbered
             WHERE numbered.id = folder.id;
             UPDATE counter SET last = COALESCE((SELECT MAX(uid_validity) FROM folder), last)
             WHERE name = 'uid_validity'"
        );
        self.session.run(&renew).await
    }

    pub async fn commit(self) -> Result<()> {
        self.session.run("COMMIT").await
    }
}

/// Any command makes the schema, so its mere presence is no reason to refuse.
async fn drop_unused_schema(session: &Session) -> Result<()> {
    let tables = schema::contents(session).await?.tables;
    // A log alone tells of changes of which nothing is left.
    let is_data = |name: &str| !["counter", "change_log"].contains(&name);
    if let Some(used) = tables.iter().find(|table| table.rows > 0 && is_data(&table.name)) {
        let (name, rows) = (&used.name, used.rows);
        let reason =
            format!("the target database is not empty: its table {name} has {rows} row(s)");
        return Err(Error::Data(reason));
    }
    for table in tables.iter().rev() {
        session.run(&format!("DROP TABLE \"{}\"", table.name)).await?;
    }
    session.run("DROP TABLE IF EXISTS schema_version").await
}
