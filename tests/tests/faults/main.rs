//! The fault suite: workers move money, with duplicates, while something goes wrong. Then the checker holds all
//! that they answered against the database.
//!
//! `IDEM_FAULTS=long` makes it the long run, and `IDEM_SEED` picks other transfers and faults.

mod caches;
mod checker;
mod citus;
mod clusters;
mod database;
mod frozen;
mod history;
mod layout;
mod limits;
mod load;
mod outbox;
mod process;
mod relay_worker;
mod releases;
mod scenarios;
mod server;
mod steps;
mod steps_worker;
mod timeouts;
mod waiting;
mod worker;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use idem_tests::Suite;
use idem_tests::timeout::{CASE_TIMEOUT, within};
use libtest_mimic::{Arguments, Failed, Trial};

use crate::database::Kind::{self, Mariadb, Mysql, Postgres, Sqlite};
use crate::layout::Layout;
use crate::server::Server;

type Scenario = fn(&Server) -> Result<()>;

const SCENARIOS: &[(&str, Scenario, &[Kind])] = &[
    ("sigkill", scenarios::sigkill, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("abort_at_each_step", scenarios::abort_at_each_step, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("cut_connections", scenarios::cut_connections, &[Postgres, Mariadb, Mysql]),
    ("database_killed", scenarios::database_killed, &[Postgres, Mariadb, Mysql]),
    ("full_disk", scenarios::full_disk, &[Sqlite]),
    ("frozen_worker", frozen::frozen_worker, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("rollback_on_timeout", timeouts::rollback_on_timeout, &[Mariadb]),
    ("no_more_prepared_statements", limits::no_more_prepared_statements, &[Mariadb, Mysql]),
    ("a_full_lock_table", limits::many_batches_share_the_lock_table, &[Postgres]),
    ("an_old_snapshot", limits::deleting_under_an_old_snapshot, &[Postgres, Mariadb, Mysql]),
    ("pgbouncer", clusters::pgbouncer, &[Postgres]),
    ("standby_promoted", clusters::standby_promoted, &[Postgres]),
    ("galera", clusters::galera, &[Mariadb]),
    ("the_checker_fails_a_wrong_protocol", scenarios::wrong_protocol, &[Postgres]),
    ("steps_under_sigkill", steps::sigkill, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("steps_under_freezes", steps::frozen, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("steps_under_cut_connections", steps::cut_connections, &[Postgres, Mariadb, Mysql]),
    ("steps_under_a_failover", steps::standby_promoted, &[Postgres]),
    ("steps_on_galera", steps::galera, &[Mariadb]),
    ("waiting_under_sigkill", waiting::sigkill, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("waiting_under_freezes", waiting::frozen, &[Postgres, Mariadb]),
    ("outbox_with_troubled_destinations", outbox::troubled_destinations, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("outbox_with_a_message_that_kills", outbox::a_message_that_kills, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("outbox_with_large_payloads", outbox::large_payloads, &[Postgres, Mariadb, Mysql]),
    ("outbox_under_an_old_snapshot", outbox::an_old_snapshot, &[Postgres, Mariadb, Mysql]),
    ("outbox_under_a_failover", outbox::a_failover_loses_the_last_commits, &[Postgres]),
    ("redis_killed_frozen_and_flushed", caches::redis_killed_frozen_and_flushed, &[Postgres, Mariadb]),
    ("rolling_deploy", releases::rolling_deploy, &[Sqlite, Postgres, Mariadb, Mysql]),
    ("rolling_deploy_of_steps", releases::rolling_deploy_of_steps, &[Sqlite, Postgres, Mariadb, Mysql]),
];

/// The scenarios that run again with each cache. The short run takes the first three, on PostgreSQL.
const WITH_CACHES: [&str; 8] = [
    "sigkill",
    "abort_at_each_step",
    "cut_connections",
    "database_killed",
    "frozen_worker",
    "pgbouncer",
    "standby_promoted",
    "galera",
];

/// The scenarios that run again with tenants on plain PostgreSQL, and those that also do on Citus.
const PARTITIONED: [&str; 3] = ["sigkill", "steps_under_sigkill", "waiting_under_sigkill"];
const ALSO_ON_CITUS: [&str; 9] = [
    "abort_at_each_step",
    "cut_connections",
    "frozen_worker",
    "steps_under_freezes",
    "steps_under_cut_connections",
    "waiting_under_freezes",
    "outbox_with_troubled_destinations",
    "outbox_with_a_message_that_kills",
    "outbox_with_large_payloads",
];

const ONLY_ON_CITUS: [(&str, Scenario); 5] = [
    ("nodes_killed", citus::nodes_killed),
    ("shards_moved", citus::shards_moved),
    ("steps_with_nodes_killed", citus::steps_with_nodes_killed),
    ("steps_with_shards_moved", citus::steps_with_shards_moved),
    ("outbox_with_nodes_killed_and_shards_moved", outbox::nodes_killed_and_shards_moved),
];

fn scenarios(kind: Kind, layout: Layout) -> Vec<(&'static str, Scenario)> {
    let runs = |name| {
        layout == Layout::OneServer
            || PARTITIONED.contains(name)
            || (layout.is_on_citus() && ALSO_ON_CITUS.contains(name))
    };
    let usual = SCENARIOS.iter().filter(|(name, _, kinds)| kinds.contains(&kind) && runs(name));
    let own = ONLY_ON_CITUS.into_iter().filter(|_| layout.is_on_citus());
    usual.map(|&(name, scenario, _)| (name, scenario)).chain(own).collect()
}

fn main() -> Result<ExitCode> {
    if let Some(config) = worker::Config::of_this_process()? {
        config.layout.store().busy_timeout(std::time::Duration::from_secs(1)).set_default()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _context = runtime.enter();
        if let Some(folder) = &config.broker {
            return relay_worker::serve(&config, folder);
        }
        return if config.provider.is_some() { steps_worker::serve(&config) } else { worker::serve(&config) };
    }
    let failed = |error| Failed::from(format!("{error:?}"));
    let mut trials = vec![Trial::test("the_checker_names_each_violation", || {
        checker::names_each_violation();
        Ok(())
    })];
    let plain = [Sqlite, Postgres, Mariadb, Mysql].map(|kind| (kind, Layout::OneServer));
    let sharded =
        [Layout::Partitioned, Layout::CitusByTenant, Layout::CitusBySchema].map(|layout| (Postgres, layout));
    for (kind, layout) in plain.into_iter().chain(sharded) {
        // It stops with the last trial that holds it.
        let server = Arc::new(OnceLock::new());
        let has_caches = |name| {
            if layout != Layout::OneServer {
                false
            } else if is_long() {
                WITH_CACHES.contains(&name)
            } else {
                kind == Postgres && WITH_CACHES[..3].contains(&name)
            }
        };
        for (name, scenario) in scenarios(kind, layout) {
            for cache in
                ["", "memory", "redis"].into_iter().filter(|cache| cache.is_empty() || has_caches(name))
            {
                let server = Arc::clone(&server);
                let trial = Trial::test(
                    format!("{}::{name}", format!("{kind}+{cache}{}", layout.name()).trim_end_matches('+')),
                    move || {
                        within(if is_long() { 10 * CASE_TIMEOUT } else { CASE_TIMEOUT }, move || {
                            layout.make_current();
                            let server = server.get_or_init(|| Server::start(kind, &[]).map_err(failed));
                            caches::with(cache, server.as_ref().map_err(Failed::clone)?, scenario)
                                .map_err(failed)
                        })
                    },
                );
                let lacks = |variable| std::env::var_os(variable).is_none();
                let is_ignored = (kind == Mysql && (lacks("IDEM_MYSQLD") || Suite::chosen() != Suite::Whole))
                    || (layout.is_on_citus() && lacks("IDEM_CITUS_BIN"))
                    || (name.starts_with("rolling_deploy") && lacks(releases::OLD_WORKER));
                trials.push(trial.with_ignored_flag(is_ignored));
            }
        }
    }
    // Scenarios share their server, and some kill it.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// How many faults to cause, in the short run or the long one.
fn scale(short: usize, long: usize) -> usize {
    // With Redis each crash costs a retry a second, so a run with a cache is always short.
    if is_long() && worker::CACHE.lock().unwrap().is_none() { long } else { short }
}

fn is_long() -> bool {
    std::env::var("IDEM_FAULTS").is_ok_and(|length| length == "long")
}

/// Each stream gives the same numbers in every run. The scheduler still makes each run differ.
fn random(stream: u64) -> fastrand::Rng {
    let seed: u64 = std::env::var("IDEM_SEED").map_or(1, |seed| seed.parse().expect("IDEM_SEED is a number"));
    fastrand::Rng::with_seed(seed.rotate_left(32) ^ stream.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
