//! Diesel's sync connections.

use std::future::ready;
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::{QueryResult, RunQueryDsl};

use super::{Nesting, Pending, Row, Statement, Wire, hidden};
use crate::dialect::{self, Dialect};
use crate::{Handle, IdemConnection};

macro_rules! blocking {
    ($($feature:literal => $connection:ty, $dialect:expr, prepared: $prepared:expr;)*) => {$(
        #[cfg(feature = $feature)]
        impl IdemConnection for $connection {
            fn idem_handle(&mut self) -> Handle<'_> {
                Handle(self)
            }
        }

        #[cfg(feature = $feature)]
        impl Wire for $connection {
            fn dialect(&self) -> &'static dyn Dialect {
                &$dialect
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

            fn batch<'a>(&'a mut self, sql: &'a str) -> Pending<'a, QueryResult<()>> {
                let prepared: &[&'static str] = &$prepared;
                Box::pin(ready(match prepared.iter().find(|&&known| known == sql) {
                    Some(sql) => Statement::new(sql).execute(self).map(drop),
                    None => self.batch_execute(sql),
                }))
            }

            fn execute<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<usize>> {
                Box::pin(ready(statement.execute(self)))
            }

            fn load<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<Vec<Row>>> {
                Box::pin(ready(statement.load(self)))
            }

            fn pause(&mut self, duration: Duration) -> Pending<'_, ()> {
                std::thread::sleep(duration);
                Box::pin(ready(()))
            }
        }
    )*};
}

// Preparing spares SQLite a parse, and MySQL's client the two further round trips of its `batch_execute`.
blocking! {
    "sqlite" => diesel::SqliteConnection, dialect::sqlite::Sqlite, prepared: ["BEGIN IMMEDIATE", "COMMIT"];
    "postgres" => diesel::PgConnection, dialect::postgres::Postgres, prepared: [];
    "mysql" => diesel::MysqlConnection, dialect::mysql::EITHER, prepared: ["COMMIT", "ROLLBACK"];
    "mariadb" => diesel::mariadb::MariadbConnection, dialect::mysql::MARIADB, prepared: ["BEGIN", "COMMIT", "ROLLBACK"];
}
