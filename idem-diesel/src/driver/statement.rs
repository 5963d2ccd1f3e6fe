//! A statement with named parameters, which Diesel prepares once for each connection.
//!
//! Diesel never caches `sql_query`, nor any `UPDATE` of its DSL. Data travels only in the parameters.

use std::borrow::Cow;

use diesel::QueryResult;
use diesel::backend::Backend;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::result::Error::QueryBuilderError;
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, HasSqlType, Nullable, Text, Untyped};
use idem_core::cause::Cause;
use idem_core::tenant::{Tenant, TenantType};

use super::dialect::Dialect;
use super::table::Table;
use super::template::{Piece, Placeholder, pieces};

/// In the SQL, `$name` marks a parameter. `$table` becomes the table's name in quotes, and `$table_schema` and
/// `$table_name` its bare parts. `$idem_runs` and the like are the tables beside it. `Dialect` spells the names
/// that no parameter has. `${..}` is left out unless the tables have a column `tenant`, and `$tenant` in it is that of
/// `$scope`.
#[derive(Clone)]
pub(crate) struct Statement<'a> {
    sql: &'static [Piece],
    /// What stands in place of `$statement`.
    inner: &'static [Piece],
    table: Table,
    /// Whether `${..}` is kept.
    has_tenants: bool,
    /// May hold more than the SQL names, so that all databases can share the code that binds.
    parameters: Vec<(&'static str, Value<'a>)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Value<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    Tenant(Tenant),
    Ints(Vec<i64>),
    /// SQL that holds only idem's own words and numbers. Outside a fragment, each text of it is prepared and cached.
    Sql(String),
    /// Another statement's SQL, which shares this one's parameters.
    Part(&'static [Piece]),
    /// SQL and values in turn. A statement with one is not cached.
    Fragment(Vec<Value<'a>>),
    Texts(Vec<Option<Cow<'a, str>>>),
    Blobs(Vec<Option<Cow<'a, [u8]>>>),
    /// Bytes to send, and the SQL before and after the parameter that decodes them.
    Encoded(Option<Cow<'a, [u8]>>, [&'static str; 2]),
}

impl<'a> Statement<'a> {
    /// A statement that names no table.
    pub(crate) fn new(sql: &'static str) -> Self {
        Self {
            sql: pieces(sql),
            inner: &[],
            table: Table::DEFAULT,
            has_tenants: false,
            parameters: Vec::new(),
        }
    }

    pub(crate) fn on(table: &Table, sql: &'static str) -> Self {
        Self { table: table.clone(), parameters: Vec::with_capacity(10), ..Self::new(sql) }
    }

    /// Puts the statement in place of `$statement` in `template`.
    pub(crate) fn within(mut self, template: &'static str) -> Self {
        (self.sql, self.inner) = (pieces(template), self.sql);
        self
    }

    /// Puts more SQL in place of the name.
    pub(crate) fn part(self, name: &'static str, sql: &'static str) -> Self {
        self.with(name, Value::Part(pieces(sql)))
    }

    /// Writes the next power of two in place of the name. PostgreSQL plans a query anew each time if its limit is a parameter.
    pub(crate) fn rough_limit(self, name: &'static str, limit: usize) -> Self {
        self.with(name, Value::Sql(limit.min(1 << 30).next_power_of_two().to_string()))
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

    pub(crate) fn bool(self, name: &'static str, value: bool) -> Self {
        self.int(name, i64::from(value))
    }

    /// Only PostgreSQL has arrays.
    pub(crate) fn ints(self, name: &'static str, values: impl Iterator<Item = i64>) -> Self {
        self.with(name, Value::Ints(values.collect()))
    }

    pub(crate) fn texts(self, name: &'static str, values: impl Iterator<Item = Option<&'a str>>) -> Self {
        self.with(name, Value::Texts(values.map(|text| text.map(Cow::Borrowed)).collect()))
    }

    pub(crate) fn blobs(self, name: &'static str, values: impl Iterator<Item = Option<&'a [u8]>>) -> Self {
        self.with(name, Value::Blobs(values.map(|blob| blob.map(Cow::Borrowed)).collect()))
    }

    /// Its table, if that has tenants and the statement depends on it.
    pub(crate) fn colocated_table(&self) -> Option<&Table> {
        let names_tenant = |(name, _): &Piece| matches!(name, Placeholder::TenantStart);
        self.table.colocated_with()?;
        self.sql.iter().chain(self.inner).any(names_tenant).then_some(&self.table)
    }

    /// Keeps `${..}`, with the tenant of `$scope`. If that is NULL, the statement is for all tenants, and goes without.
    pub(crate) fn with_tenant(mut self, of_type: TenantType) -> Result<Self, Cause> {
        let tenant = match self.parameter("scope") {
            Some(Value::Text(None)) => return Ok(self),
            Some(Value::Text(Some(scope))) => Some(of_type.tenant_of(scope)?),
            _ => None,
        };
        self.parameters.extend(tenant.map(|tenant| ("tenant", Value::Tenant(tenant))));
        self.has_tenants = true;
        Ok(self)
    }

    pub(super) fn with(mut self, name: &'static str, value: Value<'a>) -> Self {
        self.parameters.push((name, value));
        self
    }

    /// A copy that can cross to a blocking thread.
    pub(super) fn into_owned(self) -> Statement<'static> {
        let parameters =
            self.parameters.into_iter().map(|(name, value)| (name, value.into_owned())).collect();
        Statement {
            sql: self.sql,
            inner: self.inner,
            table: self.table,
            has_tenants: self.has_tenants,
            parameters,
        }
    }

    /// Replaces each text and each string of bytes with what `encode` makes of it: the value to send, and the SQL
    /// before and after it.
    pub(super) fn encoded(mut self, encode: Encode) -> Self {
        self.parameters.iter_mut().for_each(|(_, value)| value.encode(encode));
        self
    }

    /// Pushes the SQL, and has `bind` push each parameter.
    pub(super) fn walk_all<'b, DB: Backend>(
        &'b self,
        out: &mut AstPass<'_, 'b, DB>,
        dialect: &Dialect,
        bind: &mut impl FnMut(&mut AstPass<'_, 'b, DB>, &'static str, &'b Value<'a>) -> QueryResult<()>,
    ) -> QueryResult<()> {
        self.walk(self.sql, out, dialect, bind)
    }

    fn walk<'b, DB: Backend>(
        &'b self,
        pieces: &[Piece],
        out: &mut AstPass<'_, 'b, DB>,
        dialect: &Dialect,
        bind: &mut impl FnMut(&mut AstPass<'_, 'b, DB>, &'static str, &'b Value<'a>) -> QueryResult<()>,
    ) -> QueryResult<()> {
        let mut is_left_out = false;
        for &(name, rest) in pieces {
            match name {
                Placeholder::TenantStart => is_left_out = !self.has_tenants,
                Placeholder::TenantEnd => is_left_out = false,
                _ if is_left_out => {}
                Placeholder::Start => {}
                Placeholder::Table => self.table.push_quoted(dialect.quote, |part| out.push_sql(part)),
                Placeholder::TableSchema => out.push_sql(self.table.schema()),
                Placeholder::TableName => out.push_sql(self.table.name()),
                Placeholder::Sibling(name) => {
                    self.table.push_quoted_sibling(dialect.quote, name, |part| out.push_sql(part));
                }
                Placeholder::Select if dialect.has_echo => {
                    out.push_sql("SELECT CAST(");
                    bind(out, "echo", self.parameter("echo").ok_or_else(unbound)?)?;
                    out.push_sql(" AS SIGNED),");
                }
                Placeholder::Select => out.push_sql("SELECT"),
                Placeholder::Statement => self.walk(self.inner, out, dialect, bind)?,
                Placeholder::Other(name) => match self.parameter(name) {
                    Some(Value::Fragment(parts)) => {
                        out.unsafe_to_cache_prepared();
                        for part in parts {
                            match part {
                                Value::Sql(sql) => out.push_sql(sql),
                                value => bind(out, "", value)?,
                            }
                        }
                    }
                    Some(Value::Part(part)) => self.walk(part, out, dialect, bind)?,
                    Some(Value::Sql(sql)) => out.push_sql(sql),
                    Some(value) => bind(out, name, value)?,
                    None => out.push_sql(dialect.spell(name).ok_or_else(unbound)?),
                },
            }
            if !is_left_out {
                out.push_sql(rest);
            }
        }
        Ok(())
    }

    fn parameter(&self, name: &str) -> Option<&Value<'a>> {
        self.parameters.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }
}

impl Value<'_> {
    fn into_owned(self) -> Value<'static> {
        fn own<T: ToOwned + ?Sized>(value: Option<Cow<'_, T>>) -> Option<Cow<'static, T>> {
            value.map(|value| Cow::Owned(value.into_owned()))
        }
        match self {
            Self::Int(int) => Value::Int(int),
            Self::Text(text) => Value::Text(own(text)),
            Self::Bytes(bytes) => Value::Bytes(own(bytes)),
            Self::Tenant(tenant) => Value::Tenant(tenant),
            Self::Ints(ints) => Value::Ints(ints),
            Self::Sql(sql) => Value::Sql(sql),
            Self::Part(part) => Value::Part(part),
            Self::Fragment(parts) => Value::Fragment(parts.into_iter().map(Self::into_owned).collect()),
            Self::Texts(texts) => Value::Texts(texts.into_iter().map(own).collect()),
            Self::Blobs(blobs) => Value::Blobs(blobs.into_iter().map(own).collect()),
            Self::Encoded(bytes, decode) => Value::Encoded(own(bytes), decode),
        }
    }

    fn encode(&mut self, encode: Encode) {
        let bytes = match self {
            Self::Text(text) => text.take().map(|text| match text {
                Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
                Cow::Owned(text) => Cow::Owned(text.into_bytes()),
            }),
            Self::Bytes(bytes) => bytes.take(),
            Self::Fragment(parts) => return parts.iter_mut().for_each(|part| part.encode(encode)),
            _ => return,
        };
        let is_null = bytes.is_none();
        let (sent, decode) = encode(bytes.unwrap_or_default());
        *self = Self::Encoded((!is_null).then_some(sent), decode);
    }
}

type Encode = fn(Cow<'_, [u8]>) -> (Cow<'_, [u8]>, [&'static str; 2]);

fn unbound() -> diesel::result::Error {
    QueryBuilderError("a parameter of idem's statement has no value".into())
}

pub(super) fn push_scalar<'b, DB>(out: &mut AstPass<'_, 'b, DB>, value: &'b Value<'_>) -> QueryResult<()>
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
        Value::Encoded(bytes, [before, after]) => {
            out.push_sql(before);
            out.push_bind_param::<Nullable<Binary>, _>(bytes)?;
            out.push_sql(after);
            Ok(())
        }
        _ => Err(unbound()),
    }
}

macro_rules! positional {
    ($($feature:literal => $backend:ty, $dialect:ident;)*) => {$(
        #[cfg(feature = $feature)]
        impl QueryFragment<$backend> for Statement<'_> {
            fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, $backend>) -> QueryResult<()> {
                self.walk_all(&mut out, &Dialect::$dialect, &mut |out, _, value| push_scalar(out, value))
            }
        }
    )*};
}

positional! {
    "sqlite" => diesel::sqlite::Sqlite, SQLITE;
    "__mysql" => diesel::mysql::Mysql, MYSQL;
    "__mariadb" => diesel::mariadb::Mariadb, MYSQL;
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
