//! Beginning a transaction or a savepoint.

use std::borrow::Cow;

use idem_core::options::{Isolation, isolation_sql};

use super::state::{Phase, Transaction};
use crate::backend::Backend;
use crate::error::Error;

impl Transaction<'_> {
    /// Learns which transactions the caller has open. This comes before anything else.
    pub(crate) async fn read_outer_depth(&mut self) -> Result<(), Error> {
        self.catch_up().await;
        let backend = self.state.backend.unwrap_or_else(|| self.driver.backend());
        self.set_backend(backend);
        self.state.connection_address = self.driver.address();
        self.state.outer = self.driver.nesting()?;
        Ok(())
    }

    /// Begins. A savepoint keeps the isolation level that it finds.
    pub(crate) async fn begin(&mut self, isolation: Option<Isolation>) -> Result<(), Error> {
        self.begin_at(isolation.map(isolation_sql)).await
    }

    /// Begins at the level with this name in SQL.
    pub(crate) async fn begin_at(&mut self, level: Option<&str>) -> Result<(), Error> {
        self.set_open()?;
        if self.is_nested() {
            // A rollback to a savepoint that was never set would fail the caller's transaction.
            return self
                .batch(&format!("SAVEPOINT {}", self.savepoint()))
                .await
                .inspect_err(|_| self.set_closed());
        }
        match self.backend.begin(level) {
            Cow::Borrowed(sql) => self.run_constant(sql).await,
            Cow::Owned(sql) => self.batch(&sql).await,
        }
    }

    /// Begins a transaction that only touches idem's own tables, whatever the session's settings are.
    pub(crate) async fn begin_own(&mut self) -> Result<(), Error> {
        if self.is_nested() {
            return self.begin(None).await;
        }
        self.set_open()?;
        self.batch(&self.backend.begin_own()).await
    }

    /// Like `begin_own`, if possible in one round trip with `execute_and_commit`. That statement may commit even if the
    /// BEGIN fails, so it must be the whole of the work.
    #[cfg(feature = "steps")]
    pub(crate) async fn begin_own_with_only_statement(&mut self) -> Result<(), Error> {
        if self.is_nested() || self.backend != Backend::Postgres || !self.quirks.joins_begin {
            return self.begin_own().await;
        }
        self.set_open()?;
        self.state.unsent_begin = Some(self.backend.begin_own());
        Ok(())
    }

    /// Like `begin_own` on PostgreSQL, with a commit that does not wait for the disk. The next statement must be a query.
    pub(super) fn begin_unflushed(&mut self) -> Result<(), Error> {
        self.set_open()?;
        self.state.unsent_begin =
            Some(format!("{}; SET LOCAL synchronous_commit = off", self.backend.begin_own()).into());
        Ok(())
    }

    /// Begins, if possible in one round trip with the next statement.
    ///
    /// On PostgreSQL a query runs even if the BEGIN fails, so it must look for the setting of
    /// `Backend::begin_and_set_begun` before it writes. On MariaDB it may hold `$begin` itself.
    pub(crate) async fn begin_with_next_statement(
        &mut self,
        isolation: Option<Isolation>,
    ) -> Result<(), Error> {
        let begin = match self.backend {
            _ if self.is_nested() => return self.begin(isolation).await,
            Backend::Mariadb if isolation.is_none() => self.backend.begin(None),
            Backend::Sqlite if self.quirks.joins_begin => self.backend.begin(None),
            Backend::Postgres if self.quirks.joins_begin => {
                self.backend.begin_and_set_begun(isolation.map(isolation_sql)).into()
            }
            _ => return self.begin(isolation).await,
        };
        self.set_open()?;
        self.state.unsent_begin = Some(begin);
        Ok(())
    }

    /// Keeps a process that freezes before its COMMIT from holding its locks, where the server can see to that.
    #[cfg(feature = "steps")]
    pub(crate) async fn end_session_if_frozen(&mut self) -> Result<(), Error> {
        if self.backend != Backend::Postgres || self.is_nested() {
            return Ok(());
        }
        self.batch("SET LOCAL idle_in_transaction_session_timeout = '30s'").await
    }

    /// Returns whether the BEGIN is still to be sent. If so, the next statement must start with `$begin`.
    pub(crate) fn take_unsent_begin(&mut self) -> bool {
        self.state.unsent_begin.take().is_some()
    }

    /// Whether the BEGIN is known to have taken effect.
    pub(crate) fn has_begun(&self) -> bool {
        self.state.unsent_begin.is_none()
    }

    /// Notes whether a read outside any transaction may have opened one, as it does while `autocommit` is off.
    pub(crate) fn set_implicit(&mut self, may_be_open: bool) {
        if matches!(self.state.phase, Phase::Closed | Phase::Implicit) {
            self.state.phase = if may_be_open { Phase::Implicit } else { Phase::Closed };
        }
    }

    fn set_open(&mut self) -> Result<(), Error> {
        self.check_alive()?;
        self.state.phase = Phase::Open;
        self.driver.set_depth(self.state.outer.depth + 1);
        Ok(())
    }
}
