//! One HTTP suite for both frameworks, over real sockets and on PostgreSQL.

/// Runs each case on each framework, with a service of its own.
macro_rules! cases {
    ($($case:ident,)*) => {
        cases!(on_axum, crate::on_axum::serve, $($case)*);
        cases!(on_actix, crate::on_actix::serve, $($case)*);
    };
    ($framework:ident, $serve:path, $($case:ident)*) => {
        mod $framework {$(
            #[test]
            fn $case() {
                use idem_tests::timeout::{CASE_TIMEOUT, within};
                within(CASE_TIMEOUT, || super::$case(&crate::service::Service::start($serve)));
            }
        )*}
    };
}

mod client;
mod clients;
mod failures;
mod header;
mod on_actix;
mod on_axum;
mod races;
mod replays;
mod service;
mod signed;
