//! Calls on Citus, beside a hand-written transaction, and the work of each node.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use idem_diesel::{Store, idempotent};
use sha2::{Digest, Sha256};

use super::Row;
use crate::arena::variable;
use crate::contenders::direct::postgres::write;
use crate::contenders::schema::postgres::{expiry, now};
use crate::order::{Order, Receipt};
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const TENANTS: i64 = 10_000;

diesel::table! {
    idem_keys (scope, operation, idem_key, tenant) {
        scope -> Text,
        operation -> Text,
        idem_key -> Text,
        fingerprint -> Binary,
        version -> SmallInt,
        kind -> Text,
        response -> Nullable<Binary>,
        created_at -> Timestamptz,
        expires_at -> Timestamptz,
        tenant -> BigInt,
    }
}

#[idempotent(key = order.key, scope = order.account, request = order.payment, name = "pay.idem", ttl = "24h", store = store)]
fn with_idem(conn: &mut PgConnection, store: &Store, order: Order) -> Result<Receipt> {
    Ok(write(conn, order.account, order.payment)?)
}

/// The hand-written transaction of the other rows, with the tenant in each statement.
fn by_hand(conn: &mut PgConnection, order: &Order) -> Result<Receipt> {
    use idem_keys::{
        created_at, expires_at, fingerprint, idem_key, kind, operation, response, scope, table, tenant,
        version,
    };
    let account = order.account.to_string();
    let digest = Sha256::digest(serde_json::to_vec(&order.payment)?).to_vec();
    let address =
        (scope.eq(&account), operation.eq("pay.hand"), idem_key.eq(&order.key), tenant.eq(order.account));
    let record = table.find((&account, "pay.hand", &order.key, order.account));
    conn.transaction(|conn| {
        let content = (
            fingerprint.eq(&digest),
            version.eq(1),
            kind.eq("running"),
            created_at.eq(now()),
            expires_at.eq(expiry()),
        );
        if diesel::insert_into(table).values((address, content)).on_conflict_do_nothing().execute(conn)? == 0
        {
            let found: (Vec<u8>, Option<Vec<u8>>, bool) =
                record.select((fingerprint, response, expires_at.le(now()))).get_result(conn)?;
            ensure!(found.0 == digest && !found.2, "the key was used for another request");
            return Ok(serde_json::from_slice(&found.1.unwrap_or_default())?);
        }
        let receipt = write(conn, order.account, order.payment.clone())?;
        diesel::update(record)
            .set((kind.eq("value"), response.eq(serde_json::to_vec(&receipt)?)))
            .execute(conn)?;
        Ok(receipt)
    })
}

struct Cluster {
    folder: String,
    conn: PgConnection,
    store: Store,
}

impl Cluster {
    fn start(workers: u32, options: &[&str]) -> Result<Self> {
        let folder = format!("{}/citus-{}", variable("IDEM_BENCH_FOLDER")?, fastrand::u32(..));
        let mut start = Command::new("scripts/server");
        let started = start
            .args(["start", "citus", &folder])
            .args(options)
            .env("IDEM_CITUS_WORKERS", workers.to_string())
            .output()?;
        ensure!(started.status.success(), "{}", String::from_utf8_lossy(&started.stderr));
        let conn = PgConnection::establish(String::from_utf8(started.stdout)?.trim())?;
        let mut cluster = Self { folder, conn, store: Store::new().colocate_with("payments") };
        cluster.conn.batch_execute(
            "CREATE TABLE payments (id bigserial, account bigint, cents bigint NOT NULL, PRIMARY KEY (id, account));
            SELECT create_distributed_table('payments', 'account')",
        )?;
        idem_diesel::install(&mut cluster.store.on(&mut cluster.conn))?;
        Ok(cluster)
    }

    fn pay(&mut self, lane: usize, order: Order) -> Result<Receipt> {
        if lane == 0 {
            with_idem(&mut self.conn, &self.store, order)
        } else {
            by_hand(&mut self.conn, &order)
        }
    }

    /// The statements that each node has logged, and the bytes of its WAL. The coordinator comes first.
    fn work(&mut self) -> Result<[Vec<i64>; 2]> {
        #[derive(QueryableByName)]
        struct Position {
            #[diesel(sql_type = BigInt)]
            bytes: i64,
        }
        let positions = "SELECT result::int8 AS bytes \
            FROM run_command_on_all_nodes($$SELECT pg_current_wal_insert_lsn() - '0/0'$$) ORDER BY nodeid";
        let wal: Vec<_> = diesel::sql_query(positions)
            .load::<Position>(&mut self.conn)?
            .iter()
            .map(|it| it.bytes)
            .collect();
        let statements = |node| {
            let folder = if node == 0 { ".".into() } else { format!("worker-{node}") };
            let log = std::fs::read_to_string(Path::new(&self.folder).join(folder).join("log"))?;
            Ok(log
                .lines()
                .filter(|line| line.contains("LOG:  statement") || line.contains("LOG:  execute"))
                .count()
                .try_into()?)
        };
        Ok([(0..wal.len()).map(statements).collect::<Result<_>>()?, wal])
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = Command::new("scripts/server").args(["stop", &self.folder]).status();
    }
}

fn order() -> Order {
    Order { account: fastrand::i64(0..TENANTS), ..Order::fresh() }
}

pub fn measure(plan: &Plan, row: &Row) -> Result<()> {
    const LANES: [&str; 2] = ["idem", "hand"];
    let mut cluster = Cluster::start(2, &[])?;
    let mut paid = [Vec::new(), Vec::new()];
    let first_runs = interleave(2, 20, plan.millis(6000), |lane| {
        let order = order();
        let copy = order.clone();
        let (time, receipt) = timed(|| cluster.pay(lane, order))?;
        paid[lane].push((copy, receipt.id));
        Ok(time)
    })?;
    row.record_all("first", &LANES, &first_runs);
    let replays = interleave(2, 20, plan.millis(3000), |lane| {
        let (order, id) = fastrand::choice(&paid[lane]).context("nothing was paid")?.clone();
        let (time, receipt) = timed(|| cluster.pay(lane, order))?;
        ensure!(receipt.id == id, "a replay has paid again");
        Ok(time)
    })?;
    row.record_all("replay", &LANES, &replays);
    drop(cluster);

    let calls = plan.count(4000);
    for workers in [1, 2, 4] {
        let mut cluster = Cluster::start(workers, &["--log_statement=all", "--full_page_writes=off"])?;
        let before = cluster.work()?;
        for _ in 0..calls {
            cluster.pay(0, order())?;
        }
        for ((lane, after), before) in ["statements", "wal"].into_iter().zip(cluster.work()?).zip(before) {
            let for_each_call = |(after, before): (i64, i64)| {
                Ok(f64::from(i32::try_from(after - before)?) / f64::from(calls))
            };
            let nodes = after.into_iter().zip(before).map(for_each_call).collect::<Result<Vec<_>>>()?;
            row.record(&format!("workers {workers}"), lane, &nodes);
        }
    }
    Ok(())
}
