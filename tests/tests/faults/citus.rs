//! Faults of a Citus cluster: its nodes are killed, and its shards move.

use anyhow::Result;
use diesel::connection::SimpleConnection;

use crate::database::Auditor;
use crate::load::{Hazard, Load};
use crate::process::until;
use crate::server::Server;
use crate::steps::{self, Runs};
use crate::worker::Config;
use crate::{random, scale};

const NODES: [&str; 3] = [".", "worker-1", "worker-2"];

/// Kills the nodes in turn, and starts each again.
pub fn kill_node(server: &Server, turn: usize) -> Result<()> {
    server.kill_node(NODES[turn % NODES.len()])?;
    server.launch_citus()?;
    // Until Citus has ended them, a commit shows on only some of its workers.
    let auditor = &mut Auditor::connect(&server.url)?;
    let old = "SELECT count(*) FROM pg_prepared_xacts WHERE prepared < now() - interval '0.2 s'";
    let in_doubt =
        &format!("SELECT count(*) AS n FROM run_command_on_workers($${old}$$) WHERE result <> '0'");
    until("no commit was in doubt", || Ok(auditor.numbers(in_doubt)? == [0]))
}

/// Moves a shard of the table of keys, with those that are colocated with it, to the other worker.
pub fn move_shard(server: &Server, turn: usize) -> Result<()> {
    let mode = ["force_logical", "block_writes"][turn % 2];
    let sql = format!(
        "SELECT citus_move_shard_placement(shardid, source.nodeid, target.nodeid, '{mode}')
        FROM (SELECT * FROM pg_dist_shard WHERE logicalrelid = 'idem_keys'::regclass ORDER BY md5(shardid || '{}') LIMIT 1) shard
        JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node source USING (groupid), pg_dist_node target
        WHERE target.groupid NOT IN (0, source.groupid)",
        random(turn as u64).u32(..)
    );
    let auditor = &mut Auditor::connect(&server.url)?;
    // A move may lose a deadlock, or find what the last one has left.
    let passing = ["deadlock", "still exists", "orphaned shard"];
    until("the shard had moved", || match auditor.batch_execute(&sql) {
        Err(error) if passing.iter().any(|word| error.to_string().contains(word)) => Ok(false),
        moved => Ok(moved.map(|()| true)?),
    })
}

type Fault = fn(&Server, usize) -> Result<()>;

fn strike_calls(server: &Server, fault: Fault, faults: usize) -> Result<()> {
    let config = server.reset()?;
    let load = Load::default();
    load.run(&config.crew(4), Hazard::None, || {
        for turn in 0..faults {
            load.await_progress(30)?;
            fault(server, turn)?;
        }
        load.await_progress(30)
    })?;
    load.verify_retryable(&config, faults)
}

fn strike_runs(server: &Server, fault: Fault, faults: usize) -> Result<()> {
    let runs = Runs::start(&server.url)?;
    let config = Config::new(server.kind, &server.url);
    runs.run(&config.crew(4), steps::Hazard::None, || {
        for turn in 0..faults {
            runs.await_answers(20)?;
            fault(server, turn)?;
        }
        runs.await_answers(20)
    })?;
    runs.verify(&config, faults)
}

pub fn nodes_killed(server: &Server) -> Result<()> {
    strike_calls(server, kill_node, scale(6, 30))
}

pub fn shards_moved(server: &Server) -> Result<()> {
    strike_calls(server, move_shard, scale(4, 20))
}

pub fn steps_with_nodes_killed(server: &Server) -> Result<()> {
    strike_runs(server, kill_node, scale(6, 30))
}

pub fn steps_with_shards_moved(server: &Server) -> Result<()> {
    strike_runs(server, move_shard, scale(4, 20))
}
