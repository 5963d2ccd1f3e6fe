//! Two functions with one default name are an error that names both. Sharing a `name` is not.

use diesel::{Connection, SqliteConnection};
use idem_diesel::{Error, ErrorKind, idempotent};

macro_rules! module {
    ($module:ident) => {
        mod $module {
            use super::{Error, SqliteConnection, idempotent};

            #[idempotent(key = id)]
            pub fn create(_conn: &mut SqliteConnection, id: u8) -> Result<(), Error> {
                unreachable!()
            }

            #[idempotent(key = id, name = "shared")]
            pub fn named(_conn: &mut SqliteConnection, id: u8) -> Result<String, Error> {
                Ok(stringify!($module).into())
            }
        }
    };
}

module!(orders);
module!(refunds);

fn main() -> anyhow::Result<()> {
    let conn = &mut SqliteConnection::establish(":memory:")?;
    diesel::connection::SimpleConnection::batch_execute(conn, idem_diesel::sql::SQLITE)?;
    for result in [
        idem_diesel::install(conn),
        idem_diesel::check(conn),
        orders::create(conn, 1),
        refunds::create(conn, 1),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NameClash);
        assert!(
            ["orders::create", "refunds::create"].iter().all(|name| error.to_string().contains(name)),
            "{error}"
        );
    }
    assert_eq!([orders::named(conn, 1)?, refunds::named(conn, 1)?], ["orders", "orders"]);
    Ok(())
}
