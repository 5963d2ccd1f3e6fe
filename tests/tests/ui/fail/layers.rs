use diesel::{SqliteConnection, r2d2};
use idem_diesel::{Error, idempotent};

type Pool = r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>;

#[idempotent(key = id, pool = pool)]
fn not_joined(pool: &Pool, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, before(id = id + 1))]
fn taken(_conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, before(check(id)?))]
fn unnamed(_conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

fn main() {}
