//! The pool and the tables.

use deadpool_diesel::Runtime;
use deadpool_diesel::postgres::{self, Manager};
use diesel::connection::SimpleConnection;
use idem_diesel::Joined;

/// Without idem this is `postgres::Pool`.
pub type Pool = Joined<postgres::Pool>;

diesel::table!(users { id -> BigInt, token -> Text });
diesel::table!(articles { id -> BigInt, author_id -> BigInt, title -> Text });
diesel::table!(tags (article_id, name) { article_id -> BigInt, name -> Text });

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS users (id bigint PRIMARY KEY, token text NOT NULL UNIQUE);
    CREATE TABLE IF NOT EXISTS articles (id bigserial PRIMARY KEY, author_id bigint NOT NULL REFERENCES users, title text NOT NULL);
    CREATE TABLE IF NOT EXISTS tags (article_id bigint REFERENCES articles, name text, PRIMARY KEY (article_id, name));
    INSERT INTO users VALUES (1, 'demo-token') ON CONFLICT DO NOTHING";

pub async fn open(url: &str) -> anyhow::Result<Pool> {
    let pool = Joined::new(postgres::Pool::builder(Manager::new(url, Runtime::Tokio1)).max_size(4).build()?);
    let mut conn = pool.get().await?;
    conn.interact(|conn| conn.batch_execute(TABLES)).await.map_err(|error| anyhow::anyhow!("{error}"))??;
    idem_diesel::install_async(&mut conn).await?;
    Ok(pool)
}
