//! What an operator does to an open run.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::record::{self, RecordKind};
use idem_core::value;
use serde::Serialize;

use super::history;
use super::rows::{ParkReason, StepKind, StepRow};
use super::run::{OpenRow, SQL};
use super::take::steps_of;
use super::waits;
use super::writes::insert_steps;
use crate::admin::counts::load_alone;
use crate::admin::state::State;
use crate::admin::{clean_id, rewrite};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::params::{RunKey, bind_address};
use crate::keys::records;
use crate::store::Store;
use crate::transaction::state::Transaction;

enum Act {
    Retry,
    Resend,
    Resolve(StepKind, Vec<u8>),
    GiveUp,
}

pub(super) async fn retry(tx: Transaction<'_>, store: &Store, id: &str) -> Result<bool, Error> {
    settle(tx, store, id, &Act::Retry).await
}

pub(super) async fn resend(tx: Transaction<'_>, store: &Store, id: &str) -> Result<bool, Error> {
    settle(tx, store, id, &Act::Resend).await
}

pub(super) async fn give_up(tx: Transaction<'_>, store: &Store, id: &str) -> Result<bool, Error> {
    settle(tx, store, id, &Act::GiveUp).await
}

pub(super) async fn resolve<T: Serialize + ?Sized>(
    tx: Transaction<'_>,
    store: &Store,
    id: &str,
    value: &T,
) -> Result<bool, Error> {
    settle(tx, store, id, &Act::Resolve(StepKind::Value, encode(value, store)?)).await
}

pub(super) async fn resolve_with_error<E: Serialize + ?Sized>(
    tx: Transaction<'_>,
    store: &Store,
    id: &str,
    error: &E,
) -> Result<bool, Error> {
    settle(tx, store, id, &Act::Resolve(StepKind::Error, encode(error, store)?)).await
}

fn encode<T: Serialize + ?Sized>(answer: &T, store: &Store) -> Result<Vec<u8>, Error> {
    value::encode(&answer, store.limits().max_stored_bytes).map_err(Error::of)
}

/// Returns whether the run was open.
async fn settle(mut tx: Transaction<'_>, store: &Store, id: &str, act: &Act) -> Result<bool, Error> {
    let table = store.valid_table()?;
    let id = &*clean_id(id);
    let find = Statement::on(table, const { SQL.get("scope") }).text("run", id);
    let Some(scope) = load_alone::<String>(&mut tx, store, find).await?.pop() else { return Ok(false) };
    let key = RunKey { id, scope: &scope };
    let settled = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            let lock = key.bind(table, const { SQL.get("locked") }).within(const { SQL.get("runs") });
            let Some(run) = tx.load_first::<OpenRow>(lock).await? else { return Ok(false) };
            if run.state() == State::Running {
                return Err(Error::of(ErrorKind::RunRunning));
            }
            let has_expired = run.parked() == Some(ParkReason::CallExpired);
            match act {
                Act::Retry if has_expired => return Err(Error::of(ErrorKind::CallExpired)),
                Act::Retry | Act::Resend => {}
                Act::Resolve(kind, json) => add_answer(tx, store, &run, *kind, json).await?,
                Act::GiveUp => return end_unfinished(tx, store, &run).await.map(|()| true),
            }
            let make_due = key.bind(table, const { SQL.get("make_due") });
            tx.execute(make_due.bool("resends", matches!(act, Act::Resend))).await.map(|_| true)
        })
    });
    settled.await
}

/// An attempt takes a step's last row, so an answer that this replaces stays on record.
async fn add_answer(
    tx: &mut Transaction<'_>,
    store: &Store,
    run: &OpenRow,
    kind: StepKind,
    json: &[u8],
) -> Result<(), Error> {
    let table = store.valid_table()?;
    let steps = steps_of(tx, table, run.run_key()).await?;
    let is_request = |step: &StepRow| StepKind::from_word(&step.kind) == StepKind::Request;
    let is_replaceable = |last: &StepRow| {
        run.parked() == Some(ParkReason::StepUndecodable)
            && steps.iter().any(|step| is_request(step) && step.name == last.name)
    };
    let last = steps.last().filter(|last| is_request(last) || is_replaceable(last));
    let last = last.ok_or_else(|| Error::of(ErrorKind::NoOpenCall))?;
    // A store that cannot read the run would write an answer that the program cannot read, or one in clear.
    let address = &run.address();
    last.clone().decrypt(address, &run.id, &store.encryption)?;

    let place = (last.position + 1, &*last.name, kind.word());
    let answer = StepRow::encrypt(place, json.into(), address, &run.id, &store.encryption)?;
    insert_steps(tx, table, run.run_key(), &[answer]).await
}

async fn end_unfinished(tx: &mut Transaction<'_>, store: &Store, run: &OpenRow) -> Result<(), Error> {
    let table = store.valid_table()?;
    let address = &run.address();
    let steps = steps_of(tx, table, run.run_key()).await?;
    waits::end_all(tx, table, run.run_key()).await?;
    records::delete_run(tx, table, run.run_key(), None).await?;
    let Some(mut row) = records::lookup(tx, table, address).await? else { return Ok(()) };

    let needs_secret = |cause: Cause| match cause.kind {
        ErrorKind::SecretMissing => {
            Error::of(Cause::new(cause.kind, "the run's steps are kept in its record"))
        }
        _ => Error::of(cause),
    };
    rewrite::decrypt(&mut row, &store.encryption).map_err(needs_secret)?;
    rewrite::renew_fingerprint(&mut row, &store.encryption);
    let request = row.request.take().unwrap_or_default();
    row.request = Some(history::after_request(tx, store, &request, address, &run.id, &steps).await?);
    rewrite::encrypt(&mut row, &store.encryption).map_err(needs_secret)?;

    let end_run = bind_address(table, records::end_run_sql(tx.backend()), address)
        .bytes("run_bytes", Some(run.id.as_bytes()))
        .int("version", row.version)
        .bytes("fingerprint", row.fingerprint.as_deref())
        .text("kind", record::kind_name(RecordKind::GivenUp))
        .bytes("response", None)
        .text("request", row.request.as_deref())
        .int("ttl", run.ttl);
    tx.execute(end_run).await.map(drop)
}
