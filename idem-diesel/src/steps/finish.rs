//! The start and the end of a function's attempt, which sync and async share.

use std::fmt::Debug;

use idem_core::record::Stored;

use super::attempt::Attempt;
use super::handover::Handover;
use super::history;
use super::observe;
use super::open::Round;
use super::release::Release;
use super::state::Stop;
use super::writes::Finish;
use crate::context::CallContext;
use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::fallible::Fallible;
use crate::operation::observe::Observer;
use crate::protocol::call::{CallState, Ending, Sharing, Spec};
use crate::transaction::dyn_pool::DynPool;
use crate::worker::jobs::error_text;

/// The context of the whole function, so that a message or a signal from any part of it goes to the run's store.
pub(super) fn context(spec: &Spec) -> Option<CallContext> {
    crate::call_store::add_to(None, &spec.store)
}

/// What operators see of a function's error.
pub(super) fn describe<R: Fallible<Error: Debug>>(result: &R) -> String {
    result.error().map(|error| error_text(format!("{error:?}"))).unwrap_or_default()
}

impl<R> Operation<'_, R> {
    pub(super) fn spec_of_steps(&self) -> Spec {
        let mut spec = self.spec.clone();
        spec.options.has_steps = true;
        // A completer of many stores calls one function for all, and each run goes on in the table that has it.
        if let Some(handover) =
            Handover::current().filter(|it| it.store.valid_table().ok() != spec.store.valid_table().ok())
        {
            spec.store = handover.store.clone();
        }
        spec
    }

    /// Ends the attempt, and gives what its caller gets. `result` is the function's, if that has run.
    pub(super) async fn end_attempt(
        &self,
        mut observer: Observer<'_>,
        mut attempt: Attempt<'_>,
        result: Option<R>,
        describe: fn(&R) -> String,
    ) -> R {
        let mut own_error = None;
        let mut finished = None;
        if let Some(result) = result {
            let mut ending = Ending::RELEASE;
            let result = self.codec.encode(result, self.spec.store.limits().max_stored_bytes, &mut ending);
            match (result, ending.stored) {
                (Ok(result), Some(stored)) => {
                    finished = attempt.finish(stored).await.ok().map(|()| result);
                }
                (Ok(result), _) => {
                    attempt.stop(Stop::Failed(describe(&result)));
                    own_error = Some(result);
                }
                (Err(error), _) => drop(attempt.refuse(error)),
            }
        }
        attempt.release().await;
        // Once the attempt has stopped, the run is still open. So its caller must not get a result that reads as final.
        let answer = match (attempt.state.stopped(), own_error.or(finished)) {
            (None | Some(Stop::Failed(_)), Some(result)) => {
                observer.note_run((self.codec.is_failure)(&result));
                Ok(result)
            }
            (Some(Stop::Replayed(stored)), _) => {
                observer.note_replay();
                self.codec.decode(stored)
            }
            _ => Err(attempt.stop(Stop::Failed(String::new()))),
        };
        answer.unwrap_or_else(|error| self.refusal(observer, error))
    }

    pub(super) fn refusal(&self, mut observer: Observer<'_>, error: Error) -> R {
        (self.codec.from_error)(observer.note_error(error))
    }
}

impl Attempt<'_> {
    /// Makes `stored` the key's record. If that fails, the attempt has stopped.
    async fn finish(&mut self, mut stored: Stored) -> Result<(), Error> {
        self.check_running()?;
        self.state.forbid_adoption();
        if !self.progress.ahead.is_empty() {
            return Err(self.park_as_changed("its end"));
        }
        self.strikes.before_end().map_err(|error| self.refuse(error))?;
        if self.state.new_run().is_some() {
            let ending = || Ending { keeps_writes: true, stored: Some(stored.clone()), last_write: None };
            let record = self.record.clone();
            let call = || CallState::with_record(Ok(Some(record.clone())), Sharing::Nothing);
            while self.claim_with(call(), ending()).await? == Round::Again {}
            if self.state.stopped().is_none() {
                self.strikes.note_finish();
            }
            return Ok(());
        }
        let finished = async {
            self.record.encrypt(&mut stored).map_err(Error::of)?;
            let store = &self.spec.store;
            let ownership = &self.ownership;
            let record = &self.record;
            let unsaved = &self.progress.unsaved;
            let stored = &stored;
            let finish = self.pool.with(|mut tx, _| {
                Box::pin(async move {
                    let record =
                        &*history::finished_record(&mut tx, store, record, &ownership.run, unsaved).await?;
                    Finish { store, ownership, record, stored }.commit(tx).await
                })
            });
            finish.await
        };
        finished.await.map_err(|error| self.refuse(error))?;
        self.state.end();
        self.strikes.note_finish();
        Ok(())
    }

    /// Gives the lease up, unless that is the completer's to do.
    async fn release(&mut self) {
        if let Some(owed) = self.owed_release().filter(|_| self.handover.is_none()) {
            release(self.pool, self.spec, &owed).await;
            self.state.end();
        }
    }
}

/// If this fails, the lease lapses by itself.
pub(super) async fn release(pool: &dyn DynPool, spec: &Spec, release: &Release) {
    let released = pool.with(|tx, _| Box::pin(release.commit(tx, &spec.store))).await;
    if let (Some(_), Ok(table)) = (&release.waiting, spec.store.valid_table()) {
        crate::worker::wake::note_write(super::waits::WORKER, table);
    }
    match (released, release.parked) {
        (Ok(true), Some(reason)) => observe::parked(&spec.name.text, &release.ownership.run, reason),
        (Err(error), _) => observe::not_released(&spec.name.text, &release.ownership.run, error.kind()),
        _ => {}
    }
}
