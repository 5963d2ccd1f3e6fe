//! A pool of any kind, behind one interface.

use std::future::{pending, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use idem_diesel::{AsyncPool, Identity, Operation, Pool, Reaper};

use super::conn::Session;
use super::{Db, Reply, pay, wait};

pub trait Lender: Send + Sync {
    /// Runs the usual body, which first calls `inside`.
    fn pay<'a>(
        &'a self,
        db: &'a Db,
        operation: &'a Operation<Reply>,
        key: &str,
        inside: Inside<'a>,
    ) -> BoxFuture<'a, Reply>;

    /// Runs a body that writes, reads the rows of `sql`, and never ends.
    fn stall<'a>(&'a self, _: &'a Db, _key: &str, _sql: &'a str) -> BoxFuture<'a, Reply> {
        panic!("a sync call cannot be dropped")
    }

    /// Starts the reaper, and gives what stops it.
    fn reap(&self, reaper: Reaper) -> Box<dyn FnOnce()>;
}

pub type Inside<'a> = &'a (dyn Fn() + Sync);

/// Takes the URL, the pool's size, and how long a checkout may wait.
pub type Builder = fn(&str, u32, Duration) -> Box<dyn Lender>;

pub struct Blocking<P>(pub P);

impl<P: Pool<Connection: Session + 'static> + Clone + Send + Sync + 'static> Lender for Blocking<P> {
    fn pay<'a>(
        &'a self,
        db: &'a Db,
        operation: &'a Operation<Reply>,
        key: &str,
        inside: Inside<'a>,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(ready(operation.run_pooled(&self.0, Identity::new(key), |conn, _| {
            inside();
            db.write(conn)
        })))
    }

    fn reap(&self, reaper: Reaper) -> Box<dyn FnOnce()> {
        let handle = reaper.spawn(self.0.clone()).unwrap();
        Box::new(|| handle.stop())
    }
}

pub struct Nonblocking<P>(pub P);

impl<P: AsyncPool<Connection: Session + 'static> + Clone + Send + 'static> Lender for Nonblocking<P> {
    fn pay<'a>(
        &'a self,
        db: &'a Db,
        operation: &'a Operation<Reply>,
        key: &str,
        inside: Inside<'a>,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(operation.run_pooled_async(&self.0, Identity::new(key), async move |conn, _| {
            inside();
            db.write_async(conn).await
        }))
    }

    fn stall<'a>(&'a self, db: &'a Db, key: &str, sql: &'a str) -> BoxFuture<'a, Reply> {
        let (operation, identity) = (pay(), Identity::new(key));
        Box::pin(async move {
            let body = async move |conn: &mut P::Connection, _: &_| {
                db.write_async(conn).await?;
                conn.fetch(sql).await?;
                pending().await
            };
            operation.run_pooled_async(&self.0, identity, body).await
        })
    }

    fn reap(&self, reaper: Reaper) -> Box<dyn FnOnce()> {
        let handle = reaper.spawn_async(self.0.clone());
        Box::new(|| wait(handle.stop()))
    }
}

/// A pool's name and its builder.
macro_rules! pool {
    (r2d2, $conn:ty) => {
        ("r2d2", |url, size, timeout| {
            let builder = diesel::r2d2::Pool::builder().max_size(size).connection_timeout(timeout);
            Box::new(Blocking(builder.build_unchecked(diesel::r2d2::ConnectionManager::<$conn>::new(url))))
        })
    };
    (deadpool_diesel, $conn:ty) => {
        ("deadpool-diesel", |url, size, timeout| {
            let manager = deadpool_diesel::Manager::<$conn>::new(url, deadpool_diesel::Runtime::Tokio1);
            Box::new(Blocking(pool!(deadpool_diesel::Pool::<_>::builder(manager) => size, timeout)))
        })
    };
    (deadpool, $conn:ty) => {
        ("deadpool", |url, size, timeout| {
            use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
            Box::new(Nonblocking(pool!(Pool::<$conn>::builder(AsyncDieselConnectionManager::new(url)) => size, timeout)))
        })
    };
    (bb8, $conn:ty) => {
        ("bb8", |url, size, timeout| {
            use diesel_async::pooled_connection::{AsyncDieselConnectionManager, bb8::Pool};
            let builder = Pool::<$conn>::builder().max_size(size).connection_timeout(timeout);
            Box::new(Nonblocking(builder.build_unchecked(AsyncDieselConnectionManager::new(url))))
        })
    };
    ($deadpool:expr => $size:expr, $timeout:expr) => {
        $deadpool.max_size($size as usize).wait_timeout(Some($timeout)).runtime(deadpool_diesel::Runtime::Tokio1).build().unwrap()
    };
}
