//! Many clients at once, each with keys of its own.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::Row;
use crate::arena::Arena;
use crate::contenders::{Client, Contender};
use crate::order::Order;
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const CLIENTS: usize = 64;

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    let mut arena = Arena::new(row.setup)?;
    let mut clients = arena.address.clients(CLIENTS)?;
    let lanes = plan.contenders(&[Contender::Bare, Contender::Hand, Contender::Idem]);

    let mut total = 0;
    let series = interleave(lanes.len(), 11, Duration::ZERO, |lane| {
        let (time, calls) = timed(|| burst(&mut clients, lanes[lane], Instant::now() + plan.millis(250)))?;
        total += calls;
        Ok(time / calls)
    })?;
    ensure!(arena.referee.payments()? == total, "not one payment for each order");
    row.record_all("first", &lanes, &series);
    Ok(())
}

/// Gives the number of calls that the clients finished.
fn burst(clients: &mut [Box<dyn Client>], contender: Contender, end: Instant) -> Result<u32> {
    let keep_paying = |client: &mut dyn Client| {
        let mut calls = 0;
        while calls == 0 || Instant::now() < end {
            client.pay(contender, Order::fresh())?;
            calls += 1;
        }
        Ok(calls)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            clients.iter_mut().map(|client| scope.spawn(move || keep_paying(&mut **client))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a client panicked"))?).sum()
    })
}
