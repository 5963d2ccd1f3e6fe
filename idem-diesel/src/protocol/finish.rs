//! The second half of a round: keep or undo the writes of each run of the body, and then store and commit.

use idem_core::{ErrorKind, call};

use super::call::{CallState, Ending, Sharing, Spec, Stage, next_to_run};
use crate::after_commit::running_call;
use crate::error::Error;
use crate::keys::params::StoreParams;
use crate::keys::{claims, notes, records};
use crate::transaction::state::Transaction;

/// Takes the endings of the calls that the body has run for. A call without one is released. After the round's last
/// run, this ends the transaction.
pub(super) async fn finish(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &mut [CallState],
    endings: Vec<Ending>,
) {
    let run = next_to_run(calls).collect::<Vec<_>>();
    let mut endings = endings.into_iter();
    for &index in &run {
        calls[index].stage = Stage::Ran(endings.next().unwrap_or(Ending::RELEASE));
    }
    if tx.is_kept_by_body() {
        return lose_round(calls, &run, &Error::of(ErrorKind::ConnectionKept));
    }
    if let Err(error) = keep_or_undo_writes(tx, spec, calls, &run).await {
        return lose_round(calls, &run, &tx.fail(error).await);
    }
    if calls.iter().any(CallState::is_claimed) {
        return;
    }
    if !calls.iter().any(CallState::needs_commit) {
        if let Err(error) = tx.rollback().await {
            return lose_round(calls, &run, &error);
        }
    } else if let Err(error) = store_and_commit(tx, spec, calls).await {
        return lose_round(calls, &[], &tx.fail(error).await);
    }
    for call in calls.iter_mut().filter(|call| call.is_in_transaction()) {
        let stored = call.end();
        if let (Some(_), Some(record), Some(stored)) = (&spec.store.cache, &call.record, stored) {
            call.committed = Some(record.once_stored(stored));
        }
    }
}

async fn keep_or_undo_writes(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &mut [CallState],
    run: &[usize],
) -> Result<(), Error> {
    let is_only_run = calls.iter().filter(|call| call.is_in_transaction()).count() == run.len();
    if let Err(error) = check_run(tx, spec, calls, run, is_only_run).await {
        for &index in run {
            (calls[index].stage, calls[index].answer) = (Stage::Discarded, Some(Err(error.clone())));
        }
    }
    match *run {
        _ if run.iter().all(|&index| calls[index].keeps_writes()) => Ok(()),
        // The rollback that follows undoes the writes.
        [index] if is_only_run && !calls[index].needs_commit() => Ok(()),
        [_] => tx.undo_body_writes().await,
        // A run for several calls has failed. Running each call separately finds the one at fault.
        _ => {
            tx.rollback().await?;
            for &index in run {
                calls[index].run_again(Sharing::Transaction);
            }
            Ok(())
        }
    }
}

/// Fails if what the run wants to keep cannot be kept.
async fn check_run(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &mut [CallState],
    run: &[usize],
    is_only_run: bool,
) -> Result<(), Error> {
    for &index in run {
        calls[index].encrypt()?;
        let call = &calls[index];
        if call.keeps_writes()
            && tx.is_inside_callers()
            && running_call().is_none_or(|outer| call::depth(&outer) != tx.outer_depth())
            && !call.take_hooks().is_empty()
        {
            return Err(Error::of(ErrorKind::AfterCommitInTransaction));
        }
        if let Some(stored) = call.stored() {
            claims::check_size(tx, &stored.response, ErrorKind::ResponseTooLarge).await?;
        }
    }
    if run.iter().all(|&index| calls[index].keeps_writes()) {
        tx.check_depth().await?;
        // Storing a record would reveal a failed transaction. Without a record, only the savepoint can.
        let has_no_record = run.iter().all(|&index| calls[index].record.is_none());
        if !is_only_run || (has_no_record && spec.needs_savepoint_without_record(tx.backend())) {
            tx.keep_body_writes().await?;
        }
    }
    Ok(())
}

async fn store_and_commit(tx: &mut Transaction<'_>, spec: &Spec, calls: &[CallState]) -> Result<(), Error> {
    let mut kept = Vec::new();
    let mut released = Vec::new();
    for call in calls.iter().filter(|call| call.is_in_transaction()) {
        match (&call.record, call.stored()) {
            (Some(record), Some(stored)) => kept.push(StoreParams { record, stored }),
            (Some(record), None) => released.push(record),
            (None, _) => {}
        }
    }
    #[cfg(feature = "testing")]
    for call in calls.iter().filter(|call| call.needs_commit() && !tx.is_inside_callers()) {
        // A run of steps reports its commits to the probe itself.
        if let Some(probe) = call.probe.as_ref().filter(|_| !spec.options.has_steps) {
            probe.before_commit(&spec.name.text)?;
        }
    }
    let table = spec.store.valid_table()?;
    // One note is enough, and on Citus it goes to a worker that this transaction writes to anyway.
    let giver = calls.iter().find(|call| call.is_in_transaction() && call.has_given_key());
    if let Some(record) = giver.and_then(|call| call.record.as_ref()) {
        Box::pin(notes::note_downstream_keys(tx, table, &spec.name.text, &record.address.scope)).await?;
    }
    records::release(tx, table, &released).await?;
    if let Some(last_write) = calls.iter().find_map(CallState::last_write) {
        return last_write.write_and_commit(tx, kept.pop()).await;
    }
    claims::store_and_commit(tx, table, &kept, spec.store.limits().busy_timeout).await
}

/// Ends or restarts the calls of a round that was rolled back. `failed_run` has the calls at fault, if known.
fn lose_round(calls: &mut [CallState], failed_run: &[usize], error: &Error) {
    for &index in failed_run {
        calls[index].answer_with(Err(error.clone()));
    }
    let is_affected = |call: &CallState| call.is_claimed() || call.needs_commit();
    let is_alone = failed_run.is_empty() && calls.iter().filter(|call| is_affected(call)).count() == 1;
    // Citus gives this code for any commit that a worker refuses, also for a deferred constraint.
    let may_hide_refusal =
        error.kind() == ErrorKind::OutcomeUnknown && error.sqlstate().as_deref() == Some("XX000");
    for call in calls.iter_mut().filter(|call| call.is_in_transaction()) {
        if !is_affected(call) {
            call.end();
        } else if may_hide_refusal && !is_alone && call.stored().is_some() {
            call.run_again(Sharing::Nothing);
            call.unconfirmed = Some(error.clone());
        } else if is_alone || error.is_retryable() {
            call.answer_with(Err(error.clone()));
        } else {
            // Retry each call alone, so that one call's constraint violation does not fail the others.
            call.run_again(Sharing::Nothing);
        }
    }
}
