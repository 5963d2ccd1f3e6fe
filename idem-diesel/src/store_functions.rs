//! Functions on a store's tables: each has one name and its `_async` twin, and takes any store with its connection.

use std::fmt;

#[cfg(feature = "tokio")]
use crate::driver::async_connection::AsyncIdemConnection;
use crate::driver::connection::IdemConnection;
use crate::store::Store;

/// A connection together with a store. [`Store::on`] makes one.
pub struct OnStore<'a, C> {
    store: &'a Store,
    conn: &'a mut C,
}

impl Store {
    /// Has a function that takes a connection work on this store, in place of the default one.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Store, records};
    ///
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// let store = Store::new().table("requests");
    /// idem_diesel::install(&mut store.on(conn))?;
    /// assert_eq!(records::purge(&mut store.on(conn), 1000)?, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on<'a, C>(&'a self, conn: &'a mut C) -> OnStore<'a, C> {
        OnStore { store: self, conn }
    }
}

impl<C> fmt::Debug for OnStore<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnStore").field("store", self.store).finish_non_exhaustive()
    }
}

macro_rules! store_connection {
    ($(#[$attribute:meta])* $name:ident: $connection:ident $(+ $bound:path)?) => {
        $(#[$attribute])*
        pub trait $name: $($bound)? {
            #[doc(hidden)]
            fn __split(&mut self) -> (Option<&Store>, &mut impl $connection);
        }

        #[diagnostic::do_not_recommend]
        impl<C: $connection> $name for C {
            fn __split(&mut self) -> (Option<&Store>, &mut impl $connection) {
                (None, self)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<C: $connection> $name for OnStore<'_, C> {
            fn __split(&mut self) -> (Option<&Store>, &mut impl $connection) {
                (Some(self.store), self.conn)
            }
        }
    };
}

store_connection! {
    /// An [`IdemConnection`], which stands for the default store, or what [`Store::on`] makes of one.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not a sync connection that idem can run on",
        note = "turn on idem-diesel's feature for it: `sqlite`, `postgres`, `mysql`, `mariadb`, or `r2d2`",
        note = "an async connection needs the function's `_async` twin"
    )]
    StoreConnection: IdemConnection
}

#[cfg(feature = "tokio")]
store_connection! {
    /// Like [`StoreConnection`], for an [`AsyncIdemConnection`].
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not an async connection that idem can run on",
        note = "turn on idem-diesel's feature for it: `async-sqlite`, `async-postgres`, `async-mysql` or `async-mariadb`",
        note = "a sync connection needs the function without `_async`"
    )]
    AsyncStoreConnection: AsyncIdemConnection + Send
}

/// Each entry names a function, its async twin, and the `async fn` that both call with a `Transaction`, the store and the
/// arguments. With `in_call`, the store is passed as an `Option`, so that the `async fn` can use the running call's store.
macro_rules! store_functions {
    (@store $store:ident) => { $store.unwrap_or_else(|| $crate::store::Store::of_process()) };
    (@store $store:ident in_call) => { $store };
    ($(
        $(#[$attribute:meta])*
        fn $function:ident, $function_async:ident
        $([$($generics:tt)*])? ($($argument:ident: $type:ty),*) -> $value:ty { $work:path $(, $in_call:ident)? }
    )*) => {$(
        $(#[$attribute])*
        pub fn $function $(<$($generics)*>)? (
            conn: &mut impl $crate::store_functions::StoreConnection,
            $($argument: $type),*
        ) -> Result<$value, $crate::error::Error> {
            let (store, conn) = conn.__split();
            let store = store_functions!(@store store $($in_call)?);
            let mut guard = $crate::transaction::guard::TransactionGuard::new(conn);
            $crate::driver::interface::block_on($work(guard.tx(), store, $($argument),*))
        }

        #[doc = concat!("Like [`", stringify!($function), "`], on an async connection.")]
        #[cfg(feature = "tokio")]
        pub async fn $function_async $(<$($generics)*>)? (
            conn: &mut impl $crate::store_functions::AsyncStoreConnection,
            $($argument: $type),*
        ) -> Result<$value, $crate::error::Error> {
            let (store, conn) = conn.__split();
            let store = store_functions!(@store store $($in_call)?);
            let mut guard = $crate::transaction::guard::TransactionGuard::new_async(conn);
            $work(guard.tx(), store, $($argument),*).await
        }
    )*};
}
pub(crate) use store_functions;
