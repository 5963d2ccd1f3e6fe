//! A transaction, a call, a wait, its signal, and a transaction: in idem, in `durare` and in Temporal.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use diesel_async::AsyncPgConnection as Conn;
use diesel_async::pooled_connection::deadpool::Pool;
use futures_util::future::try_join_all;
use idem_diesel::{AsyncSteps, CallOutcome, Completer, Store, idempotent, steps};
use tokio::sync::oneshot;

use super::Row;
use crate::arena::{Arena, variable};
use crate::child;
use crate::contenders::direct::async_postgres::write;
use crate::contenders::driver::async_pool;
use crate::contenders::driver::nonblocking::Executor;
use crate::order::{Order, Receipt};
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const LANES: [&str; 3] = ["idem", "durare", "temporal"];
const CLIENTS: u32 = 64;
/// Clients, and payments for each.
const WARM_UP: [u32; 2] = [16, 40];
/// Between going to sleep and the signals. It is not counted.
const PAUSE: Duration = Duration::from_millis(20);
/// As each peer's.
const POOL_SIZE: usize = 10;

/// Who waits to hear that a key's run has come to a point.
#[derive(Clone, Default)]
struct Listeners(Arc<Mutex<HashMap<String, oneshot::Sender<Instant>>>>);

impl Listeners {
    fn listen(&self, key: String) -> oneshot::Receiver<Instant> {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(key, sender);
        receiver
    }

    fn tell(&self, key: &str) {
        if let Some(sender) = self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(key) {
            _ = sender.send(Instant::now());
        }
    }
}

#[derive(Clone)]
struct Shop {
    pool: Pool<Conn>,
    store: Store,
    /// For the step after the wait, by the key; and for the run's end, by its canonical key.
    listeners: Listeners,
}

#[idempotent(key = order.key, scope = order.account, name = "debit", pool = shop.pool, store = shop.store, steps = steps)]
async fn debit(
    shop: &Shop,
    order: &Order,
    steps: &mut AsyncSteps<'_, Conn, anyhow::Error>,
) -> Result<Receipt> {
    let book = async |conn: &mut Conn| Ok(write(conn, order.account, order.payment.clone()).await?);
    let hold = steps.transaction("reserve", book).await?;
    steps.call("debit", hold.id, async |_, hold| Ok(hold)).await?;
    steps.wait_for::<i64>("settled", &order.key, Duration::from_secs(3600)).await?.context("no signal")?;
    shop.listeners.tell(&order.key);
    steps.transaction("confirm", book).await
}

impl Shop {
    fn open(arena: &Arena) -> Result<Self> {
        let listeners = Listeners::default();
        let told = listeners.clone();
        let store = Store::new().on_call(move |call| {
            if call.outcome() == CallOutcome::Executed {
                told.tell(call.key().unwrap_or_default());
            }
        });
        Ok(Self { pool: async_pool(&arena.address, POOL_SIZE)?, store, listeners })
    }

    fn completer(&self) -> Completer {
        Completer::new().store(&self.store).state(self.clone()).concurrency(CLIENTS as usize)
    }

    async fn begin(&self, order: &Order) -> Result<()> {
        let error = debit(self, order).await.err().context("it did not wait")?;
        ensure!(
            error.downcast::<idem_diesel::Error>()?.kind() == idem_diesel::ErrorKind::RunWaiting,
            "it has failed"
        );
        Ok(())
    }

    async fn signal(&self, order: &Order) -> Result<()> {
        Ok(steps::signal_async(&mut self.pool.get().await?, &order.key, &1).await.map(drop)?)
    }

    /// Gives the time from the signal's commit to the next step.
    async fn pay(&self) -> Result<Duration> {
        let order = Order::fresh();
        let woken = self.listeners.listen(order.key.clone());
        let ended = self.listeners.listen(idem_diesel::canonical_form(&order.key)?);
        self.begin(&order).await?;
        self.signal(&order).await?;
        let committed = Instant::now();
        ended.await?;
        Ok(woken.await?.saturating_duration_since(committed))
    }

    /// The time until all runs are asleep, plus the time from the first signal until all have ended.
    async fn pay_many(&self, clients: u32, each: u32) -> Result<Duration> {
        let orders: Vec<Vec<_>> = (0..clients).map(|_| (0..each).map(|_| Order::fresh()).collect()).collect();
        let started = Instant::now();
        let begin = async |orders: &Vec<Order>| {
            for order in orders {
                self.begin(order).await?;
            }
            anyhow::Ok(())
        };
        try_join_all(orders.iter().map(begin)).await?;
        let until_asleep = started.elapsed();
        tokio::time::sleep(PAUSE).await;

        let signalled = Instant::now();
        let end = async |orders: &Vec<Order>| {
            for order in orders {
                let ended = self.listeners.listen(idem_diesel::canonical_form(&order.key)?);
                self.signal(order).await?;
                ended.await?;
            }
            anyhow::Ok(())
        };
        try_join_all(orders.iter().map(end)).await?;
        Ok(until_asleep + signalled.elapsed())
    }
}

/// For each line "clients, payments each, key", it answers with the nanoseconds that all of them took.
struct Peer {
    process: Child,
    times: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    fn start(command: &mut Command) -> Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let times = BufReader::new(process.stdout.take().context("no output")?).lines();
        Ok(Self { process, times })
    }

    fn pay_many(&mut self, clients: u32, each: u32) -> Result<Duration> {
        writeln!(
            self.process.stdin.as_ref().context("no input")?,
            "{clients} {each} {}",
            Order::fresh().key
        )?;
        Ok(Duration::from_nanos(self.times.next().context("the peer has ended")??.parse()?))
    }
}

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    let mut arena = Arena::new(row.setup)?;
    let executor = Executor::new()?;
    let shop = Shop::open(&arena)?;
    let url = &arena.address.url;
    let mut peers = [
        Peer::start(Command::new(variable("IDEM_BENCH_DURARE")?).arg(url))?,
        Peer::start(Command::new(variable("IDEM_PYTHON")?).args(["tests/benches/temporal.py", url]))?,
    ];
    let spawn = |interval| {
        executor.finish(async { shop.completer().interval(interval).spawn_async(shop.pool.clone()) })
    };
    let completer = spawn(Duration::from_secs(1));
    // PostgreSQL plans a statement anew for its first five uses on each connection, and a round has only a few payments.
    executor.finish(shop.pay_many(WARM_UP[0], WARM_UP[1]))?;
    peers[0].pay_many(WARM_UP[0], WARM_UP[1])?;
    let mut runs = 2 * WARM_UP[0] * WARM_UP[1];
    for (work, clients, each, rounds, millis) in [("alone", 1, 1, 9, 6000), ("crowd", CLIENTS, 4, 3, 0)] {
        let series = interleave(LANES.len(), rounds, plan.millis(millis), |lane| {
            runs += clients * each;
            let time = match lane.checked_sub(1) {
                Some(peer) => peers[peer].pay_many(clients, each)?,
                None => executor.finish(shop.pay_many(clients, each))?,
            };
            Ok(time / (clients * each))
        })?;
        row.record_all(work, &LANES, &series);
    }
    executor.finish(completer.stop());
    for mut peer in peers {
        peer.process.wait()?;
    }
    ensure!(arena.referee.payments()? == 2 * runs, "not two rows for each payment");

    let intervals = [Duration::from_millis(100), Duration::from_secs(3600)];
    let delays = interleave(intervals.len() + 1, 7, plan.millis(2000), |lane| {
        let Some(&interval) = intervals.get(lane) else {
            return executor.finish(super::outbox::postgres::delay(&shop.pool, intervals[1]));
        };
        let completer = spawn(interval);
        let delay = executor.finish(shop.pay());
        executor.finish(completer.stop());
        delay
    })?;
    row.record_all("delay", &["100 ms", "1 h", "outbox"], &delays);
    Ok(())
}

/// Two databases take turns, of which one has a million runs that wait.
pub fn among_many(plan: &Plan, row: &Row) -> Result<()> {
    let executor = Executor::new()?;
    let mut arenas = [Arena::named(row.setup, "contest")?, Arena::named(row.setup, "crowded")?];
    let shops = [Shop::open(&arenas[0])?, Shop::open(&arenas[1])?];
    let numbers = format!("generate_series(1, {}) AS n", plan.count(1_000_000));
    arenas[1].referee.execute(&format!(
        "INSERT INTO idem_runs (id, scope, operation, idem_key, created_at, owner, lease, due_at, called_at, attempts, version, arguments)
        SELECT md5(n::text), '7', 'debit', n, 0, 0, 1, 4700000000000000000 + n, 0, 0, 1, '[]' FROM {numbers};
        INSERT INTO idem_waits SELECT md5(n::text), md5((-n)::text), 0, 0, '7', 'debit', n FROM {numbers};
        INSERT INTO idem_steps SELECT md5(n::text), 0, 'settled', 'wait', 1, '{{}}' FROM {numbers};
        ANALYZE"
    ))?;
    let lanes = ["none", "million"];
    let mut memory = Vec::new();
    for shop in &shops {
        let completer = executor.finish(async { shop.completer().spawn_async(shop.pool.clone()) });
        executor.finish(shop.pay_many(8, 25))?;
        executor.finish(completer.stop());
        memory.push(vec![child::bytes("VmRSS")?]);
    }
    row.record_all("memory", &lanes, &memory);
    for work in ["idle turn", "new run", "signal"] {
        let series = interleave(lanes.len(), 9, plan.millis(1000), |lane| {
            let shop = &shops[lane];
            let order = Order::fresh();
            let done = timed(|| match work {
                "idle turn" => Ok(executor.finish(shop.completer().run_once_async(&shop.pool)).map(drop)?),
                "new run" => executor.finish(shop.begin(&order)),
                _ => executor.finish(shop.signal(&order)),
            });
            Ok(done?.0)
        })?;
        row.record_all(work, &lanes, &series);
    }
    Ok(())
}
