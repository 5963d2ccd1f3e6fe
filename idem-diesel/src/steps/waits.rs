//! The tables that bring a signal and a waiting run together.
//!
//! A signal's transaction cannot see a wait that commits beside it, and nor the other way round. So each only adds a *wake*,
//! which names their key. The completer reads a wake after it has committed, and so the later of the two wakes shows it both.

use idem_core::address::Address;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::{canonical, random, value};
use serde::Serialize;

use super::tables::WAITS;
use crate::admin::counts::load_alone;
use crate::backend::Backend;
use crate::driver::fragment::Among;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// The worker that reads the wakes.
pub(super) const WORKER: &str = "completer";
/// How many wakes, and how many waits, one transaction takes.
const PAGE: usize = 256;

/// What a run has recorded of a wait or a sleep. Times are the database's, in microseconds since 1970.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Wait {
    /// The canonical key. A sleep has none.
    pub(super) signal: Option<String>,
    pub(super) since: i64,
    pub(super) until: i64,
}

impl Wait {
    pub(super) fn to_json(&self) -> Vec<u8> {
        let Self { signal, since, until } = self;
        let signal = signal.as_deref().map_or_else(|| "null".into(), canonical::string);
        format!(r#"{{"signal":{signal},"since":{since},"until":{until}}}"#).into()
    }

    pub(super) fn from_json(json: &[u8]) -> Result<Self, Error> {
        let (signal, since, until) =
            value::decode_fields(json, ["signal", "since", "until"]).map_err(Error::of)?;
        Ok(Self { signal, since, until })
    }

    /// Binds what its row has beside its run's key.
    pub(super) fn bind<'a>(
        &'a self,
        statement: Statement<'a>,
        address: &'a Address,
        state: WaitState,
    ) -> Statement<'a> {
        statement
            .text("signal", self.signal.as_deref())
            .int("state", state as i64)
            .int("began_at", self.since)
            .text("operation", &*address.operation)
            .text("key", &*address.key)
    }

    /// Whether this signal ends the wait: it came by the deadline, and had not expired when the wait began.
    pub(super) fn is_ended_by(&self, signal: &SignalRow) -> bool {
        signal.created_at <= self.until && signal.expires_at.is_none_or(|at| at > self.since)
    }
}

row! {
    #[derive(Clone)]
    pub(super) struct SignalRow {
        created_at: i64,
        expires_at: Option<i64>,
        version: i64,
        payload: Vec<u8>,
    }
}

/// The column `state` of `idem_waits`. Once a signal has come, the completer sets 2 for an ended wait, and 3 for an open one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitState {
    Open = 0,
    /// It has timed out, or its run was given up.
    Ended = 1,
}

/// A signal's key as canonical text.
pub(super) fn signal_key(key: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    let key = canonical::key(key).and_then(|key| key.ok_or(ErrorKind::MissingKey));
    key.map_err(|kind| Error::of(Cause::new(kind, "it is a signal's key")))
}

/// The wake goes to the tenant of `scope`.
pub(super) async fn insert_wake(
    tx: &mut Transaction<'_>,
    table: &Table,
    signal: &str,
    scope: &str,
) -> Result<(), Error> {
    let id = random::positive().map_err(Error::of)?;
    let insert = Statement::on(table, const { WAITS.get("insert_wake") })
        .int("id", id)
        .text("signal", signal)
        .text("scope", scope);
    tx.execute(insert).await.map(drop)
}

/// Writes the row of a run's wait for a signal. The run must be locked.
pub(super) async fn write(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: &str,
    address: &Address,
    wait: &Wait,
    state: WaitState,
) -> Result<(), Error> {
    let Some(signal) = wait.signal.as_deref() else { return Ok(()) };
    let bind = |sql| wait.bind(RunKey { id: run, scope: &address.scope }.bind(table, sql), address, state);
    tx.execute(bind(const { WAITS.get("delete_wait") })).await?;
    tx.execute(bind(const { WAITS.get("insert_wait") })).await?;
    insert_wake(tx, table, signal, &address.scope).await
}

/// Ends the open waits of a run that is given up, so that a signal for one is listed as late.
pub(super) async fn end_all(tx: &mut Transaction<'_>, table: &Table, run: RunKey<'_>) -> Result<(), Error> {
    let bind = |sql| run.bind(table, sql);
    // A program whose runs never wait need not have the table.
    if tx.load_first::<()>(bind(const { WAITS.get("has_wait") })).await?.is_some() {
        tx.execute(bind(const { WAITS.get("end_waits") })).await?;
    }
    Ok(())
}

/// Whether a signal has come for the run that no completer has seen yet.
pub(super) async fn is_signalled(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
) -> Result<bool, Error> {
    let query = run.bind(table, const { WAITS.get("of_run") }).within(const { WAITS.get("signalled") });
    Ok(tx.load_first::<()>(query.int("limit", 1)).await?.is_some())
}

row! {
    struct Wake {
        id: i64,
        signal: String,
    }
}

row! {
    struct Signalled {
        run: String,
        signal: String,
        state: i64,
    }
}

/// What a completer's look at the wakes has found.
pub(super) struct Woken {
    pub(super) wakes: usize,
    pub(super) has_more: bool,
}

/// Makes the runs due whose signals have come, and marks the late ones.
pub(super) async fn wake_runs(tx: &mut Transaction<'_>, store: &Store) -> Result<Woken, Error> {
    let table = store.valid_table()?;
    let query = Statement::on(table, const { WAITS.get("wakes") }).rough_limit("limit", PAGE);
    let wakes: &Vec<Wake> = &match load_alone(tx, store, query).await {
        // A program whose runs never wait need not have the table.
        Err(error) if error.kind() == ErrorKind::NotInstalled => Vec::new(),
        wakes => wakes?,
    };
    let busy_timeout = store.limits().busy_timeout;
    let has_more = !wakes.is_empty()
        && tx.run_repeatable(table, busy_timeout, |tx, _| Box::pin(wake(tx, table, wakes))).await?;
    Ok(Woken { wakes: wakes.len(), has_more })
}

/// Returns whether more may be left.
async fn wake(tx: &mut Transaction<'_>, table: &Table, wakes: &[Wake]) -> Result<bool, Error> {
    let backend = tx.backend();
    let has_arrays = tx.is_one_postgres(table).await?;
    let query =
        Statement::on(table, const { WAITS.get("with_keys") }).within(const { WAITS.get("signalled") });
    let query = among(query, backend, has_arrays, wakes.iter().map(|wake| ("", &*wake.signal)));
    let signalled: Vec<Signalled> = tx.load(query.rough_limit("limit", PAGE)).await?;
    let mut writes = Vec::new();
    // The wait is marked before the run is looked at. An attempt that begins it again meanwhile then leaves a new one.
    for (state, sql) in [
        (WaitState::Open, const { WAITS.get("mark_woken") }),
        (WaitState::Open, const { WAITS.get("make_due") }),
        (WaitState::Ended, const { WAITS.get("mark_late") }),
    ] {
        let waits = signalled
            .iter()
            .filter(|wait| wait.state == state as i64)
            .map(|wait| (&*wait.run, &*wait.signal));
        if waits.clone().next().is_some() {
            writes.push(among(Statement::on(table, sql), backend, has_arrays, waits));
        }
    }
    if signalled.len() < PAGE {
        let delete = Statement::on(table, const { WAITS.get("delete_wakes") });
        let ids = wakes.iter().map(|wake| wake.id);
        writes.push(if has_arrays {
            delete.part("among", const { WAITS.get("any_wake") }).ints("wake_array", ids)
        } else {
            delete.among("among", &Among::List(ids.collect()))
        });
    }
    tx.run_all(writes, Vec::new()).await?;
    Ok(signalled.len() == PAGE || wakes.len() == PAGE)
}

/// Binds the lists `$runs` and `$signals`, from pairs of the two.
fn among<'a>(
    statement: Statement<'a>,
    backend: Backend,
    has_arrays: bool,
    waits: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) -> Statement<'a> {
    let runs = waits.clone().map(|(run, _)| run);
    let signals = waits.map(|(_, signal)| signal);
    if !has_arrays {
        return statement.among_texts("runs", backend, runs).among_texts("signals", backend, signals);
    }
    statement
        .part("runs", const { WAITS.get("any_run") })
        .texts("run_array", runs.map(Some))
        .part("signals", const { WAITS.get("any_signal") })
        .texts("signal_array", signals.map(Some))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_counts_from_before_the_wait_until_its_deadline() {
        let wait = Wait { signal: Some(r#""a\"b""#.into()), since: 10, until: 20 };
        assert_eq!(Wait::from_json(&wait.to_json()).unwrap(), wait);
        let counts = [(5, None), (20, Some(21)), (21, None), (5, Some(10)), (5, Some(11))].map(
            |(created_at, expires_at)| {
                wait.is_ended_by(&SignalRow { created_at, expires_at, version: 1, payload: Vec::new() })
            },
        );
        assert_eq!(counts, [true, true, false, false, true]);
    }
}
