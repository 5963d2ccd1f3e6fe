//! Each service has a SQLite file of its own.

use std::path::Path;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

pub type AsyncSqlite = SyncConnectionWrapper<SqliteConnection>;

/// An acknowledged event does not come again, so its commit must outlast a power cut: hence `FULL`.
const SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

pub fn open(folder: &Path, file: &str, schema: &str) -> anyhow::Result<SqliteConnection> {
    std::fs::create_dir_all(folder)?;
    let mut conn = SqliteConnection::establish(&folder.join(file).to_string_lossy())?;
    conn.batch_execute(SETTINGS)?;
    conn.batch_execute(schema)?;
    idem_diesel::install_all(&mut conn)?;
    Ok(conn)
}
