//! One caller's first runs and replays.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Row;
use crate::arena::{Arena, Database, Referee};
use crate::contenders::Contender;
use crate::order::Order;
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const ROUNDS: u32 = 20;

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    compare(plan, row, row.setup.contenders(), Order::fresh)
}

/// With a request and a response of 1 KB.
pub fn encryption(plan: &Plan, row: &Row) -> Result<()> {
    compare(plan, row, &[Contender::Idem, Contender::Encrypted], || Order::fresh().with_memo(1000))
}

fn compare(plan: &Plan, row: &Row, contenders: &[Contender], fresh: fn() -> Order) -> Result<()> {
    let mut arena = Arena::new(row.setup)?;
    let mut client = arena.address.client()?;
    let mut lanes = plan.contenders(contenders);

    let mut paid = Vec::new();
    let first_runs = interleave(lanes.len(), ROUNDS, plan.millis(4000), |lane| {
        let order = fresh();
        let copy = order.clone();
        let (time, receipt) = timed(|| client.pay(lanes[lane], order))?;
        paid.push((lanes[lane], copy, receipt.id));
        Ok(time)
    })?;
    row.record_all("first", &lanes, &first_runs);

    lanes.retain(|&contender| contender != Contender::Bare);
    let own = |&lane| paid.iter().filter(|(contender, ..)| *contender == lane).collect();
    let paid_by: Vec<Vec<_>> = lanes.iter().map(own).collect();
    let replays = interleave(lanes.len(), ROUNDS, plan.millis(1500), |lane| {
        let (contender, order, id) = paid_by[lane][fastrand::usize(..paid_by[lane].len())];
        client.replay(*contender, order, *id)
    })?;
    ensure!(usize::try_from(arena.referee.payments()?)? == paid.len(), "not one payment for each order");
    row.record_all("replay", &lanes, &replays);

    let pings = row.setup.is_distant && row.setup.database == Database::Postgres;
    if pings { ping(row, &mut arena) } else { Ok(()) }
}

/// What the proxy really adds. One statement of MariaDB's sync client is several exchanges, so it cannot tell.
fn ping(row: &Row, arena: &mut Arena) -> Result<()> {
    let referees = [&mut arena.referee, &mut Referee::connect(row.setup.database, &arena.address.url)?];
    let pings = interleave(2, 5, Duration::from_millis(150), |lane| {
        Ok(timed(|| referees[lane].execute("SELECT 1"))?.0)
    })?;
    row.record_all("ping", &["direct", "proxy"], &pings);
    Ok(())
}

/// The bytes of WAL for each replay, in passes over the same records.
pub fn wal(plan: &Plan, row: &Row) -> Result<()> {
    const RECORDS: u32 = 200;
    const POSITION: &str = "(pg_current_wal_insert_lsn() - '0/0')::int8";

    let Arena { address, mut referee, .. } = Arena::new(row.setup)?;
    let mut client = address.client()?;
    for contender in plan.contenders(&[Contender::Idem]) {
        let orders: Vec<_> = (0..RECORDS).map(|_| Order::fresh()).collect();
        let receipts = orders.iter().map(|order| client.pay(contender, order.clone()));
        let receipts = receipts.collect::<Result<Vec<_>>>()?;
        let pass = |_| {
            let start = referee.number(POSITION)?;
            for (order, receipt) in orders.iter().zip(&receipts) {
                client.replay(contender, order, receipt.id)?;
            }
            Ok(f64::from(u32::try_from(referee.number(POSITION)? - start)?) / f64::from(RECORDS))
        };
        row.record("replay", contender, &(0..7).map(pass).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}
