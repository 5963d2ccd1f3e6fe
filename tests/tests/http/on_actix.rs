//! The service on actix-web.

use std::future::{Ready, ready};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, io};

use actix_web::dev::Payload;
use actix_web::error::ErrorUnauthorized;
use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Data, Form, Json, Path, Query, post};
use actix_web::{FromRequest, HttpRequest, HttpResponse as Response, HttpServer, Responder, ResponseError};
use diesel_async::AsyncPgConnection;
use futures_util::stream::BoxStream;
use idem_diesel::actix::{IdempotencyKey, idempotent};
use tokio::sync::oneshot;

use crate::service::App;

#[path = "handlers.rs"]
#[allow(clippy::duplicate_mod)]
mod handlers;

type Shared = Data<App>;

struct User(u32);

impl FromRequest for User {
    type Error = actix_web::Error;
    type Future = Ready<actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        request.app_data::<Shared>().unwrap().arrivals.fetch_add(1, SeqCst);
        ready(
            request
                .headers()
                .get("user")
                .unwrap()
                .to_str()
                .unwrap()
                .parse()
                .map(Self)
                .map_err(ErrorUnauthorized),
        )
    }
}

/// An error type that knows nothing of idem, Diesel or serde.
#[derive(Debug)]
struct Refusal(u16);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("refused")
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.0).unwrap()
    }
}

fn respond(status: u16, headers: &[(&str, &str)], body: Vec<u8>) -> Response {
    let mut head = Response::build(StatusCode::from_u16(status).unwrap());
    headers.iter().fold(&mut head, |head, &header| head.append_header(header)).body(body)
}

fn streamed(chunks: BoxStream<'static, io::Result<Bytes>>) -> Response {
    Response::Ok().streaming(chunks)
}

#[idempotent(key = key, scope = (), name = "stacked", pool = app.pool)]
#[actix_web::post("/stacked")]
#[tracing::instrument(skip_all)]
async fn stacked(app: Data<App>, key: IdempotencyKey, conn: &mut AsyncPgConnection) -> impl Responder {
    handlers::work(&app, &handlers::Script::default(), conn).await
}

#[actix_web::main]
pub async fn serve(listener: TcpListener, app: Arc<App>, stopped: oneshot::Receiver<()>) {
    let routes = move || {
        actix_web::App::new()
            .app_data(Data::from(Arc::clone(&app)))
            .route("/pay", post().to(handlers::pay))
            .route("/blocking", post().to(handlers::blocking))
            .route("/waiting", post().to(handlers::waiting))
            .route("/form/{account}", post().to(handlers::form))
            .route("/v1/payment_intents", post().to(handlers::vendor))
            .route("/api/payment_orders", post().to(handlers::vendor))
            .route("/upstream", post().to(handlers::upstream))
            .route("/raw", post().to(handlers::raw))
            .route("/by-payload", post().to(handlers::by_payload))
            .route("/optional", post().to(handlers::optional))
            .route("/secret", post().to(handlers::secret))
            .route("/signed", post().to(handlers::signed))
            .route("/final", post().to(handlers::keeps_errors))
            .route("/download/{shape}", post().to(handlers::download))
            .service(stacked)
    };
    // Only without half-closed connections does actix drop a handler whose client has hung up.
    let server = HttpServer::new(routes).workers(1).disable_signals().h1_allow_half_closed(false);
    let server = server.listen(listener).unwrap().run();
    let handle = server.handle();
    actix_web::rt::spawn(server);
    stopped.await.unwrap_err();
    handle.stop(false).await;
}
