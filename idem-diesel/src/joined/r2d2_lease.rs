//! A lease from r2d2 as a Diesel connection, just as r2d2's own is one.
//!
//! Diesel's only public way to implement `Connection` is a feature that changes its API for the whole program. So this uses
//! the same hidden path as the `MultiConnection` derive.

use std::marker::PhantomData;

use diesel::connection::{
    CacheSize, Instrumentation, LoadConnection, SimpleConnection, TransactionManager,
    TransactionManagerStatus,
};
use diesel::expression::QueryMetadata;
use diesel::internal::derives::multiconnection::ConnectionSealed;
use diesel::migration::MigrationConnection;
use diesel::query_builder::{Query, QueryFragment, QueryId};
use diesel::query_dsl::UpdateAndFetchResults;
use diesel::r2d2::{ManageConnection, PooledConnection};
use diesel::{Connection, ConnectionError, ConnectionResult, QueryResult};

type Lease<M> = super::lease::Lease<PooledConnection<M>>;

impl<M: ManageConnection<Connection: Connection>> SimpleConnection for Lease<M> {
    fn batch_execute(&mut self, query: &str) -> QueryResult<()> {
        (**self).batch_execute(query)
    }
}

impl<M: ManageConnection> ConnectionSealed for Lease<M> {}

impl<M: ManageConnection<Connection: Connection>> Connection for Lease<M> {
    type Backend = <M::Connection as Connection>::Backend;
    type TransactionManager = LeaseTransactionManager<M>;

    fn establish(_: &str) -> ConnectionResult<Self> {
        Err(ConnectionError::BadConnection("a lease comes from `Joined::get`".into()))
    }

    fn begin_test_transaction(&mut self) -> QueryResult<()> {
        (**self).begin_test_transaction()
    }

    fn execute_returning_count<T: QueryFragment<Self::Backend> + QueryId>(
        &mut self,
        query: &T,
    ) -> QueryResult<usize> {
        (**self).execute_returning_count(query)
    }

    fn transaction_state(
        &mut self,
    ) -> &mut <Inner<M> as TransactionManager<M::Connection>>::TransactionStateData {
        (**self).transaction_state()
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        (**self).instrumentation()
    }

    fn set_instrumentation(&mut self, instrumentation: impl Instrumentation) {
        (**self).set_instrumentation(instrumentation);
    }

    fn set_prepared_statement_cache_size(&mut self, size: CacheSize) {
        (**self).set_prepared_statement_cache_size(size);
    }
}

impl<B, M: ManageConnection<Connection: LoadConnection<B>>> LoadConnection<B> for Lease<M> {
    type Cursor<'conn, 'query> = <M::Connection as LoadConnection<B>>::Cursor<'conn, 'query>;
    type Row<'conn, 'query> = <M::Connection as LoadConnection<B>>::Row<'conn, 'query>;

    fn load<'conn, 'query, T>(&'conn mut self, query: T) -> QueryResult<Self::Cursor<'conn, 'query>>
    where
        T: Query + QueryFragment<Self::Backend> + QueryId + 'query,
        Self::Backend: QueryMetadata<T::SqlType>,
    {
        (**self).load(query)
    }
}

impl<M: ManageConnection<Connection: MigrationConnection>> MigrationConnection for Lease<M> {
    fn setup(&mut self) -> QueryResult<usize> {
        (**self).setup()
    }
}

impl<C, O, M: ManageConnection<Connection: UpdateAndFetchResults<C, O>>> UpdateAndFetchResults<C, O>
    for Lease<M>
{
    fn update_and_fetch(&mut self, changes: C) -> QueryResult<O> {
        (**self).update_and_fetch(changes)
    }
}

type Inner<M> = <<M as ManageConnection>::Connection as Connection>::TransactionManager;

/// Passes everything on to the manager of the connection inside.
#[derive(Debug)]
pub struct LeaseTransactionManager<M>(PhantomData<M>);

impl<M: ManageConnection<Connection: Connection>> TransactionManager<Lease<M>>
    for LeaseTransactionManager<M>
{
    type TransactionStateData = <Inner<M> as TransactionManager<M::Connection>>::TransactionStateData;

    fn begin_transaction(lease: &mut Lease<M>) -> QueryResult<()> {
        Inner::<M>::begin_transaction(&mut **lease)
    }

    fn rollback_transaction(lease: &mut Lease<M>) -> QueryResult<()> {
        Inner::<M>::rollback_transaction(&mut **lease)
    }

    fn commit_transaction(lease: &mut Lease<M>) -> QueryResult<()> {
        Inner::<M>::commit_transaction(&mut **lease)
    }

    fn transaction_manager_status_mut(lease: &mut Lease<M>) -> &mut TransactionManagerStatus {
        Inner::<M>::transaction_manager_status_mut(&mut **lease)
    }
}
