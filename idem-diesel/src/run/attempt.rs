//! One call, from top to bottom: `enter` claims the key, the caller runs the body, and `leave` commits.

use std::ops::ControlFlow;
use std::time::Duration;

use idem_core::Identity;
use idem_core::claim::{Next, Obstacle};
use idem_core::fault::ErrorKind;
use idem_core::options::Options;

use super::codec::Ending;
use super::fate::Fate;
use super::ticket::{self, Hooks, Ticket};
use crate::dialect::Claim;
use crate::transaction::Transaction;
use crate::wire::Pending;
use crate::{Error, Name};

/// A call that has not started, so none of its clocks runs.
pub(super) struct Request<'a> {
    pub(super) name: &'a Name,
    pub(super) options: &'a Options,
    /// Whether the body's writes may have to be undone while its record stays.
    pub(super) stores_errors: bool,
    pub(super) identity: Identity,
}

pub(super) struct Attempt<'a> {
    pub(super) ticket: Ticket,
    options: &'a Options,
    stores_errors: bool,
}

pub(super) enum Entry {
    /// The transaction is open, and the key is ours.
    Run,
    /// Nothing is open. Enter again after this long.
    Pause(Duration),
    /// The body is not to run.
    End(Verdict),
}

/// How a call has ended. Nothing is open.
pub(super) struct Verdict {
    pub(super) fate: Fate,
    pub(super) hooks: Hooks,
}

impl From<Fate> for Verdict {
    fn from(fate: Fate) -> Self {
        Self { fate, hooks: Hooks::default() }
    }
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        Fate::Refused(error).into()
    }
}

impl<'a> Attempt<'a> {
    pub(super) fn start(request: Request<'a>) -> ControlFlow<Verdict, Self> {
        let Request { name, options, stores_errors, identity } = request;
        match Ticket::new(name, options, identity) {
            Ok(ticket) => ControlFlow::Continue(Self { ticket, options, stores_errors }),
            Err(fault) => ControlFlow::Break(Error::of(fault).into()),
        }
    }

    pub(super) fn enter<'t>(&'t mut self, mut tx: Transaction<'t>) -> Pending<'t, Entry> {
        Box::pin(async move {
            match self.contend(&mut tx).await {
                Ok(entry) => entry,
                Err(error) => Entry::End(tx.fail(error).await.into()),
            }
        })
    }

    async fn contend(&mut self, tx: &mut Transaction<'_>) -> Result<Entry, Error> {
        ticket::survey(tx, self.options)?;
        while let Some(obstacle) = self.claim(tx).await? {
            match self.ticket.decide(obstacle, tx.is_nested())? {
                Next::Replay(stored) => return Ok(Entry::End(Fate::Replayed(stored).into())),
                Next::Retry(Duration::ZERO) => {}
                Next::Retry(pause) => return Ok(Entry::Pause(pause)),
            }
        }
        Ok(Entry::Run)
    }

    /// Leaves the transaction ready for the body, or closes it and says what stood in the way.
    async fn claim(&mut self, tx: &mut Transaction<'_>) -> Result<Option<Obstacle>, Error> {
        let obstacle = match self.begin_and_insert(tx).await {
            Ok(Claim::Won(place)) => {
                self.ticket.admit(place)?;
                if self.stores_errors || self.ticket.intent.is_none() {
                    tx.mark().await?;
                }
                return Ok(None);
            }
            Ok(Claim::Lost(obstacle)) => obstacle,
            Err(error) => error.contention().ok_or(error)?,
        };
        tx.rollback().await?;
        tx.check_outer()?;
        match (obstacle, &self.ticket.intent) {
            (Obstacle::Busy, Some(intent)) => {
                tx.dialect().identify_holder(tx, &intent.address).await.map(Some)
            }
            (obstacle, _) => Ok(Some(obstacle)),
        }
    }

    async fn begin_and_insert(&self, tx: &mut Transaction<'_>) -> Result<Claim, Error> {
        let Some(bid) = self.ticket.bid() else {
            tx.begin(self.options.isolation).await?;
            return Ok(Claim::Won(None));
        };
        if !bid.evicts
            && !tx.is_nested()
            && let Some(found) = tx.dialect().peek(tx, &bid.intent.address).await?
        {
            return Ok(Claim::Lost(Obstacle::Record(found)));
        }
        tx.begin_ahead(self.options.isolation).await?;
        tx.dialect().claim(tx, bid).await
    }

    /// Ends the transaction. Unless the call is refused, the ending has happened just as it says.
    pub(super) fn leave<'t>(&'t self, mut tx: Transaction<'t>, ending: &'t Ending) -> Pending<'t, Verdict> {
        Box::pin(async move {
            match self.finish(&mut tx, ending).await {
                Ok(()) => {
                    Verdict { fate: Fate::Ran { failed: ending.failed }, hooks: self.ticket.take_hooks() }
                }
                Err(error) => tx.fail(error).await.into(),
            }
        })
    }

    async fn finish(&self, tx: &mut Transaction<'_>, ending: &Ending) -> Result<(), Error> {
        self.ticket.check_hooks(tx, ending)?;
        match self.ticket.completion(ending) {
            Some(completion) => {
                if ending.keeps_writes {
                    tx.check_balance()?;
                } else {
                    tx.undo().await?;
                }
                tx.dialect().store_and_commit(tx, completion).await
            }
            // With no record to store, only the mark can show that the transaction has failed.
            None if ending.keeps_writes => {
                tx.check_balance()?;
                tx.advance_mark(ErrorKind::TransactionLost).await?;
                tx.commit().await
            }
            None => tx.rollback().await,
        }
    }
}
