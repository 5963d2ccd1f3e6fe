//! Detects renames by comparing the program's functions with the recorded deploys, at start-up and at a first call.

use std::time::Duration;

use idem_core::deploys::{self, Deploy, Function, History};

use super::call::Spec;
use super::name::{self, Declared};
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::notes;
use crate::store::Store;
use crate::transaction::state::Transaction;

#[derive(Default)]
struct Findings {
    /// The functions that may have been renamed, each with its error.
    refused: Vec<(&'static Function, Error)>,
    unrecorded: Unrecorded,
}

/// What the table has yet to learn of the program.
#[derive(Default)]
pub(crate) struct Unrecorded {
    deploys: Vec<Deploy>,
    /// Operations that may give out downstream keys. Calls write this note too, but a record of an earlier release may be
    /// deleted before the first such call.
    with_downstream_keys: Vec<&'static str>,
}

/// Fails if any function may have been renamed. It writes nothing.
pub(crate) async fn check(tx: &mut Transaction<'_>, store: &Store) -> Result<Unrecorded, Error> {
    let Findings { refused, unrecorded } = find(tx, store).await?;
    refused.into_iter().next().map_or(Ok(unrecorded), |(_, error)| Err(error))
}

/// Like `check`, and then records the program's functions.
pub(crate) async fn install(tx: &mut Transaction<'_>, store: &Store) -> Result<(), Error> {
    let unrecorded = check(tx, store).await?;
    record(tx, store.valid_table()?, &unrecorded, store.limits().busy_timeout).await.map(drop)
}

/// Whether `check_call` has anything left to do in this process.
pub(crate) fn needs_check(spec: &Spec, table: &Table) -> bool {
    spec.name.declared.is_some_and(|declared| !declared.is_checked_in(table))
}

/// Like `install`, but only a rename of this operation's function is an error.
pub(crate) async fn check_call(tx: &mut Transaction<'_>, spec: &Spec) -> Result<(), Error> {
    let (Some(declared), table) = (spec.name.declared, spec.store.valid_table()?) else { return Ok(()) };
    tx.read_outer_depth().await?;
    if tx.is_nested() && tx.backend().has_one_writer() {
        notes::take_write_lock(tx, table).await?;
    }
    let Findings { refused, unrecorded } = find(tx, &spec.store).await?;
    tx.end_implicit().await?;
    if let Some((_, error)) = refused.iter().find(|(function, _)| *function == declared.function()) {
        return Err(error.clone());
    }
    // If another function was refused, record nothing, as that would hide its rename.
    if !refused.is_empty() || record(tx, table, &unrecorded, Duration::ZERO).await? {
        declared.set_checked_in(table);
    }
    Ok(())
}

async fn find(tx: &mut Transaction<'_>, store: &Store) -> Result<Findings, Error> {
    let table = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    if name::all().next().is_none() {
        return Ok(Findings::default());
    }
    tx.read_outer_depth().await?;
    // Inside a caller's transaction, a savepoint keeps a statement that fails from failing all of it.
    if tx.is_nested() {
        return tx.run_in_own(busy_timeout, |tx, _| Box::pin(read_findings(tx, table))).await;
    }
    tx.run_alone(busy_timeout, |tx, _| Box::pin(read_findings(tx, table))).await
}

async fn read_findings(tx: &mut Transaction<'_>, table: &Table) -> Result<Findings, Error> {
    let functions: Vec<_> = name::all().map(Declared::function).collect();
    let program = functions.iter().copied().cloned().collect();
    let history = History { program: &program, deploys: &notes::deploys(tx, table).await? };
    let mut used = Vec::new();
    if functions.iter().any(|function| history.needs_records(function)) {
        used = notes::operations_by_last_use(tx, table).await?;
    }
    let mut refused = Vec::new();
    for function in functions {
        let mut candidates = history.former_names(function);
        if candidates.is_empty() && history.needs_records(function) {
            candidates = history.former_names_by_records(function, &used);
        }
        let mut formers = Vec::new();
        for former in candidates {
            if notes::has_live_record(tx, table, &former.name, former.needs_open_run).await? {
                formers.push(former);
            }
        }
        // A function with records of its own is not new. The former name may belong to another service.
        if !formers.is_empty() && !notes::has_live_record(tx, table, &function.name, false).await? {
            refused.push((function, Error::of(deploys::refusal(function, &formers))));
        }
    }
    let mut unrecorded = Unrecorded { deploys: history.unrecorded(), with_downstream_keys: Vec::new() };
    for declared in name::all().filter(|declared| declared.declaration.gives_downstream_keys) {
        let operation = &*declared.function().name;
        if !notes::gives_downstream_keys(tx, table, Some(operation)).await? {
            unrecorded.with_downstream_keys.push(operation);
        }
    }
    Ok(Findings { refused, unrecorded })
}

/// Returns whether the deploys are now committed. A failed write is no error, as a read-only database can still replay.
async fn record(
    tx: &mut Transaction<'_>,
    table: &Table,
    unrecorded: &Unrecorded,
    busy_timeout: Duration,
) -> Result<bool, Error> {
    if unrecorded.deploys.is_empty() && unrecorded.with_downstream_keys.is_empty() {
        return Ok(true);
    }
    let recorded = tx.run_in_own(busy_timeout, |tx, _| {
        Box::pin(async move {
            for deploy in &unrecorded.deploys {
                notes::note_deploy(tx, table, deploy).await?;
            }
            for operation in &unrecorded.with_downstream_keys {
                notes::note_downstream_keys(tx, table, operation, "").await?;
            }
            Ok(())
        })
    });
    match recorded.await {
        Err(error) if tx.is_outer_lost() => Err(error),
        // A caller's transaction may yet roll back.
        recorded => Ok(recorded.is_ok() && !tx.is_inside_callers()),
    }
}
