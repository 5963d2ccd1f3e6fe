//! Answers each line of its input with the nanoseconds that its work took. A key alone is one checkout. With two numbers
//! before it, so many clients each make so many debits.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use durare::{DurableContext, DurableEngine, Result, Tx, WorkflowHandle, WorkflowOptions, params};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// Between going to sleep and the signals, as for idem. It is not counted.
const PAUSE: Duration = Duration::from_millis(20);

/// Each hears when its workflow has come to the wait, as a bank cannot answer before it is called.
static CLIENTS: Mutex<BTreeMap<String, oneshot::Sender<()>>> = Mutex::new(BTreeMap::new());
/// When a wait last had something to do. Its run is asleep from then on.
static LAST_BUSY: Mutex<Option<Instant>> = Mutex::new(None);

#[durare::transaction]
async fn reserve(ctx: &DurableContext, tx: &mut Tx<'_>, cents: i64) -> Result<i64> {
    let row = tx
        .query_one(
            "INSERT INTO public.payments (account, cents) VALUES (1000, ?) RETURNING id",
            &params![cents],
        )
        .await?;
    Ok(row.get("id"))
}

#[durare::step]
async fn charge(ctx: &DurableContext, hold: i64) -> Result<i64> {
    Ok(hold)
}

#[durare::transaction]
async fn confirm(ctx: &DurableContext, tx: &mut Tx<'_>, cents: i64) -> Result<i64> {
    let row = tx
        .query_one(
            "INSERT INTO public.payments (account, cents) VALUES (1000, ?) RETURNING id",
            &params![cents],
        )
        .await?;
    Ok(row.get("id"))
}

#[durare::workflow]
async fn checkout(ctx: DurableContext, cents: i64) -> Result<i64> {
    let hold = reserve(&ctx, cents).await?;
    let charged = charge(&ctx, hold).await?;
    confirm(&ctx, charged).await
}

#[durare::workflow]
async fn debit(ctx: DurableContext, cents: i64) -> Result<i64> {
    let hold = reserve(&ctx, cents).await?;
    let charged = charge(&ctx, hold).await?;
    if let Some(client) = lock(&CLIENTS).remove(ctx.workflow_id()) {
        _ = client.send(());
    }
    let mut wait = pin!(ctx.recv::<i64>("settled", Duration::from_secs(3600)).into_future());
    poll_fn(|task| {
        *lock(&LAST_BUSY) = Some(Instant::now());
        wait.as_mut().poll(task)
    })
    .await?;
    confirm(&ctx, charged).await
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn begin(
    engine: &DurableEngine,
    key: String,
    count: u32,
) -> Result<Vec<(String, WorkflowHandle<i64>)>> {
    let mut runs = Vec::new();
    for id in (0..count).map(|number| format!("{key} {number}")) {
        let (client, has_called) = oneshot::channel();
        lock(&CLIENTS).insert(id.clone(), client);
        let run = engine.start_with(Debit, 500, WorkflowOptions::with_id(&id)).await?;
        _ = has_called.await;
        runs.push((id, run));
    }
    Ok(runs)
}

/// The time until all runs are asleep, plus the time from the first signal until all have ended.
async fn debits(engine: &Arc<DurableEngine>, key: &str, clients: u32, each: u32) -> Result<Duration> {
    let started = Instant::now();
    let mut beginning = JoinSet::new();
    for key in (0..clients).map(|client| format!("{key} {client}")) {
        let engine = engine.clone();
        beginning.spawn(async move { begin(&engine, key, each).await });
    }
    let waiting = beginning.join_all().await;
    let last_busy = || lock(&LAST_BUSY).unwrap_or(started);
    while last_busy().elapsed() < PAUSE {
        tokio::time::sleep_until((last_busy() + PAUSE).into()).await;
    }
    let until_asleep = last_busy() - started;

    let signalled = Instant::now();
    let mut ending = JoinSet::new();
    for runs in waiting {
        let engine = engine.clone();
        ending.spawn(async move {
            for (id, run) in runs? {
                engine.send(&id, 1, "settled").await?;
                run.await?;
            }
            Ok(())
        });
    }
    ending.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(until_asleep + signalled.elapsed())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("name the database")?;
    let engine = Arc::new(DurableEngine::connect(&url).await?.build().await?);
    engine.launch().await?;
    // The runtime must go on between two lines, as its pool takes connections back in tasks of their own.
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let line = line?;
        let time = if let [clients, each, key] = line.split(' ').collect::<Vec<_>>()[..] {
            debits(&engine, key, clients.parse()?, each.parse()?).await?
        } else {
            let started = Instant::now();
            engine.start_with(Checkout, 500, WorkflowOptions::with_id(line)).await?.await?;
            started.elapsed()
        };
        println!("{}", time.as_nanos());
    }
    Ok(())
}
