//! Running one call: on a connection or a pool, sync or async.

#[cfg(feature = "tokio")]
use std::pin::pin;
use std::slice;

use idem_core::{Call, Identity};

use super::builder::Operation;
use super::observe::Observer;
use super::wait::{self, Lend};
#[cfg(feature = "tokio")]
use super::wait_async::AsyncRounds;
use crate::driver::connection::IdemConnection;
use crate::driver::pool::Pool;
#[cfg(feature = "tokio")]
use crate::driver::{async_connection::AsyncIdemConnection, pool::AsyncPool, source::Pooled};
use crate::error::Error;
use crate::protocol::call::{CallState, Ending, Sharing};
use crate::protocol::hooks::Hooks;
use crate::protocol::rounds::Rounds;

impl<R> Operation<'_, R> {
    /// Runs `body` in a transaction with the key's record, or answers from the record that is there.
    pub fn run<C: IdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        self.run_one(&mut wait::Own(conn), identity, body)
    }

    /// Like [`run`](Self::run), on a connection from `pool`. A duplicate holds none while it waits.
    pub fn run_pooled<P: Pool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut P::Connection, &Call) -> R,
    ) -> R {
        self.run_one(&mut wait::FromPool(pool), identity, body)
    }

    fn run_one<C: IdemConnection>(
        &self,
        lend: Lend<C>,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        let (observer, mut body, mut result) = (Observer::start(&self.spec, &identity), Some(body), None);
        let mut state = CallState::new(&self.spec, identity, Sharing::Nothing);
        let mut rounds = Rounds::new(&self.spec, slice::from_mut(&mut state));
        wait::run_rounds(&mut rounds, lend, &mut |conn, rounds| {
            self.run_body(&mut body, conn, rounds, &mut result)
        });
        self.end_one(observer, rounds.into_hooks(), state, result)
    }

    /// A single call enters its body at most once.
    pub(super) fn run_body<C>(
        &self,
        body: &mut Option<impl FnOnce(&mut C, &Call) -> R>,
        conn: &mut C,
        rounds: &Rounds<'_>,
        kept: &mut Option<Result<R, Error>>,
    ) -> Vec<Ending> {
        match (body.take(), rounds.calls_to_run().next()) {
            (Some(body), Some((_, call))) => vec![self.encode(body(conn, call), kept)],
            _ => Vec::new(),
        }
    }

    pub(super) fn end_one(
        &self,
        observer: Observer,
        hooks: Hooks,
        state: CallState,
        result: Option<Result<R, Error>>,
    ) -> R {
        let answer = self.answer(observer, state, result);
        hooks.finish();
        answer
    }

    /// Keeps what the caller is to get in `kept`, until the transaction has ended.
    pub(super) fn encode(&self, result: R, kept: &mut Option<Result<R, Error>>) -> Ending {
        let (result, ending) = self.codec.encode(result, self.spec.store.limits().max_stored_bytes);
        *kept = Some(result);
        ending
    }

    /// What the caller of a call that has ended gets. `result` is that of the body's last run.
    pub(super) fn answer(
        &self,
        mut observer: Observer,
        state: CallState,
        result: Option<Result<R, Error>>,
    ) -> R {
        #[cfg(feature = "testing")]
        observer.report_to(state.probe.clone());
        let result = if let Some(result) = result.filter(|_| state.is_settled()) {
            observer.note_run(result.as_ref().is_ok_and(self.codec.is_failure));
            result
        } else {
            observer.note_replay();
            state.into_answer().and_then(|stored| self.codec.decode(&stored))
        };
        result.unwrap_or_else(|error| (self.codec.from_error)(observer.note_error(error)))
    }
}

#[cfg(feature = "tokio")]
impl<R> Operation<'_, R> {
    /// Like [`run`](Self::run), on an async connection. The future is `Send` if the body's is.
    ///
    /// Dropping the future rolls back and frees the key. On MySQL and MariaDB that breaks the connection,
    /// which you must then close. On SQLite it needs tokio's multi-threaded runtime, as diesel-async does.
    pub fn run_async<C: AsyncIdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl AsyncFnOnce(&mut C, &Call) -> R,
    ) -> impl Future<Output = R> {
        self.run_one_async(AsyncRounds::new(conn), identity, body)
    }

    /// Like [`run_async`](Self::run_async), on a connection from `pool`. A duplicate holds none while it waits.
    pub fn run_pooled_async<P: AsyncPool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut P::Connection, &Call) -> R,
    ) -> impl Future<Output = R> {
        self.run_one_async(AsyncRounds::new(Pooled::new(pool)), identity, body)
    }

    // The two above are plain functions, as an `async fn` would be one more state machine for users to compile.
    async fn run_one_async<C: AsyncIdemConnection>(
        &self,
        mut runner: AsyncRounds<'_, C>,
        identity: Identity,
        body: impl AsyncFnOnce(&mut C, &Call) -> R,
    ) -> R {
        let (observer, mut result) = (Observer::start(&self.spec, &identity), None);
        let mut state = CallState::new(&self.spec, identity, Sharing::Nothing);
        let mut rounds = Rounds::new(&self.spec, slice::from_mut(&mut state));
        let run = runner.next_run(&mut rounds).await;
        let call = rounds.calls_to_run().next();
        if let (Some((conn, supervisor)), Some((_, call))) = (run, call) {
            let endings = supervisor
                .run(pin!(Some(body(conn, call))))
                .await
                .map(|value| vec![self.encode(value, &mut result)]);
            runner.finish(&mut rounds, endings).await;
        }
        drop(runner);
        self.end_one(observer, rounds.into_hooks(), state, result)
    }
}
