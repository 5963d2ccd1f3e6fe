//! A statement's parameters on PostgreSQL, which numbers them and has more types.

use diesel::QueryResult;
use diesel::pg::Pg;
use diesel::query_builder::{AstPass, QueryFragment};
use diesel::serialize::{self, Output, ToSql};
use diesel::sql_types::{Array, BigInt, Binary, Integer, Nullable, SmallInt, SqlType, Text};
use idem_core::tenant::Tenant;

use super::dialect::Dialect;
use super::statement::{Statement, Value, push_scalar};

/// Diesel writes its own `Uuid` only with a further feature.
#[derive(SqlType)]
#[diesel(postgres_type(oid = 2950, array_oid = 2951))]
struct Uuid;

impl ToSql<Uuid, Pg> for [u8; 16] {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
        <[u8] as ToSql<Binary, Pg>>::to_sql(self, out)
    }
}

impl QueryFragment<Pg> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        const NUMBERS: [&str; 24] = [
            "$1", "$2", "$3", "$4", "$5", "$6", "$7", "$8", "$9", "$10", "$11", "$12", "$13", "$14", "$15",
            "$16", "$17", "$18", "$19", "$20", "$21", "$22", "$23", "$24",
        ];

        // PostgreSQL numbers its parameters, so a repeated one is sent once. Those of a fragment have no name.
        let mut sent = [""; NUMBERS.len()];
        let mut count = 0;
        self.walk_all(&mut out, &Dialect::POSTGRES, &mut |out, name, value| {
            if let Some(index) = sent[..count].iter().position(|known| *known == name && !name.is_empty()) {
                out.push_sql(NUMBERS[index]);
                return Ok(());
            }
            if let Some(place) = sent.get_mut(count) {
                (*place, count) = (name, count + 1);
            }
            match value {
                Value::Ints(ints) => out.push_bind_param::<Array<BigInt>, _>(ints),
                Value::Texts(texts) => out.push_bind_param::<Array<Nullable<Text>>, _>(texts),
                Value::Blobs(blobs) => out.push_bind_param::<Array<Nullable<Binary>>, _>(blobs),
                // Citus finds the shard without planning only if the parameter has the column's own type.
                Value::Tenant(Tenant::SmallInt(int)) => out.push_bind_param::<SmallInt, _>(int),
                Value::Tenant(Tenant::Integer(int)) => out.push_bind_param::<Integer, _>(int),
                Value::Tenant(Tenant::BigInt(int)) => out.push_bind_param::<BigInt, _>(int),
                Value::Tenant(Tenant::Text(text)) => out.push_bind_param::<Text, _>(text),
                Value::Tenant(Tenant::Uuid(bytes)) => out.push_bind_param::<Uuid, _>(bytes),
                scalar => push_scalar(out, scalar),
            }
        })
    }
}
