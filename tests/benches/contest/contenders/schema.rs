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
    use diesel::data_types::PgInterval;
    use diesel::sql_types::Timestamptz;

    records!(Timestamptz);
    diesel::define_sql_function!(fn now() -> Timestamptz);

    pub fn expiry() -> <now as std::ops::Add<PgInterval>>::Output {
        now() + PgInterval::from_days(1)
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
    use diesel::sql_types::BigInt;

    records!(BigInt);
    diesel::define_sql_function!(fn unixepoch() -> BigInt);

    type Now = <unixepoch as std::ops::Mul<i64>>::Output;

    pub fn now() -> Now {
        unixepoch() * 1_000_000
    }

    pub fn expiry() -> <Now as std::ops::Add<i64>>::Output {
        now() + 86_400_000_000
    }
}
