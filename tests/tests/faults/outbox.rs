//! Relays under faults. Every message that commits must arrive, and first in the order of its key.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};
use diesel::Connection;
use diesel::connection::SimpleConnection;
use idem_diesel::{Message, outbox};
use idem_tests::proxy::Proxy;
use tempfile::TempDir;

use crate::database::{Auditor, Kind};
use crate::layout::store;
use crate::process::{Worker, until};
use crate::relay_worker::{HEALED, LEASE, LOG};
use crate::server::Server;
use crate::worker::Config;
use crate::{citus, random, scale};

const KEYS: u32 = 20;

struct Outbox {
    conn: Auditor,
    config: Config,
    broker: TempDir,
    /// How many messages each key has.
    sent: BTreeMap<String, u32>,
    random: fastrand::Rng,
    relays: Vec<Worker>,
    deaths: usize,
}

impl Outbox {
    fn open(kind: Kind, url: &str) -> Result<Self> {
        let (mut conn, broker) = (Auditor::reset(url)?, tempfile::tempdir()?);
        for table in ["outbox", "held", "leases", "queues", "relay"] {
            conn.batch_execute(&format!("DROP TABLE IF EXISTS idem_{table}"))?;
        }
        conn.batch_execute(if kind == Kind::Sqlite { "PRAGMA busy_timeout = 60000" } else { "SELECT 1" })?;
        outbox::install(&mut store().on(&mut conn))?;
        fs::write(broker.path().join(LOG), "")?;
        let config = Config { broker: Some(broker.path().into()), ..Config::new(kind, url) };
        Ok(Self {
            conn,
            config,
            broker,
            sent: BTreeMap::new(),
            random: random(0),
            relays: Vec::new(),
            deaths: 0,
        })
    }

    /// Sends so many messages of up to `bytes`, each to one of the destinations. A key has one destination.
    fn send(&mut self, count: usize, destinations: &[&str], bytes: usize) -> Result<()> {
        let Self { conn, sent, random, .. } = self;
        conn.transaction(|conn| {
            for _ in 0..count {
                let destination = destinations[random.usize(..destinations.len())];
                let key = format!("{destination}-{}", random.u32(..KEYS));
                let number = sent.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
                let message = Message::from_bytes("topic", vec![0; random.usize(..=bytes)]).key(&key);
                outbox::send(
                    &mut store().on(conn),
                    message.destination(destination).header("number", number.to_string()),
                )?;
            }
            Ok(())
        })
    }

    fn start_relays(&mut self, count: usize) -> Result<()> {
        self.relays = (0..count).map(|_| Worker::start(&self.config)).collect::<Result<_>>()?;
        Ok(())
    }

    /// How many messages of each key have arrived. It fails if one came before its predecessor.
    fn arrived(&self) -> Result<BTreeMap<String, u32>> {
        let mut arrived = BTreeMap::new();
        for line in fs::read_to_string(self.broker.path().join(LOG))?.split_inclusive('\n') {
            let Some((key, number)) = line.strip_suffix('\n').and_then(|line| line.split_once(' ')) else {
                break;
            };
            let (count, number) = (arrived.entry(key.into()).or_insert(0), number.parse::<u32>()?);
            ensure!(number <= *count + 1, "{line} came before its predecessor");
            *count = number.max(*count);
        }
        Ok(arrived)
    }

    /// Waits for all messages of the destinations whose names start so. It restarts any relay that dies.
    fn await_all(&mut self, start: &str) -> Result<()> {
        until(&format!("all of {start:?} had arrived"), || {
            self.restart_dead()?;
            let arrived = self.arrived()?;
            Ok(self
                .sent
                .iter()
                .filter(|(key, _)| key.starts_with(start))
                .all(|(key, count)| arrived.get(key) == Some(count)))
        })
    }

    fn restart_dead(&mut self) -> Result<()> {
        for relay in &mut self.relays {
            if relay.has_ended()? {
                *relay = Worker::start(&self.config)?;
                self.deaths += 1;
            }
        }
        Ok(())
    }

    fn kill_one(&mut self) -> Result<()> {
        let index = self.random.usize(..self.relays.len());
        self.relays[index].kill()
    }

    fn outlast_a_lease(&mut self) -> Result<()> {
        std::thread::sleep(LEASE.mul_f64(self.random.f64() / 4.0));
        self.relays[0].freeze()?;
        std::thread::sleep(LEASE.mul_f64(1.2));
        self.relays[0].thaw()
    }

    /// Ends the outages, and fails unless everything arrives, but for the messages that are to be parked.
    fn verify(mut self, faults: usize, parked: u64) -> Result<()> {
        fs::write(self.broker.path().join(HEALED), "")?;
        self.sent.retain(|key, _| !key.starts_with("kills"));
        self.await_all("")?;
        until("the outbox was settled", || {
            self.restart_dead()?;
            Ok(outbox::status(&mut store().on(&mut self.conn))
                .is_ok_and(|status| (status.pending, status.parked) == (parked, parked)))
        })?;
        let deliveries = fs::read_to_string(self.broker.path().join(LOG))?.lines().count();
        print!("{faults} faults, {} messages, {deliveries} deliveries: ", self.sent.values().sum::<u32>());
        Ok(())
    }
}

/// The healthy destinations get all of their messages while the others' troubles last.
pub fn troubled_destinations(server: &Server) -> Result<()> {
    let (mut outbox, rounds) = (Outbox::open(server.kind, &server.url)?, scale(3, 30));
    outbox.start_relays(2)?;
    for _ in 0..rounds {
        outbox.send(300, &["healthy", "healthy", "away", "slow", "hangs"], 100)?;
        outbox.await_all("healthy")?;
        outbox.kill_one()?;
    }
    outbox.verify(rounds, 0)
}

pub fn a_message_that_kills(server: &Server) -> Result<()> {
    let mut outbox = Outbox::open(server.kind, &server.url)?;
    outbox.send(100, &["healthy"], 100)?;
    outbox.send(1, &["kills"], 100)?;
    outbox.send(100, &["healthy", "refuses"], 100)?;
    outbox.start_relays(2)?;
    until("it was parked", || {
        outbox.restart_dead().and_then(|()| Ok(outbox::status(&mut store().on(&mut outbox.conn))?.parked > 0))
    })?;
    let deaths = outbox.deaths;
    outbox.verify(deaths, 1)
}

/// No statement may take long, and a relay that freezes at any moment must hold no other up for good.
pub fn large_payloads(server: &Server) -> Result<()> {
    let url = match server.kind {
        Kind::Postgres => format!("{}?options=-cstatement_timeout%3D2s", server.url),
        _ => server.url.clone(),
    };
    let (mut outbox, rounds) = (Outbox::open(server.kind, &url)?, scale(2, 20));
    outbox.start_relays(2)?;
    for _ in 0..rounds {
        outbox.send(40, &["healthy", "healthy", "away"], 1 << 20)?;
        std::thread::sleep(LEASE.mul_f64(outbox.random.f64() / 4.0));
        // Only PostgreSQL lets idem set the limit on a frozen session.
        if server.kind == Kind::Postgres { outbox.relays[0].freeze() } else { outbox.kill_one() }?;
        outbox.await_all("healthy")?;
        outbox.relays[0].thaw()?;
    }
    outbox.verify(rounds, 0)
}

/// A backup holds a snapshot, and each round one transaction commits long after it has sent. Meanwhile a relay freezes, so
/// that lanes are moved and sent twice.
pub fn an_old_snapshot(server: &Server) -> Result<()> {
    let (mut outbox, rounds) = (Outbox::open(server.kind, &server.url)?, scale(3, 30));
    let (mut backup, mut late) = (Auditor::connect(&server.url)?, Auditor::connect(&server.url)?);
    let begin = if server.kind == Kind::Postgres { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" };
    backup.batch_execute(&format!("{begin}; SELECT count(*) FROM idem_outbox"))?;
    outbox.start_relays(2)?;
    for round in 0..rounds {
        let message = |number: u8| {
            Message::new("topic", &()).key(&format!("late-{round}")).header("number", number.to_string())
        };
        late.transaction(|late| {
            outbox::send(late, message(1))?;
            (0..3).try_for_each(|batch| {
                outbox.send(200, &["healthy"], 100)?;
                if batch == 1 {
                    outbox.outlast_a_lease()?;
                }
                outbox.await_all("healthy")
            })
        })?;
        outbox::send(&mut late, message(2))?;
        outbox.sent.insert(format!("late-{round}"), 2);
        outbox.await_all("late")?;
    }
    outbox.verify(rounds, 0)
}

/// The standby has all of the messages, and none of what the relays have done with them.
pub fn a_failover_loses_the_last_commits(_: &Server) -> Result<()> {
    let (primary, standby) = (Server::start(Kind::Postgres, &[])?, Server::new(Kind::Postgres)?);
    let proxy = Proxy::start(&primary.url);
    let mut outbox = Outbox::open(Kind::Postgres, proxy.url())?;
    outbox.send(400, &["refuses", "slow"], 100)?;
    let standby_url = standby.launch("standby", &[&primary.url])?;
    let mut follower = Auditor::connect(&standby_url)?;
    follower.batch_execute("ALTER SYSTEM SET primary_conninfo = ''")?;
    follower.batch_execute("SELECT pg_reload_conf()")?;
    until("replication had stopped", || {
        Ok(follower.numbers("SELECT count(*) AS n FROM pg_stat_wal_receiver")? == [0])
    })?;
    follower.batch_execute("SELECT pg_promote()")?;

    outbox.start_relays(2)?;
    until("messages were held", || {
        Ok(outbox.conn.numbers("SELECT count(*) AS n FROM idem_held")? >= vec![10])
    })?;
    proxy.redirect(&standby_url);
    proxy.cut_all();
    outbox.conn = follower;
    outbox.send(200, &["refuses", "healthy"], 100)?;
    outbox.await_all("healthy")?;
    outbox.verify(1, 0)
}

pub fn nodes_killed_and_shards_moved(server: &Server) -> Result<()> {
    let mut outbox = Outbox::open(server.kind, &server.url)?;
    let rounds = scale(3, 15);
    outbox.start_relays(2)?;
    for round in 0..rounds {
        outbox.send(200, &["healthy", "refuses", "slow"], 100)?;
        citus::kill_node(server, round)?;
        outbox.conn = Auditor::connect(&server.url)?;
        outbox.send(200, &["healthy", "refuses", "slow"], 100)?;
        citus::move_shard(server, round)?;
    }
    outbox.verify(2 * rounds, 0)
}
