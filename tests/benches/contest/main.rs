//! The benchmark. `scripts/bench` runs it, and `docs/performance.md` has its method.
//!
//! It only measures. Each line that it prints is one series of samples, in JSON, for `../report` to judge.

mod arena;
mod child;
mod contenders;
mod order;
mod plan;
mod sections;
mod timing;
mod trap;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::plan::Plan;

fn main() -> Result<()> {
    if let Some(job) = child::Job::of_this_process()? {
        return job.run();
    }
    let plan = Plan::parse();
    let mut rows = sections::rows();
    rows.retain(|row| plan.selects(&row.name));
    ensure!(!rows.is_empty(), "no row has all of those words; --list prints the rows");

    for row in rows {
        if plan.list {
            println!("{}", row.name);
            continue;
        }
        let start = std::time::Instant::now();
        (row.measure)(&plan, &row).with_context(|| row.name.clone())?;
        eprintln!("{:5.1} s  {}", start.elapsed().as_secs_f64(), row.name);
    }
    Ok(())
}
