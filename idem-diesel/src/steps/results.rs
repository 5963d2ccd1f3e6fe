//! The part of a step that knows its types, and that sync and async share.

use std::fmt::Debug;

use idem_core::cause::{Cause, ErrorKind};
use idem_core::outcome::{self, Storable};
use idem_core::record::{RecordKind, Stored};
use idem_core::{call, canonical};
use serde::Serialize;

use super::attempt::{Attempt, Recorded};
use super::open::Round;
use super::rows::{ParkReason, StepKind, StepRow};
use super::state::Stop;
use super::strikes::Point;
use crate::error::Error;
use crate::operation::codec::Codec;
use crate::operation::fallible::{self, Fallible, FromIdemError};
use crate::protocol::call::{CallState, Ending};
use crate::protocol::hooks::Hooks;
use crate::worker::jobs::error_text;

/// A step's errors are those of its function, so that function's codec stores them.
pub(crate) trait ErrorCodec<E>: Sync {
    fn encode_error(&self, error: E, max_bytes: usize) -> (Result<E, Error>, Ending);
    fn decode_error(&self, stored: &Stored) -> Result<E, Error>;
    fn convert(&self, error: Error) -> E;
    fn describe(&self, error: &E) -> String;
}

impl<R: Fallible<Error: FromIdemError + Debug>> ErrorCodec<R::Error> for Codec<'_, R> {
    fn encode_error(&self, error: R::Error, max_bytes: usize) -> (Result<R::Error, Error>, Ending) {
        let mut ending = Ending::RELEASE;
        let result = self.encode(R::from_result(Err(error)), max_bytes, &mut ending);
        (result.and_then(only_error), ending)
    }

    fn decode_error(&self, stored: &Stored) -> Result<R::Error, Error> {
        self.decode(stored).and_then(only_error)
    }

    fn convert(&self, error: Error) -> R::Error {
        fallible::convert(error)
    }

    fn describe(&self, error: &R::Error) -> String {
        error_text(format!("{error:?}"))
    }
}

fn only_error<R: Fallible>(result: R) -> Result<R::Error, Error> {
    result.into_result().err().ok_or_else(|| Error::of(ErrorKind::RecordUndecodable))
}

/// A step's own result, inside that of idem's work around it.
pub(super) type StepResult<T, E> = Result<Result<T, E>, Error>;

/// What a step's closure has returned, and whether the run records it.
pub(super) struct Returned<T, E> {
    result: StepResult<T, E>,
    /// The size of its row, if it has one.
    recorded_bytes: Option<usize>,
}

/// What a `call` does next.
pub(super) enum CallStart<Q, T, E> {
    /// Sends this request under this key.
    Send(String, Q),
    Recorded(Result<T, E>),
}

pub(super) struct TypedAttempt<'a, E> {
    pub(super) attempt: Attempt<'a>,
    pub(super) errors: &'a dyn ErrorCodec<E>,
}

/// A step's name as canonical text.
pub(super) fn step_name(name: &impl Serialize) -> Result<String, Error> {
    let name = canonical::key(name).and_then(|name| name.ok_or(ErrorKind::EmptyKey));
    name.map_err(|kind| Error::of(Cause::new(kind, "it is a step's name")))
}

impl<E> TypedAttempt<'_, E> {
    /// What the function's code gets of a step.
    pub(super) fn flatten<T>(&mut self, result: StepResult<T, E>) -> Result<T, E> {
        result.unwrap_or_else(|error| Err(self.errors.convert(self.attempt.refuse(error))))
    }

    /// The result of a `transaction` that an earlier attempt has run.
    pub(super) fn recorded_transaction<T: Storable>(
        &mut self,
        name: &str,
    ) -> Result<Option<Result<T, E>>, Error> {
        match self.attempt.take_recorded(name)? {
            None => Ok(None),
            Some(Recorded::Result(stored)) => self.replay(name, &stored).map(Some),
            Some(Recorded::Request(_)) => Err(self
                .attempt
                .stop(Stop::Parked(ParkReason::StepsChanged, format!("the step {name} is an open call")))),
            Some(Recorded::Wait(_) | Recorded::Timeout) => Err(self.attempt.park_as_other_kind(name)),
        }
    }

    /// Keeps what a `transaction` has returned in `kept`, until its commit has ended.
    pub(super) fn encode_transaction<T: Storable>(
        &self,
        name: &str,
        result: Result<T, E>,
        kept: &mut Option<Returned<T, E>>,
    ) -> Vec<Ending> {
        let (returned, row) = self.encode(name, result, Point::Commit);
        *kept = Some(returned);
        vec![row.map_or(Ending::RELEASE, |(row, keeps_writes)| self.attempt.ending(keeps_writes, row))]
    }

    /// The result of a `transaction` whose rounds have ended, or `None` if it is to start over.
    pub(super) async fn after_transaction<T>(
        &mut self,
        name: &str,
        call: CallState,
        returned: Option<Returned<T, E>>,
        hooks: Hooks,
    ) -> Result<Option<Result<T, E>>, Error> {
        let returned = match (self.attempt.after_round(call).await?, returned) {
            (Round::Settled, Some(returned)) => returned,
            (Round::Replayed, _) => return self.attempt.check_running().map(|()| None),
            _ => return Ok(None),
        };
        if let Some(bytes) = returned.recorded_bytes {
            self.attempt.note_saved(bytes);
        }
        let result = self.end(name, returned);
        // A hook may panic, so the attempt first notes what has committed.
        hooks.finish();
        result.map(Some)
    }

    /// Commits a call's request, unless an earlier attempt has. Either way that commit shows that the run is ours.
    pub(super) async fn start_call<Q: Storable, T: Storable>(
        &mut self,
        name: Result<String, Error>,
        request: Q,
    ) -> Result<(String, CallStart<Q, T, E>), Error> {
        let name = self.attempt.begin_step(name)?;
        let stored = outcome::store(request, self.max_bytes());
        let json = stored
            .map_err(|cause| self.attempt.park_step(ParkReason::StepUnstorable, &name, Error::of(cause)))?
            .1;
        let start = match self.attempt.commit_request(&name, json).await? {
            Recorded::Result(stored) => CallStart::Recorded(self.replay(&name, &stored)?),
            Recorded::Wait(_) | Recorded::Timeout => return Err(self.attempt.park_as_other_kind(&name)),
            Recorded::Request(json) => {
                let key = call::downstream_key(&self.attempt.record.downstream_seed(), &name);
                let request = outcome::replay(&json).map_err(Error::of);
                CallStart::Send(
                    key,
                    request
                        .map_err(|error| self.attempt.park_step(ParkReason::StepUndecodable, &name, error))?,
                )
            }
        };
        Ok((name, start))
    }

    pub(super) fn after_call<T: Storable>(&mut self, name: &str, result: Result<T, E>) -> StepResult<T, E> {
        let (returned, row) = self.encode(name, result, Point::Answer);
        if let Some((row, _)) = row {
            self.attempt.save_later(row);
        }
        self.end(name, returned)
    }

    /// Returns the row to record, if any, and whether the step's writes stay.
    fn encode<T: Storable>(
        &self,
        name: &str,
        result: Result<T, E>,
        point: Point,
    ) -> (Returned<T, E>, Option<(StepRow, bool)>) {
        let encoded = match result {
            Ok(value) => outcome::store(value, self.max_bytes())
                .map(|(value, json)| (Ok(value), Some((StepKind::Value, json, true))))
                .map_err(Error::of),
            Err(error) => {
                let (error, Ending { keeps_writes, stored, .. }) =
                    self.errors.encode_error(error, self.max_bytes());
                error.map(|error| {
                    (Err(error), stored.map(|stored| (StepKind::Error, stored.response, keeps_writes)))
                })
            }
        };
        let to_row = |(kind, json, keeps_writes)| {
            self.attempt.strikes.at(name, point)?;
            self.attempt.new_row(name, kind, json).map(|row| (row, keeps_writes))
        };
        match encoded.and_then(|(result, content)| Ok((result, content.map(to_row).transpose()?))) {
            Ok((result, row)) => (
                Returned {
                    result: Ok(result),
                    recorded_bytes: row.as_ref().map(|(row, _)| row.content.len()),
                },
                row,
            ),
            Err(error) => (Returned { result: Err(error), recorded_bytes: None }, None),
        }
    }

    fn end<T>(
        &mut self,
        name: &str,
        Returned { result, recorded_bytes }: Returned<T, E>,
    ) -> StepResult<T, E> {
        if let (Ok(Err(error)), None) = (&result, recorded_bytes) {
            self.attempt.stop(Stop::Failed(self.errors.describe(error)));
        }
        self.attempt.end_step(if matches!(result, Ok(Ok(_))) { "executed" } else { "failed" });
        result.map_err(|error| self.attempt.park_step(ParkReason::StepUnstorable, name, error))
    }

    fn replay<T: Storable>(&mut self, name: &str, stored: &Stored) -> StepResult<T, E> {
        self.attempt.end_step("replayed");
        let result = if stored.kind == RecordKind::Error {
            self.errors.decode_error(stored).map(Err)
        } else {
            outcome::replay(&stored.response).map(Ok).map_err(Error::of)
        };
        result.map_err(|error| self.attempt.park_step(ParkReason::StepUndecodable, name, error))
    }

    fn max_bytes(&self) -> usize {
        self.attempt.spec.store.limits().max_stored_bytes
    }
}

impl Attempt<'_> {
    /// Returns what is recorded of the call once its request is.
    async fn commit_request(&mut self, name: &str, json: Vec<u8>) -> Result<Recorded, Error> {
        loop {
            if let Some(recorded) = self.take_recorded(name)? {
                if matches!(recorded, Recorded::Request(_)) {
                    self.commit_alone(None).await?;
                    self.open_call(false);
                }
                return Ok(recorded);
            }
            let row = self.new_row(name, StepKind::Request, json.clone());
            let row = row.map_err(|error| self.park_step(ParkReason::StepUnstorable, name, error))?;
            if self.commit_row(row, json.len()).await? {
                self.open_call(true);
                return Ok(Recorded::Request(json));
            }
        }
    }

    /// Commits a row of so many bytes by itself, and claims the key if it is the first. Returns `false` if another attempt
    /// had the key, so that the step is to start over.
    pub(super) async fn commit_row(&mut self, row: StepRow, bytes: usize) -> Result<bool, Error> {
        if self.state.new_run().is_none() {
            self.commit_alone(Some(row)).await?;
        } else {
            let call = self.next_call();
            match self.claim_with(call, self.ending(true, row)).await? {
                Round::Settled => {}
                Round::Again => return Ok(false),
                Round::Replayed => return self.check_running().map(|()| false),
            }
        }
        self.note_saved(bytes);
        Ok(true)
    }

    async fn commit_alone(&self, row: Option<StepRow>) -> Result<(), Error> {
        let save = &self.save(row);
        self.pool.with(|tx, _| Box::pin(save.commit_alone(tx))).await
    }
}

/// Declares the methods that never wait, for `Steps` and `AsyncSteps`.
macro_rules! shared_methods {
    () => {
        /// Passes on another system's `Retry-After`. If this attempt ends with an error that is not final, the next one comes
        /// after this long, from a second up to an hour, and this one does not count. Meanwhile the run is waiting. An
        /// open call is sent again before its `downstream_ttl` ends, even if that is sooner.
        pub fn retry_after(&mut self, pause: Duration) {
            let pause = pause.clamp(Duration::from_secs(1), idem_core::retry::MAX_RETRY_AFTER);
            self.typed.attempt.retry_after = Some(pause);
        }

        /// Whether an earlier attempt has recorded this step, and this one has not reached it yet.
        ///
        /// To rename a step, use its old name where this is true of it.
        pub fn has_recorded(&mut self, name: impl Serialize) -> bool {
            self.typed.attempt.state.forbid_adoption();
            step_name(&name).is_ok_and(|name| self.typed.attempt.progress.ahead.contains_key(&name))
        }

        /// Whether an earlier attempt has gone on from here without this step.
        ///
        /// To add a step, run it unless this is true of it.
        pub fn has_passed(&mut self, name: impl Serialize) -> bool {
            !self.has_recorded(name) && !self.typed.attempt.progress.ahead.is_empty()
        }

        /// Stands in for a step that was removed. A run in which that is an open call is parked all the same.
        pub fn skip(&mut self, name: impl Serialize) {
            self.typed.attempt.skip(step_name(&name));
        }
    };
}
pub(super) use shared_methods;
