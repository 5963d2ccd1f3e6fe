//! The waiting loop on an async connection, and the deadline.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use idem_core::cause::{Cause, ErrorKind};
use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep};

use super::client;
use super::waiters::Waiter;
use crate::context::{CallContext, Entered};
use crate::driver::async_connection::{self, AsyncIdemConnection};
use crate::driver::mode::Mode;
use crate::driver::source::Source;
use crate::error::Error;
use crate::protocol::call::Ending;
use crate::protocol::rounds::Rounds;
use crate::transaction::state::{State, Transaction};

/// A rollback waits for the statement that the body left running. After this long the connection is given up.
const ROLLBACK_AFTER_TIMEOUT: Duration = Duration::from_millis(250);

/// Rounds on an async connection. An async body cannot be `dyn`, so its caller runs it between `next_run` and `finish`.
///
/// Dropping this rolls back, as a `TransactionGuard` does.
pub(crate) struct AsyncRounds<'a, C: AsyncIdemConnection> {
    source: Box<dyn Source<C> + 'a>,
    state: State,
    waiter: Waiter,
    deadline: Option<Instant>,
}

impl<'a, C: AsyncIdemConnection> AsyncRounds<'a, C> {
    pub(crate) fn new(source: impl Source<C> + 'a) -> Self {
        Self { source: Box::new(source), state: State::default(), waiter: Waiter::default(), deadline: None }
    }

    /// Returns the connection once there are `Rounds::calls_to_run`, or `None` once every call has ended.
    pub(crate) async fn next_run(&mut self, rounds: &mut Rounds<'_>) -> Option<(&mut C, Supervisor)> {
        if rounds.has_cache() && !self.source.is_pool() {
            rounds.check_cache_allowed(self.tx()?).await;
        }
        while rounds.calls_to_run().next().is_none() {
            self.release();
            self.waiter.end_claim();
            rounds.tell_cache(Mode::Async).await;
            let pause = rounds.next_pause()?;
            if !rounds.ask_cache(Mode::Async).await {
                continue;
            }
            match self.acquire_after(rounds, pause).await {
                Ok(()) => rounds.claim(self.tx()?).await,
                Err(error) => rounds.refuse_waiting(&error),
            }
        }
        self.waiter.end_claim();
        client::note_body_start();
        let timer = self.deadline.map(|deadline| Box::pin(tokio::time::sleep_until(deadline)));
        let context = self.source.body_context();
        Some((self.source.connection()?, Supervisor { timer, context }))
    }

    /// Takes the endings of the run, or `None` if it met the deadline.
    pub(crate) async fn finish(&mut self, rounds: &mut Rounds<'_>, endings: Option<Vec<Ending>>) {
        match (self.tx(), endings) {
            (Some(tx), Some(endings)) => rounds.finish(tx, endings).await,
            _ => Box::pin(self.time_out(rounds)).await,
        }
        if rounds.has_cache() {
            self.release();
            rounds.tell_cache(Mode::Async).await;
        }
    }

    async fn time_out(&mut self, rounds: &mut Rounds<'_>) {
        // Abandoning such a connection blocks the thread, so it is better to wait here.
        let must_wait = self.tx().is_some_and(|tx| tx.is_beyond_repair()) && !self.source.can_close();
        let limit = if must_wait { Duration::MAX } else { ROLLBACK_AFTER_TIMEOUT };
        let Some(tx) = self.tx() else { return };
        let error = Error::of(Cause::new(ErrorKind::TimedOut, "the body passed its `timeout`"));
        if tokio::time::timeout(limit, rounds.abort(tx, &error)).await.is_err() {
            self.discard();
        }
    }

    async fn acquire_after(&mut self, rounds: &mut Rounds<'_>, pause: Duration) -> Result<(), Error> {
        let is_pool = self.source.is_pool();
        if is_pool {
            client::set_queued(true)?;
            self.waiter.wait_for_turn(rounds, pause).await;
        } else {
            Mode::Async.pause(pause).await;
        }
        self.deadline = rounds.spec().options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let acquired = match self.deadline {
            None => self.source.acquire().await,
            Some(deadline) => {
                tokio::time::timeout_at(deadline, self.source.acquire()).await.unwrap_or_else(|_| {
                    Err(Error::of(Cause::new(
                        ErrorKind::PoolUnavailable,
                        "the call's `timeout` passed first",
                    )))
                })
            }
        };
        if is_pool { client::set_queued(false).and(acquired) } else { acquired }
    }

    fn tx(&mut self) -> Option<Transaction<'_>> {
        Some(Transaction::new(async_connection::async_driver(self.source.connection()?), &mut self.state))
    }

    fn release(&mut self) {
        if self.tx().is_some_and(|tx| tx.is_beyond_repair()) {
            self.discard();
        }
        self.abandon();
        self.source.release();
    }

    fn discard(&mut self) {
        if !self.source.can_close() {
            self.abandon();
        }
        self.source.discard();
    }

    fn abandon(&mut self) {
        self.tx().iter_mut().for_each(Transaction::abandon);
        self.state = State::default();
    }
}

impl<C: AsyncIdemConnection> Drop for AsyncRounds<'_, C> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Watches one run of an async body.
pub(crate) struct Supervisor {
    timer: Option<Pin<Box<Sleep>>>,
    context: Option<CallContext>,
}

impl Supervisor {
    /// Gives the body's result, or `None` at the deadline.
    pub(crate) fn run<F: Future>(self, body: Pin<&mut Option<F>>) -> Supervised<'_, F> {
        Supervised { supervisor: self, body }
    }

    fn enter(&self) -> Option<Entered> {
        self.context.as_ref().map(CallContext::enter)
    }

    // A body that spends the task's whole budget would keep the timer from ever being ready.
    fn is_late(&mut self, context: &mut Context<'_>) -> bool {
        self.timer.as_mut().is_some_and(|timer| Pin::new(&mut unconstrained(timer)).poll(context).is_ready())
    }
}

/// This is no `async fn`, as users' crates compile it for each body.
pub(crate) struct Supervised<'a, F> {
    supervisor: Supervisor,
    body: Pin<&'a mut Option<F>>,
}

impl<F: Future> Future for Supervised<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { supervisor, body } = self.get_mut();
        let (_entered, Some(body)) = (supervisor.enter(), body.as_mut().as_pin_mut()) else {
            return Poll::Ready(None);
        };
        match body.poll(context) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending if supervisor.is_late(context) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    }
}

/// The body's destructors are a part of the call too.
impl<F> Drop for Supervised<'_, F> {
    fn drop(&mut self) {
        let _entered = self.supervisor.enter();
        self.body.set(None);
    }
}
