//! The suite's own connection, which sets the tables up and reads them afterwards.

use std::fmt;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use idem_diesel::{Handle, IdemConnection};
use serde::{Deserialize, Serialize};

use crate::checker::Books;
use crate::history::ACCOUNTS;
use crate::layout::Layout;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Sqlite,
    Postgres,
    Mariadb,
    Mysql,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(diesel::MultiConnection)]
pub enum Auditor {
    Postgres(PgConnection),
    Mysql(MysqlConnection),
    Sqlite(SqliteConnection),
}

impl IdemConnection for Auditor {
    fn idem_handle(&mut self) -> Handle<'_> {
        match self {
            Self::Postgres(conn) => conn.idem_handle(),
            Self::Mysql(conn) => conn.idem_handle(),
            Self::Sqlite(conn) => conn.idem_handle(),
        }
    }
}

#[derive(QueryableByName)]
struct Number {
    #[diesel(sql_type = BigInt)]
    n: i64,
}

impl Auditor {
    pub fn connect(url: &str) -> Result<Self> {
        Ok(match url.split_once(':') {
            Some(("postgres", _)) => Self::Postgres(Connection::establish(url)?),
            Some(_) => Self::Mysql(Connection::establish(url)?),
            None => Self::Sqlite(Connection::establish(url)?),
        })
    }

    /// Starts from empty tables. `transfers` has no unique index on its key, so a second effect would show.
    pub fn reset(url: &str) -> Result<Self> {
        let mut auditor = Self::connect(url)?;
        let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        let layout = Layout::current();
        for table in ["keys", "runs", "steps", "signals", "waits", "wakes"] {
            auditor.batch_execute(&format!("DROP TABLE IF EXISTS idem_{table}"))?;
        }
        auditor.create("accounts", "id", "balance BIGINT NOT NULL")?;
        auditor.create("transfers", "call_id", "transfer_key BIGINT NOT NULL")?;
        auditor.batch_execute(&format!("INSERT INTO accounts VALUES {}", accounts.join(", ")))?;
        idem_diesel::install(&mut layout.store().on(&mut auditor))?;
        if layout == Layout::Partitioned {
            auditor.batch_execute(&idem_tests::partitioned("idem_keys", "tenant"))?;
        }
        Ok(auditor)
    }

    /// Creates one of the suite's tables anew.
    pub fn create(&mut self, table: &str, id: &str, columns: &str) -> Result<()> {
        self.batch_execute(&format!("DROP TABLE IF EXISTS {table}"))?;
        self.batch_execute(&format!("CREATE TABLE {table} ({id} BIGINT PRIMARY KEY, {columns})"))?;
        Ok(Layout::current().spread(table, id).map_or(Ok(()), |sql| self.batch_execute(&sql))?)
    }

    /// Reads the column `n`.
    pub fn numbers(&mut self, sql: &str) -> Result<Vec<i64>> {
        Ok(diesel::sql_query(sql).load::<Number>(self)?.into_iter().map(|row| row.n).collect())
    }

    pub fn books(&mut self) -> Result<Books> {
        let keys = self.numbers("SELECT transfer_key AS n FROM transfers ORDER BY call_id")?;
        let calls = self.numbers("SELECT call_id AS n FROM transfers ORDER BY call_id")?;
        Ok(Books {
            transfers: keys.into_iter().zip(calls).collect(),
            balances: self.numbers("SELECT balance AS n FROM accounts ORDER BY id")?,
            records: self.numbers("SELECT count(*) AS n FROM idem_keys WHERE scope <> ''")?[0].try_into()?,
        })
    }
}
