//! Retrying or discarding all of a destination's messages. Relays go on between two pages.

use std::time::Duration;

use super::destination::{self, FIRST_PLACE};
use super::held::{self, HeldRow, Schedule, Sent};
use super::leases;
use super::lists::{SQL, ToDestination};
use crate::admin::counts::{load_alone, now};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

const PAGE: u8 = 250;

row! {
    struct Found {
        position: i64,
        id: String,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Retry,
    DiscardHeld,
    DiscardSent,
}

pub(super) async fn retry(mut tx: Transaction<'_>, store: &Store, destination: &str) -> Result<u64, Error> {
    // A retried parked message becomes a pausing one, so pausing messages go first, or it would count twice.
    let pausing = in_pages(&mut tx, store, destination, Act::Retry, false).await?;
    let parked = in_pages(&mut tx, store, destination, Act::Retry, true).await?;
    probe_now(&mut tx, store, destination).await.map(|()| pausing + parked)
}

pub(super) async fn discard(mut tx: Transaction<'_>, store: &Store, destination: &str) -> Result<u64, Error> {
    let mut discarded = 0;
    // A relay moves messages only in this direction (sent, held, parked), so this order misses none.
    for (act, is_parked) in [(Act::DiscardSent, false), (Act::DiscardHeld, false), (Act::DiscardHeld, true)] {
        discarded += in_pages(&mut tx, store, destination, act, is_parked).await?;
    }
    probe_now(&mut tx, store, destination).await.map(|()| discarded)
}

async fn in_pages(
    tx: &mut Transaction<'_>,
    store: &Store,
    destination: &str,
    act: Act,
    is_parked: bool,
) -> Result<u64, Error> {
    let table = store.valid_table()?;
    let destination = ToDestination::new(destination)?;
    let mut after = Found { position: i64::MIN, id: String::new() };
    let mut total = 0;
    loop {
        let query = if act == Act::DiscardSent {
            destination.within(table, const { SQL.get("sent_ids") }).int("after", after.position)
        } else {
            destination.within(table, const { SQL.get("held_ids") }).text("after", &*after.id)
        };
        let query = query.bool("is_parked", is_parked).int("limit", i64::from(PAGE));
        let mut page: Vec<Found> = load_alone(tx, store, query).await?;
        if page.is_empty() {
            return Ok(total);
        }
        let found = &page;
        let now = now(tx, store).await?;
        let changed =
            tx.run_in_own(store.limits().busy_timeout, |tx, _| Box::pin(change(tx, table, found, act, now)));
        total += changed.await? as u64;
        let is_full = page.len() == usize::from(PAGE);
        let Some(last) = page.pop().filter(|_| is_full) else { return Ok(total) };
        after = last;
    }
}

async fn change(
    tx: &mut Transaction<'_>,
    table: &Table,
    page: &[Found],
    act: Act,
    now: i64,
) -> Result<usize, Error> {
    leases::lock(tx, table, Duration::MAX).await?;
    let ids: Vec<_> = page.iter().map(|found| &*found.id).collect();
    match act {
        Act::DiscardSent => {
            let sent = |found| {
                let Found { position, id }: &Found = found;
                Sent { position: *position, id: Some(id) }
            };
            held::delete_sent(tx, table, &page.iter().map(sent).collect::<Vec<_>>()).await
        }
        Act::DiscardHeld => {
            // Deleting a lane's first message makes the next one due, so the later messages are deleted first.
            let mut later = held::with_ids(tx, table, &ids).await?;
            later.retain(|row| !row.is_first());
            held::delete(tx, table, &later, now).await?;
            let firsts = held::with_ids(tx, table, &ids).await?;
            super::discard::held(tx, table, &firsts, now).await.map(|()| later.len() + firsts.len())
        }
        Act::Retry => {
            let is_stopped = |row: &&HeldRow| row.is_parked || row.due_at.is_some_and(|at| at < FIRST_PLACE);
            let at_once =
                |row: &HeldRow| (row.head.position, Schedule { due_at: Some(now), ..Schedule::default() });
            let rows: Vec<_> =
                held::with_ids(tx, table, &ids).await?.iter().filter(is_stopped).map(at_once).collect();
            held::schedule(tx, table, &rows).await.map(|()| rows.len())
        }
    }
}

/// Ends the destination's pause. A relay then probes it, or finds its queue empty and forgets that it has failed.
async fn probe_now(tx: &mut Transaction<'_>, store: &Store, destination: &str) -> Result<(), Error> {
    let table = store.valid_table()?;
    let id = destination::id(destination);
    let probed = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            leases::lock(tx, table, Duration::MAX).await?;
            tx.execute(Statement::on(table, const { SQL.get("probe_now") }).int("destination", id))
                .await
                .map(drop)
        })
    });
    probed.await
}
