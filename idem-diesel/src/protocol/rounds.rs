//! The calls of one operation, taken in rounds that are one transaction each.
//!
//! While `Pacer::next_round` says that one is due, the caller gets a connection and calls `claim`. Then, while
//! there are `calls_to_run`, it runs the body and calls `finish`.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::retry::Retry;
use idem_core::{Call, ErrorKind};

use super::cached::{self, CacheVisit};
use super::call::{CallState, Ending, Spec, Stage, next_to_run};
use super::hooks::Hooks;
use super::{claim, finish, renames};
use crate::after_commit::after_commit;
use crate::driver::interface::block_on;
use crate::driver::mode::Mode;
use crate::driver::pool_id::PoolId;
use crate::error::Error;
use crate::transaction::state::Transaction;

/// Each key holds a lock until the commit, and PostgreSQL's default lock table has about 6,400 for everyone.
const MAX_ROUND_CALLS: usize = 256;

pub(crate) struct Rounds<'a> {
    spec: &'a Spec,
    calls: &'a mut [CallState],
    /// The calls that a round chooses from. All before them have ended.
    window: Range<usize>,
    hooks: Hooks,
    cache: Option<CacheVisit>,
}

impl<'a> Rounds<'a> {
    pub(crate) fn new(spec: &'a Spec, calls: &'a mut [CallState]) -> Self {
        Self { spec, cache: None, calls, window: 0..0, hooks: Hooks::default() }
    }

    /// The pause before the next round, or `None` once every call has ended.
    ///
    /// This runs the last round's hooks. They may use the pool, so return a pooled connection first.
    pub(crate) fn next_pause(&mut self) -> Option<Duration> {
        self.hooks.run_due();
        if self.move_window() {
            return Some(Duration::ZERO);
        }
        let mut longest = None;
        for call in &mut self.calls[self.window.clone()] {
            if let Stage::Waiting(pause) = &mut call.stage {
                longest = longest.max(Some(std::mem::take(pause)));
            }
        }
        longest
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.cache.is_some()
    }

    /// Lets the calls use their store's cache, if it has one. `pool` gives the id of the pool that they run on.
    pub(crate) fn use_cache(&mut self, pool: &dyn Fn() -> Option<PoolId>) {
        if self.spec.store.cache.is_some() {
            self.cache = CacheVisit::start(self.spec, self.calls, pool());
        }
    }

    /// Asks the cache before a round. Returns whether the round is still needed.
    pub(crate) async fn ask_cache(&mut self, mode: Mode) -> bool {
        let (Some(cache), [call]) = (&mut self.cache, &mut *self.calls) else { return true };
        Box::pin(cache.ask(mode, self.spec, call)).await;
        !call.has_ended()
    }

    /// Tells the cache what came of a round. Return a pooled connection first, as this runs the hooks.
    pub(crate) async fn tell_cache(&mut self, mode: Mode) {
        if let (Some(cache), [call]) = (&mut self.cache, &mut *self.calls) {
            // Hooks go first, as the call may be dropped while it waits for the cache.
            self.hooks.run_due();
            Box::pin(cache.tell(mode, self.spec, call)).await;
        }
    }

    /// `claim` for sync code. Calling the `async fn` from generic code would make users' crates compile all of it.
    pub(crate) fn claim_sync(&mut self, tx: Transaction<'_>) {
        block_on(self.claim(tx));
    }

    pub(crate) fn finish_sync(&mut self, tx: Transaction<'_>, endings: Vec<Ending>) {
        block_on(self.finish(tx, endings));
    }

    /// Claims until there are calls to run, or until none is ready.
    pub(crate) async fn claim(&mut self, mut tx: Transaction<'_>) {
        if let Err(error) = self.check_setup(&mut tx).await {
            return self.refuse_waiting(&error);
        }
        loop {
            claim::claim(&mut tx, self.spec, &mut self.calls[self.window.clone()]).await;
            self.note_lost_outer(&tx);
            self.give_up_if_locked_out();
            if self.calls_to_run().next().is_some() || !self.move_window() {
                let claimed = self.calls[self.window.clone()].iter().filter(|call| call.is_claimed());
                claimed.for_each(|call| idem_core::call::set_depth(call.call(), tx.outer_depth() + 1));
                return;
            }
        }
    }

    /// The calls that the body is to run for now, with their positions.
    pub(crate) fn calls_to_run(&self) -> impl Iterator<Item = (usize, &Call)> {
        let window = &self.calls[self.window.clone()];
        next_to_run(window).map(|index| (self.window.start + index, &**window[index].call()))
    }

    /// The first of `calls_to_run`. It can hold the hooks of all, as they commit or roll back together.
    pub(crate) fn first_to_run(&self) -> Option<Arc<Call>> {
        let window = &self.calls[self.window.clone()];
        next_to_run(window).next().map(|index| window[index].call().clone())
    }

    /// Takes the endings of `calls_to_run`, in order.
    pub(crate) async fn finish(&mut self, mut tx: Transaction<'_>, endings: Vec<Ending>) {
        self.note_asking();
        finish::finish(&mut tx, self.spec, &mut self.calls[self.window.clone()], endings).await;
        self.note_lost_outer(&tx);
        let window = &self.calls[self.window.clone()];
        if !window.iter().any(CallState::is_claimed) {
            let hooks = window.iter().filter(|call| call.is_settled()).flat_map(CallState::take_hooks);
            // A savepoint has committed nothing, so its hooks go to the call around it.
            if tx.is_inside_callers() { hooks.for_each(after_commit) } else { self.hooks.add(hooks) }
        }
    }

    /// Rolls back the round that is open, and ends its calls with `error`.
    pub(crate) async fn abort(&mut self, mut tx: Transaction<'_>, error: &Error) {
        for call in self.calls[self.window.clone()].iter_mut().filter(|call| call.is_in_transaction()) {
            call.answer_with(Err(error.clone()));
        }
        // The calls are answered first, so the caller may drop this future during the rollback.
        tx.rollback_dropped_body().await;
        self.note_lost_outer(&tx);
    }

    /// For a single call that may wait for a duplicate: a hash of its address, and how much of `wait` is left.
    pub(crate) fn waiter(&self) -> Option<(i64, Duration)> {
        let [call] = &*self.calls else { return None };
        let record = call.record.as_ref().filter(|_| !self.spec.options.wait.is_zero())?;
        Some((record.address.lock(), call.retry.as_ref().map_or(self.spec.options.wait, Retry::wait_left)))
    }

    pub(crate) fn spec(&self) -> &'a Spec {
        self.spec
    }

    /// Ends every call that is waiting.
    pub(crate) fn refuse_waiting(&mut self, error: &Error) {
        for call in self.calls.iter_mut().filter(|call| matches!(call.stage, Stage::Waiting(_))) {
            call.answer_with(Err(error.clone()));
        }
    }

    pub(crate) fn into_hooks(self) -> Hooks {
        self.hooks
    }

    /// Starts the window at the first call that has not ended. Returns whether a call in it is ready.
    fn move_window(&mut self) -> bool {
        let start = self.window.start
            + self.calls[self.window.start..].iter().take_while(|call| call.has_ended()).count();
        self.window = start..self.calls.len().min(start + MAX_ROUND_CALLS);
        self.calls[self.window.clone()].iter().any(CallState::is_ready)
    }

    /// Learns what the caller has open, and refuses what cannot work, before any claim.
    async fn check_setup(&mut self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        let table = self.spec.store.valid_table()?;
        tx.read_outer_depth().await?;
        if tx.is_inside_callers() && self.spec.options.isolation.is_some() {
            return Err(Error::of(ErrorKind::IsolationInTransaction));
        }
        // A caller's transaction would hold the locks of all rounds at once.
        if tx.is_inside_callers() && self.calls.len() > MAX_ROUND_CALLS {
            return Err(Error::of(ErrorKind::BatchTooLarge));
        }
        if renames::needs_check(self.spec, table) {
            Box::pin(renames::check_call(tx, self.spec)).await?;
        }
        self.cache.take_if(|_| tx.is_nested());
        if let Some(visit) = &self.cache
            && Box::pin(cached::check_table_id(tx, &self.spec.store, &visit.cache)).await.is_err()
        {
            self.cache = None;
        }
        self.note_asking();
        Ok(())
    }

    fn note_asking(&mut self) {
        if let Some(visit) = &mut self.cache {
            visit.asked_at = Instant::now();
        }
    }

    /// Fails the calls of earlier rounds too, if their writes were lost with the caller's transaction.
    fn note_lost_outer(&mut self, tx: &Transaction<'_>) {
        if tx.is_outer_lost() {
            for call in self.calls.iter_mut().filter(|call| call.error().is_none()) {
                call.answer_with(Err(Error::of(ErrorKind::Serialization)));
            }
        }
    }

    /// Fails the waiting calls once two have hit the busy timeout and none got through, to spare them the same wait.
    fn give_up_if_locked_out(&mut self) {
        let window = &self.calls[self.window.clone()];
        let is_stuck = |call: &CallState| matches!(call.stage, Stage::Waiting(_)) || call.error().is_some();
        let mut busy =
            window.iter().filter_map(CallState::error).filter(|error| error.kind() == ErrorKind::Busy);
        if let Some(error) = busy.nth(1).filter(|_| window.iter().all(is_stuck)).cloned() {
            self.refuse_waiting(&error);
        }
    }
}
