//! The rows of the benchmark, section by section.

mod batches;
mod build;
mod calls;
mod cluster;
mod command;
mod crowd;
pub mod gate;
mod memory;
pub mod outbox;
mod safety;
mod scale;
mod steps;
pub mod troubles;
mod waiting;

use std::fmt::Display;

use anyhow::Result;
use serde_json::json;

use crate::arena::Database::{self, Mariadb, Postgres, Sqlite};
use crate::arena::Driver::{self, Async, Http, Sync};
use crate::arena::Setup;
use crate::plan::Plan;

type Measure = fn(&Plan, &Row) -> Result<()>;

pub struct Row {
    pub name: String,
    pub setup: Setup,
    pub measure: Measure,
}

impl Row {
    /// Prints one series. Samples at the same place in the series of one `work` are from the same round.
    fn record(&self, work: &str, lane: impl Display, samples: &[f64]) {
        let samples: Vec<_> = samples.iter().map(|sample| (sample * 1e3).round() / 1e3).collect();
        println!(
            "{}",
            json!({ "row": self.name, "work": work, "lane": lane.to_string(), "samples": samples })
        );
    }

    fn record_all(&self, work: &str, lanes: &[impl Display], series: &[Vec<f64>]) {
        lanes.iter().zip(series).for_each(|(lane, samples)| self.record(work, lane, samples));
    }
}

/// Those that leave much for the disk to do come last.
pub fn rows() -> Vec<Row> {
    const ALL: &[Database] = &[Postgres, Mariadb, Sqlite];
    const NEAR: &[bool] = &[false];
    const NEAR_AND_FAR: &[bool] = &[false, true];

    let mut rows = Vec::new();
    let mut add =
        |section, measure: Measure, databases: &[Database], drivers: &[Driver], distances: &[bool]| {
            for &database in databases {
                for &is_distant in distances.iter().filter(|&&is_distant| !(is_distant && database == Sqlite))
                {
                    for &driver in drivers {
                        let setup = Setup { database, driver, is_distant };
                        rows.push(Row { name: format!("{section}/{setup}"), setup, measure });
                    }
                }
            }
        };
    add("calls", calls::measure, ALL, &[Sync, Async, Http], NEAR_AND_FAR);
    add("safety", safety::measure, ALL, &[Sync, Async, Http], NEAR);
    add("wal", calls::wal, &[Postgres], &[Sync, Async], NEAR);
    add("batches", batches::measure, &[Postgres], &[Sync, Async], NEAR_AND_FAR);
    add("steps", steps::measure, &[Postgres], &[Async], NEAR_AND_FAR);
    add("waiting", waiting::measure, &[Postgres], &[Async], NEAR);
    add("gate", gate::measure, &[Postgres], &[Async], NEAR);
    add("encryption", calls::encryption, &[Postgres, Sqlite], &[Sync], NEAR);
    add("outbox", outbox::measure, &[Postgres, Mariadb], &[Async], NEAR);
    add("clients", crowd::measure, &[Postgres, Mariadb], &[Sync, Async], NEAR);
    add("citus", cluster::measure, &[Postgres], &[Sync], NEAR);
    add("build", build::measure, &[Postgres], &[Sync, Async], NEAR);
    add("payloads", memory::payloads, ALL, &[Sync, Async], NEAR);
    add("million", memory::million, &[Sqlite], &[Sync], NEAR);
    add("million", memory::million, &[Postgres], &[Async], NEAR);
    add("backlog", outbox::backlog, &[Postgres, Mariadb], &[Async], NEAR);
    add("destinations", troubles::destinations, &[Postgres, Mariadb], &[Async], NEAR);
    add("troubles", troubles::measure, &[Postgres, Mariadb], &[Async], NEAR);
    add("sleepers", waiting::among_many, &[Postgres], &[Async], NEAR);
    add("command", command::measure, &[Postgres], &[Async], NEAR);
    add("records", scale::measure, &[Postgres], &[Sync], NEAR);
    rows
}
