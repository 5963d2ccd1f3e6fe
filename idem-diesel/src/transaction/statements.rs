//! Sending statements, and naming the cause when one fails.

use std::time::Duration;

use diesel::QueryResult;
use idem_core::fault::ErrorKind;

use super::Transaction;
use crate::Error;
use crate::wire::{Row, Statement};

impl Transaction<'_> {
    pub(crate) async fn batch(&mut self, sql: &str) -> Result<(), Error> {
        let result = self.raw_batch(sql).await;
        self.checked(result).await
    }

    pub(crate) async fn execute(&mut self, statement: Statement<'_>) -> Result<usize, Error> {
        if let Some(begin) = self.state.unsent_begin.take() {
            self.batch(&begin).await?;
        }
        self.state.in_flight = true;
        let result = self.wire.execute(statement).await;
        self.checked(result).await
    }

    pub(crate) async fn load(&mut self, statement: Statement<'_>) -> Result<Vec<Row>, Error> {
        self.state.in_flight = true;
        let result = match (self.state.unsent_begin.take(), self.wire.joined_begin()) {
            (Some(begin), Some(wire)) => wire.begin_and_load(&begin, statement).await,
            _ => self.wire.load(statement).await,
        };
        self.checked(result).await
    }

    pub(crate) async fn load_one(&mut self, statement: Statement<'_>) -> Result<Row, Error> {
        Ok(self.load(statement).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn pause(&mut self, duration: Duration) {
        self.wire.pause(duration).await;
    }

    /// Finds out as much of an error's cause as the database will tell.
    pub(crate) async fn diagnose(&mut self, error: diesel::result::Error) -> Error {
        self.state.in_flight = true;
        let error = self.dialect().diagnose(self.wire, error.into()).await;
        self.state.in_flight = false;
        error
    }

    pub(super) async fn raw_batch(&mut self, sql: &str) -> QueryResult<()> {
        self.state.in_flight = true;
        let result = self.wire.batch(sql).await;
        self.state.in_flight = false;
        result
    }

    pub(super) async fn checked<T>(&mut self, result: QueryResult<T>) -> Result<T, Error> {
        self.state.in_flight = false;
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => self.diagnose(error).await,
        };
        Err(if self.dialect().is_missing_table(&error) {
            error.because(ErrorKind::NotInstalled)
        } else {
            error
        })
    }
}
