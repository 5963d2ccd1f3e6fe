//! The one loop that leads from a round to the next: run the hooks, ask the cache, and pause.

#[cfg(feature = "tokio")]
use super::waiters::Waiter;
use crate::driver::mode::Mode;
use crate::protocol::rounds::Rounds;

/// How a call waits between its rounds.
pub(crate) enum Pacer {
    Alone(Mode),
    /// It takes turns with its duplicates in this process.
    #[cfg(feature = "tokio")]
    InTurn(Waiter),
}

impl Pacer {
    /// Waits until a round is due, or returns `false` once every call has ended. Return a pooled connection first.
    pub(crate) async fn next_round(&mut self, rounds: &mut Rounds<'_>) -> bool {
        self.end_claim();
        let mode = match self {
            Self::Alone(mode) => *mode,
            #[cfg(feature = "tokio")]
            Self::InTurn(_) => Mode::Async,
        };
        rounds.tell_cache(mode).await;
        while let Some(pause) = rounds.next_pause() {
            if rounds.ask_cache(mode).await {
                match self {
                    Self::Alone(_) => mode.pause(pause).await,
                    #[cfg(feature = "tokio")]
                    Self::InTurn(waiter) => waiter.wait_for_turn(rounds, pause).await,
                }
                return true;
            }
            rounds.tell_cache(mode).await;
        }
        false
    }

    /// `next_round` for sync code. Calling the `async fn` from generic code would make users' crates compile all of it.
    pub(super) fn next_round_sync(rounds: &mut Rounds<'_>) -> bool {
        crate::driver::interface::block_on(Self::Alone(Mode::Sync).next_round(rounds))
    }

    /// Lets the next duplicate claim.
    #[cfg_attr(not(feature = "tokio"), allow(clippy::unused_self))]
    pub(super) fn end_claim(&mut self) {
        #[cfg(feature = "tokio")]
        if let Self::InTurn(waiter) = self {
            waiter.end_claim();
        }
    }
}
