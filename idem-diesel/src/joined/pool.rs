//! The pool, and what all its kinds share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::lease::Lease;
use super::separate::Separate;
use super::slot::{self, PooledConnection, Slot, Turn};
use crate::context::CallContext;
use crate::driver::pool_id::PoolId;
use crate::error::Error;

/// A pool that lends a running call's own connection to the code that the call runs, such as repositories.
///
/// It wraps r2d2's pool, deadpool's or bb8's, and its `get` reads as theirs does. Outside a call it is the plain pool.
/// Inside a function with `pool = <this pool>` it lends that call's connection, at any depth. So all the writes commit
/// with the key, and the function needs no `conn` argument.
///
/// ```
/// use diesel::prelude::*;
/// use diesel::r2d2::{self, ConnectionManager};
/// use idem_diesel::{Joined, idempotent};
///
/// # diesel::table!(pledges (cents) { cents -> Integer });
/// type Pool = Joined<r2d2::Pool<ConnectionManager<SqliteConnection>>>;
///
/// fn add_pledge(pool: &Pool, cents: i32) -> Result<usize, Box<dyn std::error::Error>> {
///     Ok(diesel::insert_into(pledges::table).values(pledges::cents.eq(cents)).execute(&mut pool.get()?)?)
/// }
///
/// #[idempotent(key = id, pool = pool)]
/// fn pledge(pool: &Pool, id: i64, cents: i32) -> Result<usize, Box<dyn std::error::Error>> {
///     add_pledge(pool, cents)
/// }
///
/// let pool = Joined::new(r2d2::Pool::builder().max_size(1).build(ConnectionManager::new(":memory:"))?);
/// # diesel::sql_query("CREATE TABLE pledges (cents)").execute(&mut pool.get()?)?;
/// idem_diesel::install(&mut pool.get()?)?;
/// pledge(&pool, 7, 500)?;
/// pledge(&pool, 7, 500)?;
/// assert_eq!(pledges::table.count().get_result::<i64>(&mut pool.get()?)?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// There is one connection, so there is one lease at a time. A `get` that cannot be served fails with the pool's own
/// error type, whose text names the cause. Work that the body itself hands to `spawn_blocking`, `web::block` or `spawn`,
/// and waits for, stays in the call. Any other task or thread gets the plain pool, unless it goes through
/// [`in_current_call`](crate::in_current_call).
///
/// Clones are the same pool. Each `Joined::new` makes another, which this one's calls do not join.
#[derive(Clone)]
pub struct Joined<P: SupportedPool>(pub(super) Lending<P>);

/// A pool that [`Joined`] can wrap: r2d2's, deadpool's or bb8's.
///
/// ```
/// use idem_diesel::joined::{Joined, SupportedPool};
///
/// struct App<P: SupportedPool> {
///     pool: Joined<P>,
/// }
/// ```
// As a bound on the type, this trait's error comes before the less helpful errors at each `get`.
#[diagnostic::on_unimplemented(
    message = "`Joined` cannot wrap `{Self}`",
    note = "idem serves diesel 2.4, diesel-async 0.10, deadpool 0.13 (deadpool-diesel 0.7) and bb8 0.9; `cargo tree -d` shows another series",
    note = "each pool needs its feature of idem-diesel: `r2d2`, `deadpool` or `bb8`"
)]
pub trait SupportedPool: sealed::Sealed {}

#[diagnostic::do_not_recommend]
impl<P: sealed::Sealed> SupportedPool for P {}

mod sealed {
    pub trait Sealed {}

    #[cfg(feature = "r2d2")]
    impl<M: diesel::r2d2::ManageConnection> Sealed for diesel::r2d2::Pool<M> {}

    #[cfg(feature = "deadpool")]
    impl<M: deadpool::managed::Manager> Sealed for deadpool::managed::Pool<M> {}

    #[cfg(feature = "bb8")]
    impl<M: bb8::ManageConnection> Sealed for bb8::Pool<M> {}
}

/// A [`Joined`] pool as [`Operation`](crate::Operation)'s `_pooled` methods take it, for a body that calls `get`.
#[derive(Clone)]
pub struct Lending<P> {
    pub(super) plain: Separate<P>,
    pub(super) pool_id: PoolId,
    wait: Duration,
    /// Async calls take turns at one thread that waits on r2d2, so that they cannot use up the blocking pool.
    #[cfg(all(feature = "r2d2", feature = "tokio"))]
    pub(super) waiting_thread: Arc<tokio::sync::Mutex<()>>,
}

impl<P: SupportedPool> Joined<P> {
    /// Wraps the pool.
    pub fn new(pool: P) -> Self {
        Self(Lending {
            plain: Separate::new(pool),
            pool_id: PoolId::unique(),
            wait: Duration::from_secs(2),
            #[cfg(all(feature = "r2d2", feature = "tokio"))]
            waiting_thread: Arc::default(),
        })
    }

    /// How long an async `get` waits for an earlier lease of the same call, before it fails. The default is 2 s.
    ///
    /// Set it above your slowest query if bodies `join!` repositories. A sync `get` fails at once.
    #[must_use]
    pub fn wait(mut self, wait: Duration) -> Self {
        self.0.wait = wait;
        self
    }

    /// The plain pool. A connection from it is never the call's, so its writes are outside the promise.
    pub fn separate(&self) -> &Separate<P> {
        &self.0.plain
    }

    /// This pool, for a call without the attribute.
    ///
    /// ```
    /// # use diesel::{prelude::*, r2d2};
    /// use idem_diesel::{Identity, Joined, Operation};
    ///
    /// # let manager = r2d2::ConnectionManager::<SqliteConnection>::new(":memory:");
    /// let pool = Joined::new(r2d2::Pool::builder().max_size(1).build(manager)?);
    /// # idem_diesel::install(&mut pool.get()?)?;
    /// Operation::new("ping").run_pooled(pool.lending(), Identity::new(&7), |_, _call| {
    ///     diesel::sql_query("SELECT 1").execute(&mut pool.get()?)?;
    ///     Ok::<(), Box<dyn std::error::Error>>(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn lending(&self) -> &Lending<P> {
        &self.0
    }
}

impl<P: SupportedPool> From<P> for Joined<P> {
    fn from(pool: P) -> Self {
        Self::new(pool)
    }
}

impl<P> Lending<P> {
    /// The running call's connection, or `None` outside a call on this pool.
    pub(super) fn join<C: PooledConnection>(&self) -> Result<Option<Lease<C>>, Error> {
        let Some(slot) = self.slot()? else { return Ok(None) };
        Ok(Some(Lease { conn: Some(slot.take()?), slot: Some((slot, Turn::default())) }))
    }

    /// Like `join`, but waits for earlier leases to end.
    #[cfg(feature = "tokio")]
    pub(super) async fn join_in_turn<C: PooledConnection>(&self) -> Result<Option<Lease<C>>, Error> {
        let Some(slot) = self.slot()? else { return Ok(None) };
        let (conn, turn) = slot.take_in_turn(self.wait).await?;
        Ok(Some(Lease { conn: Some(conn), slot: Some((slot, turn)) }))
    }

    /// The context of a body that has the connection as its argument, and so leaves none to lend.
    pub(super) fn context_without_slot(&self) -> CallContext {
        CallContext::current().with(self.plain.id, Arc::new(()))
    }

    fn slot<C: PooledConnection>(&self) -> Result<Option<Arc<Slot<C>>>, Error> {
        let found = CallContext::current().find(self.plain.id).map(Arc::downcast).transpose();
        found.map_err(|_| slot::in_use("the body has it as its `conn` argument"))
    }
}

impl<P: SupportedPool> fmt::Debug for Joined<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joined").field("wait", &self.0.wait).finish_non_exhaustive()
    }
}

impl<P> fmt::Debug for Lending<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lending").finish_non_exhaustive()
    }
}
