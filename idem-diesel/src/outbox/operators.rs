//! Setting the tables up, and looking after messages that do not go out.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::delivery::Delivery;
use super::held::{self, Schedule};
use super::overview::Overview;
use super::pending::Pending;
use super::queues::{self, Queue};
use super::tables::{ALL, RELAYS, SHARED};
use super::{bulk, leases, lists};
use crate::admin::counts::now;
use crate::admin::state::State;
use crate::admin::{clean_id, schema};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::rows::{row, time};
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::state::Transaction;

store_functions! {
    /// Like [`install`](crate::install), for the outbox's tables in place of the table of keys.
    fn install, install_async() -> () { install_tables }

    /// Like [`check`](crate::check), for the outbox's tables in place of the table of keys.
    fn check, check_async() -> () { check_tables }

    /// Returns up to `limit` messages that have not gone out: all, or those in one state, or to one destination.
    ///
    /// `after` is the last message of the page before. One whose state changes meanwhile may be missed, or come twice.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Message, State, outbox};
    ///
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # outbox::install(conn)?;
    /// let id = outbox::send(conn, Message::new("invoice.paid", &500).destination("customer 7"))?;
    /// let page = outbox::list(conn, Some(State::Running), Some("customer 7"), None, 100)?;
    /// assert_eq!(page[0].message().id(), id);
    /// assert!(outbox::list(conn, None, None, page.last(), 100)?.is_empty());
    ///
    /// assert_eq!(outbox::retry_destination(conn, "customer 7")?, 0);
    /// assert_eq!(outbox::discard_destination(conn, "customer 7")?, 1);
    /// assert!(outbox::lookup(conn, &id)?.is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn list, list_async(
        state: Option<State>, destination: Option<&str>, after: Option<&Pending>, limit: u32
    ) -> Vec<Pending> { lists::page }

    /// Returns the message with this id, unless it has gone out. For one that no relay has held back, this reads the outbox.
    fn lookup, lookup_async(id: &str) -> Option<Pending> { lists::lookup }

    /// Returns up to `limit` parked messages, in the order of their ids, that follow the id `after`.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::outbox;
    ///
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # outbox::install(conn)?;
    /// for parked in outbox::list_parked(conn, None, 100)? {
    ///     println!("{}: {}", parked.message().topic(), parked.last_error());
    ///     outbox::retry(conn, parked.message().id())?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn list_parked, list_parked_async(after: Option<&str>, limit: u32) -> Vec<Parked> { list_page }

    /// Returns up to `limit` destinations that are unavailable, in the order of their names, that follow the name `after`.
    fn list_failing, list_failing_async(after: Option<&str>, limit: u32) -> Vec<FailingDestination> { list_destinations }

    /// Makes a message that is parked or pausing due at once, with no attempts counted. Returns whether there was one.
    fn retry, retry_async(id: &str) -> bool { make_due }

    /// Deletes a message that is parked or pausing, so that those after it go on. Returns whether there was one.
    fn discard, discard_async(id: &str) -> bool { delete }

    /// Like [`retry`], for all of a destination's messages, and ends that destination's pause. Returns their number.
    fn retry_destination, retry_destination_async(destination: &str) -> u64 { bulk::retry }

    /// Deletes all of a destination's messages, whatever their state, in batches. Returns their number.
    ///
    /// One that a relay has claimed may still go out.
    fn discard_destination, discard_destination_async(destination: &str) -> u64 { bulk::discard }

    /// Counts the messages that have not gone out. It reads all of them.
    fn status, status_async() -> Status { read_status }
}

/// A message that was refused too often, and waits for an operator.
#[derive(Clone)]
pub struct Parked {
    message: Delivery,
    last_error: String,
}

impl Parked {
    /// The message. If the store cannot decrypt its payload, that is empty.
    pub fn message(&self) -> &Delivery {
        &self.message
    }

    /// Up to 1,000 bytes of the reason for its last refusal.
    pub fn last_error(&self) -> &str {
        &self.last_error
    }
}

impl fmt::Debug for Parked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parked").field("message", &self.message).finish_non_exhaustive()
    }
}

/// How many messages have not gone out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// All of them.
    pub pending: u64,
    /// Those of them that wait for an operator.
    pub parked: u64,
    /// The destinations that are unavailable.
    pub failing_destinations: u64,
    /// The age of the oldest message.
    pub oldest: Option<Duration>,
}

/// A destination whose last send found it unavailable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailingDestination {
    /// Its name.
    pub name: String,
    /// When it began to fail, by the database's clock.
    pub since: SystemTime,
    /// When it is probed next, if it is paused as a whole.
    pub paused_until: Option<SystemTime>,
    /// Up to 1,000 bytes of the reason that the relay's closure gave last.
    pub last_error: String,
}

async fn install_tables(tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    schema::install(tx, store, ALL).await
}

async fn check_tables(tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    schema::check(tx, store, ALL).await
}

async fn list_page(
    mut tx: Transaction<'_>,
    store: &Store,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<Parked>, Error> {
    let parked = |pending: Pending| Parked {
        message: pending.message().clone(),
        last_error: pending.last_error().unwrap_or_default().into(),
    };
    let page = lists::parked(&mut tx, store, &clean_id(after.unwrap_or_default()), limit).await?;
    Ok(page.into_iter().map(parked).collect())
}

async fn list_destinations(
    mut tx: Transaction<'_>,
    store: &Store,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<FailingDestination>, Error> {
    let query = queues::select(store.valid_table()?, const { RELAYS.get("failing") });
    let query =
        &query.bytes("after", Some(after.unwrap_or_default().as_bytes())).int("limit", i64::from(limit));
    let rows = tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load(query.clone()))).await?;
    let failing = |row: Queue| FailingDestination {
        name: String::from_utf8_lossy(&row.destination).into(),
        since: time(row.failing_since),
        paused_until: row.is_paused.then(|| time(row.due_at)),
        last_error: String::from_utf8_lossy(&row.last_error).into(),
    };
    Ok(rows.into_iter().map(failing).collect())
}

async fn make_due(tx: Transaction<'_>, store: &Store, id: &str) -> Result<bool, Error> {
    unblock_lane(tx, store, id, false).await
}

async fn delete(tx: Transaction<'_>, store: &Store, id: &str) -> Result<bool, Error> {
    unblock_lane(tx, store, id, true).await
}

async fn unblock_lane(
    mut tx: Transaction<'_>,
    store: &Store,
    id: &str,
    discards: bool,
) -> Result<bool, Error> {
    let table = store.valid_table()?;
    let id = &*clean_id(id);
    let now = now(&mut tx, store).await?;
    let unblocked = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            leases::lock(tx, table, Duration::MAX).await?;
            let rows = held::with_ids(tx, table, &[id]).await?;
            let Some(first) = rows.first().filter(|row| row.due_at.is_some() || row.is_parked) else {
                return Ok(false);
            };
            if discards {
                super::discard::held(tx, table, &rows, now).await?;
            } else {
                let at_once = Schedule { due_at: Some(now), ..Schedule::default() };
                held::schedule(tx, table, &[(first.head.position, at_once)]).await?;
            }
            Ok(true)
        })
    });
    unblocked.await
}

async fn read_status(mut tx: Transaction<'_>, store: &Store) -> Result<Status, Error> {
    row! {
        struct Counts {
            pending: i64,
            parked: i64,
            failing_destinations: i64,
        }
    }
    let query = &Statement::on(store.valid_table()?, const { SHARED.get("counts") });
    let counts: Counts =
        tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load_one(query.clone()))).await?;
    let oldest = Overview::read_alone(&mut tx, store, Some(0)).await?.oldest();
    Ok(Status {
        pending: counts.pending.unsigned_abs(),
        parked: counts.parked.unsigned_abs(),
        failing_destinations: counts.failing_destinations.unsigned_abs(),
        oldest,
    })
}
