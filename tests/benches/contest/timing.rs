//! Interleaved timing.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Gives each lane one sample a round, in microseconds: the median of its turns in that round.
///
/// The lanes take turns in an order that is shuffled each time, so that noise and drift strike them all alike. A
/// first round warms up, and is dropped.
pub fn interleave(
    lanes: usize,
    rounds: u32,
    total: Duration,
    mut turn: impl FnMut(usize) -> Result<Duration>,
) -> Result<Vec<Vec<f64>>> {
    let mut order: Vec<_> = (0..lanes).collect();
    let mut samples = vec![Vec::new(); lanes];
    for round in 0..=rounds {
        let end = Instant::now() + total / rounds;
        let mut turns = vec![Vec::new(); lanes];
        loop {
            fastrand::shuffle(&mut order);
            for &lane in &order {
                turns[lane].push(turn(lane)?);
            }
            if Instant::now() >= end {
                break;
            }
        }
        if round > 0 {
            for (samples, mut turns) in samples.iter_mut().zip(turns) {
                turns.sort_unstable();
                samples.push(turns[turns.len() / 2].as_secs_f64() * 1e6);
            }
        }
    }
    Ok(samples)
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let start = Instant::now();
    let value = work()?;
    Ok((start.elapsed(), value))
}
