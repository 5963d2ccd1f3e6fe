//! The `RabbitMQ` example's roles as separate processes, on a broker of their own.

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use ntest_timeout::timeout;

use crate::process::{self, Running};
use crate::server::Server;

const ORDERS: i64 = 3000;

#[test]
#[timeout(900_000)]
fn each_order_ships_once_though_every_role_and_the_broker_are_killed() -> anyhow::Result<()> {
    let (broker, folder) = (Server::start("rabbitmq")?, tempfile::tempdir()?);
    let command = |database: &str, role: &[&str]| {
        let mut command = process::example("rabbitmq")?;
        command.arg(folder.path().join(database)).args(role).env("AMQP_URL", &broker.url);
        anyhow::Ok(command)
    };
    let start = |database, role| Running::start(&mut command(database, role)?);
    let count = |database: &str, rows: &str| {
        let mut conn = SqliteConnection::establish(&folder.path().join(database).to_string_lossy())?;
        conn.batch_execute("PRAGMA busy_timeout = 60000")?;
        anyhow::Ok(sql::<BigInt>(&format!("SELECT count(*) FROM {rows}")).get_result::<i64>(&mut conn)?)
    };
    for database in ["shop.db", "stock.db"] {
        process::lines(&mut command(database, &["order", "0"])?)?;
    }

    // Each round starts every role, and kills it once a few more orders have shipped.
    let all = ORDERS.to_string();
    let order = ["order", &*all];
    for round in 1..=6 {
        let roles = [start("shop.db", &order)?, start("shop.db", &["relay"])?, start("shop.db", &["relay"])?];
        let (mut consumer, goal) =
            (start("stock.db", &["consume"])?, ORDERS.min(count("stock.db", "shipments")? + 50));
        consumer.until("more have shipped", || Ok(count("stock.db", "shipments")? >= goal))?;
        match round {
            // RabbitMQ saves a new quorum queue's name late, and loses the queue if it is killed before that.
            1 => broker.stop_and_restart()?,
            3 => broker.kill_and_restart()?,
            _ => {}
        }
        drop(roles);
    }

    process::lines(&mut command("shop.db", &order)?)?;
    let (_relay, mut consumer) = (start("shop.db", &["relay"])?, start("stock.db", &["consume"])?);
    consumer.until("the outbox is empty", || {
        Ok(count("shop.db", "idem_outbox")? + count("shop.db", "idem_held")? == 0)
    })?;
    // The queue keeps order, so all duplicates have been consumed once this last order has.
    process::lines(&mut command("shop.db", &["order", &(ORDERS + 1).to_string()])?)?;
    consumer.until("the last has shipped", || {
        Ok(count("stock.db", &format!("shipments WHERE order_id = {ORDERS}"))? == 1)
    })?;
    assert_eq!(
        [count("stock.db", "shipments")?, count("stock.db", "(SELECT DISTINCT * FROM shipments)")?],
        [ORDERS + 1; 2]
    );
    Ok(())
}

#[test]
#[timeout(900_000)]
fn no_unroutable_message_passes_for_delivered() -> anyhow::Result<()> {
    let (broker, folder) = (Server::start("rabbitmq")?, tempfile::tempdir()?);
    let database = folder.path().join("shop.db");
    process::lines(process::example("rabbitmq")?.arg(&database).args(["order", "2000"]))?;
    let conn = &mut SqliteConnection::establish(&database.to_string_lossy())?;
    conn.batch_execute(
        "PRAGMA busy_timeout = 60000; UPDATE idem_outbox SET topic = 'nowhere' WHERE position % 10 = 0",
    )?;

    let mut relay = Running::start(
        process::example("rabbitmq")?.arg(&database).arg("relay").env("AMQP_URL", &broker.url),
    )?;
    let mut count =
        |rows: &str| sql::<BigInt>(&format!("SELECT count(*) FROM {rows}")).get_result::<i64>(conn);
    relay.until("all were sent", || {
        Ok(count("idem_outbox")? + count("idem_held WHERE topic = 'orders'")? == 0)
    })?;
    assert_eq!(count("idem_held")?, 200);
    Ok(())
}
