//! A statement with named parameters, which Diesel prepares once for each connection.
//!
//! `sql_query` is never cached, and nor is any `UPDATE` of the DSL. Data travels only in the parameters.

use std::borrow::Cow;

use diesel::QueryResult;
use diesel::backend::Backend;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::result::Error::QueryBuilderError;
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, HasSqlType, Nullable, Text, Untyped};

#[derive(Clone)]
pub(crate) struct Statement<'a> {
    /// `$name` marks a parameter.
    sql: &'static str,
    /// May hold more than the SQL names, so that dialects can share the code that binds.
    parameters: Vec<(&'static str, Value<'a>)>,
}

#[derive(Clone)]
enum Value<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    Ints(Vec<i64>),
    Texts(Vec<Option<&'a str>>),
    Blobs(Vec<Option<&'a [u8]>>),
}

impl<'a> Statement<'a> {
    pub(crate) fn new(sql: &'static str) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    pub(crate) fn int(self, name: &'static str, value: impl Into<Option<i64>>) -> Self {
        self.with(name, Value::Int(value.into()))
    }

    pub(crate) fn text(self, name: &'static str, value: impl Into<Option<&'a str>>) -> Self {
        self.with(name, Value::Text(value.into().map(Cow::Borrowed)))
    }

    pub(crate) fn bytes(self, name: &'static str, value: Option<&'a [u8]>) -> Self {
        self.with(name, Value::Bytes(value.map(Cow::Borrowed)))
    }

    /// Arrays are PostgreSQL's alone.
    pub(crate) fn ints(self, name: &'static str, values: impl Iterator<Item = i64>) -> Self {
        self.with(name, Value::Ints(values.collect()))
    }

    pub(crate) fn texts(self, name: &'static str, values: impl Iterator<Item = Option<&'a str>>) -> Self {
        self.with(name, Value::Texts(values.collect()))
    }

    pub(crate) fn blobs(self, name: &'static str, values: impl Iterator<Item = Option<&'a [u8]>>) -> Self {
        self.with(name, Value::Blobs(values.collect()))
    }

    fn with(mut self, name: &'static str, value: Value<'a>) -> Self {
        self.parameters.push((name, value));
        self
    }

    /// A copy that can cross to SQLite's blocking thread.
    pub(super) fn into_owned(self) -> Statement<'static> {
        let own = |(name, value)| match value {
            Value::Int(int) => Some((name, Value::Int(int))),
            Value::Text(text) => Some((name, Value::Text(text.map(|text| text.into_owned().into())))),
            Value::Bytes(bytes) => Some((name, Value::Bytes(bytes.map(|bytes| bytes.into_owned().into())))),
            Value::Ints(_) | Value::Texts(_) | Value::Blobs(_) => None,
        };
        Statement { sql: self.sql, parameters: self.parameters.into_iter().filter_map(own).collect() }
    }

    /// Pushes the SQL, and has `bind` push each parameter.
    fn walk<'b, DB: Backend>(
        &'b self,
        mut out: AstPass<'_, 'b, DB>,
        mut bind: impl FnMut(&mut AstPass<'_, 'b, DB>, &'static str, &'b Value<'a>) -> QueryResult<()>,
    ) -> QueryResult<()> {
        let mut pieces = self.sql.split('$');
        out.push_sql(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.bytes().take_while(u8::is_ascii_lowercase).count());
            let (_, value) = self.parameters.iter().find(|(known, _)| *known == name).ok_or_else(unbound)?;
            bind(&mut out, name, value)?;
            out.push_sql(rest);
        }
        Ok(())
    }
}

fn unbound() -> diesel::result::Error {
    QueryBuilderError("a parameter of idem's statement has no value".into())
}

fn push_scalar<'b, DB>(out: &mut AstPass<'_, 'b, DB>, value: &'b Value<'_>) -> QueryResult<()>
where
    DB: Backend + HasSqlType<BigInt> + HasSqlType<Text> + HasSqlType<Binary>,
    i64: ToSql<BigInt, DB>,
    str: ToSql<Text, DB>,
    [u8]: ToSql<Binary, DB>,
{
    match value {
        Value::Int(int) => out.push_bind_param::<Nullable<BigInt>, _>(int),
        Value::Text(text) => out.push_bind_param::<Nullable<Text>, _>(text),
        Value::Bytes(bytes) => out.push_bind_param::<Nullable<Binary>, _>(bytes),
        Value::Ints(_) | Value::Texts(_) | Value::Blobs(_) => Err(unbound()),
    }
}

#[cfg(feature = "__postgres")]
impl QueryFragment<diesel::pg::Pg> for Statement<'_> {
    fn walk_ast<'b>(&'b self, out: AstPass<'_, 'b, diesel::pg::Pg>) -> QueryResult<()> {
        use diesel::sql_types::Array;
        const NUMBERS: [&str; 12] =
            ["$1", "$2", "$3", "$4", "$5", "$6", "$7", "$8", "$9", "$10", "$11", "$12"];

        // PostgreSQL numbers its parameters, so a repeated one is sent once.
        let mut sent = Vec::with_capacity(NUMBERS.len());
        self.walk(out, |out, name, value| {
            if let Some((_, number)) = sent.iter().zip(NUMBERS).find(|(known, _)| **known == name) {
                out.push_sql(number);
                return Ok(());
            }
            sent.push(name);
            match value {
                Value::Ints(ints) => out.push_bind_param::<Array<BigInt>, _>(ints),
                Value::Texts(texts) => out.push_bind_param::<Array<Nullable<Text>>, _>(texts),
                Value::Blobs(blobs) => out.push_bind_param::<Array<Nullable<Binary>>, _>(blobs),
                scalar => push_scalar(out, scalar),
            }
        })
    }
}

macro_rules! positional {
    ($($feature:literal => $backend:ty,)*) => {$(
        #[cfg(feature = $feature)]
        impl QueryFragment<$backend> for Statement<'_> {
            fn walk_ast<'b>(&'b self, out: AstPass<'_, 'b, $backend>) -> QueryResult<()> {
                self.walk(out, |out, _, value| push_scalar(out, value))
            }
        }
    )*};
}

positional! {
    "sqlite" => diesel::sqlite::Sqlite,
    "__mysql" => diesel::mysql::Mysql,
    "__mariadb" => diesel::mariadb::Mariadb,
}

// Without a static id, Diesel caches a statement by its text.
impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Statement<'_> {
    type SqlType = Untyped;
}

impl diesel::query_dsl::RunQueryDslSupport for Statement<'_> {}
