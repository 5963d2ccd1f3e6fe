use diesel::SqliteConnection;
use idem_diesel::{Error, idempotent};

#[idempotent(key = id, ttl = 60)]
fn no_unit(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, ttl = "3 fortnights")]
fn unknown_unit(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, ttl = "1M")]
fn ambiguous(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, ttl = "0s")]
fn zero(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, wait = "forever")]
fn endless_wait(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

fn main() {}
