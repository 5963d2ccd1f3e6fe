//! One row type for all of idem's statements. A statement fills the columns that it names.

use diesel::backend::Backend;
use diesel::deserialize::{self, FromSql, QueryableByName};
use diesel::row::{Field, NamedRow};
use diesel::sql_types::{BigInt, Binary, Bool, Nullable, SmallInt, Text};
use idem_core::record::Found;

macro_rules! row {
    ($($(#[$doc:meta])* $column:ident: $sql:ty => $rust:ty,)*) => {
        #[derive(Clone, Default)]
        pub(crate) struct Row {
            $($(#[$doc])* pub(crate) $column: Option<$rust>,)*
        }

        impl<DB: Backend> QueryableByName<DB> for Row
        where
            $($rust: FromSql<$sql, DB>,)*
        {
            fn build<'a>(row: &impl NamedRow<'a, DB>) -> deserialize::Result<Self> {
                let mut built = Self::default();
                for field in (0..row.field_count()).filter_map(|index| diesel::row::Row::get(row, index)) {
                    match field.field_name() {
                        $(Some(stringify!($column)) => {
                            built.$column = FromSql::<Nullable<$sql>, DB>::from_nullable_sql(field.value())?;
                        })*
                        _ => {}
                    }
                }
                Ok(built)
            }
        }
    };
}

row! {
    scope: Text => String,
    operation: Text => String,
    idem_key: Text => String,
    fingerprint: Binary => Vec<u8>,
    version: SmallInt => i16,
    kind: Text => String,
    response: Binary => Vec<u8>,
    request: Text => String,
    /// Microseconds since 1970.
    created: BigInt => i64,
    expires: BigInt => i64,
    expired: Bool => bool,
    /// PostgreSQL's `ctid` of a claimed record.
    place: Text => String,
    /// Whether this transaction got the key's lock.
    locked: Bool => bool,
    number: BigInt => i64,
    /// Something that is true of the table.
    fact: Text => String,
}

impl Row {
    /// The record in this row, if it holds one.
    pub(crate) fn found(self) -> Option<Found> {
        Some(Found {
            version: self.version?.into(),
            kind: self.kind?,
            fingerprint: self.fingerprint,
            response: self.response.unwrap_or_default(),
            expired: self.expired == Some(true),
        })
    }
}
