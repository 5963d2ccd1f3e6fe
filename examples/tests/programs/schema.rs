//! One test's own schema on PostgreSQL.

use std::time::Duration;

use anyhow::{Context, Result};
use diesel::dsl::sql;
use diesel::sql_types::BigInt;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};

pub struct Schema {
    name: String,
    pub url: String,
}

impl Schema {
    pub async fn create() -> Result<Self> {
        let server = std::env::var("IDEM_POSTGRES_URL").context("`scripts/test` starts PostgreSQL")?;
        let name = format!("idem_{:x}", fastrand::u64(..));
        let url =
            format!("{server}{}options=-csearch_path%3D{name}", if server.contains('?') { '&' } else { '?' });
        let schema = Self { name, url };
        schema.run(&format!("CREATE SCHEMA {}", schema.name)).await?;
        Ok(schema)
    }

    /// Gives the connection that ran it.
    pub async fn run(&self, sql: &str) -> Result<AsyncPgConnection> {
        let mut conn = AsyncPgConnection::establish(&self.url).await?;
        conn.batch_execute(sql).await?;
        Ok(conn)
    }

    /// Counts committed rows.
    pub async fn count(&self, rows: &str) -> Result<i64> {
        let count = diesel::select(sql::<BigInt>(&format!("(SELECT count(*) FROM {rows})")));
        Ok(count.get_result(&mut AsyncPgConnection::establish(&self.url).await?).await?)
    }

    /// Keeps others from writing to the table, for as long as the connection's transaction lasts.
    pub async fn lock(&self, table: &str) -> Result<AsyncPgConnection> {
        self.run(&format!("BEGIN; LOCK {table} IN SHARE MODE")).await
    }

    pub async fn until_blocked_on(&self, table: &str) -> Result<()> {
        while self.count(&format!("pg_locks WHERE relation = '{table}'::regclass AND NOT granted")).await?
            == 0
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub async fn remove(self) -> Result<()> {
        self.run(&format!("DROP SCHEMA {} CASCADE", self.name)).await.map(drop)
    }
}
