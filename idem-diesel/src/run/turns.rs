//! Entering until the key is ours or the call is answered. A pool gets its connection back for each pause.

use std::ops::ControlFlow::{self, Break, Continue};
#[cfg(feature = "async")]
use std::ops::DerefMut;
use std::time::Duration;

use super::attempt::{Attempt, Entry, Request, Verdict};
use super::codec::Ending;
#[cfg(feature = "async")]
use super::lease::{self, Lease};
use crate::transaction::Loan;
use crate::wire::block_on;
#[cfg(feature = "async")]
use crate::{AsyncIdemConnection, AsyncPool};
use crate::{Call, Error, IdemConnection, PoolError, connection};

/// The call's end, or the pause before the next turn.
type Turn = ControlFlow<Verdict, Duration>;

/// Runs a turn on a connection.
pub(super) type Lend<'a, C> = &'a mut dyn FnMut(&mut dyn FnMut(&mut C) -> Turn) -> Result<Turn, PoolError>;

pub(super) fn run<C: IdemConnection>(
    request: Request,
    lend: Lend<C>,
    body: &mut dyn FnMut(&mut C, &Call) -> Ending,
) -> Verdict {
    let mut attempt = match Attempt::start(request) {
        Continue(attempt) => attempt,
        Break(verdict) => return verdict,
    };
    let mut turn = |conn: &mut C| {
        let mut loan = Loan::new(conn, connection::wire);
        match block_on(attempt.enter(loan.tx())) {
            Entry::Run => {
                let ending = body(loan.conn, &attempt.ticket.call);
                Break(block_on(attempt.leave(loan.tx(), &ending)))
            }
            Entry::Pause(pause) => Continue(pause),
            Entry::End(verdict) => Break(verdict),
        }
    };
    loop {
        match lend(&mut turn) {
            Ok(Continue(pause)) => std::thread::sleep(pause),
            Ok(Break(verdict)) => return verdict,
            Err(error) => return Error::pool(error).into(),
        }
    }
}

/// A key that is ours, in an open transaction. An async body cannot be `dyn`, so its caller holds this meanwhile.
#[cfg(feature = "async")]
pub(super) struct Claimed<'a, L: DerefMut<Target = C>, C> {
    loan: Loan<L, C>,
    attempt: Attempt<'a>,
}

#[cfg(feature = "async")]
impl<L: DerefMut<Target = C>, C> Claimed<'_, L, C> {
    /// What the body gets.
    pub(super) fn parts(&mut self) -> (&mut C, &Call) {
        (&mut self.loan.conn, &self.attempt.ticket.call)
    }

    pub(super) async fn leave(mut self, ending: Ending) -> Verdict {
        self.attempt.leave(self.loan.tx(), &ending).await
    }
}

#[cfg(feature = "async")]
pub(super) async fn enter<'a, 'c, C: AsyncIdemConnection>(
    request: Request<'a>,
    conn: &'c mut C,
) -> ControlFlow<Verdict, Claimed<'a, &'c mut C, C>> {
    let (mut attempt, mut loan) = (Attempt::start(request)?, Loan::new(conn, connection::async_wire));
    loop {
        match attempt.enter(loan.tx()).await {
            Entry::Run => return Continue(Claimed { loan, attempt }),
            Entry::Pause(pause) => tokio::time::sleep(pause).await,
            Entry::End(verdict) => return Break(verdict),
        }
    }
}

#[cfg(feature = "async")]
pub(super) async fn enter_pooled<'a, P: AsyncPool>(
    request: Request<'a>,
    pool: &P,
) -> ControlFlow<Verdict, Claimed<'a, Lease<P::Lease>, P::Connection>> {
    let mut attempt = Attempt::start(request)?;
    loop {
        let mut loan = match lease::checkout(pool).await {
            Ok(lease) => Loan::new(lease, connection::async_wire),
            Err(error) => return Break(error.into()),
        };
        let pause = match attempt.enter(loan.tx()).await {
            Entry::Run => return Continue(Claimed { loan, attempt }),
            Entry::Pause(pause) => pause,
            Entry::End(verdict) => return Break(verdict),
        };
        drop(loan);
        tokio::time::sleep(pause).await;
    }
}
