//! How tables are distributed on a cluster, and which layouts would break idempotency.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::tenant::TenantType;

use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::keys::schema::Definition;
use crate::keys::sql_file::SqlFile;
use crate::transaction::state::Transaction;

pub(super) const SQL: SqlFile = SqlFile::parse(include_str!("cluster.sql"));

row! {
    pub(super) struct Placement {
        kind: String,
        group: i64,
        column: Option<String>,
        has_copies: bool,
    }
}

/// `None` for a table that Citus does not know.
pub(super) async fn placement(tx: &mut Transaction<'_>, table: &Table) -> Result<Option<Placement>, Error> {
    tx.load_first(Statement::on(table, const { SQL.get("placement") })).await
}

/// The column that names the tenant in the table to colocate with.
pub(super) struct TenantColumn {
    pub(super) of_type: TenantType,
    /// Its type and its collation.
    pub(super) definition: String,
    /// The table's colocation group. `None` without Citus.
    pub(super) group: Option<i64>,
}

pub(super) async fn tenant_column(tx: &mut Transaction<'_>, other: &Table) -> Result<TenantColumn, Error> {
    row! {
        struct Type {
            name: String,
            definition: String,
        }
    }
    let refusal =
        |reason| unsafe_table(format!("`colocate_with` names `{}`, which {reason}", other.quoted("")));
    let found = tx.find_table(other).await?;
    if !found.is_installed {
        return Err(refusal("does not exist"));
    }
    let (column, group) = if found.has_citus {
        let placement = placement(tx, other).await?.filter(|it| it.kind == "by column");
        let placement = placement.ok_or_else(|| refusal("is not distributed by a column"))?;
        if placement.has_copies {
            return Err(refusal("has a `citus.shard_replication_factor` above 1"));
        }
        (placement.column, Some(placement.group))
    } else {
        (tx.load_first(Statement::on(other, const { SQL.get("partition_column") })).await?, None)
    };
    let column = column.ok_or_else(|| refusal("is not on Citus, and not partitioned by one column"))?;
    let Type { name, definition } =
        tx.load_one(Statement::on(other, const { SQL.get("column_type") }).text("column", &*column)).await?;
    let of_type =
        TenantType::named(&name).ok_or_else(|| refusal("has tenants that are no integers, text or UUIDs"))?;
    Ok(TenantColumn { of_type, definition, group })
}

/// Fails unless the tables are distributed as the store's statements require.
pub(super) async fn check(
    tx: &mut Transaction<'_>,
    keys: &Table,
    tables: &[Definition],
) -> Result<(), Error> {
    if tx.backend() != Backend::Postgres {
        return Ok(());
    }
    let mut group = None;
    if let Some(other) = keys.colocated_with() {
        group = tenant_column(tx, other).await?.group;
    }
    if !tx.find_table(keys).await?.has_citus {
        return Ok(());
    }
    for definition in tables {
        let table = &definition.beside(keys);
        let found = placement(tx, table).await?;
        let problem = match (group, found) {
            (Some(_), None) if !definition.has_tenants() => continue,
            (Some(_), Some(_)) if !definition.has_tenants() => "must stay a plain table of the coordinator",
            (Some(group), Some(found))
                if found.group == group && found.column.as_deref() == Some("tenant") =>
            {
                continue;
            }
            (Some(_), _) => "is not distributed by `tenant` like the table in `colocate_with`",
            (None, None)
                if !tx
                    .load_one::<bool>(Statement::new(const { SQL.get("has_tables_on_workers") }))
                    .await? =>
            {
                continue;
            }
            (None, None) => {
                "is a plain table of the coordinator, which Citus does not commit together with a worker's; use \
                 `colocate_with`, or name a distributed schema in `table`"
            }
            (None, Some(found)) if found.kind == "by column" => {
                "is distributed by a column, and the store has no `colocate_with`"
            }
            (None, Some(found)) if found.kind != "one node" => "has a copy on each node",
            (None, Some(_)) if keys.schema().is_empty() => {
                "is managed by Citus, so the store's `table` must name its schema"
            }
            (None, Some(_)) => continue,
        };
        return Err(unsafe_table(format!("`{}` {problem}", table.name())));
    }
    Ok(())
}

fn unsafe_table(detail: String) -> Error {
    Error::of(Cause::new(ErrorKind::UnsafeTable, detail))
}
