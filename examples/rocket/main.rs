//! idem on a framework that it has no module for, with an async body over Rocket's sync connection.
//!
//! `glue.rs` is all that a framework needs, once.
//!
//! ```sh
//! cargo run --features rocket --example rocket
//! ```
//!
//! ```console
//! $ order() { curl -s 127.0.0.1:${PORT:-3000}/orders -w ' %{http_code} %header{idempotent-replayed}\n' "$@"; }
//! $ order -H 'Idempotency-Key: a' --json '{"item":"tea","count":2}'
//! 1 201
//! $ order -H 'Idempotency-Key: a' --json '{"count": 2, "item": "tea"}'
//! 1 201 true
//! $ order -H 'Idempotency-Key: a' --json '{"item":"tea","count":3}'
//! {"code":"mismatch",…} 422
//! $ order --json '{"item":"tea","count":2}'
//! {"code":"key_missing",…} 400
//! $ order -H 'Idempotency-Key: b' --json '{"item":"tea"}'
//! Send an item and a count. 400
//! $ order -H 'Idempotency-Key: b' --json '{"item":"tea","count":1}'
//! 2 201
//! ```

mod glue;

use diesel::prelude::*;
use http::StatusCode;
use idem_diesel::framework::{self, Answer};
use idem_diesel::{Identity, Interact, KEY_HEADER, PoolError};
use rocket::fairing::AdHoc;

use crate::glue::{Incoming, Outgoing};

diesel::table!(orders { id -> Integer, item -> Text, count -> Integer });

#[rocket_sync_db_pools::database("shop")]
struct Db(SqliteConnection);

impl Interact for Db {
    type Connection = SqliteConnection;

    async fn run_closure<R: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut SqliteConnection) -> R + Send + 'static,
    ) -> Result<R, PoolError> {
        Ok(self.run(work).await)
    }
}

#[derive(serde::Deserialize, Insertable)]
struct Order {
    item: String,
    count: i32,
}

#[rocket::post("/orders", data = "<request>")]
async fn create_order(mut db: Db, request: Incoming) -> Outgoing {
    let Incoming(request) = request;
    let key = match framework::key(request.headers(), KEY_HEADER) {
        Ok(key) => key,
        Err(problem) => return Outgoing(problem.into()),
    };
    // This service has no accounts. One that has would put the caller's id in the scope.
    let identity = Identity::new(&key).http_request(&request);
    let operation = framework::operation("orders.create");
    Outgoing(operation.run_async(&mut db, identity, async |db, _| save(db, request.body()).await).await)
}

async fn save(db: &Db, body: &[u8]) -> Answer {
    let Ok(order) = serde_json::from_slice::<Order>(body) else {
        return answer(StatusCode::BAD_REQUEST, "Send an item and a count.".into());
    };
    let insert = diesel::insert_into(orders::table).values(order).returning(orders::id);
    match db.run(|conn| insert.get_result::<i32>(conn)).await {
        Ok(id) => answer(StatusCode::CREATED, id.to_string()),
        Err(_) => answer(StatusCode::INTERNAL_SERVER_ERROR, "The order was not saved.".into()),
    }
}

fn answer(status: StatusCode, text: String) -> Answer {
    let mut response = http::Response::new(text);
    *response.status_mut() = status;
    response.into()
}

#[rocket::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url = folder.path().join("shop.db").display().to_string();
    let conn = &mut SqliteConnection::establish(&url)?;
    diesel::sql_query("PRAGMA journal_mode = WAL").execute(conn)?;
    diesel::sql_query("CREATE TABLE orders (id INTEGER PRIMARY KEY, item, count)").execute(conn)?;
    idem_diesel::install(conn)?;

    let port: u16 = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let config = rocket::Config::figment()
        .merge(("port", port))
        .merge(("log_level", "off"))
        .merge(("databases.shop.url", url));
    let greet = AdHoc::on_liftoff("Greeting", |rocket| {
        Box::pin(async { println!("Listening on http://127.0.0.1:{}", rocket.config().port) })
    });
    rocket::custom(config)
        .attach(Db::fairing())
        .attach(greet)
        .mount("/", rocket::routes![create_order])
        .launch()
        .await?;
    Ok(())
}
