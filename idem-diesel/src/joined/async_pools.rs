//! What deadpool and bb8 share. Each is an `AsyncPool` already, so one impl can lend their connections.

use super::lease::Lease;
use super::lent::{AsyncPooledConnection, Lent};
use super::pool::{Joined, Lending, SupportedPool};
use crate::context::CallContext;
use crate::driver::pool::AsyncPool;
use crate::driver::pool_id::PoolId;
use crate::error::PoolError;

/// deadpool's pool or bb8's. Nobody outside can name this trait.
pub trait JoinablePool: AsyncPool + SupportedPool {
    /// What a `Lease` holds.
    type Pooled: AsyncPooledConnection<Target = Self::Connection> + From<Self::Lease>;

    /// As `AsyncPool::__can_close`.
    const CAN_CLOSE: bool;
}

impl<P: JoinablePool> Lending<P> {
    async fn lease(&self) -> Result<Lease<P::Pooled>, PoolError> {
        Ok(if let Some(lease) = self.join_in_turn().await? {
            lease
        } else {
            Lease::separate(self.plain.pool.checkout().await?.into())
        })
    }
}

fn can_close<P: JoinablePool>(lease: &Lease<P::Pooled>) -> bool {
    P::CAN_CLOSE && lease.slot.is_none()
}

#[diagnostic::do_not_recommend]
impl<P: JoinablePool> AsyncPool for Joined<P> {
    type Connection = P::Connection;
    type Lease = Lease<P::Pooled>;

    async fn checkout(&self) -> Result<Self::Lease, PoolError> {
        self.0.lease().await
    }

    fn discard(mut lease: Self::Lease) {
        lease.discard();
    }

    fn __can_close(lease: &Self::Lease) -> bool {
        can_close::<P>(lease)
    }

    fn __body_context(&self, _: &mut P::Connection) -> Option<CallContext> {
        Some(self.0.context_without_slot())
    }

    fn __id(&self) -> Option<PoolId> {
        Some(self.0.pool_id.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<P: JoinablePool> AsyncPool for Lending<P> {
    type Connection = Lent<P::Pooled>;
    type Lease = Box<Self::Connection>;

    async fn checkout(&self) -> Result<Self::Lease, PoolError> {
        Ok(Box::new(Lent::new(self.lease().await?)))
    }

    fn discard(mut lent: Self::Lease) {
        lent.lease.discard();
    }

    fn __can_close(lent: &Self::Lease) -> bool {
        can_close::<P>(&lent.lease)
    }

    fn __body_context(&self, conn: &mut Self::Connection) -> Option<CallContext> {
        conn.lend(self.plain.id)
    }

    fn __id(&self) -> Option<PoolId> {
        Some(self.pool_id.clone())
    }
}
