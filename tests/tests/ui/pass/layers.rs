//! `before`, and functions whose repositories take their own connections.
#![deny(warnings)]

use std::sync::Arc;

use anyhow::{Context, Result};
use diesel::prelude::*;
use diesel::r2d2::{self, ConnectionManager};
use idem_diesel::{Call, Joined, Outcome, idempotent};

type Plain = r2d2::Pool<ConnectionManager<SqliteConnection>>;
type Pool = Joined<Plain>;

diesel::table!(users { id -> Integer, token -> Text });

#[derive(Identifiable, AsChangeset, Insertable, Queryable)]
struct User {
    id: i32,
    token: String,
}

fn authenticate(conn: &mut SqliteConnection, token: &str) -> Result<User> {
    users::table.filter(users::token.eq(token)).first(conn).optional()?.context("no such user")
}

/// Uses a lease in each way that Diesel has a trait for.
fn add_users(pool: &Pool, first: i32) -> Result<()> {
    let (mut conn, rows) = (pool.get()?, [first, first + 1].map(|id| User { id, token: id.to_string() }));
    conn.transaction(|conn| diesel::insert_into(users::table).values(&rows[..]).execute(conn))?;
    let _: User = rows[0].save_changes(&mut conn)?;
    authenticate(&mut conn, &rows[1].token).map(drop)
}

#[idempotent(key = first, pool = pool)]
fn joined(pool: &Pool, first: i32, fails: bool) -> Result<Outcome<()>> {
    add_users(pool, first)?;
    anyhow::ensure!(!fails);
    Ok(().into())
}

/// An argument that the body never names is no obstacle, and no cause for a warning.
#[idempotent(key = first, pool = pool, call = call)]
async fn nesting(pool: Arc<Pool>, first: i32, call: &Call) -> Result<String> {
    with_unused_conn(&pool, first)?;
    tokio::task::yield_now().await;
    joined(&pool, first + 2, false).map(|_| call.downstream_key("a"))
}

#[idempotent(key = first, pool = pool)]
fn with_unused_conn(pool: &Pool, first: i32, conn: &mut SqliteConnection) -> Result<()> {
    add_users(pool, first)
}

#[idempotent(before(user = authenticate(conn, token)?, name = format!("user {}", user.id)), key = id, scope = user.id, skip(token))]
fn on_own_connection(conn: &mut SqliteConnection, token: &str, id: u8) -> Result<Outcome<String>> {
    authenticate(conn, &user.token).map(|_| name.into())
}

/// The pool has one connection, so the step must give it back.
#[idempotent(before(user = authenticate(conn, token)?), key = user.id, pool = pool, request = ())]
fn on_a_pool(pool: &Plain, token: &str, conn: &mut SqliteConnection) -> Result<i32> {
    authenticate(conn, token).map(|user| user.id)
}

/// Only the step names `conn`, so the body's repositories can have it.
#[idempotent(before(user = authenticate(conn, token)?), key = user.id, pool = pool, request = ())]
fn on_a_joined_pool(pool: &Pool, token: &str, conn: &mut SqliteConnection) -> Result<()> {
    add_users(pool, 100 * user.id)
}

/// The second step takes a connection of its own, and the first may not.
#[idempotent(
    before(refusal = authenticate(conn, "2").map(|_| pool.get().err())?, _added = add_users(pool, 300)?),
    key = id, skip(pool), pool = Arc::new(pool.clone()).as_ref()
)]
fn with_two_steps(pool: &Pool, id: u8, conn: &mut SqliteConnection) -> Result<bool> {
    Ok(refusal.is_some_and(|error| error.to_string().contains("in use")))
}

#[tokio::main]
async fn main() -> Result<()> {
    let pool = Joined::new(Plain::builder().max_size(1).build(ConnectionManager::new(":memory:"))?);
    diesel::sql_query("CREATE TABLE users (id INTEGER PRIMARY KEY, token)").execute(&mut pool.get()?)?;
    idem_diesel::install(&mut pool.get()?)?;
    let count = || users::table.count().get_result::<i64>(&mut pool.get().unwrap()).unwrap();

    assert!(joined(&pool, 1, true).is_err() && count() == 0);
    assert!(!joined(&pool, 1, false)?.is_replay() && joined(&pool, 1, false)?.is_replay() && count() == 2);
    tokio::spawn(nesting(Arc::new(pool.clone()), 3)).await??;
    assert_eq!((on_a_pool(pool.separate(), "2")?, count()), (2, 6));
    on_a_joined_pool(&pool, "2")?;
    assert_eq!((with_two_steps(&pool, 1)?, count()), (true, 10));

    let conn = &mut *pool.get()?;
    let replies = ["1", "1", "2"].map(|token| on_own_connection(conn, token, 7).unwrap());
    let name = |id| format!("user {id}");
    assert_eq!(replies, [Outcome::Executed(name(1)), Outcome::Replayed(name(1)), Outcome::Executed(name(2))]);
    // A replay needs the step to pass too.
    diesel::delete(users::table).execute(conn)?;
    assert_eq!(on_own_connection(conn, "1", 7).unwrap_err().to_string(), "no such user");
    Ok(())
}
