//! One call's state, from its identity to its answer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use idem_core::Identity;
use idem_core::call::{self, Call};
use idem_core::cause::ErrorKind;
use idem_core::new_record::NewRecord;
use idem_core::options::Options;
use idem_core::record::{FoundRecord, RecordKind, Stored};
use idem_core::retry::Retry;

use super::name::{Declared, Name};
use crate::backend::Backend;
use crate::driver::interface::BoxFuture;
use crate::error::Error;
use crate::keys::params::StoreParams;
#[cfg(feature = "testing")]
use crate::probe::Probe;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// All of an operation that does not depend on its result type.
#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub(crate) name: Name,
    pub(crate) options: Options,
    pub(crate) store: Store,
    /// Whether a body's writes may have to be undone while its record stays.
    pub(crate) stores_errors: bool,
}

impl Spec {
    pub(crate) fn new(name: Name) -> Self {
        Self { name, options: Options::default(), store: Store::of_process().clone(), stores_errors: false }
    }

    /// Whether a call without a record needs a savepoint, to detect that its transaction has failed.
    pub(super) fn needs_savepoint_without_record(&self, backend: Backend) -> bool {
        !(self.options.has_steps && backend.aborts_on_failure())
    }

    /// Checks a call. `None` is a call that runs without a key.
    pub(crate) fn new_record(&self, identity: Identity) -> Result<Option<NewRecord>, Error> {
        if let Some(clash) = self.name.declared.and_then(Declared::clash) {
            return Err(Error::of(clash.clone()));
        }
        let record = NewRecord::new(&self.name.text, &self.options, identity, &self.store.limits());
        let encrypt = |record: NewRecord| record.with_encryption(&self.store.encryption);
        record.and_then(|record| record.map(encrypt).transpose()).map_err(Error::of)
    }
}

pub(crate) struct CallState {
    /// `None` for a call without a key.
    pub(super) record: Option<NewRecord>,
    /// For a call with a key, this is made when the body first runs, as a replay has no use for it.
    call: OnceLock<Arc<Call>>,
    pub(super) stage: Stage,
    pub(super) sharing: Sharing,
    /// Its clocks start with the first claim, so time in a batch's queue does not count.
    pub(super) retry: Option<Retry>,
    /// What the caller gets, unless the stage is `Settled`: the record to replay, or an error.
    pub(super) answer: Option<Result<Stored, Error>>,
    /// Under a store with a cache, the record that the call has stored or replayed.
    pub(super) committed: Option<FoundRecord>,
    /// The `OutcomeUnknown` of an earlier round. It replaces any later error, which would say that nothing has committed.
    pub(super) unconfirmed: Option<Error>,
    #[cfg(feature = "testing")]
    pub(crate) probe: Option<Arc<Probe>>,
}

pub(super) enum Stage {
    /// The call claims its key after this pause.
    Waiting(Duration),
    /// The open transaction holds the key, and the body is to run.
    Claimed,
    /// The body has run, and the transaction is still open.
    Ran(Ending),
    /// The body has run, but idem keeps nothing of it. The transaction is still open, and `answer` says why.
    Discarded,
    /// The call has ended as its `Ending` asked, so the body's result stands.
    Settled,
    /// The call has ended with `answer`.
    Answered,
}

/// What a call shares with the rest of its batch. After a failure that another call may have caused, it shares less.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// One run of the body, for all of them.
    Body,
    /// A transaction, with a savepoint around each run.
    Transaction,
    Nothing,
}

/// What a body's result asks of the transaction.
pub(crate) struct Ending {
    pub(crate) keeps_writes: bool,
    /// `None` frees the key.
    pub(crate) stored: Option<Stored>,
    pub(crate) last_write: Option<Box<dyn LastWrite>>,
}

/// What a layer above writes at the end of a single call's transaction, as steps do. If it fails, nothing commits.
pub(crate) trait LastWrite: Send + Sync {
    /// Writes, stores the call's record if it has one, and commits. They may share a round trip.
    fn write_and_commit<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        record: Option<StoreParams<'a>>,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

impl Ending {
    pub(crate) const RELEASE: Self = Self { keeps_writes: false, stored: None, last_write: None };

    pub(crate) fn store(&mut self, kind: RecordKind, response: Vec<u8>, keeps_writes: bool) {
        (self.stored, self.keeps_writes) = (Some(Stored { kind, response }), keeps_writes);
    }
}

impl CallState {
    /// A call whose identity cannot be used is answered from the start.
    pub(crate) fn new(spec: &Spec, identity: Identity, sharing: Sharing) -> Self {
        Self::with_record(spec.new_record(identity), sharing)
    }

    pub(crate) fn with_record(record: Result<Option<NewRecord>, Error>, sharing: Sharing) -> Self {
        let prepared = record.and_then(|record| {
            let call = match record {
                Some(_) => OnceLock::new(),
                None => Arc::new(call::without_key().map_err(Error::of)?).into(),
            };
            Ok((record, call))
        });
        let (record, call, stage, answer) = match prepared {
            Ok((record, call)) => (record, call, Stage::Waiting(Duration::ZERO), None),
            Err(error) => (None, OnceLock::new(), Stage::Answered, Some(Err(error))),
        };
        Self {
            #[cfg(feature = "testing")]
            probe: Probe::find(record.as_ref().map(|record| &*record.address.key)),
            record,
            call,
            stage,
            sharing,
            retry: None,
            answer,
            committed: None,
            unconfirmed: None,
        }
    }

    /// Whether the caller gets the body's result.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled)
    }

    /// What the caller gets unless the call `is_settled`.
    pub(crate) fn take_answer(&mut self) -> Result<Stored, Error> {
        self.answer.take().unwrap_or_else(|| Err(Error::of(ErrorKind::TransactionLost)))
    }

    /// What the body is given.
    pub(super) fn call(&self) -> &Arc<Call> {
        self.call.get_or_init(|| self.record.as_ref().map_or_else(call::never_run, call::of).into())
    }

    /// Whether the body has asked for a downstream key that depends on its record.
    pub(super) fn has_given_key(&self) -> bool {
        self.record.is_some() && self.call.get().is_some_and(|call| call::has_given_key(call))
    }

    /// The `created_at` of the expired record or the marker that the call's record has replaced.
    #[cfg(feature = "steps")]
    pub(crate) fn replaces(&self) -> Option<i64> {
        self.record.as_ref()?.replaces
    }

    /// The call's clocks, which start now unless they are running.
    pub(super) fn retry(&mut self, spec: &Spec) -> &mut Retry {
        self.retry.get_or_insert_with(|| Retry::new(spec.options.wait, spec.store.limits().busy_timeout))
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Waiting(Duration::ZERO))
    }

    pub(super) fn is_claimed(&self) -> bool {
        matches!(self.stage, Stage::Claimed)
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        matches!(self.stage, Stage::Claimed | Stage::Ran(_) | Stage::Discarded)
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Settled | Stage::Answered)
    }

    /// The error that the call has ended with.
    pub(super) fn error(&self) -> Option<&Error> {
        self.answer.as_ref()?.as_ref().err().filter(|_| matches!(self.stage, Stage::Answered))
    }

    pub(super) fn keeps_writes(&self) -> bool {
        matches!(self.stage, Stage::Ran(Ending { keeps_writes: true, .. }))
    }

    /// What the call's record is to hold.
    pub(super) fn stored(&self) -> Option<&Stored> {
        let Stage::Ran(ending) = &self.stage else { return None };
        ending.stored.as_ref().filter(|_| self.record.is_some())
    }

    pub(super) fn last_write(&self) -> Option<&dyn LastWrite> {
        let Stage::Ran(ending) = &self.stage else { return None };
        ending.last_write.as_deref()
    }

    /// Encrypts the response that is to be stored, if the store encrypts.
    pub(super) fn encrypt(&mut self) -> Result<(), Error> {
        match (&self.record, &mut self.stage) {
            (Some(record), Stage::Ran(Ending { stored: Some(stored), .. })) => {
                record.encrypt(stored).map_err(Error::of)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn needs_commit(&self) -> bool {
        self.keeps_writes() || self.stored().is_some() || self.last_write().is_some()
    }

    pub(super) fn answer_with(&mut self, answer: Result<Stored, Error>) {
        self.stage = Stage::Answered;
        self.answer = Some(answer.map_err(|error| self.unconfirmed.clone().unwrap_or(error)));
    }

    /// Ends a call whose transaction has committed, or that needed no commit. Returns its `Ending::stored`.
    pub(super) fn end(&mut self) -> Option<Stored> {
        if !self.keeps_writes() {
            self.take_hooks();
        }
        let Stage::Ran(ending) = std::mem::replace(&mut self.stage, Stage::Answered) else { return None };
        self.stage = Stage::Settled;
        ending.stored
    }

    /// Has a call whose transaction was rolled back start over.
    pub(super) fn run_again(&mut self, sharing: Sharing) {
        self.take_hooks();
        // The next claim may replace another record, and so give other downstream keys.
        if self.record.is_some() {
            self.call.take();
        }
        (self.stage, self.sharing, self.retry) = (Stage::Waiting(Duration::ZERO), sharing, None);
    }

    pub(super) fn take_hooks(&self) -> Vec<call::Hook> {
        self.call.get().map(|call| call::take_hooks(call)).unwrap_or_default()
    }
}

/// The positions of the calls that the body runs for next.
pub(super) fn next_to_run(calls: &[CallState]) -> impl Iterator<Item = usize> {
    let is_bulk =
        calls.iter().find(|call| call.is_claimed()).is_some_and(|call| call.sharing == Sharing::Body);
    (0..calls.len()).filter(|&index| calls[index].is_claimed()).take(if is_bulk { usize::MAX } else { 1 })
}
