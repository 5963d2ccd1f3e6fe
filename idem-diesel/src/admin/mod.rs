//! Looking after the table.

pub(crate) mod reaper;
mod record;
pub mod records;
pub(crate) mod schema;

use idem_core::options::Isolation;

use crate::Error;
use crate::patience::Patience;
use crate::transaction::Transaction;
use crate::wire::{Row, Statement};

async fn read(tx: &mut Transaction<'_>, statement: Statement<'_>) -> Result<Vec<Row>, Error> {
    tx.survey()?;
    let mut patience = Patience::start();
    loop {
        match tx.load(statement.clone()).await {
            Ok(rows) => return Ok(rows),
            Err(error) => patience.back_off(tx, error).await?,
        }
    }
}

/// Deletes under READ COMMITTED, as MySQL's gap locks would stall fresh keys.
async fn delete(tx: &mut Transaction<'_>, statement: Statement<'_>) -> Result<u64, Error> {
    tx.survey()?;
    let statement = statement.int("nested", i64::from(tx.is_nested()));
    let mut patience = Patience::start();
    loop {
        let deleted = async {
            tx.begin(Some(Isolation::ReadCommitted)).await?;
            let rows = tx.execute(statement.clone()).await?;
            tx.commit().await.map(|()| rows as u64)
        };
        match deleted.await {
            Ok(rows) => return Ok(rows),
            Err(error) => patience.back_off(tx, error).await?,
        }
    }
}
