//! A service in layers on actix-web, whose repository traits each take their own connection from r2d2.
//!
//! It adopts idem with the alias in `database.rs`, and one line on each handler that writes. No repository knows of it.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/blog cargo run --features layered --example layered-actix
//! ```
//!
//! ```console
//! $ post() { curl -s 127.0.0.1:${PORT:-3000}/articles -w ' %{http_code} %header{idempotent-replayed}\n' -H 'Idempotency-Key: a' "$@"; }
//! $ post -H 'Authorization: Token demo-token' --json '{"title":"Hello","tags":["rust","sql"]}'
//! {"id":1} 201
//! $ post -H 'Authorization: Token demo-token' --json '{"tags":["rust","sql"],"title":"Hello"}'
//! {"id":1} 201 true
//! $ post -H 'Authorization: Token guess' --json '{"title":"Hello","tags":["rust","sql"]}'
//! Send a valid token. 401
//! ```

mod database;
mod error;
mod handlers;
mod repositories;
mod services;

use actix_web::{HttpServer, web};

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    let pool = database::open(&std::env::var("DATABASE_URL")?)?;
    let app = web::Data::new(handlers::App { blog: services::Blog::new(&pool), pool });

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(move || {
        actix_web::App::new().app_data(app.clone()).service(handlers::publish_article)
    });
    let server = server.bind(("127.0.0.1", port))?;
    println!("Listening on http://{}", server.addrs()[0]);
    Ok(server.run().await?)
}
