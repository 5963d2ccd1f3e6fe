//! Setting the tables up, and looking after messages that do not go out.

use std::fmt;
use std::time::Duration;

use super::delivery::{Delivery, MessageRow};
use super::held::{self, Positions, Schedule};
use super::leases;
use super::tables::{HELD, LEASES, OUTBOX, SHARED};
use crate::admin::{clean_id, schema};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::rows::{duration, row};
use crate::keys::schema::Definition;
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::state::Transaction;

const TABLES: &[Definition] = &[OUTBOX, HELD, LEASES];

store_functions! {
    /// Like [`install`](Self::install), for the outbox's three tables in place of the table of keys.
    fn install, install_async = install_outbox, install_outbox_async () -> () { install_tables }

    /// Like [`check`](Self::check), for the outbox's three tables in place of the table of keys.
    fn check, check_async = check_outbox, check_outbox_async () -> () { check_tables }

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
    fn list_parked, list_parked_async = list_parked_messages, list_parked_messages_async
        (after: Option<&str>, limit: u32) -> Vec<Parked> { list_page }

    /// Makes a message that is parked or pausing due at once, with no attempts counted. Returns whether there was one.
    fn retry, retry_async = retry_message, retry_message_async (id: &str) -> bool { make_due }

    /// Deletes a message that is parked or pausing, so that those after it go on. Returns whether there was one.
    fn discard, discard_async = discard_message, discard_message_async (id: &str) -> bool { delete }

    /// Counts the messages that have not gone out. It reads all of them.
    fn status, status_async = outbox_status, outbox_status_async () -> Status { read_status }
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
    /// The age of the oldest.
    pub oldest: Option<Duration>,
}

row! {
    /// What a few lookups in indexes tell of the outbox. Durations are in microseconds.
    pub(super) struct Overview {
        last_position: Option<i64>,
        until_due: Option<i64>,
        oldest_sent: Option<i64>,
        oldest_held: Option<i64>,
    }
}

impl Overview {
    pub(super) async fn read(tx: &mut Transaction<'_>, store: &Store) -> Result<Self, Error> {
        let query = &Statement::on(store.valid_table()?, const { SHARED.get("overview") });
        let overview =
            tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load_one(query.clone()))).await?;
        tx.end_implicit().await.map(|()| overview)
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.until_due.map(duration)
    }

    pub(super) fn oldest(&self) -> Option<Duration> {
        self.oldest_sent.max(self.oldest_held).map(duration)
    }
}

async fn install_tables(tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    schema::install(tx, store, TABLES).await
}

async fn check_tables(tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    schema::check(tx, store, TABLES).await
}

async fn list_page(
    mut tx: Transaction<'_>,
    store: &Store,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<Parked>, Error> {
    row! {
        struct ParkedRow {
            last_error: Option<String>,
            message: MessageRow,
        }
    }
    let after = clean_id(after.unwrap_or_default());
    let query = Statement::on(store.valid_table()?, const { SHARED.get("parked") }).text("after", &*after);
    let query = &query.int("limit", i64::from(limit));
    let rows = tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load(query.clone()))).await?;
    let parked = |ParkedRow { last_error, message }| Parked {
        message: Delivery::new(message, store),
        last_error: last_error.unwrap_or_default(),
    };
    Ok(rows.into_iter().map(parked).collect())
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
    let (table, id) = (store.valid_table()?, &*clean_id(id));
    let unblocked = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            leases::lock(tx, table).await?;
            let Some(first) = held::by_id(tx, table, id).await?.filter(|held| held.is_scheduled) else {
                return Ok(false);
            };
            if discards {
                Positions::current(&[first.position]).delete_held(tx, table).await?;
                held::schedule_first(tx, table, first.lane).await?;
            } else {
                Schedule::AT_ONCE.write(tx, table, first.position).await?;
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
        }
    }
    let query = &Statement::on(store.valid_table()?, const { SHARED.get("counts") });
    let counts: Counts =
        tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load_one(query.clone()))).await?;
    let oldest = Overview::read(&mut tx, store).await?.oldest();
    Ok(Status { pending: counts.pending.unsigned_abs(), parked: counts.parked.unsigned_abs(), oldest })
}
