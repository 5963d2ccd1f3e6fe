//! diesel-async's connections.

use std::time::Duration;

use diesel::QueryResult;
use diesel_async::{RunQueryDsl, SimpleAsyncConnection};
use futures_util::FutureExt;
use tokio::task::unconstrained;

use super::async_connection::{AsyncHandle, AsyncIdemConnection};
use super::hidden::nonblocking as hidden;
use super::interface::{BoxFuture, Driver, ExecutedAndCommitted, Nesting, Quirks};
use super::row::Row;
use super::statement::Statement;
use crate::backend::Backend;

/// Implements what all the connections share, around the methods that are given.
macro_rules! nonblocking {
    ($connection:ty, $backend:ident, $($methods:tt)*) => {
        impl AsyncIdemConnection for $connection {
            fn idem_handle(&mut self) -> AsyncHandle<'_> {
                AsyncHandle::direct(self)
            }
        }

        impl Driver for $connection {
            fn backend(&mut self) -> Backend {
                Backend::$backend
            }

            fn nesting(&mut self) -> QueryResult<Nesting> {
                hidden::nesting(self)
            }

            fn mark_broken(&mut self) {
                hidden::mark_broken(self);
            }

            fn pause(&mut self, duration: Duration) -> BoxFuture<'_, ()> {
                Box::pin(tokio::time::sleep(duration))
            }

            $($methods)*
        }
    };
}

/// The methods of a connection that talks to a server. Each statement goes through `$encode`.
macro_rules! networked {
    ($encode:path) => {
        fn set_depth(&mut self, depth: u32) {
            hidden::forget_cancellation(self);
            hidden::set_depth(self, depth);
        }

        fn batch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>> {
            Box::pin(self.batch_execute(sql))
        }

        fn execute<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>> {
            Box::pin(RunQueryDsl::execute($encode(statement), self))
        }

        fn load<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
            Box::pin(RunQueryDsl::load($encode(statement), self))
        }
    };
}

/// Polls once, which writes the SQL to the connection without waiting for the answer.
fn send(conn: &mut impl SimpleAsyncConnection, sql: Option<&str>) {
    if let Some(sql) = sql {
        drop(unconstrained(conn.batch_execute(sql)).now_or_never());
    }
}

#[cfg(feature = "async-postgres")]
mod postgres {
    use futures_util::future::{OptionFuture, join, join_all, join3};

    #[allow(clippy::wildcard_imports)]
    use super::*;
    use crate::driver::interface::after_begin;

    nonblocking! {
        diesel_async::AsyncPgConnection,
        Postgres,

        networked!(std::convert::identity);

        fn quirks(&mut self) -> Quirks {
            Quirks { joins_begin: true, joins_commit: true, pipelines: true, ..Quirks::default() }
        }

        // The statements keep their order, as each waits its turn at the statement cache and is sent as it leaves.
        fn load_all<'a>(
            &'a mut self,
            begin: Option<&'a str>,
            statements: Vec<Statement<'a>>,
        ) -> BoxFuture<'a, QueryResult<Vec<Vec<Row>>>> {
            Box::pin(async move {
                let mut conn = &*self;
                let loads = statements.into_iter().map(move |statement| async move {
                    RunQueryDsl::load(statement, &mut { conn }).await
                });
                let begun = OptionFuture::from(begin.map(|begin| conn.batch_execute(begin)));
                let (begun, answers) = unconstrained(join(begun, join_all(loads))).await;
                begun.transpose()?;
                answers.into_iter().collect()
            })
        }

        fn begin_and_load<'a>(
            &'a mut self,
            begin: &'a str,
            statement: Statement<'a>,
        ) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
            Box::pin(async move {
                let mut first = &*self;
                let mut second = &*self;
                let (begun, rows) = join(first.batch_execute(begin), RunQueryDsl::load(statement, &mut second)).await;
                begun.and(rows)
            })
        }

        // A COMMIT sent as plain SQL would overtake a statement that is not prepared yet. As a prepared statement
        // it waits its turn at the statement cache, which the other holds until it is ready to be sent.
        fn execute_and_commit<'a>(
            &'a mut self,
            begin: Option<&'a str>,
            statement: Statement<'a>,
        ) -> BoxFuture<'a, ExecutedAndCommitted> {
            Box::pin(async move {
                let mut first = &*self;
                let mut second = &*self;
                let mut third = &*self;
                let begun = OptionFuture::from(begin.map(|begin| first.batch_execute(begin)));
                let executed = RunQueryDsl::execute(statement, &mut second);
                let committed = RunQueryDsl::execute(Statement::new("COMMIT"), &mut third);
                let (begun, executed, committed) = join3(begun, executed, committed).await;
                after_begin(begun, executed).map(|_| Some(committed.map(drop)))
            })
        }

        // The driver's own task reads the answer, and later statements queue behind it.
        fn abandon(&mut self, rollback: Option<&str>) -> bool {
            send(self, rollback);
            true
        }
    }
}

#[cfg(any(feature = "async-mysql", feature = "async-mariadb"))]
mod mysql {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use diesel_async::AsyncConnection;
    use futures_util::TryFutureExt;

    #[allow(clippy::wildcard_imports)]
    use super::*;
    use crate::backend::is_compound;

    /// This driver sends every value as text, which the server converts to the connection's character set. Different
    /// keys can become the same there, so only ASCII is sent.
    fn as_ascii(statement: Statement<'_>) -> Statement<'_> {
        statement.encoded(|bytes| {
            if is_sent_as_it_is(&bytes) {
                // For UTF-16 connections. It gives the same bytes as `USING ascii`, and is a plain copy for the usual ones.
                return (bytes, ["CONVERT(", " USING utf8mb4)"]);
            }
            (BASE64_STANDARD.encode(bytes).into_bytes().into(), ["FROM_BASE64(", ")"])
        })
    }

    /// Short values are always encoded, as each combination of the two forms is one more prepared statement.
    fn is_sent_as_it_is(bytes: &[u8]) -> bool {
        bytes.len() > 1024 && bytes.is_ascii()
    }

    macro_rules! mysql {
        ($($feature:literal => $connection:ty, $backend:ident;)*) => {$(
            #[cfg(feature = $feature)]
            nonblocking! {
                $connection,
                $backend,

                networked!(as_ascii);

                fn quirks(&mut self) -> Quirks {
                    Quirks { can_mix_up_answers: true, ..Quirks::default() }
                }

                // Only a compound statement is slow to parse.
                fn run_constant(&mut self, sql: &'static str) -> BoxFuture<'_, QueryResult<()>> {
                    if !is_compound(sql) {
                        return self.batch(sql);
                    }
                    Box::pin(RunQueryDsl::execute(Statement::new(sql), self).map_ok(drop))
                }

                fn sent_size(&mut self, value: &[u8]) -> usize {
                    if is_sent_as_it_is(value) { value.len() } else { value.len().div_ceil(3) * 4 }
                }

                // The driver cannot skip an answer that nobody reads, so the session ends, which frees the key. While
                // rows are still arriving the `KILL` is not sent, and the session ends when the connection is closed.
                fn abandon(&mut self, _: Option<&str>) -> bool {
                    send(self, Some(Backend::$backend.kill_session()));
                    // A cached statement could take a stale answer for its own. One that must be prepared first cannot.
                    self.set_prepared_statement_cache_size(diesel::connection::CacheSize::Disabled);
                    hidden::mark_broken(self);
                    true
                }
            }
        )*};
    }

    mysql! {
        "async-mysql" => diesel_async::AsyncMysqlConnection, Mysql;
        "async-mariadb" => diesel_async::AsyncMariadbConnection, Mariadb;
    }
}

#[cfg(feature = "async-sqlite")]
mod sqlite {
    use diesel::connection::SimpleConnection;

    #[allow(clippy::wildcard_imports)]
    use super::*;

    // These futures are unconstrained so that a destructor can block on them when the task's budget is spent.
    nonblocking! {
        diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>,
        Sqlite,

        fn quirks(&mut self) -> Quirks {
            Quirks { joins_begin: true, joins_commit: true, ..Quirks::default() }
        }

        fn set_depth(&mut self, depth: u32) {
            hidden::set_depth(self, depth);
        }

        fn batch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>> {
            Box::pin(unconstrained(self.batch_execute(sql)))
        }

        fn execute<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>> {
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(|conn| diesel::RunQueryDsl::execute(statement, conn))))
        }

        fn load<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(|conn| diesel::RunQueryDsl::load(statement, conn))))
        }

        // The round trip that this and the next save is the one to the blocking pool.
        fn begin_and_execute<'a>(
            &'a mut self,
            begin: &'a str,
            statement: Statement<'a>,
        ) -> BoxFuture<'a, QueryResult<usize>> {
            let begin = begin.to_owned();
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(move |conn| {
                conn.batch_execute(&begin)?;
                diesel::RunQueryDsl::execute(statement, conn)
            })))
        }

        fn execute_and_commit<'a>(
            &'a mut self,
            _: Option<&'a str>,
            statement: Statement<'a>,
        ) -> BoxFuture<'a, ExecutedAndCommitted> {
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(|conn| {
                let count = diesel::RunQueryDsl::execute(statement, conn)?;
                Ok((count == 1).then(|| conn.batch_execute("COMMIT")))
            })))
        }
    }
}
