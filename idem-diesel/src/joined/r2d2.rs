//! r2d2's pool.

use std::time::Duration;

use diesel::r2d2::{self, ManageConnection};

use super::lease::Lease;
use super::lent::Lent;
use super::pool::{Joined, Lending};
use super::separate::Separate;
use super::slot::PooledConnection;
use crate::context::CallContext;
use crate::driver::connection::IdemConnection;
use crate::driver::pool::Pool;
use crate::driver::pool_id::PoolId;
use crate::error::{Error, PoolError};

impl<M: ManageConnection> PooledConnection for r2d2::PooledConnection<M> {}

impl<M: ManageConnection> Joined<r2d2::Pool<M>> {
    /// The running call's connection, or else one of the pool's.
    ///
    /// # Errors
    ///
    /// As the pool's own `get`. Inside a call it fails at once if the connection is in use.
    pub fn get(&self) -> Result<Lease<r2d2::PooledConnection<M>>, r2d2::PoolError> {
        match self.0.join() {
            Ok(Some(lease)) => Ok(lease),
            Ok(None) => self.0.plain.pool.get().map(Lease::separate),
            Err(refusal) => Err(as_r2d2_error(refusal)),
        }
    }
}

impl<M: ManageConnection> Separate<r2d2::Pool<M>> {
    /// One of the pool's connections.
    pub fn get(&self) -> Result<r2d2::PooledConnection<M>, r2d2::PoolError> {
        let _waiting = self.start_waiting(self.pool.max_size() as usize).map_err(as_r2d2_error)?;
        self.pool.get()
    }
}

impl<M: ManageConnection> Lending<r2d2::Pool<M>> {
    fn lease(&self) -> Result<Lease<r2d2::PooledConnection<M>>, PoolError> {
        Ok(if let Some(lease) = self.join()? { lease } else { Lease::separate(self.plain.pool.get()?) })
    }
}

#[diagnostic::do_not_recommend]
impl<M: ManageConnection<Connection: IdemConnection>> Pool for Joined<r2d2::Pool<M>> {
    type Connection = M::Connection;

    fn lend<R>(&self, work: impl FnOnce(&mut M::Connection) -> R) -> Result<R, PoolError> {
        Ok(work(&mut *self.0.lease()?))
    }

    fn __body_context(&self, _: &mut M::Connection) -> Option<CallContext> {
        Some(self.0.context_without_slot())
    }

    fn __id(&self) -> Option<PoolId> {
        Some(self.0.pool_id.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<M: ManageConnection<Connection: IdemConnection>> Pool for Lending<r2d2::Pool<M>> {
    type Connection = Lent<r2d2::PooledConnection<M>>;

    fn lend<R>(&self, work: impl FnOnce(&mut Self::Connection) -> R) -> Result<R, PoolError> {
        Ok(work(&mut Lent::new(self.lease()?)))
    }

    fn __body_context(&self, conn: &mut Self::Connection) -> Option<CallContext> {
        conn.lend(self.plain.id)
    }

    fn __id(&self) -> Option<PoolId> {
        Some(self.pool_id.clone())
    }
}

/// For an `async fn` whose repositories block. idem's statements block too: if a call yielded while holding a connection or
/// a row lock, another body could block the thread waiting for it, and both would deadlock.
#[cfg(feature = "tokio")]
mod in_async_functions {
    use std::time::Instant;

    #[allow(clippy::wildcard_imports)]
    use super::*;
    use crate::driver::async_connection::AsyncHandle;
    use crate::driver::pool::AsyncPool;
    use crate::joined::lent::AsyncPooledConnection;

    impl<M: ManageConnection<Connection: IdemConnection>> AsyncPooledConnection for r2d2::PooledConnection<M> {
        fn async_handle(&mut self) -> AsyncHandle<'_> {
            AsyncHandle::direct(self.idem_handle().0)
        }
    }

    impl<M: ManageConnection> Lending<r2d2::Pool<M>> {
        /// Waits on another thread, as the calls that hold the connections may need this thread to finish.
        async fn get_without_blocking(&self) -> Result<r2d2::PooledConnection<M>, PoolError> {
            let started = Instant::now();
            if let Some(conn) = self.plain.pool.try_get() {
                return Ok(conn);
            }
            let mut turn = self.waiting_thread.clone().lock_owned().await;
            loop {
                if let Some(conn) = self.plain.pool.try_get() {
                    return Ok(conn);
                }
                let pool = self.plain.pool.clone();
                let time_left = pool.connection_timeout().saturating_sub(started.elapsed());
                // The waiting thread returns its connection to the pool. If it held it for this task, a repository could
                // block the task's thread waiting for that connection.
                turn =
                    tokio::task::spawn_blocking(move || pool.get_timeout(time_left).map(|_| turn)).await??;
            }
        }
    }

    #[diagnostic::do_not_recommend]
    impl<M: ManageConnection<Connection: IdemConnection>> AsyncPool for Lending<r2d2::Pool<M>> {
        type Connection = Lent<r2d2::PooledConnection<M>>;
        type Lease = Box<Self::Connection>;

        async fn checkout(&self) -> Result<Self::Lease, PoolError> {
            let lease = match self.join()? {
                Some(lease) => lease,
                None => Lease::separate(self.get_without_blocking().await?),
            };
            Ok(Box::new(Lent::new(lease)))
        }

        fn __body_context(&self, conn: &mut Self::Connection) -> Option<CallContext> {
            conn.lend(self.plain.id)
        }

        fn __id(&self) -> Option<PoolId> {
            Some(self.pool_id.clone())
        }
    }
}

/// r2d2's error has no constructor, so this gets one from a dummy pool that fails to connect with `refusal`.
fn as_r2d2_error(refusal: Error) -> r2d2::PoolError {
    let text = refusal.to_string();
    let pool = r2d2::Pool::builder().max_size(1).error_handler(Box::new(r2d2::NopErrorHandler));
    let pool = pool.build_unchecked(Refusing(refusal));
    loop {
        // The text is there once the pool's thread has tried to connect.
        if let Err(error) = pool.get_timeout(Duration::from_millis(1))
            && error.to_string().contains(&text)
        {
            return error;
        }
    }
}

struct Refusing(Error);

impl ManageConnection for Refusing {
    type Connection = ();
    type Error = Error;

    fn connect(&self) -> Result<(), Error> {
        Err(self.0.clone())
    }

    fn is_valid(&self, (): &mut ()) -> Result<(), Error> {
        Ok(())
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}

#[cfg(all(test, feature = "tokio"))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use diesel::SqliteConnection;
    use diesel::r2d2::{ConnectionManager, HandleEvent, event::TimeoutEvent};

    use super::*;
    use crate::driver::pool::AsyncPool;

    #[derive(Debug)]
    struct Timeouts(Arc<AtomicUsize>);

    impl HandleEvent for Timeouts {
        fn handle_timeout(&self, _: TimeoutEvent) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    /// A pool that has yet to open its one connection.
    fn empty_pool(
        url: &str,
        timeout: Duration,
        timeouts: &Arc<AtomicUsize>,
    ) -> Joined<r2d2::Pool<ConnectionManager<SqliteConnection>>> {
        let pool = r2d2::Pool::builder().max_size(1).min_idle(Some(0)).connection_timeout(timeout);
        let pool = pool.event_handler(Box::new(Timeouts(timeouts.clone())));
        Joined::new(pool.build_unchecked(ConnectionManager::new(url)))
    }

    #[tokio::test]
    async fn async_calls_that_get_their_connection_cause_no_timeout_event() {
        let timeouts = Arc::default();
        let pool = empty_pool(":memory:", Duration::from_secs(60), &timeouts);
        let hold = async || {
            let _lease = pool.lending().checkout().await.unwrap();
            tokio::time::sleep(Duration::from_millis(5)).await;
        };
        tokio::join!(hold(), hold(), hold());
        assert_eq!(timeouts.load(SeqCst), 0);
    }

    #[tokio::test]
    async fn an_async_call_hears_why_the_pool_cannot_connect() {
        let timeouts = Arc::default();
        let pool = empty_pool("file:no-such.db?mode=ro", Duration::from_secs(2), &timeouts);
        let error = pool.lending().checkout().await.unwrap_err().to_string();
        assert!(error.contains("unable to open database file"), "{error}");
        assert_eq!(timeouts.load(SeqCst), 1);
    }
}
