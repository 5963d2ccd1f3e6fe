//! Steps on a pool of sync connections.

use std::fmt::{self, Debug};
use std::slice;
use std::time::Duration;

use idem_core::{Identity, Storable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use super::results::{CallStart, ErrorCodec, StepResult, TypedAttempt, shared_methods, step_name};
use super::waits::signal_key;
use super::{finish, observe};
use crate::context::CallContext;
use crate::driver::interface::block_on;
use crate::driver::pool::Pool;
use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::fallible::{Fallible, FromIdemError};
use crate::operation::wait::{self, Body};
use crate::protocol::rounds::Rounds;
use crate::transaction::dyn_pool::SyncDynPool;

/// Runs the steps of one attempt. `C` is the pool's connection, and `E` the function's error.
///
/// A step is known by its name, which may be any key, such as `("ship", line)`. One that an earlier attempt has recorded
/// gives its result, and does not run. So the code between steps must take the same path for the same results.
///
/// `on_error` says which errors are final, and those are recorded like values. After any other error, every later step
/// fails at once, and the run stays open. The module [`steps`](crate::steps) has an example.
pub struct Steps<'a, C, E> {
    typed: TypedAttempt<'a, E>,
    run_rounds: &'a dyn Fn(&mut Rounds<'_>, Body<C>),
}

impl<C, E> Steps<'_, C, E> {
    /// Runs `body` in a transaction, which commits at most once and together with its result.
    pub fn transaction<T: Storable>(
        &mut self,
        name: impl Serialize,
        body: impl FnOnce(&mut C) -> Result<T, E>,
    ) -> Result<T, E> {
        let result = self.try_transaction(step_name(&name), body);
        self.typed.flatten(result)
    }

    fn try_transaction<T: Storable>(
        &mut self,
        name: Result<String, Error>,
        body: impl FnOnce(&mut C) -> Result<T, E>,
    ) -> StepResult<T, E> {
        let name = self.typed.attempt.begin_step(name)?;
        let mut body = Some(body);
        loop {
            if let Some(result) = self.typed.recorded_transaction(&name)? {
                return Ok(result);
            }
            let mut call = self.typed.attempt.next_call();
            let mut returned = None;
            let typed = &self.typed;
            let mut rounds = Rounds::new(typed.attempt.spec, slice::from_mut(&mut call));
            (self.run_rounds)(&mut rounds, &mut |conn, _| {
                body.take()
                    .map(|body| typed.encode_transaction(&name, body(conn), &mut returned))
                    .unwrap_or_default()
            });
            let hooks = rounds.into_hooks();
            if let Some(result) = block_on(self.typed.after_transaction(&name, call, returned, hooks))? {
                return Ok(result);
            }
        }
    }

    /// Calls another system, with no connection held. `send` gets the idempotency key for it, and the request.
    ///
    /// The request is committed first. Until a result is recorded, every attempt sends that stored request under the same
    /// key, which is [`Call::downstream_key`](crate::Call::downstream_key) of the step's name.
    pub fn call<Q: Storable, T: Storable>(
        &mut self,
        name: impl Serialize,
        request: Q,
        send: impl FnOnce(&str, Q) -> Result<T, E>,
    ) -> Result<T, E> {
        let result =
            block_on(self.typed.start_call(step_name(&name), request)).and_then(
                |(name, start)| match start {
                    CallStart::Recorded(result) => Ok(result),
                    CallStart::Send(key, request) => self.typed.after_call(&name, send(&key, request)),
                },
            );
        self.typed.flatten(result)
    }

    /// Waits until a [`signal`](super::signal) with this key has committed, and gives its payload. After `timeout` it gives
    /// `None`. The deadline is recorded when the wait begins, and more than 1,000 years count as that many.
    ///
    /// If neither has come yet, this fails with [`RunWaiting`](crate::ErrorKind::RunWaiting), and no later step starts. The run
    /// then holds no thread, connection or lease, until the completer calls the function again. [`signal`](super::signal) has an
    /// example.
    pub fn wait_for<T: DeserializeOwned>(
        &mut self,
        name: impl Serialize,
        signal: &(impl Serialize + ?Sized),
        timeout: Duration,
    ) -> Result<Option<T>, E> {
        let result =
            block_on(self.typed.attempt.wait(step_name(&name), signal_key(signal).map(Some), timeout));
        self.typed.flatten(result.map(Ok))
    }

    /// Like [`wait_for`](Self::wait_for), for a time alone.
    pub fn sleep(&mut self, name: impl Serialize, duration: Duration) -> Result<(), E> {
        let result = block_on(self.typed.attempt.wait::<()>(step_name(&name), Ok(None), duration));
        self.typed.flatten(result.map(|_| Ok(())))
    }

    shared_methods!();
}

impl<C, E> Debug for Steps<'_, C, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Steps").finish_non_exhaustive()
    }
}

impl<R> Operation<'_, R> {
    /// Runs `body` as a run of [`Steps`], or resumes the key's run, or answers from its record.
    ///
    /// The identity's fingerprint must be made of [`stored_argument`](Identity::stored_argument)s, and its key and scope
    /// must follow from those. The `Debug` text of an error that is not final is kept for operators.
    ///
    /// ```
    /// # use diesel::{prelude::*, r2d2};
    /// use idem_diesel::{Error, Identity, Operation};
    ///
    /// # let pool = r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::<SqliteConnection>::new(":memory:"))?;
    /// # idem_diesel::install_all(&mut pool.get()?)?;
    /// let order = 7;
    /// let label: Result<String, Error> =
    ///     Operation::new("ship").run_steps(&pool, Identity::new(&order).stored_argument(&order), |steps| {
    ///         steps.call("label", order, |_key, order| Ok(format!("label {order}")))
    ///     });
    /// assert_eq!(label?, "label 7");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_steps<P: Pool + Sync>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut Steps<'_, P::Connection, R::Error>) -> R,
    ) -> R
    where
        R: Fallible<Error: FromIdemError + Debug>,
    {
        self.run_attempt(&self.codec, finish::describe, pool, identity, body)
    }

    pub(crate) fn run_attempt<P: Pool + Sync, E>(
        &self,
        errors: &dyn ErrorCodec<E>,
        describe: fn(&R) -> String,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut Steps<'_, P::Connection, E>) -> R,
    ) -> R {
        let spec = &self.spec_of_steps();
        let dyn_pool = &SyncDynPool(pool);
        let observer = observe::start(spec, &identity);
        let release_on_drop = &|release| block_on(finish::release(dyn_pool, spec, &release));
        let attempt = match block_on(Attempt::open(spec, dyn_pool, release_on_drop, identity)) {
            Ok(attempt) => attempt,
            Err(error) => return self.refusal(observer, error),
        };
        let run_rounds = &|rounds: &mut Rounds<'_>, body: Body<P::Connection>| {
            wait::run_rounds(rounds, pool, body);
        };
        let mut steps = Steps { typed: TypedAttempt { attempt, errors }, run_rounds };
        let result = steps.typed.attempt.state.stopped().is_none().then(|| {
            let _entered = finish::context(spec).as_ref().map(CallContext::enter);
            body(&mut steps)
        });
        block_on(self.end_attempt(observer, steps.typed.attempt, result, describe))
    }
}
