//! A first run, a replay, a conflict, and threads that race on one key.
//!
//! ```sh
//! cargo run --example quickstart
//! ```
//!
//! ```text
//! first call:     Executed(Pledge { id: 1, user_id: 7, project_id: 42, cents: 500 })
//! the same again: Replayed(Pledge { id: 1, user_id: 7, project_id: 42, cents: 500 })
//! another amount: Err(Some(Mismatch))
//! 8 threads race: 1 ran, 7 replayed
//! rows in the database: 2
//! ```

use std::sync::Barrier;
use std::thread;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use idem_diesel::{Error, Outcome, idempotent};
use serde::{Deserialize, Serialize};

diesel::table! {
    pledges {
        id -> Integer,
        user_id -> Integer,
        project_id -> Integer,
        cents -> Integer,
    }
}

#[derive(Debug, Queryable, Serialize, Deserialize)]
struct Pledge {
    id: i32,
    user_id: i32,
    project_id: i32,
    cents: i32,
}

#[idempotent(key = (user_id, project_id))]
fn pledge(
    conn: &mut SqliteConnection,
    user_id: i32,
    project_id: i32,
    cents: i32,
) -> Result<Outcome<Pledge>, Error> {
    let new = (pledges::user_id.eq(user_id), pledges::project_id.eq(project_id), pledges::cents.eq(cents));
    let pledge: Pledge = diesel::insert_into(pledges::table).values(new).get_result(conn)?;
    Ok(pledge.into())
}

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pledges.db").display().to_string();
    let conn = &mut SqliteConnection::establish(&path)?;
    conn.batch_execute("CREATE TABLE pledges (id INTEGER PRIMARY KEY, user_id, project_id, cents)")?;
    idem_diesel::install(conn)?;

    println!("first call:     {:?}", pledge(conn, 7, 42, 500)?);
    println!("the same again: {:?}", pledge(conn, 7, 42, 500)?);
    println!("another amount: {:?}", pledge(conn, 7, 42, 900).map_err(|error| error.conflict()));

    let outcomes = race(&path, 8)?;
    let replays = outcomes.iter().filter(|outcome| outcome.is_replay()).count();
    println!("{} threads race: {} ran, {replays} replayed", outcomes.len(), outcomes.len() - replays);

    println!("rows in the database: {}", pledges::table.count().get_result::<i64>(conn)?);
    Ok(())
}

/// Makes one pledge from many connections at the same moment.
fn race(path: &str, threads: usize) -> anyhow::Result<Vec<Outcome<Pledge>>> {
    let connections = (0..threads).map(|_| SqliteConnection::establish(path));
    let connections = connections.collect::<Result<Vec<_>, _>>()?;
    let start = &Barrier::new(threads);
    thread::scope(|scope| {
        let racer = |mut conn| {
            scope.spawn(move || {
                start.wait();
                pledge(&mut conn, 8, 42, 700)
            })
        };
        let racers: Vec<_> = connections.into_iter().map(racer).collect();
        racers.into_iter().map(|racer| Ok(racer.join().expect("no racer panics")?)).collect()
    })
}
