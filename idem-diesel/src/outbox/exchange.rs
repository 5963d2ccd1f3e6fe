//! A relay's transaction: under the lock, it writes down what has been sent, claims more, and renews its lease.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::claim::Claiming;
use super::claim_held::Crashed;
use super::claim_sent::{Pass, Seen, Window};
use super::crashes::{self, Caution};
use super::destination::Ids;
use super::floor;
use super::judge::{GivenUp, Unsettled};
use super::lane::Limits;
use super::leases::{self, InFlight, Leases};
use super::load::{Chosen, Sizes};
use super::locked::Locked;
use super::overview::Overview;
use super::queues::Queues;
use super::room::Room;
use crate::error::Error;
use crate::store::Store;
use crate::transaction::state::Transaction;

const PASS_LENGTH: Duration = Duration::from_secs(1);

/// What one exchange leaves for the next.
#[derive(Clone, Copy)]
pub(super) struct Bookmark {
    pass: Option<Pass>,
    seen: Seen,
    /// The highest position that the relay has seen, and the floor that it last read.
    highest: i64,
    floor: i64,
    /// The database's time at the last exchange. Leases that ended earlier have been handled.
    since: i64,
    /// The number of the lease that the last exchange wrote.
    lease: Option<i64>,
    /// The two tables take turns at going first, so that neither starves the other.
    starts_with_held: bool,
    pub(super) sizes: Sizes,
}

impl Bookmark {
    pub(super) fn new() -> Self {
        Self {
            pass: None,
            seen: Seen::default(),
            highest: 0,
            floor: 0,
            since: 0,
            lease: None,
            starts_with_held: true,
            sizes: Sizes::UNKNOWN,
        }
    }
}

pub(super) struct Exchange<'a> {
    pub(super) store: &'a Store,
    pub(super) limits: Limits,
    pub(super) relay: i64,
    pub(super) unsettled: &'a Unsettled,
    pub(super) own: &'a InFlight,
    /// The part of `own` whose sends take unusually long.
    pub(super) stalled: &'a InFlight,
    /// For `Window::own`.
    pub(super) ages: &'a HashMap<i64, bool>,
    /// `None` claims nothing.
    pub(super) room: Option<&'a Room>,
    /// `None` unless this is `run_once`.
    pub(super) given_up: Option<&'a GivenUp>,
    /// The position at which a new pass begins. `None` is the floor.
    pub(super) start: Option<i64>,
    pub(super) bookmark: Bookmark,
}

pub(super) struct Exchanged {
    pub(super) bookmark: Bookmark,
    pub(super) chosen: Vec<Chosen>,
    /// Whether the one message that was chosen must be sent alone, as it may kill the process.
    pub(super) is_alone: bool,
    pub(super) moved: usize,
    pub(super) parked: u64,
    /// Whether it has looked at the outbox from its start.
    pub(super) is_pass_new: bool,
    pub(super) next_due: Option<Duration>,
    pub(super) oldest: Option<Duration>,
}

impl Exchange<'_> {
    pub(super) async fn run(&self, tx: &mut Transaction<'_>) -> Result<Exchanged, Error> {
        let table = self.store.valid_table()?;
        let may_have_content = leases::lock(tx, table, self.limits.lease).await?;
        let mut old_pass = self.bookmark.pass.filter(|pass| pass.started.elapsed() < PASS_LENGTH);
        let mut overview =
            Overview::read(tx, self.store, old_pass.map(|pass| pass.first).or(self.start)).await?;
        let since = self.start.unwrap_or(self.bookmark.since);
        let leases = Leases::take(tx, table, self.relay, since, overview.now).await?;
        // A failover that lost the last exchange brings back messages from before the pass. So the pass goes on only if that
        // exchange's lease is still there.
        if old_pass.take_if(|_| leases.own.is_none() || leases.own != self.bookmark.lease).is_some() {
            overview = Overview::read(tx, self.store, self.start).await?;
        }
        let mut locked = Locked {
            tx,
            table,
            limits: self.limits,
            now: overview.now,
            has_held: overview.oldest_held.is_some(),
            due_times: overview.held_due_at.into_iter().collect(),
            queues: Queues::new(overview.queue_due_at.is_none()),
        };
        let mut done = Exchanged {
            bookmark: Bookmark { since: overview.now, pass: None, ..self.bookmark },
            chosen: Vec::new(),
            is_alone: false,
            moved: 0,
            parked: 0,
            is_pass_new: old_pass.is_none(),
            next_due: None,
            oldest: overview.oldest(),
        };
        locked.settle(self.unsettled).await?;

        let mut largest_lapsed = None;
        for lapsed in &leases.lapsed {
            if let Some(schedule) =
                crashes::blame(locked.tx, table, lapsed, self.limits.attempts, locked.now).await?
            {
                done.parked += u64::from(schedule.is_parked);
                locked.due_times.extend(schedule.due_at);
                locked.has_held = true;
            } else if lapsed.messages > 1 {
                largest_lapsed = largest_lapsed.max(Some(lapsed.messages));
            }
        }
        // Leases that lapse together count as one crash.
        let mut caution = largest_lapsed.into_iter().fold(Caution::of(&overview), Caution::after_crash);
        if let Some(room) = self.room.and_then(|room| self.narrowed(room, caution)) {
            let last = overview.last_position.unwrap_or(i64::MIN);
            let window = Window {
                pass: old_pass.unwrap_or(Pass {
                    first: overview.first_position,
                    last,
                    started: Instant::now(),
                }),
                front: self.bookmark.seen.front,
                in_flight: leases.of_others.messages + self.own.messages - self.stalled.messages,
                own: self.ages,
                stalled: &self.stalled.lanes,
                may_have_content,
            };
            self.claim(&mut locked, room, &leases.of_others, window, &mut done).await?;
            done.is_alone |= caution.limit() == Some(1);
        }

        let mut own = self.own.clone();
        own.lanes.extend(done.chosen.iter().map(|lane| lane.claim.lane));
        own.messages += done.chosen.iter().map(|lane| lane.messages.len()).sum::<usize>();
        let lease_end = locked.after(self.limits.lease);
        done.bookmark.lease = leases.add(locked.tx, table, self.relay, &own, lease_end).await?;
        locked.queues.write(locked.tx, table).await?;
        caution = caution.after_claim(own.messages - self.own.messages);
        if caution != Caution::of(&overview) {
            caution.write(locked.tx, table).await?;
        }
        self.raise_floor(locked.tx, &overview, &mut done).await?;
        let due_times =
            locked.due_times.iter().copied().chain(locked.queues.due_times()).chain(overview.due_times());
        done.next_due = overview.until_first(due_times);
        Ok(done)
    }

    /// The room, reduced to the limit that applies after a crash. `None` if nothing is left.
    fn narrowed(&self, room: &Room, caution: Caution) -> Option<Room> {
        let messages = match caution.limit() {
            None => room.messages,
            Some(1) => usize::from(self.own.messages == 0),
            Some(limit) => limit.saturating_sub(room.batch_size - room.messages).min(room.messages),
        };
        let batch_size = caution.limit().map_or(room.batch_size, |limit| limit.min(room.batch_size));
        (messages > 0).then(|| Room { messages, batch_size, ..room.clone() })
    }

    async fn claim(
        &self,
        locked: &mut Locked<'_, '_>,
        room: Room,
        of_others: &InFlight,
        window: Window<'_>,
        done: &mut Exchanged,
    ) -> Result<(), Error> {
        let given_up = self.given_up.iter().flat_map(|given_up| &given_up.lanes);
        let mut claiming = Claiming {
            locked,
            room,
            busy: of_others.lanes.iter().chain(&self.own.lanes).chain(given_up).copied().collect(),
            is_spawned: self.given_up.is_none(),
            is_sending: self.own.messages > 0,
            sizes: self.bookmark.sizes,
            ids: Ids::default(),
            started: Instant::now(),
            chosen: Vec::new(),
            moved: 0,
        };
        let pass = window.pass;
        let mut window = Some(window);
        done.bookmark.starts_with_held = !self.bookmark.starts_with_held;
        for is_held in [self.bookmark.starts_with_held, !self.bookmark.starts_with_held] {
            if claiming.room.is_full() {
                break;
            } else if is_held {
                let crashed = claiming.claim_due().await?;
                done.is_alone = crashed == Some(Crashed::Taken);
                // Held lanes keep going first until the suspect message has been sent alone.
                done.bookmark.starts_with_held |= crashed == Some(Crashed::Waiting);
                claiming.claim_queued(self.given_up.map(|given_up| &given_up.destinations)).await?;
            } else if let Some(window) = window.take() {
                done.bookmark.seen = claiming.claim_sent(window).await?;
            }
        }
        let Seen { front, is_full } = done.bookmark.seen;
        let goes_on = is_full && (claiming.moved > 0 || !claiming.chosen.is_empty());
        done.bookmark.pass =
            front.filter(|_| goes_on && window.is_none()).map(|(first, _)| Pass { first, ..pass });
        done.bookmark.sizes = claiming.sizes;
        done.chosen = claiming.chosen;
        done.moved = claiming.moved;
        Ok(())
    }

    async fn raise_floor(
        &self,
        tx: &mut Transaction<'_>,
        overview: &Overview,
        done: &mut Exchanged,
    ) -> Result<(), Error> {
        let bookmark = &mut done.bookmark;
        if done.is_pass_new && self.start.is_none() {
            bookmark.floor = overview.first_position;
        }
        bookmark.highest = overview.last_position.unwrap_or(bookmark.highest);
        // A pass that goes on has its own start, so the floor can wait for its end.
        let is_due = bookmark.pass.is_none() || done.is_pass_new;
        let table = self.store.valid_table()?;
        if is_due && bookmark.highest - bookmark.floor >= floor::MIN_GAIN && floor::is_kept(tx, table).await?
        {
            floor::raise(tx, table, overview.last_position).await?;
        }
        Ok(())
    }
}
