//! The first half of a round: begin, insert the records, and decide for each call that did not get its key.

use std::collections::HashMap;

use idem_core::ErrorKind;
use idem_core::new_record::NewRecord;
use idem_core::retry::{Next, Obstacle, Retry};

use super::call::{CallState, Sharing, Spec, Stage};
use super::replays::{self, Guess};
use crate::backend::Backend;
use crate::error::Error;
use crate::keys::claims;
use crate::keys::params::ClaimParams;
use crate::keys::rows::Claim;
use crate::transaction::state::Transaction;

/// Bounds the stored requests that one statement carries.
const MAX_ROUND_BYTES: usize = 16 << 20;

/// The positions of a round's calls that have one key. Only the first can run in this round.
struct SameKey {
    first: usize,
    others: Vec<usize>,
}

impl SameKey {
    fn all(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }
}

/// Claims keys for the calls that are ready. Afterwards the transaction is open exactly if some call is `Claimed`.
pub(super) async fn claim(tx: &mut Transaction<'_>, spec: &Spec, calls: &mut [CallState]) {
    let round = choose_round(tx.backend(), calls);
    if let Err(error) = claim_round(tx, spec, calls, &round).await {
        let error = tx.fail(error).await;
        for index in round.iter().flat_map(SameKey::all) {
            calls[index].answer_with(Err(error.clone()));
        }
    }
}

/// Takes calls that are ready, in their order, for as long as they can share a transaction.
fn choose_round(backend: Backend, calls: &[CallState]) -> Vec<SameKey> {
    let mut ready = calls.iter().enumerate().filter(|(_, call)| call.is_ready()).peekable();
    let Some(sharing) = ready.peek().map(|(_, call)| call.sharing) else { return Vec::new() };
    let max_keys = match sharing {
        Sharing::Body => usize::MAX,
        Sharing::Transaction => backend.max_savepoints(),
        Sharing::Nothing => 1,
    };
    let mut round = Vec::<SameKey>::new();
    let mut positions = HashMap::new();
    let mut bytes = 0;
    for (index, call) in ready {
        if call.sharing != sharing || round.len() == max_keys || bytes > MAX_ROUND_BYTES {
            break;
        }
        bytes += request(call).len();
        // A single call is spared the hashing.
        let position = call
            .record
            .as_ref()
            .filter(|_| calls.len() > 1)
            .map(|record| *positions.entry(&record.address).or_insert(round.len()));
        match position.and_then(|position| round.get_mut(position)) {
            Some(same_key) => same_key.others.push(index),
            None => round.push(SameKey { first: index, others: Vec::new() }),
        }
    }
    round
}

fn request(call: &CallState) -> &[u8] {
    call.record.as_ref().and_then(|record| record.request.as_deref()).unwrap_or_default().as_bytes()
}

async fn claim_round(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &mut [CallState],
    round: &[SameKey],
) -> Result<(), Error> {
    let table = spec.store.valid_table()?;
    let layout = tx.layout(table).await?;
    for &SameKey { first, .. } in round {
        calls[first].retry(spec);
        let fits = claims::check_size(tx, request(&calls[first]), ErrorKind::RequestTooLarge).await;
        let scope = calls[first].record.as_ref().map_or("", |record| &record.address.scope);
        if let Err(error) = fits.and_then(|()| claims::check_scope(layout, scope)) {
            calls[first].answer_with(Err(error));
            return tx.rollback().await;
        }
    }

    let claims = match insert_records(tx, spec, calls, round).await {
        Ok(claims) => claims,
        Err(error) => vec![Claim::Lost(error.contention().ok_or(error)?); round.len()],
    };
    // A call that was not tried must not use up its `wait` or its busy timeout.
    for same_key in round.iter().skip(claims.len()) {
        calls[same_key.first].retry.take_if(|retry| !retry.has_met_obstacle());
    }
    if let ([call], [claim]) = (&*calls, &claims[..])
        && let Some(record) = call.record.as_ref().filter(|_| !claims::always_reads_first(tx.backend()))
    {
        replays::note(&record.address, claim);
    }
    let mut is_spoiled = claims.iter().any(Claim::spoils_transaction);

    let mut won = Vec::new();
    for (same_key, _) in round.iter().zip(&claims).filter(|(_, claim)| matches!(claim, Claim::Won)) {
        let first = &mut calls[same_key.first];
        match first.record.as_ref().map_or(Ok(()), NewRecord::may_run) {
            Ok(()) => won.push(same_key.first),
            Err(cause) => {
                first.answer_with(Err(Error::of(cause)));
                is_spoiled = true;
            }
        }
    }

    if !is_spoiled && !won.is_empty() {
        start_bodies(tx, spec, calls, &won).await?;
    } else {
        // Calls that won their keys claim them again in the next round.
        tx.rollback().await?;
    }

    for (same_key, claim) in round.iter().zip(claims) {
        let Claim::Lost(mut obstacle) = claim else { continue };
        if let (Obstacle::LockTimeout, Some(record)) = (&obstacle, &calls[same_key.first].record) {
            obstacle = claims::identify_lock_holder(tx, table, &record.address).await?;
        }
        for &index in &same_key.others {
            decide(spec, &mut calls[index], obstacle.clone(), tx.is_nested());
        }
        decide(spec, &mut calls[same_key.first], obstacle, tx.is_nested());
    }
    Ok(())
}

/// Begins, unless a look at the table answers the only call. Returns the claims of as many calls as were tried.
async fn insert_records(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &[CallState],
    round: &[SameKey],
) -> Result<Vec<Claim>, Error> {
    let table = spec.store.valid_table()?;
    let isolation = spec.options.isolation;
    let firsts = || round.iter().map(|same_key| &calls[same_key.first]);
    let mut keyed = Vec::with_capacity(round.len());
    keyed.extend(
        firsts().filter_map(|call| Some(ClaimParams { record: call.record.as_ref()?, is_likely_new: false })),
    );
    if keyed.is_empty() {
        return tx.begin(isolation).await.map(|()| vec![Claim::Won; round.len()]);
    }
    if let ([only], [ClaimParams { record, is_likely_new }]) = (round, &mut keyed[..])
        && record.replaces.is_none()
        && !tx.is_nested()
    {
        let guess = (!claims::always_reads_first(tx.backend())).then(|| replays::guess(&record.address));
        if matches!(guess, None | Some(Guess::Replay))
            && let Some(found) = claims::read_before_claim(tx, table, &record.address).await?
        {
            return Ok(vec![Claim::Lost(Obstacle::Record(found))]);
        }
        *is_likely_new = guess == Some(Guess::New)
            && !calls[only.first].retry.as_ref().is_some_and(Retry::has_met_obstacle);
    }
    tx.begin_with_next_statement(isolation).await?;
    let mut claims = claims::claim(tx, table, &keyed).await?.into_iter();
    Ok(firsts()
        .map_while(|call| if call.record.is_some() { claims.next() } else { Some(Claim::Won) })
        .collect())
}

async fn start_bodies(
    tx: &mut Transaction<'_>,
    spec: &Spec,
    calls: &mut [CallState],
    won: &[usize],
) -> Result<(), Error> {
    let has_several_runs = won.len() > 1 && won.iter().any(|&index| calls[index].sharing != Sharing::Body);
    let has_no_record = won.iter().all(|&index| calls[index].record.is_none());
    if spec.stores_errors
        || has_several_runs
        || (has_no_record && spec.needs_savepoint_without_record(tx.backend()))
    {
        tx.set_body_savepoint().await?;
    }
    tx.check_answers_match().await?;
    for &index in won {
        calls[index].stage = Stage::Claimed;
    }
    Ok(())
}

/// Turns an obstacle into a replay, an error or another wait.
fn decide(spec: &Spec, call: &mut CallState, obstacle: Obstacle, is_nested: bool) {
    let found = match &obstacle {
        Obstacle::Record(found) if spec.store.cache.is_some() => Some(found.clone()),
        _ => None,
    };
    let mut retry = call.retry(spec).clone();
    let next = match &call.record {
        Some(record) => retry.decide(obstacle, record, is_nested),
        None => retry.after_contention(&obstacle, is_nested).map(Next::Retry),
    };
    if let Some(record) = &mut call.record {
        record.replaces = retry.replaces();
    }
    call.retry = Some(retry);
    match next {
        Ok(Next::Replay(stored)) => {
            call.committed = found;
            call.answer_with(Ok(stored));
        }
        Ok(Next::Retry(pause)) => call.stage = Stage::Waiting(pause),
        Err(cause) => call.answer_with(Err(Error::of(cause))),
    }
}
