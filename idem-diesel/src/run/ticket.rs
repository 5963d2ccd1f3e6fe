//! One call's own state, alone or in a batch.

use idem_core::Identity;
use idem_core::call::{self, Call};
use idem_core::claim::{Claimant, Next, Obstacle};
use idem_core::fault::{ErrorKind, Fault};
use idem_core::intent::Intent;
use idem_core::options::Options;

use super::codec::Ending;
use crate::dialect::{Bid, Completion, Place};
use crate::transaction::Transaction;
use crate::{Error, Name};

pub(super) struct Ticket {
    /// `None` for a call without a key.
    pub(super) intent: Option<Intent>,
    pub(super) call: Call,
    pub(super) claimant: Claimant,
    place: Place,
}

impl Ticket {
    pub(super) fn new(name: &Name, options: &Options, identity: Identity) -> Result<Self, Fault> {
        if let Some(clash) = name.clash {
            return Err(clash.clone());
        }
        let intent = Intent::new(&name.text, options, identity)?;
        let call = call::new(intent.as_ref().map(|intent| &intent.address))?;
        Ok(Self { intent, call, claimant: Claimant::new(options.wait), place: None })
    }

    pub(super) fn bid(&self) -> Option<Bid<'_>> {
        Some(Bid { intent: self.intent.as_ref()?, evicts: self.claimant.evicts() })
    }

    /// Takes a claim that was won, and says whether the body may start.
    pub(super) fn admit(&mut self, place: Place) -> Result<(), Error> {
        self.place = place;
        self.intent.as_ref().map_or(Ok(()), Intent::may_run).map_err(Error::of)
    }

    pub(super) fn decide(&mut self, obstacle: Obstacle, nested: bool) -> Result<Next, Error> {
        let next = match &self.intent {
            Some(intent) => self.claimant.decide(obstacle, intent, nested),
            None => self.claimant.contended(&obstacle, nested).map(Next::Retry),
        };
        next.map_err(Error::of)
    }

    /// The body's hooks share the fate of its writes.
    pub(super) fn check_hooks(&self, tx: &Transaction<'_>, ending: &Ending) -> Result<(), Error> {
        if !ending.keeps_writes {
            self.drop_hooks();
        }
        if tx.is_callers() && !self.take_hooks().0.is_empty() {
            return Err(Error::of(ErrorKind::AfterCommitInTransaction));
        }
        Ok(())
    }

    pub(super) fn completion<'a>(&'a self, ending: &'a Ending) -> Option<Completion<'a>> {
        Some(Completion {
            intent: self.intent.as_ref()?,
            place: self.place.as_deref(),
            stored: ending.stored.as_ref()?,
        })
    }

    pub(super) fn drop_hooks(&self) {
        self.take_hooks();
    }

    pub(super) fn take_hooks(&self) -> Hooks {
        Hooks(call::take_hooks(&self.call))
    }
}

/// What the body left to be done after its commit.
#[derive(Default)]
pub(super) struct Hooks(Vec<call::Hook>);

impl Hooks {
    pub(super) fn run(self) {
        for hook in self.0 {
            hook();
        }
    }
}

/// Learns what the caller has open, and refuses options that cannot hold there.
pub(super) fn survey(tx: &mut Transaction<'_>, options: &Options) -> Result<(), Error> {
    tx.survey()?;
    if tx.is_callers() && options.isolation.is_some() {
        return Err(Error::of(ErrorKind::IsolationInTransaction));
    }
    Ok(())
}
