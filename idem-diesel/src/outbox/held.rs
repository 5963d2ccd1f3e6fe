//! Reading held lanes, and moving messages between the tables. Whatever writes needs the lock.

use super::destination::Line;
use super::tables::{SHARED, count, grouped, groups};
use super::undelivered::escape;
use crate::driver::fragment::{Among, Cell};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::state::Transaction;

/// The last error of a message that was being sent alone when its relay died.
pub(super) const CRASH: &str = "the process ended while it was sending this message";

/// A statement with separate values for each row takes time quadratic in the number of rows.
const MAX_ROWS: usize = 250;

row! {
    /// What a relay needs of a message to choose it.
    pub(super) struct Head {
        position: i64,
        lane: i64,
        topic: String,
        /// For `destination::Ids`.
        named: Option<Vec<u8>>,
    }
}

row! {
    pub(super) struct HeldRow {
        head: Head,
        id: String,
        attempts: i64,
        due_at: Option<i64>,
        is_parked: bool,
        has_failed: bool,
        has_crashed: bool,
        /// The position of its lane's first held message. `next` is that of the message after this one.
        first: i64,
        next: Option<i64>,
    }
}

impl HeldRow {
    pub(super) fn is_first(&self) -> bool {
        self.first == self.head.position
    }

    /// Its schedule with another `due_at`. `None` is for a message that is not its lane's first.
    pub(super) fn rescheduled(&self, due_at: Option<i64>) -> (i64, Schedule) {
        (self.head.position, Schedule { attempts: self.attempts, due_at, ..Schedule::default() })
    }
}

fn select<'a>(table: &Table, selection: &'static str) -> Statement<'a> {
    Statement::on(table, selection).within(const { SHARED.get("held") }).text("crash", CRASH)
}

/// The first messages of the lanes that are due.
pub(super) async fn due(
    tx: &mut Transaction<'_>,
    table: &Table,
    now: i64,
    limit: usize,
) -> Result<Vec<HeldRow>, Error> {
    let query = select(table, const { SHARED.get("earliest") });
    tx.load(query.int("first", i64::MIN).int("last", now).int("limit", count(limit))).await
}

/// The first messages of the lanes at one end of a line.
pub(super) async fn in_line(
    tx: &mut Transaction<'_>,
    table: &Table,
    line: Line,
    from_back: bool,
    limit: usize,
) -> Result<Vec<HeldRow>, Error> {
    let query = select(
        table,
        if from_back { const { SHARED.get("latest") } } else { const { SHARED.get("earliest") } },
    );
    tx.load(query.int("first", line.first()).int("last", line.last()).int("limit", count(limit))).await
}

/// A lane's messages after this position.
pub(super) async fn in_lane(
    tx: &mut Transaction<'_>,
    table: &Table,
    lane: i64,
    after: i64,
    limit: usize,
) -> Result<Vec<HeldRow>, Error> {
    let query = select(table, const { SHARED.get("in_lane") });
    tx.load(query.int("lane", lane).int("after", after).int("limit", count(limit))).await
}

pub(super) async fn with_ids(
    tx: &mut Transaction<'_>,
    table: &Table,
    ids: &[&str],
) -> Result<Vec<HeldRow>, Error> {
    let mut rows = Vec::new();
    for ids in ids.chunks(MAX_ROWS) {
        let query = select(table, const { SHARED.get("with_ids") });
        rows.extend(tx.load(query.among_texts("ids", tx.backend(), ids.iter().copied())).await?);
    }
    Ok(rows)
}

/// Deletes these messages, and makes those after them due.
pub(super) async fn delete(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &[HeldRow],
    now: i64,
) -> Result<(), Error> {
    let mut positions: Vec<_> = rows.iter().map(|row| row.head.position).collect();
    positions.sort_unstable();
    for group in groups(&positions) {
        tx.execute(Statement::on(table, const { SHARED.get("delete_held") }).among("among", &group)).await?;
    }
    let is_left = |position: &i64| positions.binary_search(position).is_err();
    let firsts: Vec<_> =
        rows.iter().filter(|row| !is_left(&row.first)).filter_map(|row| row.next).filter(is_left).collect();
    for group in groups(&firsts) {
        let statement = Statement::on(table, const { SHARED.get("schedule_unless_scheduled") });
        tx.execute(statement.int("due_at", now).among("among", &group)).await?;
    }
    Ok(())
}

/// When a lane's first message is tried next. The default is for any other message.
#[derive(Default, Clone)]
pub(super) struct Schedule {
    pub(super) attempts: i64,
    /// A time, or a place in a line.
    pub(super) due_at: Option<i64>,
    pub(super) is_parked: bool,
    /// `None` keeps the stored error.
    pub(super) last_error: Option<String>,
}

fn bind_schedules<'a>(statement: Statement<'a>, rows: &[(i64, &Schedule)]) -> Statement<'a> {
    let cells = |cell: fn(&Schedule) -> Cell<'a>| {
        rows.iter().map(move |(position, schedule)| (*position, cell(schedule)))
    };
    statement
        .by_position("attempts", cells(|it| Cell::Int(Some(it.attempts))))
        .by_position("due_at", cells(|it| Cell::Int(it.due_at)))
        .by_position("is_parked", cells(|it| Cell::Int(Some(it.is_parked.into()))))
        .by_position(
            "last_error",
            cells(|it| Cell::Text(it.last_error.as_deref().map(|text| escape(text).into()))),
        )
}

/// Each position must be from this transaction.
pub(super) async fn schedule(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &[(i64, Schedule)],
) -> Result<(), Error> {
    for rows in rows.chunks(MAX_ROWS) {
        let rows: Vec<_> = rows.iter().map(|(position, schedule)| (*position, schedule)).collect();
        let positions = Among::List(rows.iter().map(|(position, _)| *position).collect());
        let statement = Statement::on(table, const { SHARED.get("schedule") }).among("among", &positions);
        tx.execute(bind_schedules(statement, &rows)).await?;
    }
    Ok(())
}

/// A message of `idem_outbox`.
#[derive(Clone, Copy)]
pub(super) struct Sent<'a> {
    pub(super) position: i64,
    /// Needed unless this transaction has read the position.
    pub(super) id: Option<&'a str>,
}

fn on_sent<'a>(
    tx: &Transaction<'_>,
    table: &Table,
    sql: &'static str,
    group: &Among,
    rows: &[&Sent<'a>],
) -> Statement<'a> {
    let ids = rows.iter().filter_map(|row| row.id);
    let statement = if ids.clone().next().is_some() {
        Statement::on(table, const { SHARED.get("same_ids") }).among_texts("ids", tx.backend(), ids)
    } else {
        Statement::on(table, "")
    };
    statement.within(sql).among("among", group)
}

/// Groups messages for statements that lock them, so that none waits for a transaction that has sent another.
///
/// `grouped` leaves a message after each range for InnoDB to stop at. If that has gone, InnoDB would go on to the next.
async fn grouped_for_locks<'r, T>(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &'r [T],
    position: fn(&T) -> i64,
) -> Result<Vec<(Among, Vec<&'r T>)>, Error> {
    let mut groups = Vec::new();
    for (group, rows) in grouped(rows, position) {
        if let Among::Range(_, last) = group
            && tx.backend().is_mysql_like()
            && !lock_sent(tx, table, last + 1).await?
        {
            let list = |rows: &[&T]| Among::List(rows.iter().copied().map(position).collect());
            groups.extend(rows.chunks(MAX_ROWS).map(|rows| (list(rows), rows.to_vec())));
        } else {
            groups.push((group, rows));
        }
    }
    Ok(groups)
}

/// Returns whether the message is there.
async fn lock_sent(tx: &mut Transaction<'_>, table: &Table, position: i64) -> Result<bool, Error> {
    let query = Statement::on(table, const { SHARED.get("lock_sent") }).int("position", position);
    Ok(tx.load_first::<()>(query).await?.is_some())
}

/// Returns how many were there.
pub(super) async fn delete_sent(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &[Sent<'_>],
) -> Result<usize, Error> {
    let sql = const { SHARED.get("delete_sent") };
    let mut deleted = 0;
    for (group, rows) in grouped_for_locks(tx, table, rows, |row| row.position).await? {
        deleted += tx.execute(on_sent(tx, table, sql, &group, &rows)).await?;
    }
    Ok(deleted)
}

/// Moves messages from the outbox to the ends of their held lanes, in this order. Returns how many were there.
pub(super) async fn hold(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &[(Sent<'_>, Schedule)],
) -> Result<usize, Error> {
    for rows in rows.chunks(MAX_ROWS) {
        for (group, rows) in grouped_for_locks(tx, table, rows, |(row, _)| row.position).await? {
            let sent: Vec<_> = rows.iter().map(|(row, _)| row).collect();
            let schedules: Vec<_> = rows.iter().map(|(row, schedule)| (row.position, schedule)).collect();
            let statement = on_sent(tx, table, const { SHARED.get("hold") }, &group, &sent);
            tx.execute(bind_schedules(statement, &schedules)).await?;
        }
    }
    delete_sent(tx, table, &rows.iter().map(|(row, _)| *row).collect::<Vec<_>>()).await
}
