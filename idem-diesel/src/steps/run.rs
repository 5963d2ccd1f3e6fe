//! An open run, as an operator sees it.

use std::fmt;
use std::time::SystemTime;

use idem_core::address::Address;
use idem_core::call;
use idem_core::encryption::Place;

use super::rows::{ParkReason, StepKind, StepRow};
use super::selection;
use crate::admin::state::State;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::rows::{row, time};
use crate::keys::sql_file::SqlFile;
use crate::store::Store;

pub(super) const SQL: SqlFile = SqlFile::parse(include_str!("operators.sql"));

row! {
    #[derive(Clone)]
    pub(super) struct OpenRow {
        id: String,
        scope: String,
        operation: String,
        key: String,
        created_at: i64,
        ttl: Option<i64>,
        has_owner: bool,
        due_at: Option<i64>,
        now: i64,
        attempts: i64,
        parked: Option<String>,
        last_error_version: Option<i64>,
        last_error: Option<Vec<u8>>,
        version: i64,
        arguments: Vec<u8>,
    }
}

impl OpenRow {
    pub(super) fn address(&self) -> Address {
        Address { scope: self.scope.clone(), operation: self.operation.clone(), key: self.key.clone() }
    }

    pub(super) fn run_key(&self) -> RunKey<'_> {
        RunKey { id: &self.id, scope: &self.scope }
    }

    pub(super) fn state(&self) -> State {
        selection::state(self.due_at, self.has_owner, self.now)
    }

    pub(super) fn parked(&self) -> Option<ParkReason> {
        self.parked.as_deref().map(ParkReason::from_word)
    }
}

/// A run that has recorded something, and has not finished.
#[derive(Clone)]
pub struct Run {
    row: OpenRow,
    arguments: Result<String, Error>,
    last_error: Option<String>,
    downstream_key: Option<String>,
    steps: Vec<Step>,
}

impl Run {
    pub(super) fn new(mut row: OpenRow, steps: &[StepRow], store: &Store) -> Self {
        let address = &row.address();
        let run = &*row.id;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let decrypt = |version, place, stored| store.encryption.decrypt(version, place, stored).map(text);
        let json = |step: &StepRow| step.clone().decrypt(address, run, &store.encryption).ok().map(text);

        let arguments =
            decrypt(row.version, Place::Arguments { address, run }, std::mem::take(&mut row.arguments));
        let last_error = row.last_error_version.zip(row.last_error.take());
        let last_error =
            last_error.and_then(|(version, stored)| decrypt(version, Place::LastError { run }, stored).ok());

        let open_call = steps.last().filter(|step| StepKind::from_word(&step.kind) == StepKind::Request);
        let downstream_key = open_call.and_then(|open_call| {
            let replaces = match steps.iter().find(|step| step.kind == StepRow::REPLACES) {
                Some(step) => Some(json(step)?.parse().ok()?),
                None => None,
            };
            Some(call::downstream_key(&address.downstream_seed(replaces), &open_call.name))
        });
        let step = |step: &StepRow| Step::new(step.name.clone(), StepKind::from_word(&step.kind), json(step));
        let steps = steps.iter().filter(|step| step.position >= 0).map(step).collect();
        Self { row, arguments: arguments.map_err(Error::of), last_error, downstream_key, steps }
    }

    /// What [`retry`](super::retry) and [`give_up`](super::give_up) take, and what the next page of a list follows.
    pub fn id(&self) -> &str {
        &self.row.id
    }

    /// The scope, as canonical text.
    pub fn scope(&self) -> &str {
        &self.row.scope
    }

    /// The operation's name.
    pub fn operation(&self) -> &str {
        &self.row.operation
    }

    /// The key, as canonical text.
    pub fn key(&self) -> &str {
        &self.row.key
    }

    /// The function's arguments as a JSON array, unless the store cannot decrypt them.
    pub fn arguments(&self) -> Option<&str> {
        self.arguments.as_deref().ok()
    }

    /// Why the store cannot decrypt the run, if it cannot.
    pub fn unreadable(&self) -> Option<&Error> {
        self.arguments.as_ref().err()
    }

    /// The key that its open call was sent with, under which the other system can look that call up.
    pub fn downstream_key(&self) -> Option<&str> {
        self.downstream_key.as_deref()
    }

    /// Its state when it was read.
    pub fn state(&self) -> State {
        self.row.state()
    }

    /// When its lease, its pause or its wait ends, by the database's clock. A parked run has no such time.
    pub fn next_at(&self) -> Option<SystemTime> {
        self.row.due_at.map(selection::due_time).map(time)
    }

    /// What it has recorded, in order. A call has its request, and then its result.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// When its first step was recorded, by the database's clock.
    pub fn created_at(&self) -> SystemTime {
        time(self.row.created_at)
    }

    /// How many attempts count towards the completer's limit.
    pub fn attempts(&self) -> u64 {
        self.row.attempts.unsigned_abs()
    }

    /// Whether an executor has it, under a lease that has not lapsed.
    pub fn is_running(&self) -> bool {
        self.state() == State::Running
    }

    /// Why it waits for an operator, if it does.
    pub fn parked(&self) -> Option<ParkReason> {
        self.row.parked()
    }

    /// Up to 1,000 bytes of the text of the error that stopped its last failed attempt.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.id())
            .field("operation", &self.operation())
            .field("attempts", &self.attempts())
            .field("parked", &self.parked())
            .finish_non_exhaustive()
    }
}

/// One thing that a run has recorded.
#[derive(Clone)]
pub struct Step {
    name: String,
    kind: StepKind,
    json: Option<String>,
}

impl Step {
    pub(super) fn new(name: String, kind: StepKind, json: Option<String>) -> Self {
        Self { name, kind, json }
    }

    /// The step's name, as canonical text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What [`json`](Self::json) is.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// The request, the value or the error, unless the store cannot decrypt it.
    pub fn json(&self) -> Option<&str> {
        self.json.as_deref()
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("kind", &self.kind).finish_non_exhaustive()
    }
}
