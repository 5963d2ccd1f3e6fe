//! The user's statements, typed by Diesel.

use diesel::QueryResult;
use diesel::backend::Backend;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::query_dsl::methods::FilterDsl;

/// A tuple of up to eight `column.eq(value)`, over the table `T`. One column is written `(column.eq(value),)`.
#[diagnostic::on_unimplemented(
    message = "this is not a key of the table `{T}`",
    note = "write a tuple of `column.eq(value)`, and for one column `(column.eq(value),)`"
)]
pub trait UniqueKey<T>: sealed::Sealed {
    /// Selects the rows that have the key.
    type Query;

    #[doc(hidden)]
    fn filter(self, rows: T) -> Self::Query;
}

mod sealed {
    pub trait Sealed {}
}

impl<T: FilterDsl<A>, A> UniqueKey<T> for (A,) {
    type Query = T::Output;

    fn filter(self, rows: T) -> T::Output {
        rows.filter(self.0)
    }
}

impl<A> sealed::Sealed for (A,) {}

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<T: FilterDsl<$first>, $first, $($rest),+> UniqueKey<T> for ($first, $($rest),+)
        where
            ($($rest,)+): UniqueKey<T::Output>,
        {
            type Query = <($($rest,)+) as UniqueKey<T::Output>>::Query;

            #[allow(non_snake_case)]
            fn filter(self, rows: T) -> Self::Query {
                let ($first, $($rest),+) = self;
                UniqueKey::filter(($($rest,)+), rows.filter($first))
            }
        }

        impl<$first, $($rest),+> sealed::Sealed for ($first, $($rest),+) {}

        tuples!($($rest)+);
    };
}

tuples!(A B C D E F G H);

/// A statement, and a clause of the backend's after it.
#[derive(Debug)]
pub struct Suffixed<Q>(pub(super) Q, pub(super) &'static str);

impl<Q: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Suffixed<Q> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        self.0.walk_ast(out.reborrow())?;
        out.push_sql(self.1);
        Ok(())
    }
}

impl<Q> QueryId for Suffixed<Q> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<Q: Query> Query for Suffixed<Q> {
    type SqlType = Q::SqlType;
}

impl<Q> diesel::query_dsl::RunQueryDslSupport for Suffixed<Q> {}
