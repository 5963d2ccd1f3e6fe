//! One macro for the four spellings of each function on a connection: sync or async, and on any store or the default one.

/// Each entry names the free functions, the methods of `Store`, and the `async fn` that they all call. That takes a
/// `Transaction`, the store, and the arguments.
macro_rules! store_functions {
    ($(
        $(#[$attribute:meta])*
        fn $function:ident, $function_async:ident = $method:ident, $method_async:ident
        $([$($generics:tt)*])? ($($argument:ident: $type:ty),*) -> $value:ty { $work:path }
    )*) => {$(
        #[doc = concat!("Calls [`Store::", stringify!($method), "`](crate::Store::", stringify!($method), ") on the default store.")]
        pub fn $function $(<$($generics)*>)? (
            conn: &mut impl $crate::driver::connection::IdemConnection,
            $($argument: $type),*
        ) -> Result<$value, $crate::error::Error> {
            $crate::store::Store::new().$method(conn, $($argument),*)
        }

        #[doc = concat!("Like [`", stringify!($function), "`], on an async connection.")]
        #[cfg(feature = "tokio")]
        pub async fn $function_async $(<$($generics)*>)? (
            conn: &mut impl $crate::driver::async_connection::AsyncIdemConnection,
            $($argument: $type),*
        ) -> Result<$value, $crate::error::Error> {
            $crate::store::Store::new().$method_async(conn, $($argument),*).await
        }

        impl $crate::store::Store {
            $(#[$attribute])*
            pub fn $method $(<$($generics)*>)? (
                &self,
                conn: &mut impl $crate::driver::connection::IdemConnection,
                $($argument: $type),*
            ) -> Result<$value, $crate::error::Error> {
                let mut guard = $crate::transaction::guard::TransactionGuard::new(conn);
                $crate::driver::interface::block_on($work(guard.tx(), self, $($argument),*))
            }

            #[doc = concat!("Like [`", stringify!($method), "`](Self::", stringify!($method), "), on an async connection.")]
            #[cfg(feature = "tokio")]
            pub async fn $method_async $(<$($generics)*>)? (
                &self,
                conn: &mut impl $crate::driver::async_connection::AsyncIdemConnection,
                $($argument: $type),*
            ) -> Result<$value, $crate::error::Error> {
                let mut guard = $crate::transaction::guard::TransactionGuard::new_async(conn);
                $work(guard.tx(), self, $($argument),*).await
            }
        }
    )*};
}
pub(crate) use store_functions;
