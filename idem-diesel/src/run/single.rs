//! Running one call: on a connection or a pool, sync or async.

#[cfg(feature = "async")]
use std::ops::{ControlFlow, DerefMut};

use super::attempt::{Request, Verdict};
use super::codec::Ending;
use super::observe::Observer;
use super::turns::{self, Lend};
#[cfg(feature = "async")]
use crate::{AsyncIdemConnection, AsyncPool};
use crate::{Call, Error, IdemConnection, Identity, Operation, Pool};

impl<R> Operation<'_, R> {
    /// Runs `body` in a transaction with the key's record, or answers from the record that is there.
    pub fn run<C: IdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        self.run_lent(&mut |turn| Ok(turn(conn)), identity, body)
    }

    /// Like [`run`](Self::run), on a connection from `pool`. A duplicate holds none while it waits.
    pub fn run_pooled<P: Pool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut P::Connection, &Call) -> R,
    ) -> R {
        self.run_lent(&mut |turn| pool.lend(turn), identity, body)
    }

    fn run_lent<C: IdemConnection>(
        &self,
        lend: Lend<C>,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        let (observer, mut body, mut sealed) = (Observer::start(&self.name), Some(body), None);
        let verdict = turns::run(self.request(identity), lend, &mut |conn, call| match body.take() {
            Some(body) => self.codec.seal(body(conn, call), &mut sealed),
            None => Ending::RELEASE,
        });
        self.conclude(observer, verdict, sealed)
    }

    fn request(&self, identity: Identity) -> Request<'_> {
        Request {
            name: &self.name,
            options: &self.options,
            stores_errors: self.codec.errors.is_some(),
            identity,
        }
    }

    /// By now a pool has its connection back, so a hook may use the pool.
    fn conclude(&self, observer: Observer, verdict: Verdict, sealed: Option<Result<R, Error>>) -> R {
        let answer = self.answer(observer, verdict.fate, sealed);
        verdict.hooks.run();
        answer
    }
}

#[cfg(feature = "async")]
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
        self.run_entered(turns::enter(self.request(identity), conn), body)
    }

    /// Like [`run_async`](Self::run_async), on a connection from `pool`. A duplicate holds none while it waits.
    pub fn run_pooled_async<P: AsyncPool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut P::Connection, &Call) -> R,
    ) -> impl Future<Output = R> {
        self.run_entered(turns::enter_pooled(self.request(identity), pool), body)
    }

    /// The two above are no `async fn`s, as each function would compile one more state machine.
    async fn run_entered<L: DerefMut<Target = C>, C>(
        &self,
        entering: impl Future<Output = ControlFlow<Verdict, turns::Claimed<'_, L, C>>>,
        body: impl AsyncFnOnce(&mut C, &Call) -> R,
    ) -> R {
        let (observer, mut sealed) = (Observer::start(&self.name), None);
        let verdict = match entering.await {
            ControlFlow::Continue(mut claimed) => {
                let (conn, call) = claimed.parts();
                let ending = self.codec.seal(body(conn, call).await, &mut sealed);
                claimed.leave(ending).await
            }
            ControlFlow::Break(verdict) => verdict,
        };
        self.conclude(observer, verdict, sealed)
    }
}
