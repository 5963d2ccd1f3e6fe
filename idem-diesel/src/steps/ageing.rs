//! Moving runs and signals into the past, for tests.

use super::rows::{StepKind, StepRow};
use super::tables::WAITS;
use super::take;
use super::waits::Wait;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

row! {
    struct Waiting {
        id: String,
        scope: String,
    }
}

pub(crate) async fn age(tx: &mut Transaction<'_>, store: &Store, micros: i64) -> Result<(), Error> {
    let table = store.valid_table()?;
    for sql in [
        const { WAITS.get("age_runs") },
        const { WAITS.get("age_signals") },
        const { WAITS.get("age_waits") },
    ] {
        tx.execute(Statement::on(table, sql).int("age", micros)).await?;
    }
    // A wait's deadline is in its step, which may be encrypted.
    for Waiting { id, scope } in tx.load(Statement::on(table, const { WAITS.get("runs_with_waits") })).await?
    {
        let key = RunKey { id: &id, scope: &scope };
        let Some(run) = take::read(tx, table, key).await? else { continue };
        let address = run.address();
        for step in take::steps_of(tx, table, key).await? {
            if StepKind::from_word(&step.kind) != StepKind::Wait {
                continue;
            }
            let wait = Wait::from_json(&step.clone().decrypt(&address, &id, &store.encryption)?)?;
            let json = Wait { since: wait.since - micros, until: wait.until - micros, ..wait }.to_json();
            let row = StepRow::encrypt(
                (step.position, &step.name, &step.kind),
                json,
                &address,
                &id,
                &store.encryption,
            )?;
            let rewrite = key.bind(table, const { WAITS.get("rewrite_step") }).int("position", row.position);
            tx.execute(rewrite.int("version", row.version).bytes("content", Some(&row.content))).await?;
        }
    }
    Ok(())
}
