//! Runs each case on each driver that has what it needs.

// Without `full`, what serves the other databases is unused.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

mod any_pool;
pub mod caches;
mod conn;
mod db;
#[macro_use]
mod pool;
#[macro_use]
pub mod joined;
mod driver;
mod server;
mod session;
mod variant;

use std::process::ExitCode;
use std::sync::{Barrier, LazyLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use idem_diesel::{Error, ErrorKind, Operation, Outcome, Store};
use idem_tests::Suite;
use idem_tests::timeout::{CASE_TIMEOUT, within};
use libtest_mimic::{Arguments, Trial};
use tokio::runtime::Runtime;

pub use self::any_pool::{AnyPool, Pooled};
pub use self::conn::{Conn, Control, Pledge};
use self::db::PoolKind;
pub use self::db::{Db, Tally};
pub use self::driver::Capability;
use self::driver::Driver;
pub use self::pool::Lender;
pub use self::server::Server;
pub use self::variant::Layout;
use self::variant::Variant;

/// Long enough for a loaded machine, and reached only by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// What the usual body gives: the number of its run.
pub type Reply = Result<Outcome<i64>, Error>;

pub struct Case {
    pub path: &'static str,
    pub needs: &'static [Capability],
    pub run: fn(&Db),
}

impl Case {
    fn name(&self) -> &'static str {
        self.path.trim_start_matches(concat!(env!("CARGO_CRATE_NAME"), "::"))
    }

    fn runs_under(&self, layout: Layout) -> bool {
        self.needs.iter().all(|need| match need {
            Capability::Tenants => layout.has_tenants(),
            Capability::Citus => layout.is_on_citus(),
            _ => true,
        })
    }

    fn runs_on(&self, driver: &Driver) -> bool {
        self.needs.iter().all(|&need| driver.has(need))
    }
}

/// Lists a module's cases, each with the capabilities that it needs.
macro_rules! cases {
    ($($case:ident $(: $($need:ident)&+)?,)*) => {
        pub const CASES: &[$crate::harness::Case] = &[$($crate::harness::Case {
            path: concat!(module_path!(), "::", stringify!($case)),
            needs: &[$($($crate::harness::Capability::$need),+)?],
            run: $case,
        }),*];
    };
}

pub fn run(topics: &[&'static [Case]]) -> ExitCode {
    // A child process is there to apply settings of its own.
    if Db::role().is_none() {
        Store::new().busy_timeout(PATIENCE).set_default().unwrap();
    }
    let cases: Vec<_> = topics.iter().copied().flatten().collect();
    let core: Vec<_> = cases.iter().copied().filter(|case| variant::CORE.contains(&case.name())).collect();
    assert_eq!(core.len(), variant::CORE.len(), "the core names a case that does not exist");

    let starting_with = |starts: &[&str], with_core: bool| -> Vec<_> {
        let is_chosen = |name| {
            (with_core && variant::CORE.contains(&name)) || starts.iter().any(|start| name.starts_with(start))
        };
        cases.iter().copied().filter(|case| is_chosen(case.name())).collect()
    };
    let single = starting_with(variant::SINGLE_CALL_TOPICS, false);
    let sharded = starting_with(variant::SHARDED, true);
    let of_connections = starting_with(&["cancellation", "cleanup", "failures", "pools", "wire"], true);

    let suite = Suite::chosen();
    let mut all = Vec::new();
    for driver in driver::ALL {
        let is_async = driver.name.starts_with("async-");
        let is_on_mysql = driver.server == Server::Mysql;
        // Sync SQLite and PostgreSQL stand for the other sync drivers.
        let is_main =
            driver.is_native() && (is_async || matches!(driver.server, Server::Sqlite | Server::Postgres));
        let plain = match suite {
            Suite::Core => &core,
            Suite::Short if !is_main => &of_connections,
            _ => &cases,
        };
        all.extend(trials(driver, &variant::PLAIN, plain));
        // A wrapper or a second client adds nothing to what a server's own two drivers show.
        let has_variants = driver.is_native() && (suite != Suite::Short || (is_async && !is_on_mysql));
        for variant in variant::ALL.iter().filter(|_| has_variants) {
            let cases = match variant.layout {
                _ if suite == Suite::Core => &core,
                Layout::OneServer if variant.is_batched => &single,
                Layout::OneServer => &core,
                _ => &sharded,
            };
            all.extend(trials(driver, variant, cases));
        }
    }
    let mut arguments = Arguments::from_args();
    if arguments.filter.is_none() && !arguments.list {
        list_left_out(&cases);
    }
    // Most cases wait more than they work.
    arguments.test_threads.get_or_insert(4);
    libtest_mimic::run(&arguments, all).exit_code()
}

/// One trial for each case that the driver can meet, and for each kind of pool if the case needs one.
fn trials(driver: &'static Driver, variant: &'static Variant, cases: &[&'static Case]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for &case in cases.iter().filter(|case| {
        case.runs_on(driver) && case.runs_under(variant.layout) && variant.servers.contains(&driver.server)
    }) {
        let pools = if case.needs.contains(&Capability::Pool) {
            driver.pools.iter().map(|&(name, build)| (name, PoolKind::Plain(build))).collect()
        } else if case.needs.contains(&Capability::Joined) {
            driver.joined.iter().map(|&(name, build)| (name, PoolKind::Joined(build))).collect()
        } else {
            vec![("", PoolKind::None)]
        };
        for (pool_name, pool) in pools {
            let parts: Vec<_> =
                [driver.name, pool_name, variant.name].into_iter().filter(|part| !part.is_empty()).collect();
            let name = format!("{}::{}", parts.join("+"), case.name());
            let trial = Trial::test(name.clone(), move || {
                within(CASE_TIMEOUT, move || {
                    let _context = RUNTIME.enter();
                    variant::CURRENT.set(variant);
                    variant::STORE.set(variant.new_store());
                    (case.run)(&Db::create(driver, pool, name));
                });
                Ok(())
            });
            let lacks_citus = variant.layout.is_on_citus() && server::citus_url().is_none();
            trials.push(trial.with_ignored_flag(driver.server.is_left_out() || lacks_citus));
        }
    }
    trials
}

fn list_left_out(cases: &[&Case]) {
    println!("Left out, as the driver lacks a capability:");
    for case in cases {
        let drivers: Vec<_> =
            driver::ALL.iter().filter(|driver| !case.runs_on(driver)).map(|driver| driver.name).collect();
        if !drivers.is_empty() {
            println!("  {} needs {:?}: {}", case.name(), case.needs, drivers.join(" "));
        }
    }
}

/// Waits for a future, also from inside another one.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(future)
}

pub fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> ScopedJoinHandle<'s, T> {
    let (variant, store) = (variant::CURRENT.get(), variant::STORE.with_borrow(Clone::clone));
    scope.spawn(move || {
        let _context = RUNTIME.enter();
        variant::CURRENT.set(variant);
        variant::STORE.set(store);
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
    Operation::new("pay").store(store())
}

/// The store of the case's variant.
pub fn store() -> Store {
    variant::STORE.with_borrow(|(store, _)| store.clone())
}

pub fn layout() -> Layout {
    variant::CURRENT.get().layout
}

/// Replaces it, for the rest of the case.
pub fn use_store(store: Store) {
    variant::STORE.set((store, None));
}

#[track_caller]
pub fn until(goal: &str, mut is_done: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {goal}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Whether this is the statement that commits idem's transaction.
pub fn is_commit(sql: &str) -> bool {
    sql == "COMMIT" || sql.contains("COMMIT AND NO CHAIN")
}

/// An error of the body's own.
pub fn refusal() -> Error {
    diesel::result::Error::NotFound.into()
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}
