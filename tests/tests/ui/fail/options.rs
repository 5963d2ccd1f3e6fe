use diesel::SqliteConnection;
use idem_diesel::{Error, idempotent};

#[idempotent()]
fn no_key(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, expiry = "1h")]
fn unknown(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, ttl = "1h", ttl = "2h")]
fn repeated(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key)]
fn no_value(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id ttl = "1h")]
fn no_comma(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, on_duplicate = ignore)]
fn bad_choice(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, name = "")]
fn empty_name(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = (id, idd))]
fn misspelt_key(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = "id")]
fn quoted_key(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, skip(trace))]
fn unknown_skip(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, skip(id), request = ())]
fn skip_and_request(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id, call = call)]
fn unknown_call(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

// Callers add no errors of their own.
fn caller(conn: &mut SqliteConnection) -> Result<(), Error> {
    no_key(conn, 1).and(unknown(conn, 1))
}

fn main() {}
