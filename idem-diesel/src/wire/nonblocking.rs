//! diesel-async's connections.

use std::time::Duration;

use diesel::QueryResult;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection};
use futures_util::FutureExt;
use tokio::task::unconstrained;

use super::hidden::nonblocking as hidden;
use super::{JoinedCommit, Nesting, Pending, Row, Statement, Wire};
use crate::dialect::{self, Dialect};
use crate::{AsyncHandle, AsyncIdemConnection, Handle};

/// Implements what all the connections share, around the methods that are given.
macro_rules! nonblocking {
    ($connection:ty, $dialect:expr, $($methods:tt)*) => {
        impl AsyncIdemConnection for $connection {
            fn idem_handle(&mut self) -> AsyncHandle<'_> {
                AsyncHandle(Handle(self))
            }
        }

        impl Wire for $connection {
            fn dialect(&self) -> &'static dyn Dialect {
                &$dialect
            }

            fn nesting(&mut self) -> QueryResult<Nesting> {
                hidden::nesting(self)
            }

            fn mark_broken(&mut self) {
                hidden::mark_broken(self);
            }

            fn pause(&mut self, duration: Duration) -> Pending<'_, ()> {
                Box::pin(tokio::time::sleep(duration))
            }

            $($methods)*
        }
    };
}

/// The methods of a connection that talks to a server.
macro_rules! networked {
    () => {
        fn set_depth(&mut self, depth: u32) {
            hidden::forget_cancellation(self);
            hidden::set_depth(self, depth);
        }

        fn batch<'a>(&'a mut self, sql: &'a str) -> Pending<'a, QueryResult<()>> {
            Box::pin(self.batch_execute(sql))
        }

        fn execute<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<usize>> {
            Box::pin(RunQueryDsl::execute(statement, self))
        }

        fn load<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<Vec<Row>>> {
            Box::pin(RunQueryDsl::load(statement, self))
        }
    };
}

/// Polls once, which writes the SQL to the connection without waiting for the answer.
fn send(conn: &mut impl SimpleAsyncConnection, sql: &str) {
    drop(unconstrained(conn.batch_execute(sql)).now_or_never());
}

#[cfg(feature = "async-postgres")]
mod postgres {
    use diesel_async::AsyncPgConnection;
    use futures_util::future::join;

    #[allow(clippy::wildcard_imports)]
    use super::*;
    use crate::wire::JoinedBegin;

    nonblocking! {
        AsyncPgConnection,
        dialect::postgres::Postgres,

        networked!();

        fn joined_begin(&mut self) -> Option<&mut dyn JoinedBegin> {
            Some(self)
        }

        fn joined_commit(&mut self) -> Option<&mut dyn JoinedCommit> {
            Some(self)
        }

        // The driver's own task reads the answer, and later statements queue behind it.
        fn abandon(&mut self, rollback: Option<&str>) -> bool {
            if let Some(rollback) = rollback {
                send(self, rollback);
            }
            true
        }
    }

    impl JoinedBegin for AsyncPgConnection {
        fn begin_and_load<'a>(
            &'a mut self,
            begin: &'a str,
            statement: Statement<'a>,
        ) -> Pending<'a, QueryResult<Vec<Row>>> {
            Box::pin(async move {
                let (mut first, mut second) = (&*self, &*self);
                let (begun, rows) =
                    join(first.batch_execute(begin), RunQueryDsl::load(statement, &mut second)).await;
                begun.and(rows)
            })
        }
    }

    impl JoinedCommit for AsyncPgConnection {
        // A COMMIT sent as plain SQL would overtake a statement that is not prepared yet. As a prepared statement
        // it waits its turn at the statement cache, which the other holds until it is ready to be sent.
        fn execute_and_commit<'a>(
            &'a mut self,
            statement: Statement<'a>,
        ) -> Pending<'a, (QueryResult<usize>, QueryResult<()>)> {
            Box::pin(async move {
                let (mut first, mut second) = (&*self, &*self);
                let executed = RunQueryDsl::execute(statement, &mut first);
                let committed = RunQueryDsl::execute(Statement::new("COMMIT"), &mut second);
                let (executed, committed) = join(executed, committed).await;
                (executed, committed.map(drop))
            })
        }
    }
}

/// MySQL's driver cannot skip an answer that nobody reads, so the session ends, which frees the key.
///
/// While rows are still arriving the `KILL` is not sent, and the session ends when the connection is closed.
fn sever(conn: &mut impl AsyncConnection) -> bool {
    send(conn, "KILL CONNECTION_ID()");
    // A cached statement could take a stale answer for its own. One that must be prepared first cannot.
    conn.set_prepared_statement_cache_size(diesel::connection::CacheSize::Disabled);
    hidden::mark_broken(conn);
    true
}

#[cfg(feature = "async-mysql")]
nonblocking! {
    diesel_async::AsyncMysqlConnection,
    dialect::mysql::EITHER,

    networked!();

    fn abandon(&mut self, _: Option<&str>) -> bool {
        sever(self)
    }
}

#[cfg(feature = "async-mariadb")]
nonblocking! {
    diesel_async::AsyncMariadbConnection,
    dialect::mysql::MARIADB,

    networked!();

    fn abandon(&mut self, _: Option<&str>) -> bool {
        sever(self)
    }
}

#[cfg(feature = "async-sqlite")]
mod sqlite {
    use diesel::connection::SimpleConnection;
    use diesel::result::Error::NotFound;

    #[allow(clippy::wildcard_imports)]
    use super::*;

    type Connection = diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>;

    // These futures are unconstrained so that a destructor can block on them when the task's budget is spent.
    nonblocking! {
        Connection,
        dialect::sqlite::Sqlite,

        fn set_depth(&mut self, depth: u32) {
            hidden::set_depth(self, depth);
        }

        fn batch<'a>(&'a mut self, sql: &'a str) -> Pending<'a, QueryResult<()>> {
            Box::pin(unconstrained(self.batch_execute(sql)))
        }

        fn execute<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<usize>> {
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(|conn| diesel::RunQueryDsl::execute(statement, conn))))
        }

        fn load<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<Vec<Row>>> {
            let statement = statement.into_owned();
            Box::pin(unconstrained(self.spawn_blocking(|conn| diesel::RunQueryDsl::load(statement, conn))))
        }

        fn joined_commit(&mut self) -> Option<&mut dyn JoinedCommit> {
            Some(self)
        }
    }

    // The round trip here is the one to the blocking pool.
    impl JoinedCommit for Connection {
        fn execute_and_commit<'a>(
            &'a mut self,
            statement: Statement<'a>,
        ) -> Pending<'a, (QueryResult<usize>, QueryResult<()>)> {
            let statement = statement.into_owned();
            let both = self.spawn_blocking(|conn| {
                let executed = diesel::RunQueryDsl::execute(statement, conn);
                let committed = if executed == Ok(1) { conn.batch_execute("COMMIT") } else { Err(NotFound) };
                Ok((executed, committed))
            });
            Box::pin(unconstrained(both).map(|both| both.unwrap_or_else(|error| (Ok(1), Err(error)))))
        }
    }
}
