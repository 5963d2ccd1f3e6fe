//! Entering until the key is ours or the call is answered. A pool gets its connection back for each pause.

#[cfg(feature = "__async")]
use std::ops::DerefMut;
use std::time::Duration;

use super::attempt::{Attempt, Entry, Verdict};
use super::codec::Ending;
use crate::transaction::Loan;
use crate::wire::block_on;
#[cfg(feature = "__async")]
use crate::{AsyncIdemConnection, AsyncPool};
use crate::{Call, Error, IdemConnection, PoolError, connection};

/// The pause before the next turn, or the call's end.
type Turn = Result<Duration, Verdict>;

/// Runs a turn on a connection.
pub(super) type Lend<'a, C> = &'a mut dyn FnMut(&mut dyn FnMut(&mut C) -> Turn) -> Result<Turn, PoolError>;

pub(super) fn run<C: IdemConnection>(
    attempt: Result<Attempt, Error>,
    lend: Lend<C>,
    body: &mut dyn FnMut(&mut C, &Call) -> Ending,
) -> Verdict {
    let mut attempt = match attempt {
        Ok(attempt) => attempt,
        Err(error) => return error.into(),
    };
    let mut turn = |conn: &mut C| {
        let mut loan = Loan::new(conn, connection::wire);
        if let Entry::Pause(pause) = block_on(attempt.enter(loan.tx()))? {
            return Ok(pause);
        }
        let ending = body(loan.conn, &attempt.ticket.call);
        Err(block_on(attempt.leave(loan.tx(), &ending)))
    };
    loop {
        match lend(&mut turn) {
            Ok(Ok(pause)) => std::thread::sleep(pause),
            Ok(Err(verdict)) => return verdict,
            Err(error) => return Error::pool(error).into(),
        }
    }
}

/// A key that is ours, in an open transaction. An async body cannot be `dyn`, so its caller holds this meanwhile.
#[cfg(feature = "__async")]
pub(super) struct Claimed<'a, L: DerefMut<Target = C>, C> {
    loan: Loan<L, C>,
    attempt: Attempt<'a>,
}

#[cfg(feature = "__async")]
impl<L: DerefMut<Target = C>, C> Claimed<'_, L, C> {
    /// What the body gets.
    pub(super) fn parts(&mut self) -> (&mut C, &Call) {
        (&mut self.loan.conn, &self.attempt.ticket.call)
    }

    pub(super) async fn leave(mut self, ending: Ending) -> Verdict {
        self.attempt.leave(self.loan.tx(), &ending).await
    }
}

#[cfg(feature = "__async")]
pub(super) async fn enter<'a, 'c, C: AsyncIdemConnection>(
    attempt: Result<Attempt<'a>, Error>,
    conn: &'c mut C,
) -> Result<Claimed<'a, &'c mut C, C>, Verdict> {
    let (mut attempt, mut loan) = (attempt?, Loan::new(conn, connection::async_wire));
    while let Entry::Pause(pause) = attempt.enter(loan.tx()).await? {
        tokio::time::sleep(pause).await;
    }
    Ok(Claimed { loan, attempt })
}

#[cfg(feature = "__async")]
pub(super) async fn enter_pooled<'a, P: AsyncPool>(
    attempt: Result<Attempt<'a>, Error>,
    pool: &P,
) -> Result<Claimed<'a, P::Lease, P::Connection>, Verdict> {
    let mut attempt = attempt?;
    loop {
        let mut loan = Loan::new(pool.checkout().await.map_err(Error::pool)?, connection::async_wire);
        let Entry::Pause(pause) = attempt.enter(loan.tx()).await? else {
            return Ok(Claimed { loan, attempt });
        };
        drop(loan);
        tokio::time::sleep(pause).await;
    }
}
