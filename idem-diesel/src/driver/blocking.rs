//! Diesel's sync connections.

use std::convert::identity;
use std::future::ready;
use std::time::Duration;

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::{Connection, QueryResult, RunQueryDsl};

use super::connection::{Handle, IdemConnection};
use super::hidden;
use super::interface::{BoxFuture, Driver, Nesting};
use super::row::Row;
use super::statement::Statement;
use crate::backend::{Backend, is_one_statement};

macro_rules! blocking {
    ($($feature:literal => $connection:ty, $backend:ident, $encode:path, prepares_constants: $prepares:literal;)*) => {$(
        #[cfg(feature = $feature)]
        impl IdemConnection for $connection {
            fn idem_handle(&mut self) -> Handle<'_> {
                Handle(self)
            }
        }

        #[cfg(feature = $feature)]
        impl Driver for $connection {
            fn backend(&mut self) -> Backend {
                Backend::$backend
            }

            fn nesting(&mut self) -> QueryResult<Nesting> {
                hidden::nesting(self)
            }

            fn set_depth(&mut self, depth: u32) {
                hidden::set_depth(self, depth);
            }

            fn mark_broken(&mut self) {
                hidden::mark_broken(self);
            }

            fn batch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>> {
                Box::pin(ready(self.batch_execute(sql)))
            }

            fn run_constant(&mut self, sql: &'static str) -> BoxFuture<'_, QueryResult<()>> {
                let prepares = $prepares && is_one_statement(sql);
                Box::pin(ready(if prepares { Statement::new(sql).execute(self).map(drop) } else { self.batch_execute(sql) }))
            }

            fn execute<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>> {
                Box::pin(ready($encode(statement).execute(self)))
            }

            fn load<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
                let rows = $encode(statement).load(self).inspect_err(|_| forget_failed_query(self, Backend::$backend));
                Box::pin(ready(rows))
            }

            fn pause(&mut self, duration: Duration) -> BoxFuture<'_, ()> {
                std::thread::sleep(duration);
                Box::pin(ready(()))
            }
        }
    )*};
}

// Preparing spares SQLite a parse, and MySQL's client the two further round trips of its `batch_execute`.
blocking! {
    "sqlite" => diesel::SqliteConnection, Sqlite, identity, prepares_constants: true;
    "postgres" => diesel::PgConnection, Postgres, identity, prepares_constants: false;
    "mysql" => diesel::MysqlConnection, Mysql, as_blobs, prepares_constants: true;
    "mariadb" => diesel::mariadb::MariadbConnection, Mariadb, as_blobs, prepares_constants: true;
}

/// If a query fails after its first row, or its columns, MariaDB's client library waits for ever for the remaining
/// rows when that statement next runs. Diesel can forget one statement only with all the others.
pub(crate) fn forget_failed_query(conn: &mut impl Connection, backend: Backend) {
    if backend.is_mysql_like() {
        conn.set_prepared_statement_cache_size(CacheSize::Disabled);
        conn.set_prepared_statement_cache_size(CacheSize::Unbounded);
    }
}

/// MySQL converts text to the connection's character set, where different keys can become the same. It leaves blobs alone.
fn as_blobs(statement: Statement<'_>) -> Statement<'_> {
    statement.encoded(|bytes| (bytes, ["", ""]))
}
