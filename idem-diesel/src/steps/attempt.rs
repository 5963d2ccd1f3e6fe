//! One attempt at a run: which steps are recorded, which may start, and why no more may. It knows no result's type.
//!
//! A run's first commit claims its key through the protocol, and leaves a record of the kind `steps`. Each later
//! `transaction` is a call without a key. Both end with a `Save`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::cause::{Cause, ErrorKind};
use idem_core::new_record::NewRecord;
use idem_core::outcome;
use idem_core::record::{RecordKind, Stored};
use idem_core::retry::Retry;

use super::handover::{Handover, Stage};
use super::observe;
use super::release::{Release, Waiting};
use super::rows::{ParkReason, StepKind, StepRow};
use super::state::{State, Stop};
use super::strikes::Strikes;
use super::take::Taken;
use super::writes::{NewRun, Ownership, Save};
use crate::error::Error;
use crate::protocol::call::{CallState, Ending, Sharing, Spec};
use crate::transaction::dyn_pool::DynPool;
use crate::worker::jobs::error_text;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// Mollie remembers a key for an hour. The rest is for a request that is slow to arrive.
const DEFAULT_DOWNSTREAM_TTL: Duration = Duration::from_secs(50 * 60);

/// All of a run's steps together may have this many times `max_stored_bytes`, as an attempt holds them in memory.
const MAX_RUN_FACTOR: usize = 16;

/// Gives the lease up from a destructor.
pub(super) type ReleaseOnDrop<'a> = &'a (dyn Fn(Release) + Sync);

pub(super) struct Attempt<'a> {
    pub(super) spec: &'a Spec,
    pub(super) pool: &'a dyn DynPool,
    pub(super) release_on_drop: ReleaseOnDrop<'a>,
    pub(super) record: NewRecord,
    pub(super) ownership: Ownership,
    pub(super) state: State<NewRun>,
    pub(super) handover: Option<Arc<Handover>>,
    /// The clock of `wait`.
    pub(super) retry: Retry,
    pub(super) progress: Progress,
    /// What the other system's `Retry-After` has asked for.
    pub(super) retry_after: Option<Duration>,
    pub(super) strikes: Strikes,
}

#[derive(Default)]
pub(super) struct Progress {
    /// What earlier attempts have recorded, and this one has not reached yet, with its position.
    pub(super) ahead: BTreeMap<String, (i64, Recorded)>,
    reached: BTreeSet<String>,
    /// How many rows the run has.
    saved: i64,
    /// Their size, with those that are still to be saved.
    pub(super) bytes: usize,
    /// Results of calls, which wait for the next commit.
    pub(super) unsaved: Vec<StepRow>,
    /// When the open call's key may be forgotten, if that can be counted.
    call_expires_at: Option<Instant>,
    is_call_open: bool,
    /// A caller's failed retry must not cut the completer's pause short, or retries would use up its attempts.
    due_at: Option<Instant>,
    /// The signals for which a wait has timed out.
    pub(super) timed_out: BTreeSet<String>,
}

pub(super) enum Recorded {
    Request(Vec<u8>),
    Wait(Vec<u8>),
    Timeout,
    Result(Stored),
}

impl Attempt<'_> {
    pub(super) fn lease(&self) -> Duration {
        self.spec.options.lease.unwrap_or(DEFAULT_LEASE)
    }

    /// Stops the attempt, unless it has stopped already. Returns the error of the first cause.
    pub(super) fn stop(&mut self, stop: Stop) -> Error {
        self.state.stop(stop).during(&self.spec.name.text)
    }

    pub(super) fn refuse(&mut self, error: Error) -> Error {
        self.stop(Stop::Refused(error))
    }

    /// Goes on from what another attempt has recorded.
    pub(super) fn resume(&mut self, taken: Taken) -> Result<(), Error> {
        self.ownership = taken.ownership.clone();
        self.state.become_owner();
        let downstream_ttl = self.downstream_ttl();
        self.progress.call_expires_at =
            Instant::now().checked_add(downstream_ttl.saturating_sub(taken.call_age()));
        self.progress.due_at = taken.due_at;
        for step in taken.steps.into_iter().filter(|step| step.kind != StepRow::TRACE) {
            let position = step.position;
            let name = step.name.clone();
            let kind = step.kind.clone();
            self.progress.bytes += step.content.len();
            let response =
                step.decrypt(&self.record.address, &self.ownership.run, &self.spec.store.encryption)?;
            if kind == StepRow::REPLACES {
                self.record.replaces = Some(outcome::replay(&response).map_err(Error::of)?);
                continue;
            }
            let recorded = match StepKind::from_word(&kind) {
                StepKind::Request => Recorded::Request(response),
                StepKind::Value => Recorded::Result(Stored { kind: RecordKind::Value, response }),
                StepKind::Error => Recorded::Result(Stored { kind: RecordKind::Error, response }),
                StepKind::Wait => Recorded::Wait(response),
                StepKind::Timeout => Recorded::Timeout,
                StepKind::Unknown => return Err(Error::of(ErrorKind::UnknownFormat)),
            };
            self.progress.ahead.insert(name, (position, recorded));
            self.progress.saved = position + 1;
        }
        Ok(())
    }

    /// Fails if the attempt has stopped.
    pub(super) fn check_running(&mut self) -> Result<(), Error> {
        self.state.check_running().map_err(|error| error.during(&self.spec.name.text))
    }

    /// Begins the step with this canonical name, and returns that.
    pub(super) fn begin_step(&mut self, name: Result<String, Error>) -> Result<String, Error> {
        self.state.begin_step().map_err(|error| error.during(&self.spec.name.text))?;
        let name = name.map_err(|error| self.refuse(error))?;
        if !self.progress.reached.insert(name.clone()) {
            return Err(self.refuse(Error::of(ErrorKind::StepRepeated)));
        }
        Ok(name)
    }

    pub(super) fn end_step(&mut self, outcome: &'static str) {
        self.state.end_step();
        observe::step(&self.spec.name.text, outcome);
    }

    /// What is recorded of the step. A new step must not start while a recorded one is still ahead.
    pub(super) fn take_recorded(&mut self, name: &str) -> Result<Option<Recorded>, Error> {
        match self.progress.ahead.remove(name).map(|(_, recorded)| recorded) {
            None if !self.progress.ahead.is_empty() => {
                Err(self.park_as_changed(&format!("the new step {name}")))
            }
            Some(Recorded::Request(_))
                if self.progress.call_expires_at.is_some_and(|at| at <= Instant::now()) =>
            {
                let detail = format!("the call {name} has been open for longer than `downstream_ttl`");
                Err(self.stop(Stop::Parked(ParkReason::CallExpired, detail)))
            }
            None => self.strikes.before(name).map(|()| None),
            recorded => Ok(recorded),
        }
    }

    /// For code that has come to `reached`, and has left a recorded step out.
    pub(super) fn park_as_changed(&mut self, reached: &str) -> Error {
        let expected = self.progress.ahead.iter().min_by_key(|(_, (position, _))| *position);
        let detail = format!(
            "the step {} was expected next, and the code came to {reached}; it was renamed or removed, or the steps come \
             in another order each time, as in a loop over a `HashMap`",
            expected.map_or("", |(name, _)| name)
        );
        self.stop(Stop::Parked(ParkReason::StepsChanged, detail))
    }

    /// For a step whose name is recorded for one of another kind, as a call where there was a transaction.
    pub(super) fn park_as_other_kind(&mut self, name: &str) -> Error {
        self.stop(Stop::Parked(
            ParkReason::StepsChanged,
            format!("the step {name} was recorded as one of another kind"),
        ))
    }

    /// Parks the run for a step's value, which no further attempt would mend. A run that has recorded nothing only fails.
    pub(super) fn park_step(&mut self, reason: ParkReason, name: &str, error: Error) -> Error {
        if self.state.new_run().is_some() || error.is_retryable() || error.kind() == ErrorKind::NoRandomness {
            return self.refuse(error);
        }
        self.stop(Stop::Parked(reason, format!("step {name}: {error}")))
    }

    /// Passes a recorded step by, unless it is an open call.
    pub(super) fn skip(&mut self, name: Result<String, Error>) {
        self.state.forbid_adoption();
        if let Ok(name) = name
            && let Some((_, Recorded::Result(_) | Recorded::Wait(_) | Recorded::Timeout)) =
                self.progress.ahead.get(&name)
        {
            self.progress.ahead.remove(&name);
        }
    }

    /// The protocol's call for a step's commit. Only the first has a key, and the record of an open run never expires.
    pub(super) fn next_call(&mut self) -> CallState {
        self.state.begin_claim();
        let mut record = self.state.new_run().map(|_| self.record.clone());
        if let Some(record) = &mut record {
            record.ttl = None;
        }
        CallState::with_record(Ok(record), Sharing::Nothing)
    }

    /// The next row of the run.
    pub(super) fn new_row(&self, name: &str, kind: StepKind, json: Vec<u8>) -> Result<StepRow, Error> {
        let limit = self.spec.store.limits().max_stored_bytes.saturating_mul(MAX_RUN_FACTOR);
        if self.progress.bytes + json.len() > limit {
            let detail = format!(
                "a run's steps may have {limit} bytes in all, which is {MAX_RUN_FACTOR} times the limit"
            );
            return Err(Error::of(Cause::new(ErrorKind::ResponseTooLarge, detail)));
        }
        let position = self.progress.unsaved.last().map_or(self.progress.saved, |last| last.position + 1);
        let encryption = &self.spec.store.encryption;
        StepRow::encrypt(
            (position, name, kind.word()),
            json,
            &self.record.address,
            &self.ownership.run,
            encryption,
        )
    }

    /// Keeps a call's result for the next commit.
    pub(super) fn save_later(&mut self, row: StepRow) {
        self.progress.bytes += row.content.len();
        self.progress.is_call_open = false;
        self.progress.unsaved.push(row);
    }

    /// Records the results that are waiting, and `row`.
    pub(super) fn save(&self, row: Option<StepRow>) -> Save {
        Save {
            store: self.spec.store.clone(),
            ownership: self.ownership.clone(),
            lease: self.lease(),
            new_run: self.state.new_run().cloned(),
            steps: self
                .state
                .new_run()
                .into_iter()
                .flat_map(|run| &run.trace)
                .chain(&self.progress.unsaved)
                .cloned()
                .chain(row)
                .collect(),
        }
    }

    /// Has the protocol's transaction end with `save`.
    pub(super) fn ending(&self, keeps_writes: bool, row: StepRow) -> Ending {
        let stored = Stored { kind: RecordKind::Steps, response: self.ownership.run.clone().into() };
        Ending { keeps_writes, stored: Some(stored), last_write: Some(Box::new(self.save(Some(row)))) }
    }

    /// Notes that a `save` with a new row of so many bytes has committed.
    pub(super) fn note_saved(&mut self, bytes: usize) {
        self.handover.iter().for_each(|handover| handover.note_saved());
        if self.state.new_run().is_some() {
            super::functions::warn_unless_resumed(&self.spec.name);
        }
        self.progress.bytes += bytes;
        let Progress { unsaved, saved, .. } = &mut self.progress;
        *saved = std::mem::take(unsaved).last().map_or(*saved, |last| last.position + 1) + 1;
        self.state.become_owner();
    }

    /// Cuts a pause short, so that an open call is sent again before `downstream_ttl` would park it.
    fn within_open_call(&self, pause: Duration) -> Duration {
        let expires_at = self.progress.call_expires_at.filter(|_| self.progress.is_call_open);
        let left = expires_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        pause.min(left / 10 * 9).max(Duration::from_secs(1))
    }

    /// Notes that a call's request has committed, in this attempt if it `is_new`.
    pub(super) fn open_call(&mut self, is_new: bool) {
        self.progress.is_call_open = true;
        if is_new {
            self.progress.call_expires_at = Instant::now().checked_add(self.downstream_ttl());
        }
    }

    fn downstream_ttl(&self) -> Duration {
        self.spec.options.downstream_ttl.unwrap_or(DEFAULT_DOWNSTREAM_TTL)
    }

    /// What is left to write, unless the run has finished or was never ours.
    pub(super) fn owed_release(&self) -> Option<Release> {
        if !self.state.may_own() {
            return None;
        }
        let mut release = Release::new(self.ownership.clone(), None, None);
        release.unsaved.clone_from(&self.progress.unsaved);
        release.longest_pause = self.within_open_call(Duration::MAX);
        release.pause =
            self.progress.due_at.map(|at| at.saturating_duration_since(Instant::now())).unwrap_or_default();
        match self.state.stopped() {
            Some(Stop::Failed(text)) => {
                release.last_error = Some(text.clone());
                release.waiting =
                    self.retry_after.map(|pause| Waiting::RetryAfter(self.within_open_call(pause)));
            }
            Some(Stop::Parked(reason, detail)) => {
                release.last_error = Some(error_text(detail.clone()));
                release.parked = Some(*reason);
            }
            Some(Stop::Waiting(wait)) => {
                release.waiting = Some(Waiting::For(wait.clone(), self.record.address.clone()));
            }
            Some(stop) => release.last_error = Some(error_text(stop.error().to_string())),
            None => release.last_error = Some("the function was dropped, or has panicked".into()),
        }
        Some(release)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        match (self.owed_release(), &self.handover) {
            (Some(release), Some(handover)) => drop(handover.replace(Stage::Unfinished(release))),
            (None, Some(handover)) => drop(handover.replace(Stage::Finished)),
            (Some(release), None) => (self.release_on_drop)(release),
            (None, None) => {}
        }
    }
}
