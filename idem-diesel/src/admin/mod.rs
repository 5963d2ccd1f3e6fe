//! Looking after the table.

pub(crate) mod reaper;
mod record;
pub mod records;
pub(crate) mod schema;

use std::time::Duration;

use idem_core::claim::Claimant;
use idem_core::options::Isolation;

use crate::Error;
use crate::transaction::Transaction;
use crate::wire::{Row, Statement};

/// Rolls back, and pauses if trying again may clear the error. Gives the error otherwise.
pub(crate) async fn back_off(
    tx: &mut Transaction<'_>,
    patience: &mut Claimant,
    error: Error,
) -> Result<(), Error> {
    let error = tx.fail(error).await;
    let pause = error.contention().and_then(|obstacle| patience.contended(&obstacle, tx.is_nested()).ok());
    tx.pause(pause.ok_or(error)?).await;
    Ok(())
}

async fn read(tx: &mut Transaction<'_>, statement: Statement<'_>) -> Result<Vec<Row>, Error> {
    tx.survey()?;
    let mut patience = Claimant::new(Duration::ZERO);
    loop {
        match tx.load(statement.clone()).await {
            Ok(rows) => return Ok(rows),
            Err(error) => back_off(tx, &mut patience, error).await?,
        }
    }
}

/// Deletes under READ COMMITTED, as MySQL's gap locks would stall fresh keys.
async fn delete(tx: &mut Transaction<'_>, statement: Statement<'_>) -> Result<u64, Error> {
    tx.survey()?;
    let statement = statement.int("nested", i64::from(tx.is_nested()));
    let mut patience = Claimant::new(Duration::ZERO);
    loop {
        let deleted = async {
            tx.begin(Some(Isolation::ReadCommitted)).await?;
            let rows = tx.execute(statement.clone()).await?;
            tx.commit().await.map(|()| rows as u64)
        };
        match deleted.await {
            Ok(rows) => return Ok(rows),
            Err(error) => back_off(tx, &mut patience, error).await?,
        }
    }
}
