//! Giving the tables a column `tenant`, and distributing them by it, with the rows that they have.

use idem_core::cause::Cause;
use idem_core::tenant::TenantType;

use super::placement::{self, SQL, TenantColumn};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::keys::schema::Definition;
use crate::transaction::state::Transaction;

/// The store's existing tables that still need a tenant column, or still need to be distributed.
pub(super) async fn pending(
    tx: &mut Transaction<'_>,
    keys: &Table,
) -> Result<Vec<(&'static str, Table)>, Error> {
    let mut pending = Vec::new();
    for name in Definition::WITH_TENANTS {
        let table = Definition { name, ..Definition::KEYS }.beside(keys);
        let found = tx.find_table(&table).await?;
        let is_local = found.has_citus && placement::placement(tx, &table).await?.is_none();
        if found.is_installed && (found.tenant_type.is_none() || is_local) {
            pending.push((name, table));
        }
    }
    Ok(pending)
}

/// Changes all the tables in the open transaction. Calls wait meanwhile.
pub(super) async fn distribute(tx: &mut Transaction<'_>, keys: &Table, other: &Table) -> Result<(), Error> {
    tx.execute(Statement::new(const { SQL.get("begin") })).await?;
    let column = placement::tenant_column(tx, other).await?;
    let tables = pending(tx, keys).await?;
    for (_, table) in &tables {
        tx.batch(&format!("LOCK TABLE {}", table.quoted("\""))).await?;
    }
    tx.batch(const { SQL.get("create_tenants") }).await?;
    for (name, table) in &tables {
        if tx.find_table(table).await?.tenant_type.is_none() {
            add_column(tx, keys, name, table, &column).await?;
        }
    }
    tx.batch("DROP TABLE pg_temp.idem_tenants").await?;
    let other = &*other.quoted("\"");
    for (_, table) in tables.iter().filter(|_| column.group.is_some()) {
        tx.execute(Statement::on(table, const { SQL.get("distribute") }).text("other", other)).await?;
        tx.execute(Statement::on(table, const { SQL.get("drop_local_rows") })).await?;
    }
    Ok(())
}

/// `tenant` goes last in the primary key, so that statements for all tenants can still use the index.
async fn add_column(
    tx: &mut Transaction<'_>,
    keys: &Table,
    name: &str,
    table: &Table,
    column: &TenantColumn,
) -> Result<(), Error> {
    row! {
        struct PrimaryKey {
            name: String,
            definition: String,
        }
    }
    let TenantColumn { of_type, definition, .. } = column;
    let none = of_type.tenant_of("").map_err(Error::of)?.into_text();
    let own = table.quoted("\"");
    tx.batch(&format!("ALTER TABLE {own} ADD tenant {definition} NOT NULL DEFAULT '{none}'")).await?;
    let source = match name {
        "idem_wakes" => None,
        "idem_steps" => Some((keys.sibling("idem_runs").quoted("\""), "source.id = own.run_id")),
        _ => {
            list_tenants(tx, table, *of_type).await?;
            Some(("pg_temp.idem_tenants".into(), "source.scope = own.scope"))
        }
    };
    if let Some((source, matches)) = source {
        let tenant = format!("source.tenant::{definition}");
        tx.batch(&format!(
            "UPDATE {own} AS own SET tenant = {tenant} FROM {source} AS source WHERE {matches}"
        ))
        .await?;
    }
    let key: PrimaryKey = tx.load_one(Statement::on(table, const { SQL.get("primary_key") })).await?;
    let with_tenant = key.definition.replacen(')', ", tenant)", 1);
    tx.batch(&format!(
        "ALTER TABLE {own} ALTER tenant DROP DEFAULT, DROP CONSTRAINT {}, ADD {with_tenant}",
        key.name
    ))
    .await
}

/// Puts the tenant of each of the table's scopes in `idem_tenants`.
async fn list_tenants(tx: &mut Transaction<'_>, table: &Table, of_type: TenantType) -> Result<(), Error> {
    let mut after = String::new();
    loop {
        let mut scopes: Vec<String> =
            tx.load(Statement::on(table, const { SQL.get("scopes") }).text("after", &*after)).await?;
        let mut tenants = Vec::new();
        for scope in &scopes {
            let refusal = |cause: Cause| {
                let detail =
                    format!("`{}` has rows of the scope {scope}, so nothing was distributed", table.name());
                Error::of(Cause::new(cause.kind, detail))
            };
            tenants.push(of_type.tenant_of(scope).map_err(refusal)?.into_text());
        }
        let add = Statement::new(const { SQL.get("add_tenants") })
            .texts("scopes", scopes.iter().map(|scope| Some(&**scope)))
            .texts("tenants", tenants.iter().map(|tenant| Some(&**tenant)));
        tx.execute(add).await?;
        let Some(last) = scopes.pop() else { return Ok(()) };
        after = last;
    }
}
