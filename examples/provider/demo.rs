//! Serves the provider, starts the shop in a process of its own, and plays its client.

use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::checkout::orders;
use crate::stand_in;

pub fn run() -> anyhow::Result<()> {
    let (folder, runtime, ledger) = (tempfile::tempdir()?, Runtime::new()?, Arc::default());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let provider = format!("http://{}/charges", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, stand_in::router(Arc::clone(&ledger))).into_future());

    let database = folder.path().join("shop.db").display().to_string();
    let conn = &mut SqliteConnection::establish(&database)?;
    conn.batch_execute("PRAGMA journal_mode = WAL; PRAGMA busy_timeout = 30000")?;
    let mut state = |order: i64| orders::table.find(order).select(orders::state).first::<String>(conn);
    // Any core dump goes away with the folder.
    let start = |crashes: bool| {
        Shop::start(
            Command::new(std::env::current_exe()?)
                .args([&database, &provider, &crashes.to_string()])
                .current_dir(&folder),
        )
    };

    println!("order 1, for 500 cents");
    start(true)?.place(1, 500)?;
    println!("  order 1 is {}", state(1)?);

    println!("the shop starts again, with its completer");
    let shop = start(false)?;
    until(|| state(1).is_ok_and(|state| state != "reserved"))?;
    println!("  order 1 is {}", state(1)?);

    for (title, order, cents) in
        [("1 again", 1, 500), ("1 again, for 900 cents", 1, 900), ("2, for 100000 cents", 2, 100_000)]
    {
        println!("order {title}");
        shop.place(order, cents)?;
    }
    println!("  order 2 is {}", state(2)?);

    let ledger = ledger.blocking_lock();
    println!("requests to the provider: {}, charges: {}", ledger.requests, ledger.charges.len());
    Ok(())
}

struct Shop {
    process: Child,
    port: u16,
}

impl Shop {
    fn start(command: &mut Command) -> anyhow::Result<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let shop = Self { process: command.env("PORT", port.to_string()).spawn()?, port };
        until(|| TcpStream::connect(("127.0.0.1", port)).is_ok()).map(|()| shop)
    }

    fn place(&self, id: i64, cents: i64) -> anyhow::Result<()> {
        let request =
            ureq::post(format!("http://127.0.0.1:{}/orders", self.port)).content_type("application/json");
        match request
            .config()
            .proxy(None)
            .build()
            .send(serde_json::json!({"id": id, "cents": cents}).to_string())
        {
            Ok(mut response) => {
                let note = if response.headers().contains_key(idem_diesel::REPLAYED_HEADER) {
                    " (replayed)"
                } else {
                    ""
                };
                println!("  client: 200 {}{note}", response.body_mut().read_to_string()?);
            }
            // The run is still being finished.
            Err(ureq::Error::StatusCode(409)) => {
                std::thread::sleep(Duration::from_millis(100));
                return self.place(id, cents);
            }
            Err(ureq::Error::StatusCode(status)) => println!("  client: {status}"),
            Err(_) => println!("  client: no answer, and gives up"),
        }
        Ok(())
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn until(mut is_done: impl FnMut() -> bool) -> anyhow::Result<()> {
    let started = Instant::now();
    while !is_done() {
        anyhow::ensure!(started.elapsed() < Duration::from_secs(60), "the shop did not get on");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
