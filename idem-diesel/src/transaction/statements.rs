//! Sending statements, checking that each answer is their own, and naming the cause when one fails.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use diesel::QueryResult;
use diesel::result::Error as DieselError;
use idem_core::cause::{Cause, ErrorKind};

use super::state::{Phase, Transaction};
use crate::driver::row::{FromRow, Row};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::error_codes;

/// Starts far from the numbers that an application's rows hold.
static NEXT_ECHO: AtomicI64 = AtomicI64::new(0x1de3_0000_0000_0000);

/// The answer to one query.
#[derive(Default)]
pub(crate) struct Rows(Vec<Row>);

impl Rows {
    pub(crate) fn all<T: FromRow>(self) -> Result<Vec<T>, Error> {
        self.0.into_iter().map(|mut row| row.take().ok_or_else(unexpected_columns)).collect()
    }

    pub(crate) fn first<T: FromRow>(self) -> Result<Option<T>, Error> {
        self.0.into_iter().next().map(|mut row| row.take().ok_or_else(unexpected_columns)).transpose()
    }
}

impl Transaction<'_> {
    /// Runs SQL that holds no data, without preparing it.
    pub(crate) async fn batch(&mut self, sql: &str) -> Result<(), Error> {
        let result = self.send_batch(sql).await;
        self.take_answer(result).await
    }

    pub(super) async fn run_constant(&mut self, sql: &'static str) -> Result<(), Error> {
        self.before_sending()?;
        let result = self.driver.run_constant(sql).await;
        self.take_answer(result).await
    }

    /// Returns the number of rows that the statement hit.
    pub(crate) async fn execute(&mut self, statement: Statement<'_>) -> Result<usize, Error> {
        let statement = self.with_tenant(statement).await?;
        self.before_sending()?;
        let result = match self.state.unsent_begin.take() {
            Some(begin) => self.driver.begin_and_execute(&begin, statement).await,
            None => self.driver.execute(statement).await,
        };
        self.take_answer(result).await
    }

    pub(crate) async fn load<T: FromRow>(&mut self, statement: Statement<'_>) -> Result<Vec<T>, Error> {
        self.load_rows(statement).await?.all()
    }

    /// The first row, if there is one.
    pub(crate) async fn load_first<T: FromRow>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Option<T>, Error> {
        self.load_rows(statement).await?.first()
    }

    /// The row of a query that always has one.
    pub(crate) async fn load_one<T: FromRow>(&mut self, statement: Statement<'_>) -> Result<T, Error> {
        self.load_first(statement).await?.ok_or_else(|| DieselError::NotFound.into())
    }

    /// Runs the writes and then the queries, in one round trip if the driver can. Gives each query's rows.
    #[cfg(feature = "steps")]
    pub(crate) async fn run_all(
        &mut self,
        writes: Vec<Statement<'_>>,
        queries: Vec<Statement<'_>>,
    ) -> Result<Vec<Rows>, Error> {
        if !self.quirks.pipelines {
            for write in writes {
                self.execute(write).await?;
            }
            let mut answers = Vec::new();
            for query in queries {
                answers.push(self.load_rows(query).await?);
            }
            return Ok(answers);
        }
        let write_count = writes.len();
        let mut statements = Vec::new();
        for statement in writes.into_iter().chain(queries) {
            statements.push(self.with_tenant(statement).await?);
        }
        self.before_sending()?;
        let begin = self.state.unsent_begin.take();
        let result = self.driver.load_all(begin.as_deref(), statements).await;
        Ok(self.take_answer(result).await?.into_iter().skip(write_count).map(Rows).collect())
    }

    pub(crate) async fn pause(&mut self, duration: Duration) {
        self.driver.pause(duration).await;
    }

    /// How many bytes this value takes on its way to the server.
    pub(crate) fn sent_size(&mut self, value: &[u8]) -> usize {
        self.driver.sent_size(value)
    }

    /// Fails unless the answers so far were those of our own statements.
    ///
    /// Once a statement's future has been dropped, MySQL's async driver gives each statement the answer of an earlier
    /// one. So there every query of ours sends a new number, the echo, and must get it back in its first column. This
    /// sends such a query, unless one has been answered since we got the connection back.
    pub(crate) async fn check_answers_match(&mut self) -> Result<(), Error> {
        if let Some(sql) = self.backend.echo_query().filter(|_| !self.answers_match)
            && self.send_query(Statement::new(sql)).await?.is_empty()
        {
            self.kill_session().await;
        }
        Ok(self.check_alive()?)
    }

    pub(crate) fn answers_match(&self) -> bool {
        self.answers_match
    }

    async fn load_rows(&mut self, statement: Statement<'_>) -> Result<Rows, Error> {
        let statement = self.with_tenant(statement).await?;
        let result = self.send_query(statement).await;
        self.take_answer(result).await.map(Rows)
    }

    pub(super) async fn send_batch(&mut self, sql: &str) -> QueryResult<()> {
        self.before_sending()?;
        let result = self.driver.batch(&self.backend.as_one_statement(sql)).await;
        self.state.is_awaiting_answer = false;
        result
    }

    /// Returns the rows without their echo.
    pub(super) async fn send_query(&mut self, mut statement: Statement<'_>) -> QueryResult<Vec<Row>> {
        self.before_sending()?;
        let echo = self.backend.echo_query().map(|_| NEXT_ECHO.fetch_add(1, Ordering::Relaxed));
        if let Some(echo) = echo {
            statement = statement.int("echo", echo);
        }
        let result = match self.state.unsent_begin.take() {
            Some(begin) => self.driver.begin_and_load(&begin, statement).await,
            None => self.driver.load(statement).await,
        };
        self.state.is_awaiting_answer = false;

        let mut rows = result?;
        if echo.is_some() && !rows.iter_mut().all(|row| row.take() == echo) {
            self.kill_session().await;
            self.check_alive()?;
        }
        self.answers_match |= !rows.is_empty();
        Ok(rows)
    }

    pub(super) fn before_sending(&mut self) -> QueryResult<()> {
        self.check_alive()?;
        self.state.is_awaiting_answer = true;
        Ok(())
    }

    pub(super) fn check_alive(&self) -> QueryResult<()> {
        if self.state.phase == Phase::Killed { Err(DieselError::BrokenTransactionManager) } else { Ok(()) }
    }

    /// Takes the result of a statement on idem's table.
    pub(super) async fn take_answer<T>(&mut self, result: QueryResult<T>) -> Result<T, Error> {
        self.state.is_awaiting_answer = false;
        match result {
            Ok(value) => Ok(value),
            Err(error) if error_codes::is_missing_table(&error) => {
                Err(Error::from(error).because(ErrorKind::NotInstalled))
            }
            Err(error) => Err(Box::pin(self.diagnose(error)).await),
        }
    }

    /// Finds out as much of an error's cause as the database will tell.
    pub(crate) async fn diagnose(&mut self, error: DieselError) -> Error {
        if !self.backend.is_mysql_like() || !error_codes::is_unexplained(&error) {
            return error.into();
        }
        let mut rows = Vec::new();
        if self.send_batch(error_codes::SAVE_MYSQL_NUMBER).await.is_ok() {
            rows = self.send_query(Statement::new(error_codes::READ_MYSQL_NUMBER)).await.unwrap_or_default();
        }
        // The drivers do not name a lost connection, and after a read no rollback would come to notice it.
        if rows.is_empty() && self.send_batch("DO 0").await.is_err() {
            self.kill_session().await;
            return Error::from(error).because(ErrorKind::ConnectionLost);
        }
        match rows.first_mut().and_then(Row::take).and_then(error_codes::kind_of_mysql_number) {
            Some(kind) => Error::from(error).because(kind),
            None => error.into(),
        }
    }
}

fn unexpected_columns() -> Error {
    Error::of(Cause::new(ErrorKind::UnsafeTable, "a column has an unexpected type; `check` names it"))
}
