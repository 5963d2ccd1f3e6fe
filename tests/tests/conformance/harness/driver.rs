//! Every connection type, on every server that it can reach.

use diesel::{Connection, SqliteConnection};
use diesel_async::AsyncConnection;

#[cfg(feature = "full")]
use super::pool::Nonblocking;
use super::pool::{Blocking, Builder};
use super::session::AsyncSqliteConnection;
#[cfg(feature = "full")]
use super::session::{async_multi, multi};
use super::{Conn, Server, wait};

/// What some drivers have and others lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    Sync,
    Async,
    /// The case runs once for each kind of pool.
    Pool,
    /// The case runs once for each kind of `Joined` pool.
    Joined,
    /// A call need not wait for a statement whose future it has dropped. One that sends closures to a thread must.
    DropsStatements,
    /// Sessions that can be killed, with roles, time zones and languages.
    Sessions,
    /// Writers run side by side, so a duplicate hears `InFlight`, and bodies can deadlock.
    ManyWriters,
    /// All writers queue for one lock.
    OneWriter,
    /// A constraint can fail at COMMIT.
    DeferredConstraints,
    /// After a failed statement, the transaction can only roll back.
    FailureAborts,
    /// A lost deadlock ends the whole transaction, so idem can tell it from a refusal.
    DeadlockEndsAll,
    /// A table can be created inside a transaction.
    TransactionalDdl,
    /// A duplicate never waits for a call that has ended inside a caller's open transaction.
    NeverBlocks,
    /// A dropped future leaves its connection usable.
    SurvivesCancellation,
    /// A claim that inserted nothing asks for the key's lock in a second statement.
    AdvisoryLocks,
    /// A read can lock keys that are not there.
    GapLocks,
    /// A write-ahead log whose position can be read.
    Wal,
    /// Statements commit on their own unless the session's `autocommit` is off.
    Autocommit,
    /// A transaction can be told to fail where it would write a row that changed after its snapshot.
    SnapshotIsolation,
    /// Several statements can be sent as one.
    CompoundStatements,
    /// The driver gives the answer of a statement whose future was dropped to the next statement.
    UnreadAnswers,
    /// A name without a schema is looked up along a path of schemas.
    SearchPath,
    /// Plans are cached, and rest on the table's statistics.
    CachedPlans,
    /// Another session can cancel a statement, which fails the transaction.
    Cancellation,
    /// The first driver of each server races at full length. For the others a tenth keeps the suite short.
    LongRaces,
    /// The server's own connection type, for what no wrapper can change.
    Native,
    /// The case runs only under the variants whose tables have a column `tenant`.
    Tenants,
    /// The case runs only under the variants on Citus.
    Citus,
}

pub struct Driver {
    pub name: &'static str,
    pub server: Server,
    pub is_async: bool,
    pub connect: fn(&str) -> Box<Conn>,
    pub pools: &'static [(&'static str, Builder)],
    pub joined: &'static [(&'static str, super::joined::Builder)],
}

impl Driver {
    pub fn has(&self, capability: Capability) -> bool {
        use Capability as Has;
        match capability {
            Has::Native => self.is_native(),
            Has::Sync => !self.is_async,
            Has::Async => self.is_async,
            Has::SnapshotIsolation | Has::CompoundStatements => self.server == Server::Mariadb,
            Has::UnreadAnswers => self.has(Has::DropsStatements) && self.has(Has::Autocommit),
            Has::DropsStatements => self.is_async && !self.name.starts_with("interact"),
            Has::Joined => !self.joined.is_empty(),
            Has::SurvivesCancellation => {
                self.has(Has::TransactionalDdl) && !self.name.starts_with("interact")
            }
            Has::Pool => !self.pools.is_empty(),
            Has::Sessions | Has::ManyWriters => self.server != Server::Sqlite,
            Has::OneWriter => self.server == Server::Sqlite,
            Has::DeferredConstraints | Has::TransactionalDdl => {
                matches!(self.server, Server::Sqlite | Server::Postgres)
            }
            Has::FailureAborts
            | Has::AdvisoryLocks
            | Has::Wal
            | Has::SearchPath
            | Has::CachedPlans
            | Has::Tenants
            | Has::Citus
            | Has::Cancellation => self.server == Server::Postgres,
            Has::DeadlockEndsAll | Has::GapLocks | Has::Autocommit => {
                matches!(self.server, Server::Mariadb | Server::Mysql)
            }
            Has::LongRaces => ALL
                .iter()
                .find(|first| first.server == self.server)
                .is_some_and(|first| first.name == self.name),
            Has::NeverBlocks => matches!(self.server, Server::Postgres | Server::Mariadb),
        }
    }

    /// Whether this is the server's own connection type, sync or async.
    pub fn is_native(&self) -> bool {
        self.name.trim_start_matches("async-").eq_ignore_ascii_case(&format!("{:?}", self.server))
    }

    /// Diesel's MariaDB connections want a scheme of their own.
    pub fn adapt(&self, url: &str) -> String {
        match url.strip_prefix("mysql:") {
            Some(rest) if matches!(self.name, "mariadb" | "async-mariadb") => format!("mariadb:{rest}"),
            _ => url.into(),
        }
    }
}

/// Takes the kinds of plain pools, and then those of `Joined` ones with how calls on them run.
macro_rules! driver {
    ($name:literal, $server:ident, async $conn:ty $(as $wrap:path)?, $($pools:tt)*) => {
        driver!($name, $server, true, Nonblocking, |url| Box::new($($wrap)?(wait(<$conn>::establish(url)).unwrap())), $conn, $($pools)*)
    };
    ($name:literal, $server:ident, sync $conn:ty $(as $wrap:path)?, $($pools:tt)*) => {
        driver!($name, $server, false, Blocking, |url| Box::new($($wrap)?(<$conn>::establish(url).unwrap())), $conn, $($pools)*)
    };
    ($name:literal, $server:ident, interact $conn:ty, $($pools:tt)*) => {
        driver!($name, $server, true, Nonblocking, |url| Box::new(wrapped::<$conn>(url)), $conn, $($pools)*)
    };
    (
        $name:literal, $server:ident, $is_async:literal, $lender:ident, $connect:expr, $conn:ty,
        [$($pool:ident),*] $(, [$($joined:ident $mode:ident),*])?
    ) => {
        Driver {
            name: $name,
            server: Server::$server,
            is_async: $is_async,
            connect: $connect,
            pools: &[$(pool!($pool, $lender, $conn)),*],
            joined: &[$($(joined!($joined, $mode, $conn)),*)?],
        }
    };
}

#[cfg(feature = "full")]
fn wrapped<C: Connection + 'static>(url: &str) -> super::session::SyncWrapper<C> {
    let url = url.to_owned();
    wait(super::session::SyncWrapper::new(deadpool_diesel::Runtime::Tokio1, move || C::establish(&url)))
        .unwrap()
}

#[cfg(not(feature = "full"))]
pub static ALL: &[Driver] = &[
    driver!("sqlite", Sqlite, sync SqliteConnection, [r2d2], [r2d2 sync]),
    driver!("async-sqlite", Sqlite, async AsyncSqliteConnection, []),
];

#[cfg(feature = "full")]
pub static ALL: &[Driver] = &[
    driver!("sqlite", Sqlite, sync SqliteConnection, [r2d2, deadpool_diesel], [r2d2 sync]),
    driver!("async-sqlite", Sqlite, async AsyncSqliteConnection, [deadpool, bb8], [deadpool async]),
    driver!("postgres", Postgres, sync diesel::PgConnection, [r2d2, deadpool_diesel], [r2d2 sync, r2d2 async]),
    driver!("async-postgres", Postgres, async diesel_async::AsyncPgConnection, [deadpool, bb8], [deadpool async, bb8 async]),
    driver!("mariadb", Mariadb, sync diesel::MariadbConnection, [r2d2, deadpool_diesel], [r2d2 sync]),
    driver!("async-mariadb", Mariadb, async diesel_async::AsyncMariadbConnection, [deadpool, bb8], [deadpool async]),
    driver!("mysql", Mysql, sync diesel::MysqlConnection, [r2d2, deadpool_diesel]),
    driver!("async-mysql", Mysql, async diesel_async::AsyncMysqlConnection, [deadpool, bb8], [bb8 async]),
    driver!("mysql-on-mariadb", Mariadb, sync diesel::MysqlConnection, [r2d2]),
    driver!("async-mysql-on-mariadb", Mariadb, async diesel_async::AsyncMysqlConnection, [deadpool]),
    driver!("multi", Postgres, sync diesel::PgConnection as multi::Any::Postgres, []),
    driver!("async-multi", Postgres, async diesel_async::AsyncPgConnection as async_multi::Any::Postgres, []),
    driver!("interact-sqlite", Sqlite, interact SqliteConnection, [deadpool_diesel], [deadpool_diesel async]),
    driver!("interact-postgres", Postgres, interact diesel::PgConnection, [deadpool_diesel], [deadpool_diesel async]),
    driver!("interact-mysql", Mysql, interact diesel::MysqlConnection, [deadpool_diesel], [deadpool_diesel async]),
];
