//! Steps on a pool of async connections.

use std::fmt::{self, Debug};
use std::pin::pin;
use std::slice;
use std::time::Duration;

use idem_core::cause::{Cause, ErrorKind};
use idem_core::{Identity, Storable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use super::results::{CallStart, ErrorCodec, StepResult, TypedAttempt, shared_methods, step_name};
use super::waits::signal_key;
use super::{finish, observe};
use crate::context::within;
use crate::driver::async_connection::AsyncIdemConnection;
use crate::driver::pool::AsyncPool;
use crate::driver::source::Pooled;
use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::fallible::{Fallible, FromIdemError};
use crate::operation::wait_async::AsyncRounds;
use crate::protocol::rounds::Rounds;
use crate::transaction::dyn_pool::AsyncDynPool;

/// Like [`Steps`](super::Steps), for an `async fn`. A step whose future is dropped counts as one that failed.
///
/// ```
/// # #[cfg(all(feature = "async-postgres", feature = "deadpool"))] mod example {
/// use diesel_async::pooled_connection::deadpool::Pool;
/// use diesel_async::{AsyncPgConnection, RunQueryDsl};
/// use idem_diesel::{AsyncSteps, Error, idempotent};
///
/// # async fn buy_label(key: &str, order: i64) -> Result<String, Error> { Ok(String::new()) }
/// #[idempotent(key = order, name = "ship", pool = pool, steps = steps)]
/// async fn ship(
///     pool: &Pool<AsyncPgConnection>,
///     order: i64,
///     steps: &mut AsyncSteps<'_, AsyncPgConnection, Error>,
/// ) -> Result<usize, Error> {
///     let label = steps.call("label", order, async |key, order| buy_label(key, order).await).await?;
///     let insert = diesel::sql_query("INSERT INTO labels VALUES ($1)").bind::<diesel::sql_types::Text, _>(label);
///     steps.transaction("note", async |conn| Ok(insert.execute(conn).await?)).await
/// }
/// # }
/// ```
pub struct AsyncSteps<'a, C, E> {
    typed: TypedAttempt<'a, E>,
    pool: &'a dyn StartsRounds<C>,
}

/// A pool without its type.
trait StartsRounds<C>: Sync {
    fn rounds(&self) -> AsyncRounds<'_, C>
    where
        C: AsyncIdemConnection;
}

impl<P: AsyncPool> StartsRounds<P::Connection> for P {
    fn rounds(&self) -> AsyncRounds<'_, P::Connection> {
        AsyncRounds::new(Pooled::new(self))
    }
}

impl<C: AsyncIdemConnection, E> AsyncSteps<'_, C, E> {
    /// Like [`Steps::transaction`](super::Steps::transaction).
    pub async fn transaction<T: Storable>(
        &mut self,
        name: impl Serialize,
        body: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    ) -> Result<T, E> {
        let name = step_name(&name);
        let result = self.try_transaction(name, body).await;
        self.typed.flatten(result)
    }

    async fn try_transaction<T: Storable>(
        &mut self,
        name: Result<String, Error>,
        body: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    ) -> StepResult<T, E> {
        let name = self.typed.attempt.begin_step(name)?;
        let mut body = Some(body);
        loop {
            if let Some(result) = self.typed.recorded_transaction(&name)? {
                return Ok(result);
            }
            let mut call = self.typed.attempt.next_call();
            let mut returned = None;
            let mut runner = self.pool.rounds();
            let mut rounds = Rounds::new(self.typed.attempt.spec, slice::from_mut(&mut call));
            if let Some((conn, supervisor)) = runner.next_run(&mut rounds).await {
                let result = supervisor.run(pin!(body.take().map(|body| body(conn)))).await;
                let endings =
                    result.map(|result| self.typed.encode_transaction(&name, result, &mut returned));
                runner.finish(&mut rounds, endings).await;
            }
            drop(runner);
            let hooks = rounds.into_hooks();
            if let Some(result) = self.typed.after_transaction(&name, call, returned, hooks).await? {
                return Ok(result);
            }
        }
    }

    /// Like [`Steps::call`](super::Steps::call).
    pub async fn call<Q: Storable, T: Storable>(
        &mut self,
        name: impl Serialize,
        request: Q,
        send: impl AsyncFnOnce(&str, Q) -> Result<T, E>,
    ) -> Result<T, E> {
        let name = step_name(&name);
        let result = self.try_call(name, request, send).await;
        self.typed.flatten(result)
    }

    async fn try_call<Q: Storable, T: Storable>(
        &mut self,
        name: Result<String, Error>,
        request: Q,
        send: impl AsyncFnOnce(&str, Q) -> Result<T, E>,
    ) -> StepResult<T, E> {
        let (name, key, request) = match self.typed.start_call(name, request).await? {
            (_, CallStart::Recorded(result)) => return Ok(result),
            (name, CallStart::Send(key, request)) => (name, key, request),
        };
        let result = match self.typed.attempt.spec.options.timeout {
            None => send(&key, request).await,
            Some(timeout) => tokio::time::timeout(timeout, send(&key, request))
                .await
                .map_err(|_| Error::of(Cause::new(ErrorKind::TimedOut, "a step passed its `timeout`")))?,
        };
        self.typed.after_call(&name, result)
    }

    /// Like [`Steps::wait_for`](super::Steps::wait_for).
    pub async fn wait_for<T: DeserializeOwned>(
        &mut self,
        name: impl Serialize,
        signal: &(impl Serialize + ?Sized),
        timeout: Duration,
    ) -> Result<Option<T>, E> {
        let name = step_name(&name);
        let result = self.typed.attempt.wait(name, signal_key(signal).map(Some), timeout).await;
        self.typed.flatten(result.map(Ok))
    }

    /// Like [`Steps::sleep`](super::Steps::sleep).
    pub async fn sleep(&mut self, name: impl Serialize, duration: Duration) -> Result<(), E> {
        let name = step_name(&name);
        let result = self.typed.attempt.wait::<()>(name, Ok(None), duration).await;
        self.typed.flatten(result.map(|_| Ok(())))
    }

    shared_methods!();
}

impl<C, E> Debug for AsyncSteps<'_, C, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncSteps").finish_non_exhaustive()
    }
}

impl<R> Operation<'_, R> {
    /// Like [`run_steps`](Self::run_steps), on an async pool. If the future is dropped, a task with a clone of the pool gives
    /// the lease up.
    pub async fn run_steps_async<P: AsyncPool + Clone + Send + 'static>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut AsyncSteps<'_, P::Connection, R::Error>) -> R,
    ) -> R
    where
        R: Fallible<Error: FromIdemError + Debug>,
    {
        self.run_attempt_async(&self.codec, finish::describe, pool, identity, body).await
    }

    pub(crate) async fn run_attempt_async<P: AsyncPool + Clone + Send + 'static, E>(
        &self,
        errors: &dyn ErrorCodec<E>,
        describe: fn(&R) -> String,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut AsyncSteps<'_, P::Connection, E>) -> R,
    ) -> R {
        let spec = &self.spec_of_steps();
        let dyn_pool = &AsyncDynPool(pool);
        let observer = observe::start(spec, &identity);
        let release_on_drop = &|release| {
            let pool = AsyncDynPool(pool.clone());
            let spec = spec.clone();
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async move { finish::release(&pool, &spec, &release).await });
            }
        };
        let attempt = match Attempt::open(spec, dyn_pool, release_on_drop, identity).await {
            Ok(attempt) => attempt,
            Err(error) => return self.refusal(observer, error),
        };
        let mut steps = AsyncSteps { typed: TypedAttempt { attempt, errors }, pool };
        let result = if steps.typed.attempt.state.stopped().is_none() {
            Some(within(finish::context(spec), body(&mut steps)).await)
        } else {
            None
        };
        self.end_attempt(observer, steps.typed.attempt, result, describe).await
    }
}
