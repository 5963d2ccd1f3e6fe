//! A pool's async connection, which is closed at once if its call leaves it broken.
//!
//! MySQL's driver sends nothing while rows are still arriving, so after a drop there only closing frees the key.

use std::ops::{Deref, DerefMut};

use crate::{AsyncPool, Error, connection};

pub(super) struct Lease<L> {
    /// Only the destructor takes it.
    held: Option<L>,
    give_back: fn(L),
}

pub(super) async fn checkout<P: AsyncPool>(pool: &P) -> Result<Lease<P::Lease>, Error> {
    Ok(Lease { held: Some(pool.checkout().await.map_err(Error::pool)?), give_back: give_back::<P> })
}

fn give_back<P: AsyncPool>(mut lease: P::Lease) {
    if connection::async_wire(&mut *lease).nesting().is_err() {
        P::discard(lease);
    }
}

impl<L> Drop for Lease<L> {
    fn drop(&mut self) {
        if let Some(lease) = self.held.take() {
            (self.give_back)(lease);
        }
    }
}

impl<L: Deref> Deref for Lease<L> {
    type Target = L::Target;

    fn deref(&self) -> &L::Target {
        self.held.as_deref().expect("held until dropped")
    }
}

impl<L: DerefMut> DerefMut for Lease<L> {
    fn deref_mut(&mut self) -> &mut L::Target {
        self.held.as_deref_mut().expect("held until dropped")
    }
}
