//! A transaction, a call that answers at once, and a transaction: in steps, by hand, and in `durare`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use diesel::{ExpressionMethods, OptionalExtension, QueryDsl};
use diesel_async::pooled_connection::deadpool::Pool;
use diesel_async::{AsyncConnection, AsyncPgConnection as Conn, RunQueryDsl};
use idem_diesel::{AsyncSteps, idempotent};

use super::Row;
use crate::arena::{Arena, variable};
use crate::contenders::direct::async_postgres::write;
use crate::contenders::driver::async_pool;
use crate::contenders::driver::nonblocking::Executor;
use crate::contenders::schema::postgres::now;
use crate::order::{Order, Receipt};
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const LANES: [&str; 3] = ["idem", "hand", "durare"];

diesel::table! {
    checkouts (idem_key) {
        idem_key -> Text,
        request -> Text,
        point -> Text,
        state -> Text,
        locked_at -> Timestamptz,
    }
}

#[idempotent(key = order.key, scope = order.account, name = "checkout", pool = pool, steps = steps, ttl = "24h")]
async fn in_steps(
    pool: &Pool<Conn>,
    order: &Order,
    steps: &mut AsyncSteps<'_, Conn, anyhow::Error>,
) -> Result<Receipt> {
    let book = async |conn: &mut Conn| Ok(write(conn, order.account, order.payment.clone()).await?);
    let hold = steps.transaction("reserve", book).await?;
    steps.call("charge", hold.id, async |_, hold| Ok(hold)).await?;
    steps.transaction("confirm", book).await
}

#[idempotent(key = order.key, scope = order.account, name = "plain", pool = pool, ttl = "24h")]
async fn plain(pool: &Pool<Conn>, order: &Order, conn: &mut Conn) -> Result<Receipt> {
    Ok(write(conn, order.account, order.payment.clone()).await?)
}

/// Recovery points: each phase commits its writes together with the point that it has reached. It stores no request for
/// the call, and has no completer and no check of ownership but the point.
async fn by_hand(pool: &Pool<Conn>, order: &Order) -> Result<Receipt> {
    use checkouts::{idem_key, locked_at, point, request, state, table};
    let (row, sent) = (table.find(&order.key), serde_json::to_string(&order.payment)?);
    let found = row
        .select((request, point, state))
        .first::<(String, String, String)>(&mut pool.get().await?)
        .await
        .optional()?;
    if let Some((stored, reached, response)) = found {
        ensure!(stored == sent && reached == "finished", "only a finished checkout is replayed here");
        return Ok(serde_json::from_str(&response)?);
    }
    let reserve = async |conn: &mut Conn| {
        let hold = write(conn, order.account, order.payment.clone()).await?;
        let reached = (point.eq("reserved"), state.eq(serde_json::to_string(&hold)?), locked_at.eq(now()));
        diesel::insert_into(table)
            .values((idem_key.eq(&order.key), request.eq(&sent), reached))
            .execute(conn)
            .await?;
        anyhow::Ok(())
    };
    (*pool.get().await?).transaction(reserve).await?;
    let confirm = async |conn: &mut Conn| {
        let receipt = write(conn, order.account, order.payment.clone()).await?;
        let reached = (point.eq("finished"), state.eq(serde_json::to_string(&receipt)?));
        ensure!(
            diesel::update(row.filter(point.eq("reserved"))).set(reached).execute(conn).await? == 1,
            "it was taken over"
        );
        Ok(receipt)
    };
    (*pool.get().await?).transaction(confirm).await
}

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    let (mut arena, executor) = (Arena::new(row.setup)?, Executor::new()?);
    arena.referee.execute("CREATE TABLE checkouts (idem_key text PRIMARY KEY, request text, point text, state text, locked_at timestamptz)")?;
    let pool = &async_pool::<Conn>(&arena.address, 1)?;
    let mut command = Command::new(variable("IDEM_BENCH_DURARE")?);
    let mut durare = command.arg(&arena.address.url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut keys, mut times) = (
        durare.stdin.take().context("no input")?,
        BufReader::new(durare.stdout.take().context("no output")?).lines(),
    );
    let mut run = |lane: &str, order: &Order| match lane {
        "idem" => Ok(timed(|| executor.finish(in_steps(pool, order)))?.0),
        "hand" => Ok(timed(|| executor.finish(by_hand(pool, order)))?.0),
        "plain" => Ok(timed(|| executor.finish(plain(pool, order)))?.0),
        _ => {
            writeln!(keys, "{}", order.key)?;
            anyhow::Ok(Duration::from_nanos(times.next().context("durare has ended")??.parse()?))
        }
    };

    let mut runs = 0;
    let series = interleave(LANES.len(), 15, plan.millis(4000), |lane| {
        runs += 1;
        run(LANES[lane], &Order::fresh())
    })?;
    ensure!(arena.referee.payments()? == 2 * runs, "not two rows for each checkout");
    row.record_all("first", &LANES, &series);

    // Each transaction that writes takes an id, and so does each question for one.
    let (order, replays) = (Order::fresh(), ["idem", "plain", "durare"]);
    for lane in LANES {
        let before = arena.referee.number("txid_current()")?;
        run(lane, &order)?;
        row.record(
            "commits",
            lane,
            &[f64::from(i32::try_from(arena.referee.number("txid_current()")? - before - 1)?)],
        );
    }
    run("plain", &order)?;
    row.record_all(
        "replay",
        &replays,
        &interleave(replays.len(), 15, plan.millis(1000), |lane| run(replays[lane], &order))?,
    );
    drop(keys);
    Ok(durare.wait().map(drop)?)
}
