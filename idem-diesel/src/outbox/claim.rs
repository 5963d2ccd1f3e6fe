//! Choosing the lanes that a relay sends next, from the front of the outbox and from the held lanes that are due.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::delivery::{Delivery, MessageRow};
use super::held::{self, Positions};
use super::leases::InFlight;
use super::tables::{SHARED, groups};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// How long the front of the outbox may stand still, before the lanes that block it are moved out of the way.
const MAX_STANDSTILL: Duration = Duration::from_secs(1);

/// The positions that a relay reads for a while, so that it need not step over deleted rows at every turn.
///
/// This is no cursor. A message that commits late, before `first`, is found by the next pass. Any message that must
/// follow that one is sent after this pass began, and so lies beyond `last`.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) first: i64,
    pub(super) last: i64,
    pub(super) started: Instant,
}

/// The first position in the outbox, and since when it has been that.
pub(super) type Front = Option<(i64, Instant)>;

/// How much more a relay can take.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) messages: usize,
    pub(super) bytes: i64,
    pub(super) batch_size: usize,
    /// Whether the relay will look again if it finds nothing now.
    pub(super) can_wait: bool,
}

impl Room {
    /// One key must leave room for others.
    fn per_lane(self) -> usize {
        self.batch_size.div_ceil(4)
    }

    /// Makes room for a message, if there is any. The last may go over the bytes, so that a large one is taken too.
    fn take(&mut self, bytes: i64) -> bool {
        let fits = self.messages > 0 && self.bytes > 0;
        if fits {
            (self.messages, self.bytes) = (self.messages - 1, self.bytes - bytes);
        }
        fits
    }
}

/// Messages of one key, in order.
pub(super) struct ClaimedLane {
    pub(super) lane: i64,
    pub(super) is_held: bool,
    pub(super) messages: Vec<Delivery>,
}

impl InFlight {
    pub(super) fn add(&mut self, lane: &ClaimedLane) {
        self.lanes.insert(lane.lane);
        self.messages += lane.messages.len();
    }
}

#[derive(Default)]
pub(super) struct Claimed {
    pub(super) lanes: Vec<ClaimedLane>,
    pub(super) has_moved_any: bool,
    /// Whether the pass has more messages than were read.
    pub(super) is_window_full: bool,
    pub(super) front: Front,
}

row! {
    struct DueLane {
        lane: i64,
        attempts: i64,
    }
}

row! {
    struct WindowRow {
        position: i64,
        lane: i64,
        bytes: i64,
        is_lane_held: bool,
    }
}

pub(super) async fn claim(
    tx: &mut Transaction<'_>,
    store: &Store,
    busy: &InFlight,
    mut room: Room,
    pass: Pass,
    front: Front,
) -> Result<Claimed, Error> {
    let table = store.valid_table()?;
    let limit = room.batch_size + busy.messages.min(16 * room.batch_size);
    let window =
        Statement::on(table, const { SHARED.get("window") }).int("first", pass.first).int("last", pass.last);
    let window: Vec<WindowRow> =
        tx.load(window.int("limit", i64::try_from(limit).unwrap_or(i64::MAX))).await?;
    let is_window_full = window.len() == limit;
    let front = window
        .first()
        .map(|row| front.filter(|(was, _)| *was == row.position).unwrap_or((row.position, Instant::now())));

    // Neither table may starve the other.
    let kept_for_outbox = window.len().min(room.messages / 2);
    room.messages -= kept_for_outbox;
    let from_held = choose_held(tx, table, busy, &mut room).await?;
    room.messages += kept_for_outbox;
    let from_outbox = choose_sent(&window, busy, &mut room);

    let mut lanes = load(tx, store, &from_held, true).await?;
    lanes.extend(load(tx, store, &from_outbox, false).await?);

    let mut crowding = HashSet::new();
    if is_window_full && room.messages > 0 {
        let stands_still = front.is_some_and(|(_, since)| since.elapsed() >= MAX_STANDSTILL)
            || (!room.can_wait && lanes.is_empty());
        crowding = crowding_lanes(&window, |lane, count| {
            count > room.per_lane() || (stands_still && busy.lanes.contains(&lane))
        });
    }
    let to_hold = window.iter().filter(|row| row.is_lane_held || crowding.contains(&row.lane));
    let to_hold: Vec<_> = to_hold.map(|row| row.position).collect();
    Positions::current(&to_hold).hold(tx, table).await?;
    for lane in crowding {
        held::schedule_first(tx, table, lane).await?;
    }
    Ok(Claimed { lanes, has_moved_any: !to_hold.is_empty(), is_window_full, front })
}

async fn choose_held(
    tx: &mut Transaction<'_>,
    table: &Table,
    busy: &InFlight,
    room: &mut Room,
) -> Result<Vec<i64>, Error> {
    let limit = i64::try_from(room.messages + busy.lanes.len()).unwrap_or(i64::MAX);
    let due: Vec<DueLane> =
        tx.load(Statement::on(table, const { SHARED.get("due_lanes") }).int("limit", limit)).await?;
    let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
    for DueLane { lane, attempts } in due {
        if room.messages == 0 || busy.lanes.contains(&lane) || !seen.insert(lane) {
            continue;
        }
        // A message that was refused is likely to be refused again, so its successors are not loaded.
        let limit = if attempts > 0 { 1 } else { room.per_lane().min(room.messages) };
        let rows = held::of_lane(tx, table, lane, limit).await?;
        chosen.extend(rows.iter().take_while(|row| room.take(row.bytes)).map(|row| row.position));
    }
    Ok(chosen)
}

fn choose_sent(window: &[WindowRow], busy: &InFlight, room: &mut Room) -> Vec<i64> {
    let (mut chosen, mut counts) = (Vec::new(), HashMap::new());
    for row in window.iter().filter(|row| !row.is_lane_held && !busy.lanes.contains(&row.lane)) {
        let count = counts.entry(row.lane).or_insert(0);
        *count += 1;
        if *count <= room.per_lane() {
            if !room.take(row.bytes) {
                break;
            }
            chosen.push(row.position);
        }
    }
    chosen
}

/// The lanes that keep a relay from seeing others. `is_crowding` gets each lane, and its number of rows in the window.
fn crowding_lanes(window: &[WindowRow], is_crowding: impl Fn(i64, usize) -> bool) -> HashSet<i64> {
    let mut counts = HashMap::new();
    for row in window.iter().filter(|row| !row.is_lane_held) {
        *counts.entry(row.lane).or_insert(0) += 1;
    }
    counts.into_iter().filter(|&(lane, count)| is_crowding(lane, count)).map(|(lane, _)| lane).collect()
}

async fn load(
    tx: &mut Transaction<'_>,
    store: &Store,
    positions: &[i64],
    is_held: bool,
) -> Result<Vec<ClaimedLane>, Error> {
    let sql = if is_held { const { SHARED.get("load_held") } } else { const { SHARED.get("load_sent") } };
    let (mut lanes, mut places) = (Vec::<ClaimedLane>::new(), HashMap::new());
    for group in groups(positions) {
        for row in
            tx.load::<MessageRow>(Statement::on(store.valid_table()?, sql).among("among", &group)).await?
        {
            let place = *places.entry(row.lane).or_insert(lanes.len());
            if place == lanes.len() {
                lanes.push(ClaimedLane { lane: row.lane, is_held, messages: Vec::new() });
            }
            lanes[place].messages.push(Delivery::new(row, store));
        }
    }
    Ok(lanes)
}
