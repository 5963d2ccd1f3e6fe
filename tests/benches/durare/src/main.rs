//! Answers each line of its input with the nanoseconds that its work took. A key alone is one checkout. With two numbers
//! before it, so many clients each make so many debits.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use durare::{DurableContext, DurableEngine, Result, Tx, WorkflowOptions, params};
use tokio::sync::oneshot;

/// Each hears when its workflow has come to the wait, as a bank cannot answer before it is called.
static CLIENTS: Mutex<BTreeMap<String, oneshot::Sender<()>>> = Mutex::new(BTreeMap::new());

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
    if let Some(client) = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner).remove(ctx.workflow_id()) {
        _ = client.send(());
    }
    ctx.recv::<i64>("settled", Duration::from_secs(3600)).await?;
    confirm(&ctx, charged).await
}

async fn debits(engine: Arc<DurableEngine>, key: String, count: u32) -> Result<()> {
    for number in 0..count {
        let id = format!("{key} {number}");
        let (client, is_waiting) = oneshot::channel();
        CLIENTS.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone(), client);
        let run = engine.start_with(Debit, 500, WorkflowOptions::with_id(&id)).await?;
        _ = is_waiting.await;
        engine.send(&id, 1, "settled").await?;
        run.await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("name the database")?;
    let engine = Arc::new(DurableEngine::connect(&url).await?.build().await?);
    engine.launch().await?;
    // The runtime must go on between two lines, as its pool takes connections back in tasks of their own.
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let line = line?;
        let started = Instant::now();
        if let [clients, each, key] = line.split(' ').collect::<Vec<_>>()[..] {
            let mut running = tokio::task::JoinSet::new();
            for client in 0..clients.parse::<u32>()? {
                running.spawn(debits(engine.clone(), format!("{key} {client}"), each.parse()?));
            }
            running.join_all().await.into_iter().collect::<Result<()>>()?;
        } else {
            engine.start_with(Checkout, 500, WorkflowOptions::with_id(line)).await?.await?;
        }
        println!("{}", started.elapsed().as_nanos());
    }
    Ok(())
}
