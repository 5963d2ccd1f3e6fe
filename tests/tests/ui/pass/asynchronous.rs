//! Async functions are `Send` where their bodies are: spawned, in a native trait and under `#[async_trait]`.
#![deny(warnings)]

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use diesel::ExpressionMethods;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncConnection, SimpleAsyncConnection};
use idem_diesel::{
    AsyncIdemConnection, AsyncPool, Call, Error, Identity, Insertion, Operation, PoolError, idempotent,
    insert_once_async,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

type Conn = SyncConnectionWrapper<diesel::SqliteConnection>;

async fn run<C>(_: &mut C) -> Result<u32, Error> {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    tokio::task::yield_now().await;
    Ok(RUNS.fetch_add(1, Relaxed))
}

/// An application's own pool.
#[derive(Clone)]
struct Database(Arc<Mutex<Conn>>);

impl AsyncPool for Database {
    type Connection = Conn;
    type Lease = OwnedMutexGuard<Conn>;

    async fn checkout(&self) -> Result<Self::Lease, PoolError> {
        Ok(Arc::clone(&self.0).lock_owned().await)
    }
}

#[idempotent(key = id)]
#[tracing::instrument(skip(conn))]
async fn borrowing(conn: &mut Conn, id: &str, parts: &[&str]) -> Result<u32, Error> {
    run(conn).await
}

#[idempotent(key = id)]
async fn any_connection(conn: &mut impl AsyncIdemConnection, id: u8) -> Result<u32, Error> {
    run(conn).await
}

#[idempotent(key = id)]
async fn not_send(conn: &mut Conn, id: u8) -> Result<u32, Error> {
    let local = Rc::new(1);
    Ok(run(conn).await? + *local)
}

trait Native {
    fn native(&self, id: u8) -> impl Future<Output = Result<u32, Error>> + Send;
}

impl Native for Database {
    #[idempotent(key = id, scope = (), pool = self)]
    async fn native(&self, id: u8, conn: &mut Conn) -> Result<u32, Error> {
        run(conn).await
    }
}

#[async_trait::async_trait]
trait Boxed: Send + Sync {
    async fn given(&self, conn: &mut Conn, order: (&str, u8)) -> Result<u32, Error>;
    async fn pooled(&self, id: String) -> Result<u32, Error>;
}

#[async_trait::async_trait]
impl Boxed for Database {
    #[idempotent(key = id, scope = ())]
    async fn given(&self, conn: &mut Conn, (id, _): (&str, u8)) -> Result<u32, Error> {
        run(conn).await
    }

    #[idempotent(key = id, scope = (), pool = self, call = call)]
    async fn pooled(&self, id: String, conn: &mut Conn, call: &Call) -> Result<u32, Error> {
        call.after_commit(|| drop(id));
        run(conn).await
    }
}

async fn all(database: Database) -> Result<[u32; 5], Error> {
    let boxed: &dyn Boxed = &database;
    let (native, pooled) = (database.native(1).await?, boxed.pooled("a".into()).await?);
    let conn = &mut *database.0.lock().await;
    Ok([
        native,
        pooled,
        boxed.given(conn, ("a", 1)).await?,
        borrowing(conn, "a", &["b"]).await?,
        any_connection(conn, 1).await?,
    ])
}

diesel::table!(tags (name) { name -> Text, uses -> Integer });

/// The closure API is `Send` too, also where it borrows.
async fn without_macro(database: Database, name: String) -> anyhow::Result<()> {
    let conn = &mut *database.0.lock().await;
    conn.batch_execute("CREATE TABLE tags (name PRIMARY KEY, uses)").await?;
    let tag = async |conn: &mut Conn, name: &&str, _: &Call| {
        let is_same = |row: &(String, i32)| row.1 == 1;
        insert_once_async(conn, tags::table, (tags::name.eq(*name),), tags::uses.eq(1), is_same)
            .await
            .map(Insertion::into_row)
    };
    let tagged = Operation::new("tag").run_batch_async(conn, &[&*name], Identity::new, tag).await;
    assert_eq!(tagged.into_iter().collect::<Result<Vec<_>, _>>()?, [(name, 1)]);
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut conn = Conn::establish(":memory:").await?;
    idem_diesel::install_async(&mut conn).await?;
    assert_eq!([not_send(&mut conn, 1).await?, not_send(&mut conn, 1).await?], [1, 1]);

    let database = Database(Arc::new(conn.into()));
    for _ in 0..2 {
        assert_eq!(tokio::spawn(all(database.clone())).await??, [1, 2, 3, 4, 5]);
    }
    tokio::spawn(without_macro(database, "sale".into())).await?
}
