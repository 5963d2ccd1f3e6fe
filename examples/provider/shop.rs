//! The shop's process: a thin handler in front of the checkout, and a completer beside it.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool};
use idem_diesel::{Completer, Outcome};
use tokio::net::TcpListener;

use crate::checkout::{App, Order, SCHEMA, ShopError, checkout};

/// Listens on the port in `PORT`.
#[tokio::main]
pub async fn serve(database: &str, provider: &str, crashes_after_charge: bool) -> anyhow::Result<()> {
    let pool = Pool::builder().max_size(4).build(ConnectionManager::new(database))?;
    let app = App { pool, provider: provider.into(), crashes_after_charge };
    app.pool.get()?.batch_execute(SCHEMA)?;
    idem_diesel::install_all(&mut app.pool.get()?)?;

    let resumed = app.clone();
    let _completer = Completer::new()
        .resume("checkout", move |(order,): (Order,)| checkout(&resumed, &order))
        .interval(Duration::from_millis(200))
        .spawn(app.pool.clone())?;

    let listener = TcpListener::bind(format!("127.0.0.1:{}", std::env::var("PORT")?)).await?;
    Ok(axum::serve(listener, Router::new().route("/orders", post(place)).with_state(app)).await?)
}

async fn place(State(app): State<App>, Json(order): Json<Order>) -> Result<Outcome<Json<String>>, Response> {
    let placed = tokio::task::spawn_blocking(move || checkout(&app, &order)).await;
    match placed.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())? {
        Ok(outcome) => Ok(outcome.map(Json)),
        Err(ShopError::Declined) => Err(StatusCode::PAYMENT_REQUIRED.into_response()),
        Err(ShopError::Idem(error)) => Err(error.into_response()),
        Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE.into_response()),
    }
}
