//! Many calls of one operation, in rounds that each are one transaction.
//!
//! A round claims its keys, hands their events to the body in groups with a savepoint around each, stores the
//! results and commits. An event whose key is in the round already, or is held elsewhere, waits for a later one.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use idem_core::claim::{Claimant, Next};
use idem_core::fault::ErrorKind;
use idem_core::options::Options;

use super::codec::Ending;
use super::fate::Fate;
use super::ticket::{self, Ticket};
use crate::dialect::{Claim, FORGET, addressing};
use crate::transaction::Transaction;
use crate::{Call, Error, Identity, Name};

/// Each key holds a lock until the commit, and PostgreSQL's default lock table has about 6,400 for everyone.
const MAX_ROUND_EVENTS: usize = 256;
/// Bounds the stored requests that one statement carries.
const MAX_ROUND_BYTES: usize = 16 << 20;

struct Member {
    /// The event's position in the batch.
    index: usize,
    ticket: Ticket,
    /// It shared a round that failed, so it gets a round to itself.
    is_suspect: bool,
    has_bid: bool,
}

pub(super) struct Batch<'a> {
    options: &'a Options,
    group_size: usize,
    pub(super) fates: Vec<Option<Fate>>,
    waiting: VecDeque<Member>,
    /// The pause before the next round.
    pause: Duration,
    /// The round's claimed events that have not run. The first group is the body's.
    groups: VecDeque<Vec<Member>>,
    /// The round's claimed events that will not run again.
    ended: Vec<(Member, Ending)>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(name: &Name, options: &'a Options, grouped: bool, identities: Vec<Identity>) -> Self {
        let (mut fates, mut waiting) = (Vec::new(), VecDeque::new());
        for (index, identity) in identities.into_iter().enumerate() {
            fates.push(match Ticket::new(name, options, identity) {
                Ok(ticket) => {
                    waiting.push_back(Member { index, ticket, is_suspect: false, has_bid: false });
                    None
                }
                Err(fault) => Some(Fate::Refused(Error::of(fault))),
            });
        }
        let group_size = if grouped { MAX_ROUND_EVENTS } else { 1 };
        Self {
            options,
            group_size,
            fates,
            waiting,
            pause: Duration::ZERO,
            groups: VecDeque::new(),
            ended: Vec::new(),
        }
    }

    /// The events that the body is to run now.
    pub(super) fn group(&self) -> impl Iterator<Item = (usize, &Call)> {
        self.groups.front().into_iter().flatten().map(|member| (member.index, &member.ticket.call))
    }

    /// Gets a group ready, or answers `false` once every event has its fate.
    pub(super) async fn advance(&mut self, mut tx: Transaction<'_>) -> bool {
        while self.groups.is_empty() {
            self.commit(&mut tx).await;
            if tx.is_outer_lost() {
                self.void();
            }
            if self.waiting.is_empty() {
                return false;
            }
            if let Err(error) = self.survey(&mut tx) {
                let waiting = std::mem::take(&mut self.waiting);
                self.refuse(waiting, &error);
                return false;
            }
            if !self.pause.is_zero() {
                tx.pause(std::mem::take(&mut self.pause)).await;
            }
            self.open_round(&mut tx).await;
        }
        true
    }

    fn survey(&self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        ticket::survey(tx, self.options)?;
        // There the locks of all rounds would add up.
        if tx.is_callers() && self.fates.len() > MAX_ROUND_EVENTS {
            return Err(Error::of(ErrorKind::BatchTooLarge));
        }
        Ok(())
    }

    /// Takes a round's events off the queue, each with the later ones that have its key.
    fn draw(&mut self) -> Vec<(Member, Vec<Member>)> {
        let mut round: Vec<(Member, Vec<Member>)> = Vec::new();
        let (mut positions, mut bytes) = (HashMap::new(), 0);
        while let Some(mut member) = self.waiting.pop_front() {
            let is_full = round.len() == MAX_ROUND_EVENTS || bytes > MAX_ROUND_BYTES;
            if round.first().is_some_and(|(first, _)| is_full || first.is_suspect || member.is_suspect) {
                self.waiting.push_front(member);
                break;
            }
            // Time spent in the queue does not count toward `wait`.
            if !std::mem::replace(&mut member.has_bid, true) {
                member.ticket.claimant = Claimant::new(self.options.wait);
            }
            let intent = member.ticket.intent.as_ref();
            bytes += intent.and_then(|intent| intent.request.as_ref()).map_or(0, String::len);
            let position =
                intent.map(|intent| *positions.entry(intent.address.clone()).or_insert(round.len()));
            match position.and_then(|position| round.get_mut(position)) {
                Some((_, twins)) => twins.push(member),
                None => round.push((member, Vec::new())),
            }
        }
        round
    }

    async fn open_round(&mut self, tx: &mut Transaction<'_>) {
        let round = self.draw();
        let claims = match self.claim(tx, &round).await {
            Ok(claims) => claims,
            Err(error) => {
                let error = tx.fail(error).await;
                let Some(obstacle) = error.contention() else {
                    return self.refuse(
                        round.into_iter().flat_map(|(first, twins)| [first].into_iter().chain(twins)),
                        &error,
                    );
                };
                vec![Claim::Lost(obstacle); round.len()]
            }
        };

        let (mut admitted, mut postponed) = (Vec::new(), Vec::new());
        for ((mut member, twins), claim) in round.into_iter().zip(claims) {
            match claim {
                Claim::Won(place) => {
                    postponed.extend(twins);
                    match member.ticket.admit(place) {
                        Ok(()) => admitted.push(member),
                        Err(error) => self.release(member, error),
                    }
                }
                Claim::Lost(obstacle) => {
                    for mut member in [member].into_iter().chain(twins) {
                        match member.ticket.decide(obstacle.clone(), tx.is_nested()) {
                            Ok(Next::Replay(stored)) => {
                                self.fates[member.index] = Some(Fate::Replayed(stored));
                            }
                            Ok(Next::Retry(pause)) => {
                                self.pause = self.pause.max(pause);
                                postponed.push(member);
                            }
                            Err(error) => self.refuse([member], &error),
                        }
                    }
                }
            }
        }
        self.requeue(postponed);
        let mut admitted = admitted.into_iter().peekable();
        while admitted.peek().is_some() {
            self.groups.push_back(admitted.by_ref().take(self.group_size).collect());
        }
    }

    /// Gives one claim for each of the round's keys, and leaves the mark after them.
    async fn claim(
        &self,
        tx: &mut Transaction<'_>,
        round: &[(Member, Vec<Member>)],
    ) -> Result<Vec<Claim>, Error> {
        let bids: Vec<_> = round.iter().filter_map(|(member, _)| member.ticket.bid()).collect();
        tx.begin(self.options.isolation).await?;
        let mut claims = tx.dialect().claim_all(tx, &bids).await?.into_iter();
        tx.mark().await?;
        let claim = |(member, _): &(Member, _)| {
            member.ticket.bid().and_then(|_| claims.next()).unwrap_or(Claim::Won(None))
        };
        Ok(round.iter().map(claim).collect())
    }

    /// Takes the endings of the group that ran: one for each event, or a single one if the group failed.
    pub(super) async fn record(&mut self, mut tx: Transaction<'_>, endings: Vec<Ending>) {
        let group = self.groups.pop_front().unwrap_or_default();
        let is_whole = endings.len() == group.len() && endings.iter().all(|ending| ending.keeps_writes);
        let kept = if is_whole { keep(&mut tx, &group, &endings).await } else { Ok(()) };

        if !is_whole || kept.is_err() {
            for member in &group {
                member.ticket.drop_hooks();
            }
            if let Err(error) = tx.undo().await {
                let error = tx.fail(error).await;
                let ended = std::mem::take(&mut self.ended).into_iter();
                let ran = ended.filter_map(|(member, ending)| ending.stored.map(|_| member));
                let unrun = std::mem::take(&mut self.groups).into_iter().flatten();
                return self.lose(ran.chain(group).chain(unrun).collect(), &error);
            }
            // One event at a time finds the one that failed.
            if group.len() > 1 {
                return group.into_iter().rev().for_each(|member| self.groups.push_front(vec![member]));
            }
        }
        for (member, ending) in group.into_iter().zip(endings) {
            if let Err(error) = &kept {
                self.release(member, error.clone());
            } else {
                self.fates[member.index] = Some(Fate::Ran { failed: ending.failed });
                self.ended.push((member, ending));
            }
        }
    }

    async fn commit(&mut self, tx: &mut Transaction<'_>) {
        let (kept, released): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.ended).into_iter().partition(|(_, ending)| ending.stored.is_some());
        if kept.is_empty() {
            return drop(tx.rollback().await);
        }
        let Err(error) = store_and_commit(tx, &kept, &released).await else {
            return kept.iter().for_each(|(member, _)| member.ticket.take_hooks().run());
        };
        let error = tx.fail(error).await;
        self.lose(kept.into_iter().map(|(member, _)| member).collect(), &error);
    }

    /// Takes the events of a round that was rolled back.
    fn lose(&mut self, mut members: Vec<Member>, error: &Error) {
        if members.len() == 1 || error.is_retryable() {
            return self.refuse(members, error);
        }
        // One event's constraint must not fail the others for good.
        for member in &mut members {
            self.fates[member.index] = None;
            member.is_suspect = true;
            member.ticket.drop_hooks();
        }
        self.requeue(members);
    }

    /// Takes back what earlier rounds reported, as it has gone with the caller's transaction.
    fn void(&mut self) {
        self.waiting.clear();
        for fate in self.fates.iter_mut().filter(|fate| !matches!(fate, Some(Fate::Refused(_)))) {
            *fate = Some(Fate::Refused(Error::of(ErrorKind::Serialization)));
        }
    }

    fn requeue(&mut self, mut members: Vec<Member>) {
        members.sort_by_key(|member| member.index);
        members.into_iter().rev().for_each(|member| self.waiting.push_front(member));
    }

    /// Refuses an event that holds its key, which the commit then frees.
    fn release(&mut self, member: Member, error: Error) {
        self.fates[member.index] = Some(Fate::Refused(error));
        self.ended.push((member, Ending::RELEASE));
    }

    fn refuse(&mut self, members: impl IntoIterator<Item = Member>, error: &Error) {
        for member in members {
            self.fates[member.index] = Some(Fate::Refused(error.clone()));
        }
    }
}

async fn keep(tx: &mut Transaction<'_>, group: &[Member], endings: &[Ending]) -> Result<(), Error> {
    for (member, ending) in group.iter().zip(endings) {
        member.ticket.check_hooks(tx, ending)?;
    }
    tx.check_balance()?;
    tx.advance_mark(ErrorKind::TransactionLost).await
}

async fn store_and_commit(
    tx: &mut Transaction<'_>,
    kept: &[(Member, Ending)],
    released: &[(Member, Ending)],
) -> Result<(), Error> {
    let completions: Vec<_> =
        kept.iter().filter_map(|(member, ending)| member.ticket.completion(ending)).collect();
    tx.dialect().store_all(tx, &completions).await?;
    for (member, _) in released {
        if let Some(intent) = &member.ticket.intent {
            tx.execute(addressing(FORGET, &intent.address).int("nested", 0)).await?;
        }
    }
    tx.commit().await
}
