//! What the expansion does with `pool`, apart from running the call on it.

use std::future::{Ready, ready};
use std::ops::Deref;
use std::sync::Arc;

use super::lints::{ConnIsNeverUsed, conn_is_never_used};
use crate::context::CallContext;
#[cfg(feature = "tokio")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
use crate::error::Error;

/// Lends a connection to one expression of `before`. Meanwhile a `Joined` pool refuses the expression a second one.
pub fn lend<P: Pool, T>(pool: &P, work: impl FnOnce(&mut P::Connection) -> T) -> Result<T, Error> {
    let in_context = |conn: &mut P::Connection| {
        let _entered = pool.__body_context(conn).as_ref().map(CallContext::enter);
        work(conn)
    };
    pool.lend(in_context).map_err(Error::pool)
}

/// Like `lend`, from an async pool. The expression is to run `within` the context.
#[cfg(feature = "tokio")]
pub async fn check_out<P: AsyncPool>(pool: &P) -> Result<(P::Lease, Option<CallContext>), Error> {
    let mut lease = pool.checkout().await.map_err(Error::pool)?;
    let context = pool.__body_context(&mut lease);
    Ok((lease, context))
}

#[cfg(feature = "deadpool")]
impl<P, C> NamedPool<'_, P>
where
    P: AsyncPool<Connection = deadpool_sync::SyncWrapper<C>>,
    C: Send + 'static,
{
    /// Like `lend`, but awaits the connection. Blocking would stall the thread's other handlers, which may hold them all.
    pub async fn lend_in_handler<T>(self, work: impl FnOnce(&mut C) -> T) -> Result<T, Error> {
        let (lease, context) = check_out(self.0).await?;
        let mut conn = lease.lock().map_err(|poisoned| Error::pool(poisoned.to_string().into()))?;
        let _entered = context.as_ref().map(CallContext::enter);
        Ok(work(&mut conn))
    }
}

/// Any other sync pool can only block.
pub trait BlockingPool {
    /// The pool's connection.
    type Connection;

    /// `lend`.
    fn lend_in_handler<T>(self, work: impl FnOnce(&mut Self::Connection) -> T) -> Ready<Result<T, Error>>;
}

impl<P: Pool> BlockingPool for NamedPool<'_, P> {
    type Connection = P::Connection;

    fn lend_in_handler<T>(self, work: impl FnOnce(&mut P::Connection) -> T) -> Ready<Result<T, Error>> {
        ready(lend(self.0, work))
    }
}

/// A `Joined` pool, also behind a reference or a framework's wrapper.
#[diagnostic::on_unimplemented(
    message = "this function has no `conn` argument, and `{Self}` is not a `Joined` pool",
    label = "a connection from this pool would not be in idem's transaction",
    note = "if repositories take their own connections, give them and this function an `idem_diesel::Joined` pool",
    note = "otherwise add `conn: &mut PgConnection` or the like, and write through that"
)]
pub trait HoldsJoined {
    /// `Lending`.
    type Lending;

    /// `Joined::lending`.
    fn lending(&self) -> &Self::Lending;
}

/// The pool for a function without `conn`.
pub fn lending<P: HoldsJoined>(pool: &P) -> &P::Lending {
    pool.lending()
}

#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
#[diagnostic::do_not_recommend]
impl<P: crate::joined::SupportedPool> HoldsJoined for crate::joined::Joined<P> {
    type Lending = crate::joined::Lending<P>;

    fn lending(&self) -> &Self::Lending {
        self.lending()
    }
}

macro_rules! forward {
    ($($(#[$cfg:meta])* $wrapper:ty;)*) => {$(
        $(#[$cfg])*
        #[diagnostic::do_not_recommend]
        impl<P: HoldsJoined> HoldsJoined for $wrapper {
            type Lending = P::Lending;

            fn lending(&self) -> &P::Lending {
                P::lending(self)
            }
        }
    )*};
}

forward! {
    &P;
    Arc<P>;
    #[cfg(feature = "axum")] axum::extract::State<P>;
    #[cfg(feature = "axum")] axum::Extension<P>;
    #[cfg(feature = "actix")] actix_web::web::Data<P>;
    #[cfg(feature = "actix")] actix_web::web::ThinData<P>;
}

/// Picks behaviour by the pool's type: the inherent methods win over those of `AnyPool` and `BlockingPool`.
#[derive(Debug)]
pub struct NamedPool<'a, P>(pub &'a P);

impl<'a, P: HoldsJoined> NamedPool<'a, P> {
    /// For a body that never names its `conn`, and so gets the connection from `get`.
    pub fn for_the_call(self) -> &'a P::Lending {
        self.0.lending()
    }

    /// A `Joined` pool lends the connection, so an unused `conn` needs no warning.
    pub fn conn_is_never_used(self) {}
}

impl<P: Clone> NamedPool<'_, P> {
    /// A clone, so that the body may move the pool, or the argument that holds it.
    pub fn apart_from_the_body(self) -> Cloned<P> {
        Cloned(self.0.clone())
    }
}

/// A clone of the pool, which dereferences to it.
#[derive(Debug)]
pub struct Cloned<P>(P);

impl<P> Deref for Cloned<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.0
    }
}

/// Any other pool.
pub trait AnyPool: Sized {
    /// A reference to it.
    type Pool;

    /// The pool itself.
    fn for_the_call(self) -> Self::Pool;

    /// The pool itself, as it has no `Clone`.
    fn apart_from_the_body(self) -> Self::Pool {
        self.for_the_call()
    }

    /// The warning.
    fn conn_is_never_used(self) -> (ConnIsNeverUsed,) {
        conn_is_never_used()
    }
}

impl<'a, P> AnyPool for NamedPool<'a, P> {
    type Pool = &'a P;

    fn for_the_call(self) -> &'a P {
        self.0
    }
}
