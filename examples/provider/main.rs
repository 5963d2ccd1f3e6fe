//! A payment that calls a provider, crashes before its commit, is retried, and is charged once.
//!
//! ```sh
//! cargo run --features events --example provider
//! ```
//!
//! ```text
//! attempt 1
//!   provider: charges 500 cents as ch_1
//!   shop: crashes before its commit
//!   payments on record: 0
//! attempt 2
//!   provider: knows this key, and answers ch_1 again
//!   shop: sends the receipt for order 7
//!   shop: Executed("ch_1")
//!   payments on record: 1
//! attempt 3
//!   shop: Replayed("ch_1")
//!   payments on record: 1
//! requests to the provider: 2, charges: 1
//! ```

mod stand_in;

use std::process::{self, Command};
use std::sync::Arc;
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use idem_diesel::{Call, Outcome, idempotent};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

diesel::table! {
    payments {
        id -> BigInt,
        order_id -> BigInt,
        charge_id -> Text,
    }
}

#[idempotent(key = order_id, name = "orders.pay", call = call, skip(provider, crashes))]
fn pay(
    conn: &mut SqliteConnection,
    provider: &str,
    order_id: i64,
    cents: i64,
    crashes: bool,
    call: &Call,
) -> anyhow::Result<Outcome<String>> {
    // No rollback undoes this charge, but every attempt sends the same key.
    let charge_id = charge(provider, &call.downstream_key("charge"), cents)?;

    let payment = (payments::order_id.eq(order_id), payments::charge_id.eq(&charge_id));
    diesel::insert_into(payments::table).values(payment).execute(conn)?;
    call.after_commit(move || println!("  shop: sends the receipt for order {order_id}"));

    if crashes {
        println!("  shop: crashes before its commit");
        process::abort();
    }
    Ok(charge_id.into())
}

/// The transaction stays open during this request, so it has a time limit.
fn charge(provider: &str, key: &str, cents: i64) -> Result<String, ureq::Error> {
    let request = ureq::post(provider).header("Idempotency-Key", key).content_type("application/json");
    let request = request.config().proxy(None).timeout_global(Some(Duration::from_secs(30))).build();
    request.send(cents.to_string())?.body_mut().read_to_string()
}

fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demo(),
        [database, provider, crashes] => {
            let conn = &mut SqliteConnection::establish(database)?;
            println!("  shop: {:?}", pay(conn, provider, 7, 500, crashes.parse()?)?);
            Ok(())
        }
        _ => anyhow::bail!("run this without arguments"),
    }
}

/// Serves the provider, and makes each attempt in a process of its own.
fn demo() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("payments.db").display().to_string();
    let conn = &mut SqliteConnection::establish(&database)?;
    conn.batch_execute("CREATE TABLE payments (id INTEGER PRIMARY KEY, order_id, charge_id)")?;
    idem_diesel::install(conn)?;

    let (runtime, ledger) = (Runtime::new()?, Arc::default());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let provider = format!("http://{}/charges", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, stand_in::router(Arc::clone(&ledger))).into_future());

    for (attempt, crashes) in [(1, true), (2, false), (3, false)] {
        println!("attempt {attempt}");
        let mut shop = Command::new(std::env::current_exe()?);
        // Any core dump goes away with the folder.
        let status = shop.args([&database, &provider, &crashes.to_string()]).current_dir(&folder).status()?;
        anyhow::ensure!(status.success() != crashes, "the attempt ended with {status}");
        println!("  payments on record: {}", payments::table.count().get_result::<i64>(conn)?);
    }

    let ledger = ledger.blocking_lock();
    println!("requests to the provider: {}, charges: {}", ledger.requests, ledger.charges.len());
    Ok(())
}
