//! The pool and the tables.

use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use diesel::r2d2::{self, ConnectionManager};
use idem_diesel::Joined;

/// Without idem this is `r2d2::Pool<..>`.
pub type Pool = Joined<r2d2::Pool<ConnectionManager<PgConnection>>>;

diesel::table!(users { id -> BigInt, token -> Text });
diesel::table!(articles { id -> BigInt, author_id -> BigInt, title -> Text });
diesel::table!(tags (article_id, name) { article_id -> BigInt, name -> Text });

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS users (id bigint PRIMARY KEY, token text NOT NULL UNIQUE);
    CREATE TABLE IF NOT EXISTS articles (id bigserial PRIMARY KEY, author_id bigint NOT NULL REFERENCES users, title text NOT NULL);
    CREATE TABLE IF NOT EXISTS tags (article_id bigint REFERENCES articles, name text, PRIMARY KEY (article_id, name));
    INSERT INTO users VALUES (1, 'demo-token') ON CONFLICT DO NOTHING";

pub fn open(url: &str) -> anyhow::Result<Pool> {
    let pool: Pool = Joined::new(r2d2::Pool::builder().max_size(4).build(ConnectionManager::new(url))?);
    pool.get()?.batch_execute(TABLES)?;
    idem_diesel::install(&mut pool.get()?)?;
    Ok(pool)
}
