//! The contenders behind an axum route, and their client.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use diesel_async::pooled_connection::deadpool::Pool;
use idem_diesel::axum::{IdempotencyKey, idempotent};
use idem_diesel::{MemoryCache, Store};
use ruts::store::Ttl;
use ruts::store::moka::MokaStore;
use ruts::{CookieOptions, Session, SessionLayer};
use tokio::runtime::Runtime;
use tower_cookies::CookieManagerLayer;

use super::driver::async_pool;
use super::{Client, Contender, InFlight, direct};
use crate::arena::{Address, Database};
use crate::order::{Order, Payment, Receipt};

const KEY_HEADER: &str = "Idempotency-Key";
const DAY: i64 = 86_400;

type Answer<T> = Result<Json<T>, (StatusCode, String)>;

fn failed(error: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn order(account: i64, headers: &HeaderMap, payment: Payment) -> Result<Order, (StatusCode, String)> {
    let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).ok_or_else(|| failed("no key"))?;
    Ok(Order { account, key: key.into(), payment })
}

macro_rules! routes {
    ($module:ident) => {
        fn $module(address: &Address, connections: usize) -> Result<Router> {
            use direct::$module::{self as calls, Conn};

            async fn bare(
                State(pool): State<Pool<Conn>>,
                Path(account): Path<i64>,
                headers: HeaderMap,
                Json(payment): Json<Payment>,
            ) -> Answer<Receipt> {
                let mut conn = pool.get().await.map_err(failed)?;
                calls::bare(&mut conn, order(account, &headers, payment)?).await.map(Json).map_err(failed)
            }

            async fn hand(
                State(pool): State<Pool<Conn>>,
                Path(account): Path<i64>,
                headers: HeaderMap,
                Json(payment): Json<Payment>,
            ) -> Answer<Receipt> {
                let mut conn = pool.get().await.map_err(failed)?;
                calls::hand(&mut conn, order(account, &headers, payment)?, false)
                    .await
                    .map(Json)
                    .map_err(failed)
            }

            #[idempotent(key = key, scope = account, pool = pool, request = payment, name = "pay.http")]
            async fn idem(
                State(pool): State<Pool<Conn>>,
                Path(account): Path<i64>,
                key: IdempotencyKey,
                Json(payment): Json<Payment>,
                conn: &mut Conn,
            ) -> Answer<Receipt> {
                calls::write(conn, account, payment).await.map(Json).map_err(failed)
            }

            #[idempotent(key = key, scope = account, pool = pool, store = store, request = payment, name = "pay.memo")]
            async fn memory(
                State((pool, store)): State<(Pool<Conn>, Store)>,
                Path(account): Path<i64>,
                key: IdempotencyKey,
                Json(payment): Json<Payment>,
                conn: &mut Conn,
            ) -> Answer<Receipt> {
                calls::write(conn, account, payment).await.map(Json).map_err(failed)
            }

            let options = IdempotentOptions::default()
                .use_idempotency_key_header(Some(KEY_HEADER), true)
                .expire_after(300);
            let pool = async_pool(address, connections)?;
            let store = Store::new().cache(MemoryCache::new(64 << 20));
            Ok(Router::new()
                .route("/bare/{account}", post(bare))
                .route("/hand/{account}", post(hand))
                .route("/layer/{account}", post(bare).layer(IdempotentLayer::<MokaStore>::new(options)))
                .route("/idem/{account}", post(idem))
                .route("/memory/{account}", post(memory).with_state((pool.clone(), store)))
                .with_state(pool))
        }
    };
}

routes!(async_postgres);
routes!(async_mariadb);
routes!(async_sqlite);

/// The layer does nothing for a request that has no session.
async fn log_in(session: Session<MokaStore>) -> Answer<()> {
    session.set("user", &1, Ttl::new(DAY).map_err(failed)?, None).await.map(drop).map(Json).map_err(failed)
}

/// The layer replays without reading the request, and the server would then close the connection.
async fn read_body(request: Request) -> Result<Request, (StatusCode, String)> {
    let (parts, body) = request.into_parts();
    Ok(Request::from_parts(parts, axum::body::to_bytes(body, 1 << 20).await.map_err(failed)?.into()))
}

/// Starts a server, which lasts as long as its clients. They share one session.
pub fn clients(address: &Address, count: usize) -> Result<Vec<Box<dyn Client>>> {
    let routes = match address.setup.database {
        Database::Postgres => async_postgres(address, count),
        Database::Mariadb => async_mariadb(address, count),
        Database::Sqlite => async_sqlite(address, count),
    };
    // Every route passes the session layers, so that the routes differ in their idempotency alone.
    let sessions = SessionLayer::new(Arc::new(MokaStore::builder().build()))
        .with_cookie_options(CookieOptions::build().name("session"));
    let app = routes?.route("/session", post(log_in)).layer(sessions).layer(CookieManagerLayer::new());
    let app = app.layer(axum::middleware::map_request(read_body));

    let server = Arc::new(Runtime::new()?);
    let listener = server.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let origin = format!("http://{}", listener.local_addr()?);
    server.spawn(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), app).into_future());

    let agent = || ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let welcome = agent().post(format!("{origin}/session")).send_empty()?;
    let cookie = welcome.headers().get("set-cookie").context("no session")?.to_str()?;
    let cookie = cookie.split(';').next().unwrap_or_default();
    let browser = |_| -> Box<dyn Client> {
        let (origin, cookie) = (origin.clone(), cookie.into());
        Box::new(Browser { agent: agent(), origin, cookie, _server: Arc::clone(&server) })
    };
    Ok((0..count).map(browser).collect())
}

struct Browser {
    agent: ureq::Agent,
    origin: String,
    cookie: String,
    _server: Arc<Runtime>,
}

impl Client for Browser {
    fn pay(&mut self, contender: Contender, order: Order) -> Result<Receipt> {
        let request = self.agent.post(format!("{}/{contender}/{}", self.origin, order.account));
        let request = request.header(KEY_HEADER, &order.key).header("cookie", &self.cookie);
        let mut response =
            request.content_type("application/json").send(serde_json::to_vec(&order.payment)?)?;
        let body = response.body_mut().read_to_string()?;
        match response.status() {
            StatusCode::OK => Ok(serde_json::from_str(&body)?),
            StatusCode::CONFLICT => bail!(InFlight),
            status => bail!("{contender} answered {status}: {body}"),
        }
    }
}
