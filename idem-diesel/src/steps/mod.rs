//! Functions that call other systems, in steps that each commit once. A [`Completer`] finishes what a crash leaves.
//!
//! ```
//! # use diesel::{prelude::*, r2d2};
//! use idem_diesel::{Completer, Error, Steps, idempotent, steps};
//!
//! # diesel::table!(orders { id -> BigInt, charge -> Nullable<Text> });
//! # type Pool = r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>;
//! # fn charge_card(key: &str, cents: i64) -> Result<String, Error> { Ok("ch_1".into()) }
//! #[idempotent(key = id, name = "checkout", pool = pool, steps = steps)]
//! fn checkout(pool: &Pool, id: i64, cents: i64, steps: &mut Steps<'_, SqliteConnection, Error>) -> Result<String, Error> {
//!     steps.transaction("open", |conn| Ok(diesel::insert_into(orders::table).values(orders::id.eq(id)).execute(conn)?))?;
//!     let charge = steps.call("charge", cents, |key, cents| charge_card(key, cents))?;
//!     steps.transaction("confirm", |conn| {
//!         diesel::update(orders::table.find(id)).set(orders::charge.eq(&charge)).execute(conn)?;
//!         Ok(charge)
//!     })
//! }
//!
//! # let pool = Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))?;
//! # diesel::sql_query("CREATE TABLE orders (id PRIMARY KEY, charge)").execute(&mut pool.get()?)?;
//! steps::install(&mut pool.get()?)?;
//! assert_eq!(checkout(&pool, 7, 500)?, "ch_1");
//!
//! let completer = Completer::new().state(pool.clone());
//! assert_eq!(completer.run_once(&pool)?.finished, 0);
//! assert_eq!(steps::status(&mut pool.get()?)?.open, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A *run* is all the steps of one key, and an *attempt* is one call of the function for it. The functions here work
//! on the default store, or on the one that [`Store::on`](crate::Store::on) names.

#[cfg(feature = "testing")]
pub(crate) mod ageing;
mod attempt;
mod blocking;
mod completer;
mod completing;
mod due;
mod finish;
pub(crate) mod functions;
mod handover;
mod history;
mod job;
pub(crate) mod lists;
#[cfg(feature = "tokio")]
mod nonblocking;
mod observe;
mod open;
mod operators;
mod overdue;
mod release;
mod renames;
mod results;
mod rows;
mod run;
mod selection;
mod settle;
mod signals;
mod state;
pub(crate) mod stored_signal;
mod strikes;
pub(crate) mod tables;
mod take;
mod waiting;
mod waits;
mod writes;

pub use self::blocking::Steps;
pub use self::completer::{Completer, ResumeArguments, ResumeResult};
pub use self::completing::Completed;
#[cfg(feature = "tokio")]
pub use self::nonblocking::AsyncSteps;
pub use self::operators::{
    Status, check, give_up, install, list, list_matching, list_parked, lookup, resend, resolve,
    resolve_with_error, retry, status,
};
#[cfg(feature = "tokio")]
pub use self::operators::{
    check_async, give_up_async, install_async, list_async, list_matching_async, list_parked_async,
    lookup_async, resend_async, resolve_async, resolve_with_error_async, retry_async, status_async,
};
pub use self::rows::{ParkReason, StepKind};
pub use self::run::{Run, Step};
pub use self::signals::{LateSignal, SignalOptions, forget_signal, list_late_signals, signal, signal_with};
#[cfg(feature = "tokio")]
pub use self::signals::{forget_signal_async, list_late_signals_async, signal_async, signal_with_async};
#[cfg(feature = "tokio")]
pub use self::stored_signal::lookup_signal_async;
pub use self::stored_signal::{Signal, lookup_signal};
pub use self::tables::sql;
