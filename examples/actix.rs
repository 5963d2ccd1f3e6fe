//! A sync handler on actix-web, which runs on the blocking pool.
//!
//! ```sh
//! cargo run --features actix --example actix
//! ```
//!
//! ```console
//! $ order() { curl -s 127.0.0.1:${PORT:-3000}/orders -w ' %{http_code} %header{idempotent-replayed}\n' "$@"; }
//! $ order -H 'Idempotency-Key: a' -d item=tea
//! 1 201
//! $ order -H 'Idempotency-Key: a' -d item=tea
//! 1 201 true
//! $ order -H 'Idempotency-Key: b' -d item=tea
//! 2 201
//! ```

use actix_web::error::ErrorInternalServerError;
use actix_web::{App, HttpResponse, HttpServer, post, web};
use diesel::prelude::*;
use diesel::r2d2::{self, ConnectionManager};
use idem_diesel::actix::idempotent;
use serde::Deserialize;

type Pool = r2d2::Pool<ConnectionManager<SqliteConnection>>;

diesel::table!(orders { id -> Integer, item -> Text });

#[derive(Deserialize, Insertable)]
struct Order {
    item: String,
}

// This service has no accounts. One that has would put the caller's id in `scope`.
#[idempotent(key = header("Idempotency-Key"), scope = (), pool = pool)]
#[post("/orders")]
fn create_order(
    pool: web::Data<Pool>,
    order: web::Form<Order>,
    conn: &mut SqliteConnection,
) -> actix_web::Result<HttpResponse> {
    let insert = diesel::insert_into(orders::table).values(&*order).returning(orders::id);
    let id: i32 =
        insert.get_result(conn).map_err(|_| ErrorInternalServerError("The order was not saved."))?;
    Ok(HttpResponse::Created().json(id))
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let pool = Pool::new(ConnectionManager::new(folder.path().join("orders.db").display().to_string()))?;
    diesel::sql_query("CREATE TABLE orders (id INTEGER PRIMARY KEY, item)").execute(&mut pool.get()?)?;
    idem_diesel::install(&mut pool.get()?)?;

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server =
        HttpServer::new(move || App::new().app_data(web::Data::new(pool.clone())).service(create_order));
    let server = server.bind(("127.0.0.1", port))?;
    println!("Listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
