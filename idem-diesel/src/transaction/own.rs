//! Work on idem's own tables outside any call, which is tried again while the database is busy.

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::busy::BusyRetry;
use super::state::Transaction;
use crate::driver::interface::BoxFuture;
use crate::driver::table::Table;
use crate::error::Error;

/// What a closure that borrows for `'a` takes beside a transaction, so that its future may use those borrows.
pub(crate) type Outlives<'t, 'a> = std::marker::PhantomData<&'t &'a ()>;

impl Transaction<'_> {
    /// Runs statements that need no transaction around them.
    pub(crate) async fn run_alone<'a, T>(
        &mut self,
        busy_timeout: Duration,
        work: impl for<'t> Fn(&'t mut Transaction<'t>, Outlives<'t, 'a>) -> BoxFuture<'t, Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut retry = BusyRetry::start(busy_timeout);
        self.read_outer_depth().await?;
        loop {
            // `ManuallyDrop` keeps the borrow from lasting to the end of the loop. Nothing leaks, as a reborrow owns nothing.
            let error = match work(&mut ManuallyDrop::new(self.reborrow()), Outlives::default()).await {
                Ok(found) => match self.check_answers_match().await {
                    Ok(()) => return Ok(found),
                    Err(error) => return Err(self.fail(error).await),
                },
                Err(error) => error,
            };
            retry.back_off(self, error).await?;
        }
    }

    /// Ends the transaction that a read has opened while `autocommit` is off. The next poll would see its old snapshot.
    pub(crate) async fn end_implicit(&mut self) -> Result<(), Error> {
        self.set_implicit(self.backend.is_mysql_like() && !self.is_nested());
        self.rollback().await
    }

    /// Runs statements in a transaction of idem's own, and commits it.
    pub(crate) async fn run_in_own<'a, T: Send>(
        &mut self,
        busy_timeout: Duration,
        work: impl for<'t> Fn(&'t mut Transaction<'t>, Outlives<'t, 'a>) -> BoxFuture<'t, Result<T, Error>> + Sync,
    ) -> Result<T, Error> {
        self.run_and_commit(None, busy_timeout, work).await
    }

    /// Like `run_in_own`, for work that starts with a query, and that is simply done again if the server loses its commit.
    /// One PostgreSQL server then need not wait for the disk. Its log keeps the order, so any later commit covers this one.
    #[cfg(feature = "steps")]
    pub(crate) async fn run_repeatable<'a, T: Send>(
        &mut self,
        table: &Table,
        busy_timeout: Duration,
        work: impl for<'t> Fn(&'t mut Transaction<'t>, Outlives<'t, 'a>) -> BoxFuture<'t, Result<T, Error>> + Sync,
    ) -> Result<T, Error> {
        self.run_and_commit(Some(table), busy_timeout, work).await
    }

    async fn run_and_commit<'a, T: Send>(
        &mut self,
        repeatable_on: Option<&Table>,
        busy_timeout: Duration,
        work: impl for<'t> Fn(&'t mut Transaction<'t>, Outlives<'t, 'a>) -> BoxFuture<'t, Result<T, Error>> + Sync,
    ) -> Result<T, Error> {
        let work = &work;
        self.run_alone(busy_timeout, |tx, _| {
            Box::pin(async move {
                match repeatable_on {
                    Some(table) if !tx.is_nested() && tx.is_one_postgres(table).await? => {
                        tx.begin_unflushed()?;
                    }
                    _ => tx.begin_own().await?,
                }
                // An answer to a statement of the caller's must not pass for the number of rows that one of ours hit.
                tx.check_answers_match().await?;
                let result = work(&mut ManuallyDrop::new(tx.reborrow()), Outlives::default()).await?;
                tx.commit(busy_timeout).await.map(|()| result)
            })
        })
        .await
    }
}
