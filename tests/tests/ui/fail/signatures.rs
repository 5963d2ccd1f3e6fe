use diesel::SqliteConnection;
use idem_diesel::{Error, idempotent};

#[idempotent(key = id)]
fn no_connection(db: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id)]
fn shared_connection(conn: &SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id)]
fn no_return_type(conn: &mut SqliteConnection, id: u8) {}

#[idempotent(key = id)]
fn generic<T: serde::Serialize>(conn: &mut SqliteConnection, id: T) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id)]
struct Shop;

impl Shop {
    #[idempotent(key = id)]
    fn method(&self, conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
        Ok(())
    }
}

#[idem_diesel::axum::idempotent(key = id, pool = pool)]
fn handler(pool: (), id: u8, conn: &mut SqliteConnection) {}

#[idem_diesel::axum::idempotent(key = id, scope = ())]
fn handler_without_pool(id: u8, conn: &mut SqliteConnection) {}

fn main() {}
