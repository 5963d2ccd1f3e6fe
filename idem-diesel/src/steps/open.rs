//! How an attempt gets its run: from the completer, from an earlier owner, or new with its first commit.

use std::slice;
use std::time::Instant;

use idem_core::cause::{Cause, ErrorKind};
use idem_core::encryption::Place;
use idem_core::new_record::NewRecord;
use idem_core::record::{FoundRecord, RecordKind, Stored};
use idem_core::retry::Retry;
use idem_core::{Identity, identity, random, value};

use super::attempt::{Attempt, Progress, ReleaseOnDrop};
use super::handover::{Handover, Stage};
use super::release::Release;
use super::rows::{ParkReason, StepRow};
use super::state::{State, Stop, parked_error};
use super::strikes::Strikes;
use super::take::{self, Taken};
use super::waits;
use super::writes::{NewRun, Ownership};
use crate::cache::attached::{Found, PoolCache};
use crate::error::Error;
use crate::keys::claims;
use crate::operation::pacer::Pacer;
use crate::protocol::call::{CallState, Ending, Spec};
use crate::protocol::rounds::Rounds;
use crate::protocol::{cached, renames};
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::worker::trace;

/// What came of a commit that may have had to claim the key.
#[derive(PartialEq, Eq)]
pub(super) enum Round {
    /// It ended as its `Ending` asked.
    Settled,
    /// Another attempt had the key, and nothing ran. The step is to start over, as it may be recorded by now.
    Again,
    /// Another attempt has finished the run, so this one has stopped.
    Replayed,
}

/// What came of meeting another attempt's record.
#[derive(PartialEq, Eq)]
enum Followed {
    /// The run has finished, and this attempt answers with its result.
    Replayed,
    Adopted,
    /// The other attempt has the run, and this one has paused.
    StillRunning,
}

impl<'a> Attempt<'a> {
    /// Starts an attempt. It has stopped already if its function is not to run.
    pub(super) async fn open(
        spec: &'a Spec,
        pool: &'a dyn DynPool,
        release_on_drop: ReleaseOnDrop<'a>,
        identity: Identity,
    ) -> Result<Self, Error> {
        let attempt = Self::new(spec, pool, release_on_drop, identity);
        if let Some(handover) = Handover::current() {
            let taken = handover.accept().ok_or_else(|| Error::of(ErrorKind::RunLost))?;
            // The fingerprint may differ, as when a deploy has added a field with a default.
            let Some(mut attempt) = attempt.ok().filter(|attempt| attempt.record.address == handover.address)
            else {
                let reason = ParkReason::ArgumentsChanged;
                let detail = "its arguments now give another key or scope";
                handover.replace(Stage::Unfinished(Release::new(
                    taken.ownership,
                    Some(detail.into()),
                    Some(reason),
                )));
                return Err(parked_error(reason.word()));
            };
            let unreadable = attempt.record.replay(handover.record.clone(), false).err();
            attempt.handover = Some(handover);
            let resumed = attempt.resume(taken);
            if let Some(error) =
                resumed.err().or(unreadable.filter(|cause| cause.kind != ErrorKind::Mismatch).map(Error::of))
            {
                attempt.refuse(error);
            }
            return Ok(attempt);
        }
        let mut attempt = attempt?;
        if let Err(error) = attempt.look_for_run().await {
            attempt.refuse(error);
        }
        Ok(attempt)
    }

    fn new(
        spec: &'a Spec,
        pool: &'a dyn DynPool,
        release_on_drop: ReleaseOnDrop<'a>,
        identity: Identity,
    ) -> Result<Self, Error> {
        let arguments = identity::stored_arguments(&identity);
        let limits = spec.store.limits();
        let record = spec.new_record(identity)?.ok_or_else(|| Error::of(ErrorKind::MissingKey))?;
        let arguments = arguments.ok_or_else(|| Error::of(ErrorKind::ArgumentsNotStored))?;
        if arguments.len() > limits.max_stored_bytes {
            let detail =
                format!("a run stores its arguments, and the limit is {} bytes", limits.max_stored_bytes);
            return Err(Error::of(Cause::new(ErrorKind::RequestTooLarge, detail)));
        }
        if value::is_too_deep(arguments.as_bytes()) {
            let detail =
                format!("a run stores its arguments, and they may have {} levels", value::MAX_DEPTH - 1);
            return Err(Error::of(Cause::new(ErrorKind::TooDeep, detail)));
        }
        let run = random::nonce().map_err(Error::of)?;
        let owner = random::positive().map_err(Error::of)?;
        let arguments = spec
            .store
            .encryption
            .encrypt(Place::Arguments { address: &record.address, run: &run }, arguments.into())
            .map_err(Error::of)?;
        let trace_row = |traceparent: String| {
            StepRow::encrypt(
                (-2, "", StepRow::TRACE),
                traceparent.into(),
                &record.address,
                &run,
                &spec.store.encryption,
            )
        };
        let trace = trace::current().map(trace_row).transpose()?;
        Ok(Self {
            spec,
            pool,
            release_on_drop,
            ownership: Ownership { run, scope: record.address.scope.clone(), owner },
            state: State::new(NewRun {
                address: record.address.clone(),
                ttl: record.ttl,
                version: record.version,
                arguments,
                trace,
            }),
            strikes: Strikes::find(&record.address),
            record,
            handover: None,
            retry: Retry::new(spec.options.wait, limits.busy_timeout),
            progress: Progress::default(),
            retry_after: None,
        })
    }

    /// Replays a run that has finished, or takes up one that is open, or finds that there is none.
    async fn look_for_run(&mut self) -> Result<(), Error> {
        while let Some(stored) = self.read_record().await? {
            if self.follow_record(stored).await? != Followed::StillRunning {
                break;
            }
        }
        Ok(())
    }

    async fn read_record(&self) -> Result<Option<Stored>, Error> {
        let spec = self.spec;
        let record = &self.record;
        let mode = self.pool.mode();
        let started = Instant::now();
        let cache = spec.store.cache.as_ref().and_then(|_| cached::cache_for(spec, self.pool.id()));
        let cache = cache.as_deref();
        if let Some((cache, key)) = cache.and_then(|cache| Some((cache, cache.key(&record.address)?)))
            && let Found::Replay(stored) = cache.get(mode, &key, record, None).await
        {
            return Ok(Some(stored));
        }
        let Some((found, is_committed)) =
            self.pool.with(|tx, _| Box::pin(read(tx, spec, record, cache))).await?
        else {
            return Ok(None);
        };
        if let Some(cache) = cache.filter(|_| is_committed) {
            cache
                .set(
                    mode,
                    record,
                    &found,
                    started,
                    spec.store.cache_max_age.saturating_sub(started.elapsed()),
                )
                .await;
        }
        record.replay(found, false).map_err(Error::of)
    }

    /// Goes on from a record that another attempt has left.
    async fn follow_record(&mut self, stored: Stored) -> Result<Followed, Error> {
        if stored.kind != RecordKind::Steps {
            self.stop(Stop::Replayed(stored));
            return Ok(Followed::Replayed);
        }
        if self.state.may_adopt() {
            let run = String::from_utf8_lossy(&stored.response).into_owned();
            // If this is dropped or its commit's answer is lost, the run may be ours all the same.
            let own_run = std::mem::replace(&mut self.ownership.run, run);
            self.state.begin_claim();
            match self.take_over().await {
                Ok(Some(taken)) => return self.resume(taken).map(|()| Followed::Adopted),
                Err(error) if !matches!(error.kind(), ErrorKind::RunWaiting | ErrorKind::RunParked) => {
                    return Err(error);
                }
                refused => {
                    self.ownership.run = own_run;
                    self.state.fail_claim();
                    refused?;
                }
            }
        }
        self.pool.mode().pause(self.retry.wait_for_rival().map_err(Error::of)?).await;
        Ok(Followed::StillRunning)
    }

    async fn take_over(&self) -> Result<Option<Taken>, Error> {
        let store = &self.spec.store;
        let ownership = &self.ownership;
        let lease = self.lease();
        let table = store.valid_table()?;
        let address = &self.record.address;
        let take = self.pool.in_own(store.limits().busy_timeout, |tx, _| {
            Box::pin(async move {
                let Some(run) = take::try_lock(tx, table, ownership.key()).await? else { return Ok(None) };
                match &run.parked {
                    _ if run.address() != *address => Err(Error::of(ErrorKind::RecordAltered)),
                    Some(reason) => Err(parked_error(reason)),
                    None if run.is_running() => Ok(None),
                    None if run.is_waiting
                        && !run.is_due()
                        && !waits::is_signalled(tx, table, ownership.key()).await? =>
                    {
                        Err(Error::of(ErrorKind::RunWaiting))
                    }
                    // A caller's retry counts as an attempt only after a crash.
                    None => take::take(
                        tx,
                        table,
                        &run,
                        ownership.owner,
                        lease,
                        run.attempts + i64::from(run.has_owner),
                    )
                    .await
                    .map(Some),
                }
            })
        });
        take.await
    }

    /// Takes the protocol's call once its rounds have ended.
    pub(super) async fn after_round(&mut self, mut call: CallState) -> Result<Round, Error> {
        self.state.fail_claim();
        if call.is_settled() {
            self.record.replaces = self.record.replaces.or(call.replaces());
            return Ok(Round::Settled);
        }
        let followed = match call.take_answer() {
            Ok(stored) => self.follow_record(stored).await,
            Err(error) => {
                if error.kind() == ErrorKind::OutcomeUnknown {
                    self.state.begin_claim();
                }
                Err(error)
            }
        };
        match followed.map_err(|error| self.refuse(error))? {
            Followed::Replayed => Ok(Round::Replayed),
            Followed::Adopted | Followed::StillRunning => Ok(Round::Again),
        }
    }

    /// Claims the key in a transaction that has no body.
    pub(super) async fn claim_with(&mut self, mut call: CallState, ending: Ending) -> Result<Round, Error> {
        let mut ending = Some(ending);
        let mut rounds = Rounds::new(self.spec, slice::from_mut(&mut call));
        while Pacer::Alone(self.pool.mode()).next_round(&mut rounds).await {
            let open = &mut rounds;
            let ending = &mut ending;
            let round = self.pool.with(|mut tx, _| {
                Box::pin(async move {
                    open.claim(tx.reborrow()).await;
                    if open.calls_to_run().next().is_some() {
                        open.finish(tx.reborrow(), ending.take().into_iter().collect()).await;
                    }
                    Ok(())
                })
            });
            if let Err(error) = round.await {
                rounds.refuse_waiting(&error);
            }
        }
        drop(rounds);
        self.after_round(call).await
    }
}

/// The key's record, and whether it is known to have committed.
async fn read(
    mut tx: Transaction<'_>,
    spec: &Spec,
    record: &NewRecord,
    cache: Option<&PoolCache>,
) -> Result<Option<(FoundRecord, bool)>, Error> {
    let table = spec.store.valid_table()?;
    tx.read_outer_depth().await?;
    if tx.is_inside_callers() {
        return Err(Error::of(ErrorKind::StepsInTransaction));
    }
    if renames::needs_check(spec, table) {
        Box::pin(renames::check_call(&mut tx, spec)).await?;
    }
    // Only a test's transaction is left, which a read must not end.
    if tx.is_nested() {
        return Ok(crate::keys::records::lookup(&mut tx, table, &record.address)
            .await?
            .map(|row| (row.into_found(), false)));
    }
    let is_table_known = match cache {
        Some(cache) => cached::check_table_id(&mut tx, &spec.store, cache).await.is_ok(),
        None => false,
    };
    let mut found = claims::read(&mut tx, table, &record.address).await;
    if let (Ok(None), None) = (&found, spec.name.declared) {
        found = super::renames::check(&mut tx, table, record).await.map(|()| None);
    }
    tx.rollback().await?;
    match found {
        // The first step's claim finds out who has the lock.
        Err(error) if error.contention().is_some() => Ok(None),
        found => Ok(found?.map(|found| (found, is_table_known))),
    }
}
