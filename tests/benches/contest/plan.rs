//! What to measure, and for how long.

use std::time::Duration;

use crate::contenders::Contender;

/// Measures idem and its rivals.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "scripts/bench")]
pub struct Plan {
    /// Run the rows that have all the words of one filter, such as `calls/postgres/async` or `payloads`.
    filters: Vec<String>,
    /// Print the selected rows, and run nothing.
    #[arg(long)]
    pub list: bool,
    /// Leave out the other contenders.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Shrink or stretch durations and sizes to this percentage.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    percent: u32,
    /// `cargo bench` passes it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Plan {
    pub fn selects(&self, row: &str) -> bool {
        let matches = |filter: &String| filter.split('/').all(|word| row.split('/').any(|own| own == word));
        self.filters.is_empty() || self.filters.iter().any(matches)
    }

    pub fn contenders(&self, able: &[Contender]) -> Vec<Contender> {
        able.iter()
            .copied()
            .filter(|contender| self.only.is_empty() || self.only.contains(contender))
            .collect()
    }

    pub fn millis(&self, full: u64) -> Duration {
        Duration::from_millis(full) * self.percent / 100
    }

    pub fn count(&self, full: u32) -> u32 {
        (full / 100 * self.percent).max(1)
    }
}
