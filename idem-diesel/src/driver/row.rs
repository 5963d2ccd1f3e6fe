//! A row of any backend, and its conversion to the typed row of a query.

use diesel::deserialize::{self, FromSql, QueryableByName};
use diesel::row::{Field, NamedRow};
use diesel::sql_types::{BigInt, Binary};

/// Columns in the order of the query. Text is kept as its bytes, and a boolean as 0 or 1.
pub(crate) struct Row(std::vec::IntoIter<Column>);

pub(crate) enum Column {
    Null,
    Int(i64),
    Bytes(Vec<u8>),
}

impl Row {
    /// Takes the next column, or as many as `T` has. `None` means that they have other types.
    pub(crate) fn take<T: FromRow>(&mut self) -> Option<T> {
        T::from_row(self)
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Option<Self>;
}

impl FromRow for () {
    fn from_row(_: &mut Row) -> Option<()> {
        Some(())
    }
}

impl FromRow for i64 {
    fn from_row(row: &mut Row) -> Option<Self> {
        if let Column::Int(int) = row.0.next()? { Some(int) } else { None }
    }
}

impl FromRow for Vec<u8> {
    fn from_row(row: &mut Row) -> Option<Self> {
        if let Column::Bytes(bytes) = row.0.next()? { Some(bytes) } else { None }
    }
}

/// NULL is false, as in a `WHERE`.
impl FromRow for bool {
    fn from_row(row: &mut Row) -> Option<Self> {
        row.take::<Option<i64>>().map(|int| int.is_some_and(|int| int != 0))
    }
}

impl FromRow for String {
    fn from_row(row: &mut Row) -> Option<Self> {
        Self::from_utf8(row.take()?).ok()
    }
}

/// `None` if the first column is NULL. A `T` of several columns must then come last in its row.
impl<T: FromRow> FromRow for Option<T> {
    fn from_row(row: &mut Row) -> Option<Self> {
        if let Column::Null = row.0.as_slice().first()? {
            row.0.next();
            return Some(None);
        }
        row.take().map(Some)
    }
}

/// `$column` converts one of the backend's values that is not NULL.
macro_rules! backends {
    ($($feature:literal => $backend:ty, $column:expr;)*) => {$(
        #[cfg(feature = $feature)]
        impl QueryableByName<$backend> for Row {
            fn build<'a>(row: &impl NamedRow<'a, $backend>) -> deserialize::Result<Self> {
                let mut columns = Vec::with_capacity(row.field_count());
                for field in (0..row.field_count()).filter_map(|index| diesel::row::Row::get(row, index)) {
                    columns.push(field.value().map_or(Ok(Column::Null), $column)?);
                }
                Ok(Self(columns.into_iter()))
            }
        }
    )*};
}

backends! {
    "sqlite" => diesel::sqlite::Sqlite, sqlite_column;
    "__postgres" => diesel::pg::Pg, postgres_column;
    "__mysql" => diesel::mysql::Mysql, mysql_column::<diesel::mysql::Mysql>;
    "__mariadb" => diesel::mariadb::Mariadb, mysql_column::<diesel::mariadb::Mariadb>;
}

#[cfg(feature = "sqlite")]
fn sqlite_column(value: diesel::sqlite::SqliteValue<'_, '_, '_>) -> deserialize::Result<Column> {
    use diesel::sqlite::{Sqlite, SqliteType};
    if value.value_type() == Some(SqliteType::Long) {
        return FromSql::<BigInt, Sqlite>::from_sql(value).map(Column::Int);
    }
    FromSql::<Binary, Sqlite>::from_sql(value).map(Column::Bytes)
}

#[cfg(feature = "__postgres")]
fn postgres_column(value: diesel::pg::PgValue<'_>) -> deserialize::Result<Column> {
    use diesel::pg::Pg;
    use diesel::sql_types::{Bool, Integer, SmallInt};
    const BOOL: u32 = 16;
    const INT8: u32 = 20;
    const INT2: u32 = 21;
    const INT4: u32 = 23;
    Ok(match value.get_oid().get() {
        BOOL => Column::Int(<bool as FromSql<Bool, Pg>>::from_sql(value)?.into()),
        INT8 => Column::Int(FromSql::<BigInt, Pg>::from_sql(value)?),
        INT2 => Column::Int(<i16 as FromSql<SmallInt, Pg>>::from_sql(value)?.into()),
        INT4 => Column::Int(<i32 as FromSql<Integer, Pg>>::from_sql(value)?.into()),
        _ => Column::Bytes(FromSql::<Binary, Pg>::from_sql(value)?),
    })
}

#[cfg(any(feature = "__mysql", feature = "__mariadb"))]
fn mysql_column<DB: diesel::mysql_like::MysqlLikeBackend>(
    value: diesel::mysql_like::MysqlValue<'_>,
) -> deserialize::Result<Column> {
    use diesel::mysql_like::MysqlType::{Long, LongLong, Short, Tiny};
    if matches!(value.value_type(), Tiny | Short | Long | LongLong) {
        return FromSql::<BigInt, DB>::from_sql(value).map(Column::Int);
    }
    Ok(Column::Bytes(value.as_bytes().to_vec()))
}
