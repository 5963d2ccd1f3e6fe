//! Runs that wait, under faults. Their signals race their waits and their timeouts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use anyhow::{Result, ensure};
use idem_diesel::steps;

use crate::database::Auditor;
use crate::layout::store;
use crate::server::Server;
use crate::steps::{Hazard, Runs};
use crate::steps_worker::{PATIENCE, SETTLES_LATER};
use crate::worker::Config;
use crate::{random, scale};

/// SQLite's clock counts milliseconds.
const CLOCK_STEP: i64 = 1000;

pub fn sigkill(server: &Server) -> Result<()> {
    strike(server, Hazard::Sigkill, scale(40, 1000))
}

pub fn frozen(server: &Server) -> Result<()> {
    strike(server, Hazard::Freeze, scale(12, 100))
}

fn strike(server: &Server, hazard: Hazard, strikes: usize) -> Result<()> {
    let runs = Runs::start(&server.url)?;
    let config = Config::new(server.kind, &server.url);
    let marker = runs.provider.path().join(SETTLES_LATER);
    fs::write(&marker, "")?;
    let auditor = &mut Auditor::connect(&server.url)?;
    let mut random = random(0);
    // When each signal was known to have committed, in microseconds since 1970.
    let mut committed = BTreeMap::new();
    let mut seen = Vec::new();
    runs.run(&config.crew(4), hazard, || {
        let mut is_raced = false;
        while runs.strikes.load(SeqCst) < strikes || !is_raced {
            ensure!(seen.len() < 100 * strikes, "no signal came late");
            thread::sleep(PATIENCE / 10);
            // A signal is for a run that has not begun, or for one that began up to twice its patience ago.
            seen.push(runs.keys.load(SeqCst));
            let key = seen[seen.len().saturating_sub(random.usize(1..20))] + random.i64(-1..3);
            if steps::signal(&mut store().on(auditor), &key, &()).is_ok_and(|is_first| is_first) {
                committed.insert(key, micros(SystemTime::UNIX_EPOCH.elapsed()?));
            }
            is_raced |= steps::list_late_signals(&mut store().on(auditor), None, 1)
                .is_ok_and(|late| !late.is_empty());
        }
        Ok(())
    })?;
    runs.complete(&config)?;
    fs::remove_file(marker)?;

    let ended = "FROM idem_waits WHERE state IN (1, 2) ORDER BY run_id";
    let as_number = if server.kind == crate::database::Kind::Postgres {
        "idem_key::int8"
    } else {
        "CAST(idem_key AS SIGNED)"
    };
    let timed_out = auditor.numbers(&format!("SELECT {as_number} AS n {ended}"))?;
    let late = steps::list_late_signals(&mut store().on(auditor), None, u32::MAX)?;
    for (key, began_at) in timed_out.iter().zip(auditor.numbers(&format!("SELECT began_at AS n {ended}"))?) {
        let Some(&committed_at) = committed.get(key) else { continue };
        ensure!(
            committed_at + CLOCK_STEP > began_at + micros(PATIENCE),
            "key {key} timed out, though its signal had come"
        );
        ensure!(
            late.iter().any(|late| late.key() == key.to_string()),
            "the late signal of key {key} is not listed"
        );
    }
    let credited = auditor.numbers("SELECT transfer_key AS n FROM entries WHERE entry = 2")?;
    ensure!(
        !credited.is_empty() && credited.iter().all(|key| committed.contains_key(key)),
        "a run had a signal that nobody sent"
    );
    runs.verify_ended(&config, strikes, &timed_out)
}

fn micros(time: Duration) -> i64 {
    i64::try_from(time.as_micros()).unwrap_or(i64::MAX)
}
