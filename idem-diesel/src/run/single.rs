//! Running one call: on a connection or a pool, sync or async.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use idem_core::record::Stored;

use super::attempt::{Attempt, Entry};
use super::observe::Observer;
use crate::transaction::Loan;
use crate::wire::block_on;
#[cfg(feature = "__async")]
use crate::{AsyncIdemConnection, AsyncPool};
use crate::{Call, Error, IdemConnection, Identity, Operation, Pool, connection};

/// The call's result, or the body back with a pause before the next turn.
type Turn<R, F> = Result<ControlFlow<R, (F, Duration)>, Error>;

impl<R> Operation<'_, R> {
    /// Runs `body` in a transaction with the key's record, or answers from the record that is there.
    pub fn run<C: IdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        self.repeat(identity, body, |attempt, observer, body| self.turn(attempt, observer, conn, body))
    }

    /// Like [`run`](Self::run), on a connection from `pool`. A duplicate holds none while it waits.
    pub fn run_pooled<P: Pool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut P::Connection, &Call) -> R,
    ) -> R {
        self.repeat(identity, body, |attempt, observer, body| {
            pool.lend(|conn| self.turn(attempt, observer, conn, body)).map_err(Error::pool)?
        })
    }

    fn repeat<F>(
        &self,
        identity: Identity,
        mut body: F,
        mut turn: impl FnMut(&mut Attempt, &mut Observer, F) -> Turn<R, F>,
    ) -> R {
        let mut observer = Observer::start(&self.name);
        let result = self.attempt(identity).and_then(|mut attempt| {
            loop {
                let pause;
                (body, pause) = match turn(&mut attempt, &mut observer, body)? {
                    Break(result) => return Ok((result, attempt)),
                    Continue(again) => again,
                };
                std::thread::sleep(pause);
            }
        });
        self.conclude(observer, result)
    }

    fn turn<C, F>(&self, attempt: &mut Attempt, observer: &mut Observer, conn: &mut C, body: F) -> Turn<R, F>
    where
        C: IdemConnection,
        F: FnOnce(&mut C, &Call) -> R,
    {
        let mut loan = Loan::new(conn, connection::wire);
        match block_on(attempt.enter(loan.tx()))? {
            Entry::Run => {}
            Entry::Replay(stored) => return self.replay(&stored, observer).map(Break),
            Entry::Pause(pause) => return Ok(Continue((body, pause))),
        }
        let (result, ending) = self.codec.seal(body(loan.conn, &attempt.ticket.call));
        block_on(attempt.leave(loan.tx(), &ending))?;
        observer.ran(ending.failed);
        result.map(Break)
    }

    fn attempt(&self, identity: Identity) -> Result<Attempt<'_>, Error> {
        Attempt::new(&self.name, &self.options, self.codec.errors.is_some(), identity)
    }

    pub(super) fn replay(&self, stored: &Stored, observer: &mut Observer) -> Result<R, Error> {
        observer.replayed();
        self.codec.open(stored)
    }

    /// By now a pool has its connection back, so a hook may use the pool.
    fn conclude(&self, mut observer: Observer, result: Result<(R, Attempt), Error>) -> R {
        match result {
            Ok((result, attempt)) => {
                drop(observer);
                attempt.ticket.run_hooks();
                result
            }
            Err(error) => (self.codec.fail)(observer.refused(error)),
        }
    }
}

#[cfg(feature = "__async")]
impl<R> Operation<'_, R> {
    /// Like [`run`](Self::run), on an async connection. The future is `Send` if the body's is.
    ///
    /// Dropping the future rolls back and frees the key. On MySQL and MariaDB that ends the connection's
    /// session, and on SQLite it needs tokio's multi-threaded runtime, as diesel-async does.
    pub async fn run_async<C: AsyncIdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl AsyncFnOnce(&mut C, &Call) -> R,
    ) -> R {
        let mut observer = Observer::start(&self.name);
        let result = async {
            let (mut attempt, mut body) = (self.attempt(identity)?, body);
            loop {
                let pause;
                (body, pause) = match self.turn_async(&mut attempt, &mut observer, conn, body).await? {
                    Break(result) => return Ok((result, attempt)),
                    Continue(again) => again,
                };
                tokio::time::sleep(pause).await;
            }
        };
        let result = result.await;
        self.conclude(observer, result)
    }

    /// Like [`run_async`](Self::run_async), on a connection from `pool`. A duplicate holds none while it waits.
    pub async fn run_pooled_async<P: AsyncPool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut P::Connection, &Call) -> R,
    ) -> R {
        let mut observer = Observer::start(&self.name);
        let result = async {
            let (mut attempt, mut body) = (self.attempt(identity)?, body);
            loop {
                let mut conn = pool.checkout().await.map_err(Error::pool)?;
                let pause;
                (body, pause) = match self.turn_async(&mut attempt, &mut observer, &mut *conn, body).await? {
                    Break(result) => return Ok((result, attempt)),
                    Continue(again) => again,
                };
                drop(conn);
                tokio::time::sleep(pause).await;
            }
        };
        let result = result.await;
        self.conclude(observer, result)
    }

    async fn turn_async<C, F>(
        &self,
        attempt: &mut Attempt<'_>,
        observer: &mut Observer<'_>,
        conn: &mut C,
        body: F,
    ) -> Turn<R, F>
    where
        C: AsyncIdemConnection,
        F: AsyncFnOnce(&mut C, &Call) -> R,
    {
        let mut loan = Loan::new(conn, connection::async_wire);
        match attempt.enter(loan.tx()).await? {
            Entry::Run => {}
            Entry::Replay(stored) => return self.replay(&stored, observer).map(Break),
            Entry::Pause(pause) => return Ok(Continue((body, pause))),
        }
        let (result, ending) = self.codec.seal(body(loan.conn, &attempt.ticket.call).await);
        attempt.leave(loan.tx(), &ending).await?;
        observer.ran(ending.failed);
        result.map(Break)
    }
}
