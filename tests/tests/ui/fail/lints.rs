use diesel::SqliteConnection;
use idem_diesel::{Error, idempotent};

#[deny(unused)]
#[idempotent(key = id)]
fn unused(conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
    Ok(())
}

fn main() {}
