//! What each contender buys: the payments that one key makes under a race, and under a kill and a retry.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::Row;
use crate::arena::Arena;
use crate::child::{Job, Task};
use crate::contenders::{Client, Contender, InFlight};
use crate::order::Order;
use crate::plan::Plan;
use crate::trap::{self, Moment};

const RACERS: usize = 32;
const RACES: usize = 3;

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    let Arena { address, mut referee, .. } = Arena::new(row.setup)?;
    let mut clients = address.clients(RACERS)?;
    let mut payments_of = |work: &mut dyn FnMut() -> Result<()>| {
        let before = referee.payments()?;
        work()?;
        anyhow::Ok(f64::from(referee.payments()? - before))
    };

    for contender in plan.contenders(row.setup.contenders()) {
        let races = (0..RACES).map(|_| payments_of(&mut || race(&mut clients, contender)));
        row.record("race", contender, &races.collect::<Result<Vec<_>>>()?);

        for (work, moment) in [("kill-before", Moment::BeforeCommit), ("kill-after", Moment::AfterCommit)] {
            let payments = payments_of(&mut || {
                let order = Order::fresh();
                Job { address: address.clone(), contender, task: Task::Freeze(order.clone(), moment) }
                    .spawn()?;
                retry(&mut *clients[0], contender, &order)
            })?;
            row.record(work, contender, &[payments]);
        }
    }
    Ok(())
}

fn race(clients: &mut [Box<dyn Client>], contender: Contender) -> Result<()> {
    let (order, start) = (&Order::fresh(), &Barrier::new(clients.len()));
    // On few cores, a quick first call could finish before any duplicate has started.
    trap::set(Some((Moment::BeforeCommit, || thread::sleep(Duration::from_millis(5)))));
    let raced = thread::scope(|scope| {
        let racers = clients.iter_mut().map(|client| {
            scope.spawn(move || {
                start.wait();
                retry(&mut **client, contender, order)
            })
        });
        let racers: Vec<_> = racers.collect();
        racers.into_iter().try_for_each(|racer| racer.join().map_err(|_| anyhow!("a racer panicked"))?)
    });
    trap::set(None);
    raced
}

/// Asks until there is a receipt, as a client does that hears "in flight".
fn retry(client: &mut dyn Client, contender: Contender, order: &Order) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(30);
    loop {
        match client.pay(contender, order.clone()) {
            Err(error) if InFlight::caused(&error) && Instant::now() < end => {
                thread::sleep(Duration::from_millis(20));
            }
            answer => return answer.map(drop),
        }
    }
}
