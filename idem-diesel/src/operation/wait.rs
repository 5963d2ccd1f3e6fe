//! The waiting loop on a sync connection: pause, get a connection, and claim. A pool gets its connection back for each pause.

use super::client;
use crate::context::CallContext;
use crate::driver::connection::IdemConnection;
use crate::driver::interface::block_on;
use crate::driver::pool::Pool;
use crate::error::Error;
use crate::protocol::call::Ending;
use crate::protocol::rounds::Rounds;
use crate::transaction::guard::TransactionGuard;

/// Runs the given work on a sync connection.
pub(super) type Lend<'a, C> = &'a mut dyn FnMut(Work<C>) -> Result<(), Error>;
/// Takes the connection, and what gives the context for each run of the body.
pub(super) type Work<'a, C> = &'a mut dyn FnMut(&mut C, &dyn Fn(&mut C) -> Option<CallContext>);

pub(super) fn lend_own<C>(conn: &mut C) -> impl FnMut(Work<C>) -> Result<(), Error> {
    |work| {
        work(conn, &|_| None);
        Ok(())
    }
}

pub(super) fn lend_pooled<P: Pool>(pool: &P) -> impl FnMut(Work<P::Connection>) -> Result<(), Error> {
    |work| {
        client::set_queued(true)?;
        pool.lend(|conn| client::set_queued(false).map(|()| work(conn, &|conn| pool.__body_context(conn))))
            .map_err(Error::pool)?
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
        run_round(rounds, lend, body);
    }
}

pub(super) fn run_round<C: IdemConnection>(
    rounds: &mut Rounds<'_>,
    lend: Lend<C>,
    body: &mut dyn FnMut(&mut C, &Rounds<'_>) -> Vec<Ending>,
) {
    let lent = lend(&mut |conn, body_context| {
        let mut guard = TransactionGuard::new(conn);
        block_on(rounds.claim(guard.tx()));
        while rounds.calls_to_run().next().is_some() {
            client::note_body_start();
            let entered = body_context(guard.conn).as_ref().map(CallContext::enter);
            let endings = body(guard.conn, rounds);
            drop(entered);
            block_on(rounds.finish(guard.tx(), endings));
        }
    });
    if let Err(error) = lent {
        rounds.refuse_waiting(&error);
    }
}
