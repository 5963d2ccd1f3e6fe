//! Runs each case on each driver that has what it needs.

// Without `full`, what serves the other databases is unused.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

mod conn;
mod db;
#[macro_use]
mod pool;
mod driver;
mod server;
mod session;

use std::process::ExitCode;
use std::sync::{Barrier, LazyLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use idem_diesel::{Error, ErrorKind, Operation, Outcome, Settings};
use libtest_mimic::{Arguments, Trial};
use tokio::runtime::Runtime;

pub use self::conn::{Conn, Control, Pledge};
pub use self::db::Db;
pub use self::driver::Capability;
pub use self::pool::Lender;
pub use self::server::Server;

/// Long enough for a loaded machine, and reached only by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// What the usual body gives: the number of its run.
pub type Reply = Result<Outcome<i64>, Error>;

pub struct Case {
    pub name: &'static str,
    pub needs: &'static [Capability],
    pub run: fn(&Db),
}

/// Lists a module's cases, each with the capabilities that it needs.
macro_rules! cases {
    ($($case:ident $(: $($need:ident)&+)?,)*) => {
        pub const CASES: &[$crate::harness::Case] = &[$($crate::harness::Case {
            name: concat!(module_path!(), "::", stringify!($case)),
            needs: &[$($($crate::harness::Capability::$need),+)?],
            run: $case,
        }),*];
    };
}

pub fn run(topics: &[&'static [Case]]) -> ExitCode {
    // A child process is there to apply settings of its own.
    if Db::role().is_none() {
        Settings::new().busy_timeout(PATIENCE).apply().unwrap();
    }
    let mut trials = Vec::new();
    for driver in driver::ALL {
        for case in
            topics.iter().copied().flatten().filter(|case| case.needs.iter().all(|&need| driver.has(need)))
        {
            let pools =
                driver.pools.iter().map(|&(pool, build)| (format!("{}+{pool}", driver.name), Some(build)));
            let setups = if case.needs.contains(&Capability::Pool) {
                pools.collect()
            } else {
                vec![(driver.name.into(), None)]
            };
            for (prefix, pool) in setups {
                let name = case.name.replace(env!("CARGO_CRATE_NAME"), &prefix);
                let trial = Trial::test(name.clone(), move || {
                    let _context = RUNTIME.enter();
                    (case.run)(&Db::create(driver, pool, name));
                    Ok(())
                });
                trials.push(trial.with_ignored_flag(driver.server.is_left_out()));
            }
        }
    }
    let mut arguments = Arguments::from_args();
    // Most cases wait more than they work.
    arguments.test_threads.get_or_insert(4);
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Waits for a future, also from inside another one.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(future)
}

pub fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> ScopedJoinHandle<'s, T> {
    scope.spawn(|| {
        let _context = RUNTIME.enter();
        work()
    })
}

/// Gives each racer a thread and a connection, and starts them at the same moment.
pub fn race<T: Send>(db: &Db, racers: usize, work: impl Fn(&mut Conn, usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(racers), &work);
    let connections: Vec<_> = (0..racers).map(|_| db.connect()).collect();
    thread::scope(|scope| {
        let racer = |(index, mut conn): (usize, Box<Conn>)| {
            spawn(scope, move || {
                start.wait();
                work(&mut *conn, index)
            })
        };
        let racers: Vec<_> = connections.into_iter().enumerate().map(racer).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

/// The usual operation.
pub fn pay<'a>() -> Operation<'a, Reply> {
    Operation::new("pay")
}

/// An error of the body's own.
pub fn refusal() -> Error {
    diesel::result::Error::NotFound.into()
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}
