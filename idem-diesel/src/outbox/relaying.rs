//! A relay's turn: in one short transaction, write down what has been sent and claim more. Sending goes on meanwhile.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use idem_core::random;

use super::claim::{self, Claimed, Front, Pass, Room};
use super::held::Schedule;
use super::lanes::{Lane, Progress, Senders};
use super::leases::{self, InFlight};
use super::operators::Overview;
use super::settle::{SentLane, settle};
use super::wake::Watch;
use crate::driver::interface::BoxFuture;
use crate::error::Error;
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::worker::builder::{Reporter, Settings};
use crate::worker::run::{Turn, Work};
use crate::worker::signal::Signal;

/// The most that a relay claims of payloads at once.
const MAX_BYTES: i64 = 16 << 20;
const PASS_LENGTH: Duration = Duration::from_secs(1);
/// A broker that is back must not have to wait as long as a message that is refused again and again.
const MAX_PAUSE_WHILE_UNAVAILABLE: Duration = Duration::from_secs(10);
/// A lane whose send takes longer leaves its room to others.
const SLOW_SEND: Duration = Duration::from_secs(1);

/// What a [`Relay`](super::Relay) has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Relayed {
    /// Messages that its closure has accepted.
    pub delivered: u64,
    /// Sends that were refused.
    pub refused: u64,
    /// Messages that it has parked after their last refusal.
    pub parked: u64,
    /// Sends that found the broker unavailable, or hung. `run_once` ends after the first.
    pub unavailable: u64,
}

pub(super) struct Relaying {
    settings: Settings,
    batch_size: usize,
    lease: Duration,
    senders: Arc<Senders>,
    pub(super) reporter: Reporter<Relayed>,
    id: i64,
    in_flight: Vec<Arc<Lane>>,
    /// Lanes that have ended, until that has committed.
    unsettled: Vec<SentLane>,
    pass: Option<Pass>,
    front: Front,
    watch: Option<Arc<Watch>>,
    /// How often in a row the broker was unavailable, and until when the relay pauses for it.
    outage: (i64, Option<Instant>),
}

/// What a turn has found.
#[derive(Default)]
struct Found {
    claimed: Claimed,
    /// How long until a held message is due.
    next_due: Option<Duration>,
    is_pass_new: bool,
}

impl Work for Relaying {
    fn turn<'a>(&'a mut self, pool: &'a dyn DynPool, signal: &'a Arc<Signal>) -> BoxFuture<'a, Turn> {
        Box::pin(async move {
            if self.watch.is_none() && self.reporter.is_spawned() {
                self.watch = self.settings.store.valid_table().ok().map(|table| Watch::start(table, signal));
            }
            let room = self.collect_ended();
            let outage_left = self.outage_left();
            let may_claim = !signal.is_stopped() && !self.reporter.has_failed() && outage_left.is_none();
            let (this, room) =
                (&*self, Some(room).filter(|room| may_claim && room.messages > 0 && room.bytes > 0));
            let exchanged = if room.is_none() && self.unsettled.is_empty() && self.in_flight.is_empty() {
                Ok((Found::default(), None))
            } else {
                pool.with(|tx, _| Box::pin(this.exchange(tx, room))).await
            };
            let (found, result) = match exchanged {
                Ok((found, pass)) => {
                    (self.pass, self.front) = (pass, found.claimed.front);
                    self.unsettled.clear();
                    (found, Ok(()))
                }
                Err(error) => (Found::default(), Err(error)),
            };
            let Found { claimed: Claimed { lanes, has_moved_any, .. }, next_due, is_pass_new } = found;
            let has_more =
                result.is_ok() && room.is_some() && (has_moved_any || (lanes.is_empty() && !is_pass_new));
            let claimed = lanes.iter().map(|lane| lane.messages.len()).sum();
            self.in_flight.extend(self.senders.add(lanes, pool.mode(), signal));

            let after_send =
                self.watch.as_ref().map(|watch| watch.pause(claimed)).filter(|_| result.is_ok() && may_claim);
            let renewal = (!self.in_flight.is_empty()).then(|| (self.lease / 4).min(SLOW_SEND));
            let pause = [next_due, after_send, renewal]
                .into_iter()
                .flatten()
                .fold(outage_left.unwrap_or(self.settings.interval), Duration::min);
            self.reporter.end_turn("relay", result);
            Turn {
                pause: if has_more { Duration::ZERO } else { pause },
                is_idle: !has_more && self.in_flight.is_empty(),
            }
        })
    }
}

impl Relaying {
    pub(super) fn new(
        settings: Settings,
        batch_size: usize,
        lease: Duration,
        senders: Arc<Senders>,
        reporter: Reporter<Relayed>,
    ) -> Self {
        Self {
            settings,
            batch_size,
            lease,
            senders,
            reporter,
            // Relays that share an id only send more duplicates.
            id: random::positive().unwrap_or(1),
            in_flight: Vec::new(),
            unsettled: Vec::new(),
            pass: None,
            front: None,
            watch: None,
            outage: (0, None),
        }
    }

    /// Takes the lanes that have ended out of those in flight, and returns the room that there is then.
    fn collect_ended(&mut self) -> Room {
        let mut room =
            Room { messages: self.batch_size, bytes: MAX_BYTES, batch_size: self.batch_size, can_wait: true };
        for lane in std::mem::take(&mut self.in_flight) {
            let progress = self.senders.progress(&lane);
            if progress.has_ended {
                self.note_ended(&lane, progress);
                continue;
            }
            if progress.sending_since.is_none_or(|since| since.elapsed() < SLOW_SEND) {
                room.messages = room.messages.saturating_sub(lane.claimed.messages.len());
                let bytes: usize = lane.claimed.messages.iter().map(|message| message.bytes().len()).sum();
                room.bytes -= i64::try_from(bytes).unwrap_or(MAX_BYTES);
            }
            self.in_flight.push(lane);
        }
        room.can_wait = self.reporter.is_spawned() || !self.in_flight.is_empty();
        room
    }

    fn note_ended(&mut self, lane: &Lane, Progress { delivered, failure, .. }: Progress) {
        let (delivered, rest) = lane.claimed.messages.split_at(delivered);
        let (limits, mut counts, mut refused) = (self.settings.attempts, Relayed::default(), None);
        counts.delivered = delivered.len() as u64;
        if !delivered.is_empty() && self.outage.1.is_none() {
            self.outage.0 = 0;
        }
        match failure.zip(rest.first()) {
            Some((failure, message)) if failure.is_refused => {
                let attempts = message.row().attempts + 1;
                let pause = (!limits.are_used_up(attempts)).then(|| limits.pause_after(attempts));
                (counts.refused, counts.parked) = (1, u64::from(pause.is_none()));
                #[cfg(feature = "tracing")]
                tracing::warn!(target: "idem", id = message.id(), attempts, is_parked = pause.is_none(), "message refused");
                refused =
                    Some((message.clone(), Schedule { attempts, pause, last_error: Some(failure.reason) }));
            }
            Some(_) => {
                counts.unavailable = 1;
                if self.outage.1.is_none() {
                    let pause = limits
                        .pause_after(self.outage.0 + 1)
                        .min(random::jitter(MAX_PAUSE_WHILE_UNAVAILABLE));
                    self.outage = (self.outage.0 + 1, Some(Instant::now() + pause));
                    #[cfg(feature = "tracing")]
                    tracing::warn!(target: "idem", seconds = pause.as_secs_f64(), "broker unavailable");
                }
            }
            None => {}
        }
        self.count(counts);
        let (lane, is_held) = (lane.claimed.lane, lane.claimed.is_held);
        self.unsettled.push(SentLane { lane, is_held, delivered: delivered.to_vec(), refused });
    }

    fn count(&mut self, new: Relayed) {
        let total = &mut self.reporter.counts;
        for (_outcome, total, new) in [
            ("delivered", &mut total.delivered, new.delivered),
            ("refused", &mut total.refused, new.refused),
            ("parked", &mut total.parked, new.parked),
            ("unavailable", &mut total.unavailable, new.unavailable),
        ] {
            *total += new;
            #[cfg(feature = "metrics")]
            #[allow(clippy::used_underscore_binding)]
            if new > 0 {
                metrics::counter!("idem_outbox_messages_total", "outcome" => _outcome).increment(new);
            }
        }
    }

    /// How long the relay still pauses for its broker. For `run_once` that pause never ends.
    fn outage_left(&mut self) -> Option<Duration> {
        let left = self.outage.1?.saturating_duration_since(Instant::now());
        if left.is_zero() && self.reporter.is_spawned() {
            self.outage.1 = None;
            self.senders.is_halted.store(false, SeqCst);
            return None;
        }
        Some(if self.reporter.is_spawned() { left } else { self.settings.interval })
    }

    /// Settles, claims if there is `room`, and renews the lease. Returns the pass to go on with, if any.
    async fn exchange(
        &self,
        mut tx: Transaction<'_>,
        room: Option<Room>,
    ) -> Result<(Found, Option<Pass>), Error> {
        let store = &self.settings.store;
        let (mut found, mut has_work) = (Found::default(), true);
        let pass = if let Some(pass) = self.pass.filter(|pass| pass.started.elapsed() < PASS_LENGTH) {
            pass
        } else {
            let overview = Overview::read(&mut tx, store).await?;
            #[cfg(feature = "metrics")]
            metrics::gauge!("idem_outbox_oldest_seconds").set(overview.oldest().unwrap_or_default());
            has_work = overview.last_position.is_some() || overview.next_due() == Some(Duration::ZERO);
            (found.next_due, found.is_pass_new) = (overview.next_due().filter(|due| !due.is_zero()), true);
            Pass {
                first: i64::MIN,
                last: overview.last_position.unwrap_or(i64::MIN),
                started: Instant::now(),
            }
        };
        if !has_work && self.unsettled.is_empty() && self.in_flight.is_empty() {
            return Ok((found, None));
        }
        let locked = tx
            .run_in_own(store.limits().busy_timeout, |tx, _| Box::pin(self.exchange_locked(tx, room, pass)));
        found.claimed = locked.await?;
        let Claimed { front, is_window_full, .. } = found.claimed;
        // A refusal has made a held message due at a time that the overview has not seen.
        let pauses = self.unsettled.iter().filter_map(|lane| lane.refused.as_ref()?.1.pause);
        found.next_due = pauses.chain(found.next_due).min();
        let goes_on = is_window_full && (found.claimed.has_moved_any || !found.claimed.lanes.is_empty());
        Ok((found, front.filter(|_| goes_on).map(|(first, _)| Pass { first, ..pass })))
    }

    async fn exchange_locked(
        &self,
        tx: &mut Transaction<'_>,
        room: Option<Room>,
        pass: Pass,
    ) -> Result<Claimed, Error> {
        let (store, table) = (&self.settings.store, self.settings.store.valid_table()?);
        leases::lock(tx, table).await?;
        settle(tx, table, &self.unsettled).await?;
        let (mut busy, has_row) = leases::read(tx, table, self.id).await?;
        let mut own = InFlight::default();
        for lane in &self.in_flight {
            own.add(&lane.claimed);
            busy.add(&lane.claimed);
        }
        let claimed = match room {
            Some(room) => claim::claim(tx, store, &busy, room, pass, self.front).await?,
            None => Claimed { front: self.front, ..Claimed::default() },
        };
        claimed.lanes.iter().for_each(|lane| own.add(lane));
        leases::write(tx, table, self.id, has_row, &own, self.lease).await?;
        Ok(claimed)
    }
}
