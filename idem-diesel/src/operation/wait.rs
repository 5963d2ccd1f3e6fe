//! The waiting loop, sync and async: pause, get a connection, and claim. A pool gets its connection back for each pause.

use super::client;
use crate::driver::connection::IdemConnection;
#[cfg(feature = "async")]
use crate::driver::connection::{self, AsyncIdemConnection};
use crate::driver::interface::block_on;
use crate::driver::pool::Pool;
#[cfg(feature = "async")]
use crate::driver::source::Source;
use crate::error::Error;
use crate::protocol::call::Ending;
use crate::protocol::rounds::Rounds;
use crate::transaction::guard::TransactionGuard;
#[cfg(feature = "async")]
use crate::transaction::state::{State, Transaction};

/// Runs the given work on a sync connection.
pub(super) type Lend<'a, C> = &'a mut dyn FnMut(&mut dyn FnMut(&mut C)) -> Result<(), Error>;

pub(super) fn lend_own<C>(conn: &mut C) -> impl FnMut(&mut dyn FnMut(&mut C)) -> Result<(), Error> {
    |work| {
        work(conn);
        Ok(())
    }
}

pub(super) fn lend_pooled<P: Pool>(
    pool: &P,
) -> impl FnMut(&mut dyn FnMut(&mut P::Connection)) -> Result<(), Error> {
    |work| {
        client::set_queued(true)?;
        pool.lend(|conn| client::set_queued(false).map(|()| work(conn))).map_err(Error::pool)?
    }
}

/// Runs every round. `body` runs for `Rounds::calls_to_run`, and returns their endings.
pub(super) fn run_rounds<C: IdemConnection>(
    rounds: &mut Rounds<'_>,
    lend: Lend<C>,
    body: &mut dyn FnMut(&mut C, &Rounds<'_>) -> Vec<Ending>,
) {
    while let Some(pause) = rounds.next_pause() {
        std::thread::sleep(pause);
        let lent = lend(&mut |conn| {
            let mut guard = TransactionGuard::new(conn);
            block_on(rounds.claim(guard.tx()));
            while rounds.calls_to_run().next().is_some() {
                client::note_body_start();
                let endings = body(guard.conn, rounds);
                block_on(rounds.finish(guard.tx(), endings));
            }
        });
        if let Err(error) = lent {
            rounds.refuse_waiting(&error);
        }
    }
}

/// Rounds on an async connection. An async body cannot be `dyn`, so its caller runs it between `next_run` and `finish`.
///
/// Dropping this rolls back, as a `TransactionGuard` does.
#[cfg(feature = "async")]
pub(super) struct AsyncRounds<'a, C: AsyncIdemConnection> {
    source: Box<dyn Source<C> + 'a>,
    state: State,
}

#[cfg(feature = "async")]
impl<'a, C: AsyncIdemConnection> AsyncRounds<'a, C> {
    pub(super) fn new(source: impl Source<C> + 'a) -> Self {
        Self { source: Box::new(source), state: State::default() }
    }

    /// Returns the connection once there are `Rounds::calls_to_run`, or `None` once every call has ended.
    pub(super) async fn next_run(&mut self, rounds: &mut Rounds<'_>) -> Option<&mut C> {
        while rounds.calls_to_run().next().is_none() {
            self.release();
            let pause = rounds.next_pause()?;
            match self.acquire_after(pause).await {
                Ok(()) => rounds.claim(self.tx()?).await,
                Err(error) => rounds.refuse_waiting(&error),
            }
        }
        client::note_body_start();
        self.source.connection()
    }

    pub(super) async fn finish(&mut self, rounds: &mut Rounds<'_>, endings: Vec<Ending>) {
        if let Some(tx) = self.tx() {
            rounds.finish(tx, endings).await;
        }
    }

    async fn acquire_after(&mut self, pause: std::time::Duration) -> Result<(), Error> {
        let is_pool = self.source.is_pool();
        if is_pool {
            client::set_queued(true)?;
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let acquired = self.source.acquire().await;
        if is_pool { client::set_queued(false).and(acquired) } else { acquired }
    }

    fn tx(&mut self) -> Option<Transaction<'_>> {
        Some(Transaction::new(connection::async_driver(self.source.connection()?), &mut self.state))
    }

    fn release(&mut self) {
        if let Some(mut tx) = self.tx() {
            tx.abandon();
        }
        self.state = State::default();
        self.source.release();
    }
}

#[cfg(feature = "async")]
impl<C: AsyncIdemConnection> Drop for AsyncRounds<'_, C> {
    fn drop(&mut self) {
        self.release();
    }
}
