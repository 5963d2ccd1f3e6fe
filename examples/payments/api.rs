//! The routes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Json, Router};
use idem_diesel::OnError;
use idem_diesel::axum::{IdempotencyKey, idempotent};
use serde::{Deserialize, Serialize};

use crate::auth::Caller;
use crate::database::{Conn, Pool};
use crate::error::ApiError;
use crate::ledger::{self, Payment, Statement};

pub fn router(pool: Pool) -> Router {
    Router::new()
        .route("/payments", post(create_payment))
        .route("/account", get(show_account))
        .route("/", get(Html(include_str!("checkout.html"))))
        .route("/checkout.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("checkout.js"))))
        .with_state(pool)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NewPayment {
    to: String,
    cents: u32,
}

#[idempotent(key = key, scope = caller.id, pool = pool, skip(caller), wait = "5s", on_error = keep_declines)]
async fn create_payment(
    State(pool): State<Pool>,
    caller: Caller,
    key: IdempotencyKey,
    Json(new): Json<NewPayment>,
    conn: &mut Conn,
) -> Result<(StatusCode, Json<Payment>), ApiError> {
    let payment = ledger::transfer(conn, &caller.id, &new.to, new.cents).await?;
    Ok((StatusCode::CREATED, Json(payment)))
}

/// A payment that was declined must not go through later, when a stray retry meets a higher balance.
fn keep_declines(status: StatusCode) -> OnError {
    if status == StatusCode::PAYMENT_REQUIRED { OnError::Store } else { OnError::Release }
}

async fn show_account(State(pool): State<Pool>, caller: Caller) -> Result<Json<Statement>, ApiError> {
    Ok(Json(ledger::statement(&mut *pool.get().await?, &caller.id).await?))
}
