//! How much more a relay can take, and how keys and destinations share that.

use foldhash::HashMap;

/// The most bytes of messages that a relay holds. The last message may exceed it, so that a large one is taken too.
pub(super) const MAX_BYTES: i64 = 16 << 20;
const MAX_LANE_BYTES: i64 = MAX_BYTES / 8;
/// A slow destination sends only a lane's first few messages before the lane must be given back.
const MAX_SLOW_LANE: usize = 4;

#[derive(Clone)]
pub(super) struct Room {
    pub(super) messages: usize,
    pub(super) bytes: i64,
    pub(super) batch_size: usize,
    pub(super) shares: HashMap<i64, Share>,
}

/// What one destination has of the room.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub(super) bytes: i64,
    /// For a slow destination, how many more lanes it may have. Its messages take none of the others' room.
    pub(super) lanes: Option<usize>,
    /// Whether its sends hang, so that it can start no other.
    pub(super) is_blocked: bool,
}

impl Room {
    /// The most messages of one lane, so that one key leaves room for others.
    pub(super) fn per_lane(&self) -> usize {
        self.batch_size.div_ceil(4)
    }

    pub(super) fn share(&self, destination: i64) -> Share {
        self.shares.get(&destination).copied().unwrap_or_default()
    }

    pub(super) fn is_full(&self) -> bool {
        self.messages == 0 || self.bytes <= 0
    }

    /// Whether a lane that has so many messages and bytes may take one more.
    ///
    /// A destination may never hold more bytes than are still free. So a single destination gets half, and some room remains
    /// however many hang.
    pub(super) fn fits(&self, destination: i64, lane_messages: usize, lane_bytes: i64) -> bool {
        let share = self.share(destination);
        let fits_share = match share.lanes {
            Some(lanes) if lane_messages == 0 => lanes > 0,
            Some(_) => lane_messages < MAX_SLOW_LANE && !share.is_blocked,
            None => true,
        };
        fits_share
            && self.messages > 0
            && share.bytes < self.bytes
            && lane_messages < self.per_lane()
            && lane_bytes < MAX_LANE_BYTES
    }

    pub(super) fn take(&mut self, destination: i64, bytes: i64, is_new_lane: bool) {
        let share = self.shares.entry(destination).or_default();
        share.bytes += bytes;
        share.lanes = share.lanes.map(|lanes| lanes.saturating_sub(is_new_lane.into()));
        self.messages -= 1;
        self.bytes -= bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_destination_leaves_as_many_bytes_as_it_takes() {
        let mut room =
            Room { messages: 1000, bytes: MAX_BYTES, batch_size: 1000, shares: HashMap::default() };
        let taken = [1, 2, 3].map(|destination| {
            (0..100)
                .take_while(|_| {
                    room.fits(destination, 0, 0).then(|| room.take(destination, 1 << 20, true)).is_some()
                })
                .last()
        });
        assert_eq!(taken, [Some(7), Some(3), Some(1)]);
        assert!(room.fits(4, 249, 0) && !room.fits(4, 250, 0) && !room.fits(4, 1, MAX_LANE_BYTES));
    }

    #[test]
    fn a_slow_destination_gets_few_and_short_lanes() {
        let mut room = Room { messages: 3, bytes: MAX_BYTES, batch_size: 1000, shares: HashMap::default() };
        room.shares.insert(1, Share { lanes: Some(1), ..Share::default() });
        room.shares.insert(2, Share { lanes: Some(0), is_blocked: true, bytes: 0 });
        assert!(room.fits(1, 0, 0) && !room.fits(2, 1, 0));
        room.take(1, 1, true);
        assert_eq!(
            [0, 1, 3, 4, 5].map(|messages| room.fits(1, messages, 0)),
            [false, true, true, false, false]
        );
        room.take(1, 1, false);
        assert!(!room.is_full() && Room { bytes: 0, ..room.clone() }.is_full());
        room.take(1, 1, false);
        assert!(room.is_full() && !room.fits(3, 0, 0));
    }
}
