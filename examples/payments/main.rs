//! A payments service that clients can retry. `README.md` beside this file shows each answer.
//!
//! ```sh
//! cargo run --features web --example payments
//! ```
//!
//! `DATABASE_URL` names a SQLite file or a PostgreSQL database, and `PORT` the port on 127.0.0.1.

mod api;
mod auth;
mod database;
mod error;
mod ledger;

use std::env;

use idem_diesel::Reaper;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url =
        env::var("DATABASE_URL").unwrap_or_else(|_| folder.path().join("payments.db").display().to_string());
    let pool = database::open(&url).await?;
    let reaper = Reaper::new().spawn_async(pool.clone());

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, api::router(pool)).with_graceful_shutdown(interrupted).await?;
    reaper.stop().await;
    Ok(())
}
