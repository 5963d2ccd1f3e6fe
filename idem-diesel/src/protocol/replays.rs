//! Guesses whether a call will be a replay. A likely replay reads before it claims, and is answered in one round trip. A
//! likely new key uses a cheaper claim.
//!
//! A wrong guess costs only time. So the tables are of a fixed size, and keys that share a place overwrite each other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use idem_core::address::Address;
use idem_core::retry::Obstacle;

use crate::keys::rows::Claim;

/// A part of the hash of each key that this process has claimed or replayed lately.
static RECENT_KEYS: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; 1 << 14];
/// For each operation, the share of its latest calls that were replays, out of 255. This covers other nodes' keys.
static REPLAY_SHARES: [AtomicU8; 1 << 10] = [const { AtomicU8::new(0) }; 1 << 10];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Guess {
    Replay,
    /// The operation's last ten or so unfamiliar keys were all new.
    New,
    Either,
}

pub(super) fn guess(address: &Address) -> Guess {
    let (place, hash) = recent_key(address);
    match replay_share(address).load(Relaxed) {
        share if share > u8::MAX / 2 || place.load(Relaxed) == hash => Guess::Replay,
        0 => Guess::New,
        _ => Guess::Either,
    }
}

pub(super) fn note(address: &Address, claim: &Claim) {
    let (place, hash) = recent_key(address);
    let share = replay_share(address);
    let is_replay = match claim {
        Claim::Won => false,
        Claim::Lost(Obstacle::Record(_)) => true,
        Claim::Lost(_) => return,
    };
    // The replay of a recent key was foreseen, so it is no reason for other keys to read first.
    if place.swap(hash, Relaxed) != hash {
        let rest = share.load(Relaxed) / 4 * 3;
        share.store(if is_replay { rest + u8::MAX / 4 } else { rest }, Relaxed);
    }
}

#[allow(clippy::cast_possible_truncation)]
fn recent_key(address: &Address) -> (&'static AtomicU32, u32) {
    let hash = hash_of(address);
    (&RECENT_KEYS[hash as usize % RECENT_KEYS.len()], (hash >> 32) as u32)
}

#[allow(clippy::cast_possible_truncation)]
fn replay_share(address: &Address) -> &'static AtomicU8 {
    &REPLAY_SHARES[hash_of(&address.operation) as usize % REPLAY_SHARES.len()]
}

fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use idem_core::record::FoundRecord;

    use super::*;

    #[test]
    fn a_guess_follows_its_key_and_the_share_of_replays_among_other_keys() {
        let address =
            |key: u8| Address { scope: "7".into(), operation: "guessed".into(), key: key.to_string() };
        let found = FoundRecord {
            version: 1,
            kind: "done".into(),
            fingerprint: None,
            response: Vec::new(),
            time_left: None,
            created_at: 0,
        };
        let replay = Claim::Lost(Obstacle::Record(found));
        note(&address(1), &Claim::Won);
        note(&address(1), &replay);
        assert_eq!([guess(&address(1)), guess(&address(0))], [Guess::Replay, Guess::New]);
        let guesses = [2, 3, 4].map(|key| {
            note(&address(key), &replay);
            guess(&address(0))
        });
        assert_eq!(guesses, [Guess::Either, Guess::Either, Guess::Replay]);
    }
}
