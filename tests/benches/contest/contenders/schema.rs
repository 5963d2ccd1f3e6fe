//! The tables. The hand-written transaction keeps its records in idem's table, with the same columns and indexes,
//! and gives them a day by the database's clock.

diesel::table! {
    payments {
        id -> BigInt,
        account -> BigInt,
        cents -> BigInt,
    }
}

macro_rules! records {
    ($time:ident) => {
        diesel::table! {
            #[sql_name = "idem_keys"]
            records (scope, operation, idem_key) {
                scope -> Text,
                operation -> Text,
                idem_key -> Text,
                fingerprint -> Binary,
                version -> SmallInt,
                kind -> Text,
                response -> Nullable<Binary>,
                created_at -> $time,
                expires_at -> $time,
            }
        }
    };
}

// The clocks are declared functions, as Diesel caches no statement that holds literal SQL.

pub mod postgres {
    use diesel::IntoSql;
    use diesel::data_types::PgInterval;
    use diesel::dsl::AsExprOf;
    use diesel::sql_types::{Interval, Timestamptz};

    records!(Timestamptz);
    diesel::define_sql_function!(fn now() -> Timestamptz);
    diesel::infix_operator!(Plus, " + ", Timestamptz);

    pub fn expiry() -> Plus<now, AsExprOf<PgInterval, Interval>> {
        Plus::new(now(), PgInterval::from_days(1).into_sql::<Interval>())
    }
}

pub mod mariadb {
    use diesel::sql_types::{Integer, Timestamp};

    records!(Timestamp);
    diesel::define_sql_function!(#[sql_name = "utc_timestamp"] fn now() -> Timestamp);
    diesel::define_sql_function!(fn adddate(time: Timestamp, days: Integer) -> Timestamp);

    pub fn expiry() -> adddate<now, i32> {
        adddate(now(), 1)
    }
}

pub mod sqlite {
    use diesel::IntoSql;
    use diesel::dsl::AsExprOf;
    use diesel::sql_types::BigInt;

    records!(BigInt);
    diesel::define_sql_function!(fn unixepoch() -> BigInt);
    diesel::infix_operator!(Times, " * ", BigInt);

    type Now = Times<unixepoch, AsExprOf<i64, BigInt>>;

    pub fn now() -> Now {
        Times::new(unixepoch(), 1_000_000.into_sql::<BigInt>())
    }

    pub fn expiry() -> <Now as std::ops::Add<i64>>::Output {
        now() + 86_400_000_000
    }
}
