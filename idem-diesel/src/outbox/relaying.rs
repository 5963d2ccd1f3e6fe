//! A relay's turn on one store. Sending goes on meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use idem_core::random;

use super::claim_sent::MAX_STANDSTILL;
use super::exchange::{Bookmark, Exchange};
use super::judge::{Judge, Relayed, Unsettled};
use super::lane::{Lane, Limits, Origin};
use super::leases::InFlight;
use super::load::load;
use super::overview::Overview;
use super::room::Room;
use super::senders::Senders;
use crate::driver::interface::BoxFuture;
use crate::error::Error;
use crate::store::Store;
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::worker::run::{Assignment, Turn, Work};
use crate::worker::wake::Watch;

/// How often a relay ignores the floor, in case someone has reset the positions.
const WHOLE_PASS_INTERVAL: Duration = Duration::from_secs(60);
/// How soon a store looks again, while other stores have all of the relay's room.
const PAUSE_WITHOUT_ROOM: Duration = Duration::from_millis(20);

pub(super) struct Relaying {
    store: Store,
    limits: Limits,
    senders: Arc<Senders>,
    origin: Origin,
    id: i64,
    /// Each lane's number of messages, and when it was claimed.
    in_flight: HashMap<i64, (usize, Instant)>,
    /// Whether what is in flight is one message that may kill the process.
    is_sending_alone: bool,
    /// Whether the table may have a lease of this relay's.
    may_have_lease: bool,
    judge: Judge,
    unsettled: Unsettled,
    bookmark: Bookmark,
    whole_pass_at: Instant,
    watch: Option<Watch>,
}

/// What a look at the tables has found.
#[derive(Default)]
struct Found {
    lanes: Vec<Lane>,
    /// How many messages it has claimed or moved.
    messages: usize,
    /// Whether another look may find more at once.
    has_more: bool,
    next_due: Option<Duration>,
}

impl Work for Relaying {
    const WORKER: &str = "relay";

    type Counts = Relayed;

    fn turn<'a>(
        &'a mut self,
        pool: &'a dyn DynPool,
        may_start: bool,
        counts: &'a mut Relayed,
    ) -> BoxFuture<'a, Turn> {
        Box::pin(async move {
            let (next_tick, room) = self.collect_ended(counts);
            self.senders.wake(pool.mode());
            self.is_sending_alone &= !self.in_flight.is_empty();
            let lacks_room = may_start && room.is_full() && self.in_flight.is_empty();
            let room = Some(room).filter(|room| may_start && !room.is_full() && !self.is_sending_alone);

            let mut looked = Ok(Found::default());
            if room.is_some() || self.has_to_write() {
                let this = &mut *self;
                let counts = &mut *counts;
                looked = pool.with(|tx, _| Box::pin(this.look(tx, room, counts))).await;
            }
            let (found, result) =
                looked.map_or_else(|error| (Found::default(), Err(error)), |found| (found, Ok(())));
            self.send(found.lanes);
            self.senders.wake(pool.mode());

            let is_sending = !self.in_flight.is_empty();
            let after_send = self.watch.as_ref().and_then(|watch| watch.pause(found.messages));
            let pauses = [
                found.has_more.then_some(Duration::ZERO),
                found.next_due,
                after_send.filter(|_| may_start && result.is_ok()),
                is_sending.then(|| next_tick.min(self.senders.dispatch().until_stall())),
                lacks_room.then_some(PAUSE_WITHOUT_ROOM),
            ];
            let waits_for_room = lacks_room && self.senders.dispatch().is_sending();
            Turn {
                next: pauses.into_iter().flatten().min(),
                is_idle: !(found.has_more || is_sending || waits_for_room),
                result,
            }
        })
    }
}

impl Relaying {
    pub(super) fn new(
        Assignment { store, alarm, is_spawned }: Assignment,
        limits: Limits,
        senders: Arc<Senders>,
    ) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let origin = Origin { number: NEXT_NUMBER.fetch_add(1, Relaxed), alarm };
        let table = store.valid_table().ok().filter(|_| is_spawned);
        Self {
            watch: table.map(|table| Watch::start(Self::WORKER, table, origin.alarm.clone())),
            judge: Judge::new(origin.number, limits.attempts, is_spawned),
            store,
            limits,
            senders,
            origin,
            // The fallback is safe: relays that share an id only send more duplicates.
            id: random::positive().unwrap_or(1),
            in_flight: HashMap::default(),
            is_sending_alone: false,
            may_have_lease: false,
            unsettled: Unsettled::default(),
            bookmark: Bookmark::new(),
            whole_pass_at: Instant::now(),
        }
    }

    /// Takes the lanes that have ended out of those in flight. Returns the time until the next tick, and the room.
    fn collect_ended(&mut self, counts: &mut Relayed) -> (Duration, Room) {
        let mut dispatch = self.senders.dispatch();
        let next_tick = dispatch.tick(Instant::now());
        // Judging a destination to be down ends the lanes that wait for it.
        while let Some(ended) = dispatch.take_ended(self.origin.number) {
            for lane in &ended {
                self.in_flight.remove(&lane.claim.lane);
            }
            count(counts, self.judge.judge(ended, &mut dispatch, &mut self.unsettled));
        }
        (next_tick, dispatch.room(self.origin.number))
    }

    fn has_to_write(&self) -> bool {
        self.may_have_lease || !self.unsettled.lanes.is_empty() || !self.in_flight.is_empty()
    }

    async fn look(
        &mut self,
        mut tx: Transaction<'_>,
        room: Option<Room>,
        counts: &mut Relayed,
    ) -> Result<Found, Error> {
        let start = (self.whole_pass_at.elapsed() >= WHOLE_PASS_INTERVAL).then_some(0);
        if start.is_some() {
            self.whole_pass_at = Instant::now();
        }
        if !self.has_to_write() {
            let overview = Overview::read_alone(&mut tx, &self.store, start).await?;
            set_oldest(overview.oldest());
            if !overview.has_work() {
                return Ok(Found {
                    next_due: overview.until_first(overview.due_times()),
                    ..Found::default()
                });
            }
        }
        let own = self.in_flight_of(self.in_flight.keys().copied());
        let stalled = self.in_flight_of(self.senders.dispatch().stalled_lanes(self.origin.number));
        let ages =
            self.in_flight.iter().map(|(lane, (_, at))| (*lane, at.elapsed() >= MAX_STANDSTILL)).collect();
        let exchange = &Exchange {
            store: &self.store,
            limits: self.limits,
            relay: self.id,
            unsettled: &self.unsettled,
            own: &own,
            stalled: &stalled,
            ages: &ages,
            room: room.as_ref(),
            given_up: self.judge.given_up.as_ref(),
            start,
            bookmark: self.bookmark,
        };
        self.may_have_lease = true;
        let done =
            tx.run_in_own(self.store.limits().busy_timeout, |tx, _| Box::pin(exchange.run(tx))).await?;

        self.unsettled = Unsettled::default();
        self.bookmark = done.bookmark;
        self.may_have_lease = !done.chosen.is_empty();
        self.is_sending_alone |= done.is_alone;
        count(counts, Relayed { parked: done.parked, ..Relayed::default() });
        set_oldest(done.oldest);
        let lanes = load(&mut tx, &self.store, &self.origin, done.chosen, &mut self.bookmark.sizes).await?;
        Ok(Found {
            messages: done.moved + lanes.iter().map(|lane| lane.messages.len()).sum::<usize>(),
            has_more: room.is_some() && (done.moved > 0 || (lanes.is_empty() && !done.is_pass_new)),
            next_due: done.next_due,
            lanes,
        })
    }

    fn in_flight_of(&self, lanes: impl Iterator<Item = i64>) -> InFlight {
        let lanes: HashSet<_> = lanes.collect();
        let messages = lanes.iter().filter_map(|lane| self.in_flight.get(lane)).map(|(count, _)| count).sum();
        InFlight { lanes, messages }
    }

    fn send(&mut self, lanes: Vec<Lane>) {
        let mut dispatch = self.senders.dispatch();
        for lane in lanes {
            self.in_flight.insert(lane.claim.lane, (lane.messages.len(), lane.claim.at));
            dispatch.add(lane);
        }
    }
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
fn count(total: &mut Relayed, new: Relayed) {
    for (outcome, total, new) in [
        ("delivered", &mut total.delivered, new.delivered),
        ("refused", &mut total.refused, new.refused),
        ("parked", &mut total.parked, new.parked),
        ("unavailable", &mut total.unavailable, new.unavailable),
    ] {
        *total += new;
        #[cfg(feature = "metrics")]
        if new > 0 {
            metrics::counter!("idem_outbox_messages_total", "outcome" => outcome).increment(new);
        }
    }
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
fn set_oldest(oldest: Option<Duration>) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("idem_outbox_oldest_seconds").set(oldest.unwrap_or_default());
}
