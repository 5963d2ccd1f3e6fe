//! Handlers with steps, sync and async on both frameworks. Each is left by its client, and finished by the completer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use actix_web::test::{TestRequest, call_service, init_service, read_body};
use actix_web::{HttpMessage, HttpResponse, web};
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, routing::post};
use diesel::SqliteConnection;
use idem_diesel::{AsyncSteps, Completer, OnError, Steps, Workers, steps};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;

type Pool = deadpool_diesel::sqlite::Pool;

#[derive(Clone)]
struct App {
    pool: Pool,
    is_away: Arc<AtomicBool>,
    charges: Arc<AtomicU32>,
}

impl App {
    fn charge(&self, cents: i64) -> Result<i64, Failure> {
        if self.is_away.load(SeqCst) {
            return Err(Failure::Passing);
        }
        self.charges.fetch_add(1, SeqCst);
        if cents > 1000 { Err(Failure::Declined) } else { Ok(cents) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum Failure {
    Declined,
    Passing,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.status().fmt(f)
    }
}

impl Failure {
    fn status(&self) -> u16 {
        if matches!(self, Self::Declined) { 402 } else { 502 }
    }

    fn finality(&self) -> OnError {
        if matches!(self, Self::Declined) { OnError::Store } else { OnError::Release }
    }
}

impl From<idem_diesel::Error> for Failure {
    fn from(_: idem_diesel::Error) -> Self {
        Self::Passing
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        axum::http::StatusCode::from_u16(self.status()).unwrap().into_response()
    }
}

impl actix_web::ResponseError for Failure {
    fn status_code(&self) -> actix_web::http::StatusCode {
        self.status().try_into().unwrap()
    }
}

#[idem_diesel::axum::idempotent(key = header("Key"), scope = user, pool = app.pool, steps = steps, on_error = Failure::finality)]
async fn axum_async(
    State(app): State<App>,
    Extension(user): Extension<i64>,
    Path(order): Path<i64>,
    Json(cents): Json<i64>,
    steps: &mut AsyncSteps<'_, _, Failure>,
) -> Result<impl IntoResponse, Failure> {
    Ok(Json([user, order, steps.call("charge", cents, async |_, cents| app.charge(cents)).await?]))
}

#[idem_diesel::axum::idempotent(key = header("Key"), scope = user, pool = app.pool, steps = steps, on_error = Failure::finality)]
fn axum_sync(
    app: State<App>,
    user: Extension<i64>,
    order: Path<i64>,
    cents: Json<i64>,
    steps: &mut Steps<'_, SqliteConnection, Failure>,
) -> Result<Json<[i64; 3]>, Failure> {
    Ok(Json([*user, *order, steps.call("charge", *cents, |_, cents| app.charge(cents))?]))
}

#[idem_diesel::actix::idempotent(key = header("Key"), scope = user, pool = app.pool, steps = steps, on_error = Failure::finality)]
async fn actix_async(
    app: web::Data<App>,
    user: web::ReqData<i64>,
    order: web::Path<i64>,
    web::Json(cents): web::Json<i64>,
    steps: &mut AsyncSteps<'_, _, Failure>,
) -> Result<HttpResponse, Failure> {
    let charged = steps.call("charge", cents, async |_, cents| app.charge(cents)).await?;
    Ok(HttpResponse::Ok().json([*user, *order, charged]))
}

#[idem_diesel::actix::idempotent(key = header("Key"), scope = user, pool = app.pool, steps = steps, on_error = Failure::finality)]
fn actix_sync(
    app: web::Data<App>,
    user: web::ReqData<i64>,
    order: web::Path<i64>,
    cents: web::Json<i64>,
    steps: &mut Steps<'_, SqliteConnection, Failure>,
) -> Result<web::Json<[i64; 3]>, Failure> {
    Ok(web::Json([*user, *order, steps.call("charge", *cents, |_, cents| app.charge(cents))?]))
}

/// The status, whether it is marked as a replay, and the body.
async fn send(app: &App, path: &str, key: &str, body: &str) -> (u16, bool, Vec<u8>) {
    const REPLAYED: &str = idem_diesel::REPLAYED_HEADER;
    if path.starts_with("/axum") {
        let router = axum::Router::new()
            .route("/axum/async/{id}", post(axum_async))
            .route("/axum/sync/{id}", post(axum_sync));
        let request =
            axum::http::Request::post(path).header("key", key).header("content-type", "application/json");
        let request = request.extension(7_i64).body(body.to_owned()).unwrap();
        let (head, body) = router.with_state(app.clone()).oneshot(request).await.unwrap().into_parts();
        let body = axum::body::to_bytes(body, 1000).await.unwrap();
        return (head.status.as_u16(), head.headers.contains_key(REPLAYED), body.into());
    }
    let service = actix_web::App::new()
        .app_data(web::Data::new(app.clone()))
        .route("/actix/async/{id}", web::post().to(actix_async))
        .route("/actix/sync/{id}", web::post().to(actix_sync));
    let request = TestRequest::post().uri(path).insert_header(("key", key));
    let request =
        request.insert_header(("content-type", "application/json")).set_payload(body.to_owned()).to_request();
    request.extensions_mut().insert(7_i64);
    let response = call_service(&init_service(service).await, request).await;
    (response.status().as_u16(), response.headers().contains_key(REPLAYED), read_body(response).await.into())
}

#[actix_web::test]
async fn the_completer_finishes_handlers_and_their_answers_replay() -> anyhow::Result<()> {
    // `stop_within` counts the calls of the whole process.
    if crate::service::has_run_in_a_child("alone") {
        return Ok(());
    }
    let manager = deadpool_diesel::sqlite::Manager::new(":memory:", deadpool_diesel::Runtime::Tokio1);
    let pool = Pool::builder(manager).max_size(1).build()?;
    let app = App { pool, is_away: Arc::default(), charges: Arc::default() };
    idem_diesel::install_all_async(&mut app.pool.get().await?).await?;
    let routes = ["/axum/async", "/axum/sync", "/actix/async", "/actix/sync"];

    app.is_away.store(true, SeqCst);
    for route in routes {
        assert_eq!(send(&app, &format!("{route}/1"), "paid", "500").await.0, 502);
        assert_eq!(send(&app, &format!("{route}/2"), "declined", "5000").await.0, 502);
        assert_eq!(send(&app, &format!("{route}/1?other"), "paid", "500").await.0, 422);
    }
    app.is_away.store(false, SeqCst);
    let completer = Completer::new().interval(Duration::from_millis(10));
    let workers =
        Workers::new(app.pool.clone()).state(app.clone()).completer(completer).start_async().await?;
    for _ in 0..3000 {
        if steps::status_async(&mut app.pool.get().await?).await?.open == 0 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let left = workers.stop_within(Duration::from_secs(30)).await;
    assert!(left.is_empty(), "{left:?}");

    for route in routes {
        assert_eq!(send(&app, &format!("{route}/1"), "paid", " 500").await, (200, true, b"[7,1,500]".into()));
        assert!(matches!(send(&app, &format!("{route}/2"), "declined", "5000").await, (402, true, _)));
        assert_eq!(send(&app, &format!("{route}/1"), "paid", "900").await.0, 422);
        assert_eq!(send(&app, &format!("{route}/3"), "new", "1").await, (200, false, b"[7,3,1]".into()));
    }
    assert_eq!(app.charges.load(SeqCst), 12);
    Ok(())
}
