//! Runs one checkout for each line of its input, whose text is the key, and prints the nanoseconds that it took.

use std::time::Instant;

use durare::{DurableContext, DurableEngine, Result, Tx, WorkflowOptions, params};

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

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("name the database")?;
    let engine = DurableEngine::connect(&url).await?.build().await?;
    engine.launch().await?;
    // The runtime must go on between two lines, as its pool takes connections back in tasks of their own.
    while let Some(key) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let (options, started) = (WorkflowOptions::with_id(key?), Instant::now());
        engine.start_with(Checkout, 500, options).await?.await?;
        println!("{}", started.elapsed().as_nanos());
    }
    Ok(())
}
