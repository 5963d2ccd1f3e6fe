//! A sync call as a future, for web handlers. It blocks while it works and yields while it waits, so a duplicate holds
//! no thread. It must be polled on the blocking pool.

use idem_core::{Call, Identity};

use super::builder::Operation;
use super::pacer::Pacer;
use super::single_call::SingleCall;
use super::wait;
use super::waiters::Waiter;
use crate::driver::connection::IdemConnection;
use crate::driver::interface::block_on;
use crate::driver::mode::Mode;
use crate::driver::pool::Pool;

#[doc(hidden)]
impl<R> Operation<'_, R> {
    pub fn run_yielding<C: IdemConnection>(
        &self,
        conn: &mut C,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> impl Future<Output = R> {
        self.run_one_yielding(wait::Own::new(conn), identity, body)
    }

    pub fn run_pooled_yielding<P: Pool>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut P::Connection, &Call) -> R,
    ) -> impl Future<Output = R> {
        self.run_one_yielding(pool, identity, body)
    }

    pub(super) async fn run_one_yielding<C: IdemConnection>(
        &self,
        pool: impl Pool<Connection = C>,
        identity: Identity,
        body: impl FnOnce(&mut C, &Call) -> R,
    ) -> R {
        let mut single = SingleCall::new(&self.spec, identity);
        let mut body = Some(body);
        let mut pacer = Pacer::InTurn(Waiter::default());
        let mut rounds = single.rounds();
        rounds.use_cache(&|| pool.__id());
        // The result need not be `Send`, so it must not be held across an `await`.
        let result = loop {
            if !pacer.next_round(&mut rounds).await {
                break None;
            }
            let mut result = None;
            wait::run_round(&mut rounds, &pool, &mut |conn, rounds| {
                pacer.end_claim();
                rounds
                    .calls_to_run()
                    .map(|(_, call)| self.run_body(&mut body, conn, call, &mut result))
                    .collect()
            });
            block_on(rounds.tell_cache(Mode::Sync));
            if result.is_some() {
                break result;
            }
        };
        let hooks = rounds.into_hooks();
        self.end_one(single, hooks, result)
    }
}
