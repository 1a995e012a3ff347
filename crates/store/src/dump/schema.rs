//! The tables and columns of any version of the schema.
//!
//! They are learnt by running the migrations on a database in memory, so no list of them is kept.

use rusqlite::Connection;

use super::{Contents, Table};
use crate::engine::Session;
use crate::{Result, migrations};

/// A table's depth is the longest chain of references that starts at it.
const PARENTS_FIRST: &str = "
    WITH RECURSIVE depth (name, links) AS (
        SELECT name, 0 FROM sqlite_schema WHERE type = 'table' AND name <> 'schema_version'
        UNION
        SELECT child.name, links + 1
        FROM depth, sqlite_schema AS child, pragma_foreign_key_list(child.name) AS reference
        WHERE child.type = 'table' AND reference.\"table\" = depth.name AND child.name <> depth.name)
    SELECT name FROM depth GROUP BY name ORDER BY MAX(links), name";

/// Each with no rows.
pub(super) async fn tables_at(version: i64) -> Result<Vec<Table>> {
    let model = Session::Sqlite(Connection::open_in_memory()?);
    create(&model, version).await?;
    let mut tables = Vec::new();
    for name in model.column::<String>(PARENTS_FIRST).await? {
        let columns =
            model.column(&format!("SELECT name FROM pragma_table_info('{name}')")).await?;
        tables.push(Table { name, columns, rows: 0 });
    }
    Ok(tables)
}

pub(super) async fn create(session: &Session, version: i64) -> Result<()> {
    session.run(migrations::CREATE_VERSION_TABLE).await?;
    session.run(&migrations::script_up_to(version, dialect(session))?).await
}

pub(super) fn dialect(session: &Session) -> migrations::Dialect {
    session.either::<migrations::Dialect>(|step| step.sqlite, |step| step.postgres)
}

/// Version 0 if Pepsi has never used the database.
pub(super) async fn contents(session: &Session) -> Result<Contents> {
    if table_names(session).await?.is_empty() {
        return Ok(Contents { schema_version: 0, tables: Vec::new() });
    }
    let schema_version = session.column(migrations::READ_VERSION).await?.pop().unwrap_or(0);
    let mut tables = tables_at(schema_version).await?;
    for table in &mut tables {
        let count = format!("SELECT COUNT(*) FROM \"{}\"", table.name);
        table.rows = session.column(&count).await?.pop().unwrap_or(0);
    }
    Ok(Contents { schema_version, tables })
}

/// Of the tables that are really there, but for `schema_version`.
pub(super) async fn table_names(session: &Session) -> Result<Vec<String>> {
    let select = session.either(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
        "SELECT tablename::text FROM pg_tables WHERE schemaname = 'pepsi'",
    );
    let mut names: Vec<String> = session.column(select).await?;
    names.retain(|name| name != "schema_version");
    Ok(names)
}

impl Table {
    pub(super) fn column_list(&self) -> String {
        format!("\"{}\"", self.columns.join("\", \""))
    }
}
