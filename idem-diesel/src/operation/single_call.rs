//! The part of a single call that is independent of its body and result, and so is not compiled for each function.

use std::slice;

use idem_core::{Call, Identity};

use super::observe::Observer;
use super::wait;
#[cfg(feature = "tokio")]
use super::{supervisor::Supervisor, wait_async::AsyncRounds};
use crate::driver::connection::IdemConnection;
#[cfg(feature = "tokio")]
use crate::driver::interface::BoxFuture;
use crate::driver::pool::Pool;
use crate::protocol::call::{CallState, Ending, Sharing, Spec};
use crate::protocol::hooks::Hooks;
use crate::protocol::rounds::Rounds;

pub(super) struct SingleCall<'a> {
    spec: &'a Spec,
    pub(super) observer: Observer<'a>,
    pub(super) state: CallState,
}

impl<'a> SingleCall<'a> {
    pub(super) fn new(spec: &'a Spec, identity: Identity) -> Self {
        let observer = Observer::start(spec, &identity);
        Self { spec, observer, state: CallState::new(spec, identity, Sharing::Nothing) }
    }

    pub(super) fn rounds(&mut self) -> Rounds<'_> {
        Rounds::new(self.spec, slice::from_mut(&mut self.state))
    }

    /// Runs the call to its end on a sync connection.
    pub(super) fn run<C: IdemConnection>(
        &mut self,
        pool: &impl Pool<Connection = C>,
        body: &mut dyn FnMut(&mut C, &Call) -> Ending,
    ) -> Hooks {
        let mut rounds = self.rounds();
        wait::run_rounds(&mut rounds, pool, &mut |conn, rounds| {
            rounds.calls_to_run().map(|(_, call)| body(conn, call)).collect()
        });
        rounds.into_hooks()
    }

    #[cfg(feature = "tokio")]
    pub(super) fn with_runner<'r, 's: 'r, C>(
        &'r mut self,
        runner: impl Into<AsyncRounds<'s, C>>,
    ) -> AsyncCall<'r, C> {
        AsyncCall { runner: runner.into(), rounds: self.rounds() }
    }

    /// Reports the call first, as a hook may panic.
    pub(super) fn end(self, hooks: Hooks) {
        drop(self);
        hooks.finish();
    }
}

/// A single call on an async connection. Its caller runs the body between `start` and `finish`.
#[cfg(feature = "tokio")]
pub(super) struct AsyncCall<'a, C> {
    runner: AsyncRounds<'a, C>,
    rounds: Rounds<'a>,
}

#[cfg(feature = "tokio")]
impl<C> AsyncCall<'_, C> {
    /// Returns what the body needs, or `None` if the call has ended without it.
    pub(super) async fn start(&mut self) -> Option<(&mut C, &Call, Supervisor)> {
        let (conn, supervisor) = self.runner.next_run(&mut self.rounds).await?;
        Some((conn, self.rounds.calls_to_run().next()?.1, supervisor))
    }

    /// Takes the body's ending, or `None` if it timed out.
    pub(super) fn finish(&mut self, ending: Option<Ending>) -> BoxFuture<'_, ()> {
        self.runner.finish(&mut self.rounds, ending.map(|ending| vec![ending]))
    }

    /// Gives a pool its connection back.
    pub(super) fn end(self) -> Hooks {
        drop(self.runner);
        self.rounds.into_hooks()
    }
}
