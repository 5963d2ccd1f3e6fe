//! Large payloads, and many calls. Memory is measured in a child, whose heap has no room left from other rows.

use anyhow::Result;

use super::Row;
use crate::arena::{Arena, Database};
use crate::child::{Job, Task};
use crate::contenders::Contender;
use crate::order::Order;
use crate::plan::Plan;
use crate::timing::{interleave, timed};

/// With the rest of the receipt, the last just fits the default limit of a response.
const LENGTHS: [usize; 5] = [1 << 10, 16 << 10, 256 << 10, 1 << 20, (4 << 20) - 64];

/// The kernel's count of resident memory is too coarse for less.
const LEAST_MEASURABLE: usize = 1 << 20;

pub fn payloads(plan: &Plan, row: &Row) -> Result<()> {
    let address = Arena::new(row.setup)?.address;
    let mut client = address.client()?;
    let lanes = plan.contenders(&[Contender::Hand, Contender::Idem]);

    for length in LENGTHS {
        let payment = Order::fresh().with_memo(length).payment;
        let series = interleave(lanes.len(), 7, plan.millis(400), |lane| {
            let order = Order { payment: payment.clone(), ..Order::fresh() };
            Ok(timed(|| client.pay(lanes[lane], order))?.0)
        })?;
        row.record_all(&format!("time {length}"), &lanes, &series);

        for &contender in lanes.iter().filter(|_| length >= LEAST_MEASURABLE) {
            let job = Job { address: address.clone(), contender, task: Task::Peak(Order::fresh(), length) };
            for work in ["first", "replay"] {
                row.record(&format!("peak-{work} {length}"), contender, &job.spawn()?);
            }
        }
    }
    Ok(())
}

pub fn million(plan: &Plan, row: &Row) -> Result<()> {
    let mut address = Arena::new(row.setup)?.address;
    // Nothing is timed here, so nothing need wait for the disk.
    address.settings += match row.setup.database {
        Database::Postgres => "; SET synchronous_commit = off",
        Database::Sqlite => "; PRAGMA synchronous = OFF",
        Database::Mariadb => "",
    };
    let calls = plan.count(1_000_000);
    let job = Job { address, contender: Contender::Idem, task: Task::Endure(calls) };
    row.record(&format!("resident {calls}"), job.contender, &job.spawn()?);
    Ok(())
}
