//! Creating the tables, and checking that they can guarantee idempotency.

use idem_core::Isolation;
use idem_core::cause::{Cause, ErrorKind};

use super::{distribute, engine, placement};
use crate::error::Error;
use crate::keys::schema::{self, Definition};
use crate::protocol::{name, renames};
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::state::Transaction;

/// Creates whichever of the tables are missing.
pub(crate) async fn install(
    mut tx: Transaction<'_>,
    store: &Store,
    tables: &[Definition],
) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    let keys = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    tx.run_alone(busy_timeout, |tx, _| Box::pin(engine::check(tx, keys))).await?;
    for &definition in tables {
        create(&mut tx, store, definition).await?;
    }
    if let Some(other) = keys.colocated_with()
        && !distribute::pending(&mut tx, keys).await?.is_empty()
    {
        let distributed = async {
            tx.begin(Some(Isolation::ReadCommitted)).await?;
            distribute::distribute(&mut tx, keys, other).await?;
            tx.commit(busy_timeout).await
        };
        if let Err(error) = distributed.await {
            return Err(tx.fail(error).await);
        }
    }
    check_layout(&mut tx, store, tables).await?;
    if tables.iter().any(|table| table.is_keys()) {
        renames::install(&mut tx, store).await?;
    }
    Ok(())
}

async fn create(tx: &mut Transaction<'_>, store: &Store, definition: Definition) -> Result<(), Error> {
    let table = &definition.beside(store.valid_table()?);
    let busy_timeout = store.limits().busy_timeout;
    let mut retry = BusyRetry::start(busy_timeout);
    let mut failure = None;
    // Whoever loses a race to create the table finds it there afterwards.
    while !tx.run_alone(busy_timeout, |tx, _| Box::pin(schema::is_installed(tx, table))).await? {
        if let Some(error) = failure {
            retry.back_off(tx, error).await?;
        }
        if let Some(name) =
            tx.run_alone(busy_timeout, |tx, _| Box::pin(schema::hidden_table(tx, definition, table))).await?
        {
            return Err(Error::of(Cause::new(ErrorKind::WouldHideRecords, format!("they are in `{name}`"))));
        }
        let created = async {
            if tx.backend().commits_on_ddl() {
                refuse_inside_transaction(tx)?;
            }
            tx.begin(None).await?;
            // Citus takes only one statement at a time.
            for statement in definition.ddl(tx.backend(), table).split(";\n") {
                tx.batch(statement).await?;
            }
            tx.commit(busy_timeout).await
        };
        let Err(error) = created.await else { break };
        failure = Some(tx.fail(error).await);
    }
    Ok(())
}

pub(super) async fn install_key_index(mut tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    let table = store.valid_table()?;
    tx.read_outer_depth().await?;
    refuse_inside_transaction(&tx)?;
    tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(schema::create_key_index(tx, table))).await
}

fn refuse_inside_transaction(tx: &Transaction<'_>) -> Result<(), Error> {
    if tx.is_nested() {
        return Err(Error::of(Cause::new(
            ErrorKind::NotInstalled,
            "creating it would commit the open transaction",
        )));
    }
    Ok(())
}

/// Names whatever keeps one of the tables from doing its job.
pub(crate) async fn check(
    mut tx: Transaction<'_>,
    store: &Store,
    tables: &[Definition],
) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    let keys = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    tx.run_alone(busy_timeout, |tx, _| Box::pin(engine::check(tx, keys))).await?;
    for &definition in tables {
        let table = &definition.beside(keys);
        let has_tenants = keys.colocated_with().is_some() && definition.has_tenants();
        let missing = tx.run_alone(busy_timeout, |tx, _| {
            Box::pin(schema::missing_facts(tx, definition, table, has_tenants))
        });
        let cause = match missing.await? {
            Some(missing) if missing.is_empty() => continue,
            Some(missing) => {
                Cause::new(ErrorKind::UnsafeTable, format!("`{}` lacks {}", table.name(), missing.join("; ")))
            }
            None => Cause::new(ErrorKind::NotInstalled, format!("it is `{}`", table.name())),
        };
        return Err(Error::of(cause));
    }
    check_layout(&mut tx, store, tables).await?;
    if tables.iter().any(|table| table.is_keys()) {
        renames::check(&mut tx, store).await?;
    }
    Ok(())
}

async fn check_layout(tx: &mut Transaction<'_>, store: &Store, tables: &[Definition]) -> Result<(), Error> {
    let keys = store.valid_table()?;
    tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(placement::check(tx, keys, tables))).await?;
    // The outbox alone may be installed without the table of keys.
    if tables.iter().any(|table| table.is_keys()) {
        tx.confirm_layout(keys).await?;
    }
    Ok(())
}
