//! The order of `insert_once`'s statements.
//!
//! A unique violation does not say which index it came from, so only a row that has the key makes it a duplicate.

use diesel::QueryResult;
use diesel::result::DatabaseErrorKind::UniqueViolation;
use idem_core::ErrorKind;

use crate::error::Error;
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::state::Transaction;

/// What the caller does next. The text is a clause to append to the statement.
pub(super) enum Step {
    Insert(&'static str),
    Select(&'static str),
    Done { is_new: bool },
}

/// The statement whose result comes next.
enum Awaited {
    Insert,
    NewRow,
    /// The select of the row that caused this violation.
    OldRow(Error),
    /// A second insert, as the select found no row: it has gone, is invisible, or collided on another index.
    SecondInsert(Error),
}

pub(super) struct Steps {
    awaited: Awaited,
    retry: BusyRetry,
}

impl Steps {
    pub(super) fn new() -> Self {
        Self { awaited: Awaited::Insert, retry: BusyRetry::start(Store::new().limits().busy_timeout) }
    }

    pub(super) async fn start(&mut self, mut tx: Transaction<'_>) -> Result<Step, Error> {
        tx.read_outer_depth().await?;
        self.begin(&mut tx).await.map(|()| Step::Insert(""))
    }

    /// Takes the number of rows that the last statement inserted or found.
    pub(super) async fn next(
        &mut self,
        mut tx: Transaction<'_>,
        count: QueryResult<usize>,
    ) -> Result<Step, Error> {
        let count = match count {
            Ok(count) => Ok(count),
            Err(error) => Err(tx.diagnose(error).await),
        };
        match self.follow(&mut tx, count).await {
            Ok(step) => Ok(step),
            Err(error) => {
                self.retry.back_off(&mut tx, error).await?;
                self.start(tx).await
            }
        }
    }

    async fn follow(&mut self, tx: &mut Transaction<'_>, count: Result<usize, Error>) -> Result<Step, Error> {
        let backend = tx.backend();
        let (awaited, step) = match (std::mem::replace(&mut self.awaited, Awaited::Insert), count) {
            (Awaited::Insert, Err(error)) if error.database_kind() == Some(UniqueViolation) => {
                tx.rollback().await?;
                self.begin(tx).await?;
                (Awaited::OldRow(error), Step::Select(backend.latest_rows_clause()))
            }
            // The table itself may ignore duplicates.
            (Awaited::Insert, Ok(0)) => (
                Awaited::OldRow(Error::of(ErrorKind::NoUniqueIndex)),
                Step::Select(backend.latest_rows_clause()),
            ),
            (_, Err(error)) | (Awaited::SecondInsert(error), Ok(0)) => return Err(error),
            (Awaited::Insert | Awaited::SecondInsert(_), Ok(_)) => (Awaited::NewRow, Step::Select("")),
            (Awaited::OldRow(error), Ok(0)) => {
                (Awaited::SecondInsert(error), Step::Insert(backend.unless_conflict_clause()))
            }
            (awaited, Ok(1)) => {
                tx.commit(Store::new().limits().busy_timeout).await?;
                (Awaited::Insert, Step::Done { is_new: matches!(awaited, Awaited::NewRow) })
            }
            (_, Ok(_)) => return Err(Error::of(ErrorKind::NoUniqueIndex)),
        };
        self.awaited = awaited;
        Ok(step)
    }

    async fn begin(&mut self, tx: &mut Transaction<'_>) -> Result<(), Error> {
        while let Err(error) = tx.begin(None).await {
            self.retry.back_off(tx, error).await?;
        }
        Ok(())
    }
}
