//! The routes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Json, Router};
use idem_diesel::OnError;
use idem_diesel::axum::idempotent;
use idem_diesel::openapi::{ANSWERS, IdempotencyKey};
use serde::Deserialize;
use utoipa::{OpenApi, ToSchema};

use crate::auth::Caller;
use crate::database::{Conn, Pool};
use crate::error::ApiError;
use crate::ledger::{self, Payment, Statement};

pub fn router(pool: Pool) -> Router {
    Router::new()
        .route("/payments", post(create_payment))
        .route("/account", get(show_account))
        .route("/openapi.json", get(Json(Api::openapi())))
        .route("/", get(Html(include_str!("checkout.html"))))
        .route("/checkout.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("checkout.js"))))
        .with_state(pool)
}

#[derive(OpenApi)]
#[openapi(info(title = "Payments", license(name = "MIT OR Apache-2.0")), paths(create_payment, show_account), modifiers(&ANSWERS))]
struct Api;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPayment {
    to: String,
    cents: u32,
}

#[utoipa::path(
    post,
    path = "/payments",
    params(IdempotencyKey),
    request_body = NewPayment,
    responses((status = 201, description = "Paid.", body = Payment), (status = 402, description = "The balance is too low."))
)]
#[idempotent(key = header("Idempotency-Key"), scope = caller.id, pool = pool, timeout = "30s", on_error = keep_declines)]
async fn create_payment(
    State(pool): State<Pool>,
    caller: Caller,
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

#[utoipa::path(get, path = "/account", responses((status = 200, description = "The caller's account.", body = Statement)))]
async fn show_account(State(pool): State<Pool>, caller: Caller) -> Result<Json<Statement>, ApiError> {
    Ok(Json(ledger::statement(&mut *pool.get().await?, &caller.id).await?))
}
