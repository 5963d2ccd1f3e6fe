//! The service on axum.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::body::{Body, Bytes};
use axum::extract::{Form, FromRequestParts, Json, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use diesel_async::AsyncPgConnection;
use futures_util::stream::BoxStream;
use idem_diesel::axum::{IdempotencyKey, idempotent};
use tokio::sync::oneshot;

use crate::service::App;

#[path = "handlers.rs"]
#[allow(clippy::duplicate_mod)]
mod handlers;

type Shared = State<Arc<App>>;

struct User(u32);

impl FromRequestParts<Arc<App>> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, StatusCode> {
        app.arrivals.fetch_add(1, SeqCst);
        parts.headers["user"].to_str().unwrap().parse().map(Self).map_err(|_| StatusCode::UNAUTHORIZED)
    }
}

/// An error type that knows nothing of idem, Diesel or serde.
struct Refusal(u16);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        respond(self.0, &[], "refused".into())
    }
}

fn respond(status: u16, headers: &[(&str, &str)], body: Vec<u8>) -> Response {
    let head = headers.iter().fold(Response::builder(), |head, &(name, value)| head.header(name, value));
    head.status(status).body(body.into()).unwrap()
}

fn streamed(chunks: BoxStream<'static, io::Result<Bytes>>) -> Response {
    Body::from_stream(chunks).into_response()
}

#[idempotent(key = key, scope = (), name = "stacked", pool = app.pool)]
#[axum::debug_handler]
#[tracing::instrument(skip_all)]
async fn stacked(
    State(app): State<Arc<App>>,
    key: IdempotencyKey,
    conn: &mut AsyncPgConnection,
) -> impl IntoResponse {
    handlers::work(&app, &handlers::Script::default(), conn).await
}

#[tokio::main(worker_threads = 2)]
pub async fn serve(listener: TcpListener, app: Arc<App>, stopped: oneshot::Receiver<()>) {
    let router = axum::Router::new()
        .route("/pay", post(handlers::pay))
        .route("/blocking", post(handlers::blocking))
        .route("/waiting", post(handlers::waiting))
        .route("/form/{account}", post(handlers::form))
        .route("/v1/payment_intents", post(handlers::vendor))
        .route("/api/payment_orders", post(handlers::vendor))
        .route("/upstream", post(handlers::upstream))
        .route("/raw", post(handlers::raw))
        .route("/by-payload", post(handlers::by_payload))
        .route("/optional", post(handlers::optional))
        .route("/secret", post(handlers::secret))
        .route("/signed", post(handlers::signed))
        .route("/final", post(handlers::keeps_errors))
        .route("/download/{shape}", post(handlers::download))
        .route("/stacked", post(stacked));
    listener.set_nonblocking(true).unwrap();
    let server = axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router.with_state(app));
    tokio::spawn(server.into_future());
    stopped.await.unwrap_err();
}
